"""Resampling and FIR filters, each beside the same call in SciPy or cupyx."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from importlib import import_module
from typing import Any

import numpy as np
import scipy.signal

import faltung
from faltung._bench.case import Case, shape_text
from faltung._bench.check import PROMISED_ERROR
from faltung._bench.harness import Harness
from faltung._bench.peers import Peer, scipy_like
from faltung._bench.race import Contender, race
from faltung._bench.result import COPY, Result, Target, WrongResult, copies, faster
from faltung._bench.row import Row

# Of the largest result. A peer's float32 sums may be longer than ours, and its fits less well conditioned.
_ERROR, _PEERS_ERROR = PROMISED_ERROR[32], 1e-4


@dataclass(frozen=True)
class _Filtering:
    name: str
    what: str
    shape: tuple[int, ...]
    target: Target
    call: Callable[[Any, Any, Any], Any]  # of the function's module, the library that holds its taps, and x

    @property
    def problem(self) -> str:
        return f"{self.what} {shape_text(self.shape)}"

    def prepare(self, harness: Harness, peers: Sequence[Peer]) -> Callable[[], Result]:
        inputs = Case(self.shape, None).inputs(harness)
        self.call(faltung.signal, np, inputs[0])  # compiles
        return partial(self._race, harness, inputs, {peer.library for peer in peers} & scipy_like.LIBRARIES)

    def _race(self, harness: Harness, inputs: Sequence[Any], libraries: set[str]) -> Result:
        expected = self.call(scipy.signal, np, harness.to_host(inputs[0]).astype(float))

        def check(allowed: float, result: Any) -> None:
            if result.shape != expected.shape:
                raise WrongResult(f"it has shape {result.shape}, and not {expected.shape}")
            error = np.abs(harness.to_host(result) - expected).max() / np.abs(expected).max()
            if not error <= allowed:
                raise WrongResult(f"it is off by {error:.1e} of its largest result")

        def original(library: str) -> Contender:
            call = partial(self.call, import_module(f"{scipy_like.package_of(harness)}.signal"), harness.xp)
            return Contender(f"{library} signal", call, inputs, partial(check, _PEERS_ERROR))

        ours = Contender("faltung", partial(self.call, faltung.signal, np), inputs, partial(check, _ERROR))
        return race(harness, ours, [Contender(COPY, harness.copy, inputs)], list(map(original, libraries)))


def rows(harness: Harness) -> Iterator[Row]:
    gpu = harness.is_gpu
    length = 2**25 if gpu else 2**22
    # Electrodes by time, and a sound's frames by its channels.
    line, channels, stereo = (length,), (64, length // 64), (length // 2, 2)

    def speed_up(on_the_cpu: float) -> Target:
        return faster(1 if gpu else on_the_cpu)

    resampling, twice = "resample_poly by 160/147", "filtfilt, 101 taps, to float64"
    yield _Filtering("resample", resampling, line, copies(2) if gpu else faster(4), _resample)
    yield _Filtering("resample-stereo", resampling, stereo, speed_up(4), _resample)
    yield _Filtering("filtfilt", twice, line, speed_up(10), _filtfilt)
    yield _Filtering("filtfilt-channels", twice, channels, speed_up(10), _filtfilt)
    yield _Filtering("lfilter", "lfilter, 101 taps, to float64", line, faster(1), _lfilter)
    yield _Filtering("decimate", "decimate by 4, FIR", line, speed_up(3.5), _decimate)
    yield _Filtering("savgol", "savgol_filter, 31 samples, cubic", line, speed_up(3.5), _savgol)


def _resample(signal: Any, xp: Any, x: Any) -> Any:
    return signal.resample_poly(x, 160, 147)


def _filtfilt(signal: Any, xp: Any, x: Any) -> Any:
    return signal.filtfilt(*_low_pass(xp), x)


def _lfilter(signal: Any, xp: Any, x: Any) -> Any:
    return signal.lfilter(*_low_pass(xp), x)


def _decimate(signal: Any, xp: Any, x: Any) -> Any:
    return signal.decimate(x, 4, ftype="fir")


def _savgol(signal: Any, xp: Any, x: Any) -> Any:
    return signal.savgol_filter(x, 31, 3)


@cache
def _low_pass(xp: Any) -> tuple[Any, Any]:
    """A numerator and a denominator, in float64 as SciPy designs them."""
    return xp.asarray(scipy.signal.firwin(101, 0.1)), xp.asarray([1.0])
