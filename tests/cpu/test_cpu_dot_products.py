"""A few results under a long kernel."""

import numpy as np
import oracle
import pytest
from cpu.fences import fenced_copy
from native.samples import noise

import faltung
from faltung._core.planner import BidName


def check(x, weights, **keywords):
    keywords["mode"] = "valid"
    result = faltung.correlate(x, weights, method=BidName("dot_products"), **keywords)
    oracle.assert_matches(result, x, weights, **keywords)
    return result


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64", "float16", "uint8", "int64"])
@pytest.mark.parametrize("taps", [64, 4096 + 64 + 16 + 3])  # a second segment, with vectors of every width
def test_lines(rng, dtype, taps):
    check(fenced_copy(noise(rng, taps + 2, dtype), at_the_end=True), noise(rng, taps, dtype))


@pytest.mark.parametrize(
    ("shape", "taps", "keywords"),
    [
        ((135, 103), (131, 99), {}),  # several segments to a task, and fewer in the last
        ((20, 103), (6, 90), {"stride": (2, 5), "dilation": (3, 1)}),
        ((3, 103), (3, 99), {"axes": 1}),
        ((103,), (3, 99), {"axes": 0}),
        ((3, 4, 70), (2, 70), {"axes": (1, 2), "dtype": "int16"}),
    ],
    ids=str,
)
def test_rows_strides_and_several_kernels(rng, shape, taps, keywords):
    x = noise(rng, shape)
    check(x[::-1] if x.ndim > 1 else x, noise(rng, taps), **keywords)


def test_nan_meets_only_weights_that_are_not_zero(rng):
    x, weights = noise(rng, 5002), noise(rng, 5000)
    x[4500], weights[4499] = np.nan, 0
    assert np.isnan(check(x, weights)).tolist() == [True, False, True]


def test_a_finite_sum_does_not_overflow_on_the_way():
    x, weights = np.full(9000, 2.0**126, np.float32), np.repeat(np.float32([1, -1]), 4500)
    assert check(x, weights) == 0


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_error_does_not_grow_with_the_length_nor_the_bits_with_the_workers(dtype):
    x, weights = np.full(1_000_001, 0.1, dtype), np.full(1_000_000, 0.7, dtype)
    alone, shared = (faltung.correlate(x, weights, mode="valid", workers=count) for count in (1, 5))
    exact = np.longdouble(x[0]) * weights[0] * weights.size
    np.testing.assert_allclose(alone, float(exact), rtol=2e-6 if dtype == "float32" else 1e-14)
    np.testing.assert_array_equal(shared, alone)
    assert "dot products" in str(faltung.plan(x, weights, mode="valid"))
