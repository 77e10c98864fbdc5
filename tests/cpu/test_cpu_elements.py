"""Conversions, which are written out in integer operations, against NumPy's."""

import ml_dtypes
import numpy as np
import pytest

import faltung

HALVES = [np.float16, ml_dtypes.bfloat16]


def converted(x, dtype):
    return faltung.correlate(x, np.ones(1, np.float32), dtype=dtype, method="direct")


def every(dtype):
    return np.arange(1 << 16, dtype=np.uint16).view(dtype)


@pytest.mark.parametrize("dtype", HALVES)
def test_every_16_bit_float_loads_exactly(dtype):
    np.testing.assert_array_equal(converted(every(dtype), np.float32), every(dtype).astype(np.float32))


@pytest.mark.parametrize("dtype", HALVES)
def test_16_bit_floats_round_half_to_even(dtype):
    with np.errstate(all="ignore"):
        exact = every(dtype).astype(np.float32)
        ties = exact[:-1] / 2 + exact[1:] / 2
        beyond = np.float32([65519.996, 65520, 1e10, 3.4e38, 1e-30])
        x = np.concatenate([exact, ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf), beyond])
        expected = x.astype(dtype).astype(np.float32)
    np.testing.assert_array_equal(converted(x, dtype).astype(np.float32), expected)


@pytest.mark.parametrize("x_dtype", [np.float32, np.float64])
@pytest.mark.parametrize("dtype", ["int8", "uint16", "int32", "uint32", "int64", "uint64"])
def test_integers_saturate_around_every_power_of_two(x_dtype, dtype):
    powers = x_dtype(2) ** np.arange(-2, 70, dtype=x_dtype)
    sizes = np.column_stack([np.nextafter(powers, 0), powers, powers + 0.5, powers - 0.5]).ravel()
    x, limits = np.concatenate([sizes, -sizes]), np.iinfo(dtype)
    expected = [min(max(round(value), limits.min), limits.max) for value in x.tolist()]
    assert converted(x, dtype).tolist() == expected
    assert converted(x_dtype([np.nan, np.inf, -np.inf]), dtype).tolist() == [0, limits.max, limits.min]


@pytest.mark.parametrize("size", [1e-30, 1e30])
def test_a_modulus_neither_overflows_nor_underflows(size):
    x = np.complex64([3 + 4j, -5, 5j, 0]) * np.float32(size)
    result = faltung.correlate(x, [1.0], activation="abs", method="direct")
    np.testing.assert_allclose(result, np.float32([5, 5, 5, 0]) * np.float32(size), rtol=3e-7)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 2e-7), (np.float64, 1e-15)])
def test_the_mean_of_a_long_odd_window_does_not_drift(dtype, tolerance):
    x = np.full(2 * 100_003, 0.1, dtype)
    result = faltung.correlate(x, [1.0], pool=100_003, pool_op="mean", method="direct")
    np.testing.assert_allclose(result, x[:2], rtol=tolerance)


@pytest.mark.parametrize("pool", [(2, 2), (3, 3), (1, 16)])
def test_the_mean_of_huge_values_is_finite(pool):
    x = np.full((6, 48), 3e38, np.float32)
    np.testing.assert_allclose(faltung.correlate(x, [[1.0]], pool=pool, pool_op="mean"), 3e38, rtol=3e-7)
