"""Running out of GPU memory is an error like any other: the next call works."""

import numpy as np
import oracle
import pytest

import faltung


@pytest.mark.real_gpu
@pytest.mark.parametrize(("method", "taps"), [("direct", 7), ("direct", 700), ("fft", 700), ("fft", 40_000)])
@pytest.mark.parametrize("into", ["a new array", "out"])
def test_out_of_memory_and_on_again(rng, method, taps, into):
    import cupy

    host, weights = rng.standard_normal(taps + 999, np.float32), rng.standard_normal(taps) + (into == "out")
    x, out = cupy.asarray(host), cupy.zeros(1000, np.float32) if into == "out" else None
    empty = cupy.cuda.MemoryPool()
    empty.set_limit(1)
    # Weights that travel as a kernel parameter need no memory at all, beyond the result.
    if taps > 7 or out is None:
        with cupy.cuda.using_allocator(empty.malloc), pytest.raises(cupy.cuda.memory.OutOfMemoryError):
            faltung.correlate(x, weights, mode="valid", method=method, out=out)
        assert out is None or not out.any()
    result = faltung.correlate(x, weights, mode="valid", method=method, out=out)
    oracle.assert_matches(result.get(), host, weights, mode="valid")
