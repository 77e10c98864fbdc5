"""A prepared `Stream` under a reverb, block by block, beside the time that each block lasts at 48 kHz."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from time import perf_counter
from typing import NamedTuple

import numpy as np
from scipy.signal import fftconvolve

import faltung
from faltung._bench import kinds
from faltung._bench.check import PROMISED_ERROR
from faltung._bench.harness import Harness
from faltung._bench.result import Result, Target, WrongResult
from faltung._bench.row import Measured, Row

_RATE = 48_000
_SECONDS = 10  # of sound
_DEADLINE = "deadline"
_LATE = 0.995  # the quantile of the blocks' times


class _Live(NamedTuple):
    block: int = 128
    reverb_seconds: int = 3
    channels: int = 1  # each has a reverb of its own
    dtype: str = "float32"
    data: str = "noise"
    bits: int = 0  # that the reverb is rounded to, which leaves zeros in its tail

    def __str__(self) -> str:
        reverb = f"{self.reverb_seconds} s {f'{self.bits}-bit ' if self.bits else ''}reverb"
        return f"{self.channels} x {self.dtype} {self.data}, {reverb}, blocks of {self.block}"


_DATA: dict[str, Callable[[kinds.Array], None]] = {
    "noise": kinds.mixture(),
    "speech": kinds.mixture(kinds.speech),
    "fade": kinds.mixture(partial(kinds.fading, decades=500)),  # through the subnormals to zero
    "clicks": kinds.mixture(partial(kinds.sparse, share=2e-5)),
}
_CASES = {
    "live": _Live(),
    "live-64": _Live(64, channels=2),
    "live-100": _Live(100, reverb_seconds=1),
    "live-480": _Live(480, reverb_seconds=10, channels=2),
    "live-512": _Live(512, dtype="float64"),
    "live-speech": _Live(data="speech", channels=2, bits=16),
    "live-fade": _Live(data="fade", dtype="float64"),
    "live-clicks": _Live(data="clicks", bits=16),
}


def rows(harness: Harness) -> Iterator[Row]:
    times = cache(partial(_times, harness))

    def row(name: str, problem: str, case: _Live, share: float, of: Callable[[kinds.Array], float]) -> Row:
        def measure() -> Result:
            return Result(float(of(times(case))), baselines={_DEADLINE: case.block / _RATE})

        return Measured(name, problem, None if harness.is_gpu else Target(share, _DEADLINE), measure)

    for name, case in _CASES.items():
        if name == "live" or not harness.is_gpu:
            yield row(name, str(case), case, 0.05, np.mean)
            yield row(
                f"{name}-late", f"the same; {_LATE:.1%} are quicker", case, 0.5, partial(np.quantile, q=_LATE)
            )


def _times(harness: Harness, case: _Live) -> kinds.Array:
    """The seconds of every block from the first, each until its results are there."""
    count, xp = _SECONDS * _RATE // case.block, harness.xp
    x = np.random.default_rng(0).standard_normal((count * case.block, case.channels)).astype(case.dtype)
    _DATA[case.data](x)
    weights = kinds.reverb((case.channels, case.reverb_seconds * _RATE)).T
    if case.bits:
        weights = np.rint(weights / np.abs(weights).max() * 2 ** (case.bits - 1)) / 2 ** (case.bits - 1)
    blocks = xp.asarray(x.reshape(count, case.block, case.channels))
    results, times = xp.asarray(np.ones(blocks.shape, case.dtype)), np.empty(count)
    stream = faltung.Stream(weights, axis=0)
    stream.prepare(blocks[0])
    harness.wait(results)
    for index, (block, out) in enumerate(zip(blocks, results, strict=True)):
        start = perf_counter()
        harness.wait(stream(block, out=out))
        times[index] = perf_counter() - start
    _check(harness.to_host(results).reshape(x.shape), x, weights)
    return times


def _check(results: kinds.Array, x: kinds.Array, weights: kinds.Array) -> None:
    """In the L2 norm, where the rounding of a plain FFT in float64 is far below the promised error."""
    x = x.astype(np.float64)
    error = np.linalg.norm(results - fftconvolve(x, weights, axes=0)[: len(x)])
    share = error / np.linalg.norm(fftconvolve(np.abs(x), np.abs(weights), axes=0))
    if not share <= PROMISED_ERROR[np.finfo(results.dtype).bits]:
        raise WrongResult(f"the error is {share:.2g} of the magnitudes")
