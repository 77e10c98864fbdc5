"""Every type of data and weights, and the type of the result."""

import ml_dtypes
import numpy as np
import pytest
from native.samples import SHAPES, TAPS, assert_same_bits, noise, pair
from numpy.testing import assert_array_equal

import faltung

INTEGERS = ["bool", *(f"{sign}int{bits}" for bits in (8, 16, 32, 64) for sign in ("", "u"))]
FLOATS = ["float16", ml_dtypes.bfloat16, "float32", "float64", "complex64", "complex128"]


@pytest.mark.parametrize("dtype", FLOATS, ids=lambda dtype: np.dtype(dtype).name)
def test_floats_keep_their_type(place, rng, dtype):
    x, weights = pair(rng, 2, dtype)
    assert place.check(x, weights, cval=0.5).dtype == dtype


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integers_are_exact_modulo_2_to_the_64(place, rng, dtype):
    x, weights = noise(rng, 3301, dtype), noise(rng, TAPS[1], dtype)
    weights[0] = 1
    assert place.check(x, weights, cval=1).dtype == np.int64


@pytest.mark.parametrize(
    ("x", "weights", "keywords", "expected"),
    [
        ("float32", "float64", {}, "float32"),
        ("float16", "float64", {}, "float16"),
        ("float64", "float32", {}, "float64"),
        ("float32", "int64", {}, "float32"),
        ("uint8", "float64", {}, "float32"),
        ("int16", "float32", {}, "float32"),
        ("bool", "float64", {}, "float32"),
        ("int32", "float32", {}, "float64"),
        ("uint64", "float16", {}, "float64"),
        ("uint8", "int8", {"scale": 2, "bias": -1, "activation": "relu", "pool": 2}, "int64"),
        ("uint8", "int8", {"scale": 0.5}, "float32"),
        ("uint8", "int8", {"cval": 0.5}, "float32"),
        ("int32", "int8", {"pool": 2, "pool_op": "mean"}, "float64"),
        ("uint8", "uint8", {"nan": "omit"}, "float32"),
        ("float32", "complex128", {}, "complex64"),
        ("float64", "complex64", {}, "complex128"),
        ("complex64", "float64", {}, "complex64"),
        ("int16", "complex128", {}, "complex64"),
        ("float32", "float32", {"scale": 1j}, "complex64"),
        ("complex128", "float32", {"activation": "abs"}, "float64"),
        ("float32", "float32", {"dtype": float}, "float64"),
        ("float32", "float32", {"dtype": "u2"}, "uint16"),
    ],
    ids=str,
)
def test_the_default_result_type(x, weights, keywords, expected):
    assert faltung.correlate(np.ones(0, x), np.ones(3, weights), **keywords).dtype == expected


@pytest.mark.parametrize(
    ("x_dtype", "weight_dtype", "dtype"),
    [
        ("uint8", "float64", None),
        ("uint16", "float32", "uint16"),
        ("float32", "float64", "float64"),
        ("float64", "float64", "float32"),
        ("float32", "complex64", None),
        ("complex64", "float32", None),
        ("float32", "float32", "bool"),
    ],
    ids=str,
)
def test_mixed_types(place, rng, x_dtype, weight_dtype, dtype):
    x, weights = noise(rng, SHAPES[2], x_dtype), noise(rng, TAPS[2], weight_dtype)
    x[10:30] = 0
    place.check(x, weights, dtype=dtype, boundary="nearest")


def test_a_colour_photograph_in_and_out_as_bytes(place, rng):
    x, weights = noise(rng, (*SHAPES[2], 3), "uint8"), noise(rng, (5, 5)) / 5 + 1 / 25
    place.check(x, weights, axes=(0, 1), boundary="reflect", dtype=np.uint8)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "int64"])
def test_integer_results_round_to_even_and_saturate(place, dtype):
    x = np.float32([0.5, 1.5, 2.5, 2.51, -0.49, 1e30, np.inf, -1e30, -np.inf, np.nan])
    least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
    result = place.run(x, np.float32([1]), dtype=dtype)
    assert result.tolist() == [0, 2, 2, 3, 0, most, most, least, least, 0]


def test_integer_sums_saturate_in_a_narrow_result(place, rng):
    x, weights = noise(rng, 3301, "int16"), rng.integers(-900, 900, TAPS[1])
    assert np.abs(place.check(x, weights, scale=3, bias=-7, dtype=np.int32)).max() > 2**24
    assert place.check(x, weights // 400, dtype=np.int16).max() == 32767


def test_integers_are_not_summed_as_doubles(place):
    assert place.run(np.int64([2**53 + 1]), [1]).tolist() == [2**53 + 1]


def test_no_bit_of_a_float32_is_lost(place):
    x = (1 + np.arange(np.prod(SHAPES[2])) * 2.0**-23).astype(np.float32).reshape(SHAPES[2])
    assert_same_bits(place.run(x, np.pad(np.float32([[1]]), 1)), x)


def test_half_precision_is_summed_in_float32(place):
    x = np.float16([60000, 60000, -60000, -60000, 1, 0.25] * 3)
    assert_array_equal(place.run(x, np.ones(6, np.float16), mode="valid"), np.full(13, 1.25))


@pytest.mark.parametrize("device_weights", [False, True])
def test_correlation_conjugates_the_weights(place, device_weights):
    x, weights = np.complex64([2 + 1j]), np.complex64([1 + 3j])
    assert place.run(x, weights, device_weights=device_weights).tolist() == [5 - 5j]
    assert place.run(x, weights, op="convolve", device_weights=device_weights).tolist() == [-1 + 7j]


def test_lists_and_tuples_are_arrays():
    result = faltung.convolve([[1, 2], [3, 4]], ((1, 10),), mode="full")
    assert result.dtype == np.int64
    assert result.tolist() == [[1, 12, 20], [3, 34, 40]]
