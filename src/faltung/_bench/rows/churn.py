"""Memory over ten thousand calls that never repeat a size or a kernel: every cache has to stay bounded."""

import sys
from collections.abc import Iterator
from functools import partial

import numpy as np

import faltung
from faltung._bench import fresh
from faltung._bench.harness import Harness
from faltung._bench.result import Result, WrongResult, at_most
from faltung._bench.row import Measured, Row

_CALLS = 10_000
_LONGEST = 100_000
# Direct with weights by value, direct with uploaded weights, and an FFT with its spectrum.
_KINDS = (("direct", 7), ("direct", 600), ("fft", 600))


def rows(harness: Harness) -> Iterator[Row]:
    if sys.platform == "linux":
        problem = f"growth over the second half of {_CALLS:,} new sizes and weights"
        yield Measured("memory-churn", problem, at_most(32e6), partial(_growth, harness))


def _growth(harness: Harness) -> Result:
    def held() -> float:
        return fresh.memory("VmRSS") + (
            harness.xp.get_default_memory_pool().total_bytes() if harness.is_gpu else 0
        )

    rng, ones, halfway = np.random.default_rng(0), harness.xp.ones(_LONGEST, np.float32), 0.0
    for call in range(_CALLS):
        method, taps = _KINDS[call % len(_KINDS)]
        weights, x = rng.random(taps), ones[: rng.integers(_LONGEST // 2, _LONGEST)]
        last = float(faltung.correlate(x, weights, mode="valid", method=method)[-1])
        if not np.isclose(last, weights.sum(), rtol=1e-5):
            raise WrongResult(f"call {call} gave {last} for {weights.sum()}")
        if call == _CALLS // 2:
            halfway = held()
    return Result(max(held() - halfway, 0), "bytes")
