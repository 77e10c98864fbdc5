"""Resampling and FIR filters, each beside the same call in SciPy or cupyx; and an image up-sampled."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from importlib import import_module
from typing import Any

import numpy as np
import scipy.signal

import faltung
from faltung._bench.case import Call, Case, dense, shape_text
from faltung._bench.harness import Harness
from faltung._bench.peers import Peer
from faltung._bench.peers.scipy_like import package_of
from faltung._bench.race import Contender, race
from faltung._bench.result import COPY, Result, Target, WrongResult, copies, faster
from faltung._bench.row import Row

# Of the largest result. A peer's float32 sums may be longer than ours, and its fits less well conditioned.
_ERROR, _PEERS_ERROR = 2e-6, 1e-4


@dataclass(frozen=True)
class _Filtering:
    """A call whose every result is checked."""

    name: str
    what: str
    shape: tuple[int, ...]
    target: Target | None
    ours: Call
    exact: Call  # in float64, on the host
    peers: Callable[[Harness, set[str]], Mapping[str, Call]]

    @property
    def problem(self) -> str:
        return f"{self.what} {shape_text(self.shape)}"

    def prepare(self, harness: Harness, peers: Sequence[Peer]) -> Callable[[], Result]:
        inputs = Case(self.shape, None).inputs(harness)
        self.ours(inputs[0])  # compiles
        return partial(self._race, harness, inputs, {peer.library for peer in peers})

    def _race(self, harness: Harness, inputs: Sequence[Any], libraries: set[str]) -> Result:
        expected = self.exact(harness.to_host(inputs[0]).astype(float))

        def check(allowed: float, result: Any) -> None:
            actual = harness.to_host(harness.xp.from_dlpack(result))
            if actual.shape != expected.shape:
                raise WrongResult(f"it has shape {actual.shape}, and not {expected.shape}")
            if not (error := np.abs(actual - expected).max() / np.abs(expected).max()) <= allowed:
                raise WrongResult(f"it is off by {error:.1e} of its largest result")

        ours = Contender("faltung", self.ours, inputs, partial(check, _ERROR))
        calls = self.peers(harness, libraries).items()
        others = [Contender(name, call, inputs, partial(check, _PEERS_ERROR)) for name, call in calls]
        return race(harness, ours, [Contender(COPY, harness.copy, inputs)], others)


def rows(harness: Harness) -> Iterator[Row]:
    gpu = harness.is_gpu
    length = 2**25 if gpu else 2**22
    # Electrodes by time, and a sound's frames by its channels.
    line, channels, stereo = (length,), (64, length // 64), (length // 2, 2)

    def row(name: str, what: str, shape: tuple[int, ...], speed_up: float, call: Callable[..., Any]) -> Any:
        return _dropin(name, what, shape, faster(1 if gpu else speed_up), call)

    def resample(signal: Any, xp: Any, x: Any) -> Any:
        return signal.resample_poly(x, 160, 147)

    def filtfilt(signal: Any, xp: Any, x: Any) -> Any:
        return signal.filtfilt(*_low_pass(xp), x)

    def lfilter(signal: Any, xp: Any, x: Any) -> Any:
        return signal.lfilter(*_low_pass(xp), x)

    def decimate(signal: Any, xp: Any, x: Any) -> Any:
        return signal.decimate(x, 4, ftype="fir")

    def savgol(signal: Any, xp: Any, x: Any) -> Any:
        return signal.savgol_filter(x, 31, 3)

    headline = row("resample", "resample_poly by 160/147", line, 4, resample)
    yield replace(headline, target=copies(2)) if gpu else headline
    yield row("resample-stereo", "resample_poly by 160/147", stereo, 4, resample)
    yield row("filtfilt", "filtfilt, 101 taps, to float64", line, 10, filtfilt)
    yield row("filtfilt-channels", "filtfilt, 101 taps, to float64", channels, 10, filtfilt)
    yield row("lfilter", "lfilter, 101 taps, to float64", line, 1, lfilter)
    yield row("decimate", "decimate by 4, FIR", line, 3.5, decimate)
    yield row("savgol", "savgol_filter, 31 samples, cubic", line, 3.5, savgol)
    yield _doubling((4096, 4096) if gpu else (1024, 1024), copies(3) if gpu else None)


@cache
def _low_pass(xp: Any) -> tuple[Any, Any]:
    """A numerator and a denominator, in float64 as SciPy designs them."""
    return xp.asarray(scipy.signal.firwin(101, 0.1)), xp.ones(1)


def _dropin(name: str, what: str, shape: tuple[int, ...], target: Target, call: Callable[..., Any]) -> Any:
    """`call` takes the module of the function, the library to keep taps in, and x."""

    def peers(harness: Harness, libraries: set[str]) -> Mapping[str, Call]:
        return {
            f"{each} signal": partial(call, import_module(f"{package_of(harness)}.signal"), harness.xp)
            for each in libraries & {"SciPy", "cupyx"}
        }

    ours, exact = partial(call, faltung.signal, np), partial(call, scipy.signal, np)
    return _Filtering(name, what, shape, target, ours, exact, peers)


def _doubling(shape: tuple[int, ...], target: Target | None) -> Row:
    weights = dense(5, 5)

    def exact(x: Any) -> Any:
        spread = np.zeros(np.multiply(x.shape, 2))
        spread[::2, ::2] = x
        return scipy.signal.oaconvolve(spread, weights.astype(float), "same")

    def peers(harness: Harness, libraries: set[str]) -> Mapping[str, Call]:
        if "PyTorch" not in libraries:
            return {}
        torch = import_module("torch")
        kernel = torch.from_dlpack(harness.xp.array(weights[None, None], np.float32))

        def transposed(x: Any) -> Any:
            return torch.nn.functional.conv_transpose2d(torch.from_dlpack(x)[None], kernel, None, 2, 2, 1)[0]

        return {"PyTorch conv_transpose2d": transposed}

    ours = partial(faltung.convolve, weights=weights, up=2)
    return _Filtering("up-2", "5x5 with up=2", shape, target, ours, exact, peers)
