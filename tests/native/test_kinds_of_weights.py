"""Weights on the host or the device, for each channel, in banks, and as outer products."""

import numpy as np
import oracle
import pytest
from native.samples import BOUNDARIES, SHAPES, TAPS, noise, pair, sprinkled
from numpy.testing import assert_array_equal

import faltung
from faltung import Separable, kernels

HOST_OR_DEVICE = pytest.mark.parametrize("device_weights", [False, True], ids=["host", "device_weights"])
FACTORS = {2: (9, 6), 3: (3, 5, 4)}


def separable(rng, rank, dtype="float32"):
    return Separable(*(noise(rng, taps, dtype) for taps in FACTORS[rank]))


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_device_weights(place, rng, rank):
    for op in ("correlate", "convolve"):
        place.check(*pair(rng, rank), op=op, boundary="reflect", device_weights=True)


@pytest.mark.parametrize(
    ("x_dtype", "weight_dtype"), [("float32", "float64"), ("uint8", "int8"), ("complex64", "complex64")]
)
def test_device_weights_of_other_types(place, rng, x_dtype, weight_dtype):
    place.check(noise(rng, 3301, x_dtype), noise(rng, TAPS[1], weight_dtype), device_weights=True)


def test_device_weights_with_x_on_the_host(gpu, rng):
    x, weights = pair(rng, 2)
    oracle.assert_matches(faltung.correlate(x, gpu.put(weights)), x, weights)


@HOST_OR_DEVICE
@pytest.mark.parametrize("method", ["direct", "fft"])
def test_values_changed_in_place_take_effect(place, rng, device_weights, method):
    put = place.put if device_weights else np.asarray
    x = noise(rng, (2, 3, 20, 131))
    weights, scale, bias = (put(np.zeros(shape, np.float32)) for shape in (TAPS[2], *[(1, 3, 1, 1)] * 2))
    on_device = place.put(x)
    for _ in range(3):
        values = [noise(rng, array.shape) for array in (weights, scale, bias)]
        weights[...], scale[...], bias[...] = map(put, values)
        result = faltung.correlate(on_device, weights, axes=(2, 3), scale=scale, bias=bias, method=method)
        oracle.assert_matches(place.get(result), x, values[0], axes=(2, 3), scale=values[1], bias=values[2])


@HOST_OR_DEVICE
def test_factors_changed_in_place_take_effect(place, rng, device_weights):
    put = place.put if device_weights else np.asarray
    x, rows = noise(rng, SHAPES[2]), noise(rng, FACTORS[2][0])
    columns = put(np.zeros(FACTORS[2][1], np.float32))
    weights = Separable(put(rows), columns)
    for _ in range(2):
        values = noise(rng, columns.shape)
        columns[...] = put(values)
        oracle.assert_matches(place.get(faltung.correlate(place.put(x), weights)), x, np.outer(rows, values))


@HOST_OR_DEVICE
@pytest.mark.parametrize(
    ("shape", "taps", "axes"),
    [
        ((2, 3, 20, 131), (3, *TAPS[2]), (2, 3)),
        ((*SHAPES[2], 3), (*TAPS[2], 3), (0, 1)),
        ((3301,), (4, *TAPS[1]), 0),
        ((2, 1, 20, 131), (3, *TAPS[2]), (-2, -1)),
        ((3301, 1), (*TAPS[1], 2), 0),
        ((2, 3301), (3, 2, *TAPS[1]), 1),
    ],
    ids=["depthwise", "per colour", "bank", "bank over a batch", "mono to stereo", "bank per channel"],
)
def test_several_kernels(place, rng, shape, taps, axes, device_weights):
    place.check(noise(rng, shape), noise(rng, taps), axes=axes, op="convolve", device_weights=device_weights)


def test_a_bank_with_a_bias_for_each_kernel(place, rng):
    place.check(noise(rng, 3301), noise(rng, (4, *TAPS[1])), axes=0, bias=noise(rng, (4, 1)))


def test_a_separable_is_the_outer_product_of_its_factors():
    weights = Separable([1, 2], np.int8([100, -100, 0]))
    assert weights.shape == (2, 3)
    assert_array_equal(np.asarray(weights), [[100, -100, 0], [200, -200, 0]])
    assert np.asarray(weights, np.float32).dtype == np.float32


@pytest.mark.parametrize("rank", [2, 3])
@pytest.mark.parametrize("boundary", BOUNDARIES)
def test_separable_weights(place, rng, rank, boundary):
    x, weights = noise(rng, SHAPES[rank]), separable(rng, rank)
    for op, mode in (("correlate", "same"), ("convolve", "full")):
        place.check(x, weights, op=op, mode=mode, boundary=boundary, cval=1.5, method="separable")


def test_device_factors(place, rng):
    x, weights = noise(rng, SHAPES[2]), separable(rng, 2)
    place.check(x, weights, op="convolve", boundary="mirror", method="separable", device_weights=True)
    place.check(x, weights, cval=2, device_weights=True)


@pytest.mark.parametrize(
    ("shape", "keywords"),
    [
        ((*SHAPES[2], 3), {"axes": (0, 1)}),
        ((3, *SHAPES[2]), {"axes": (1, 2), "bias": 1, "activation": "relu", "pool": 2}),
        (SHAPES[2], {"axes": (1, 0), "stride": (2, 1), "dilation": (1, 2)}),
    ],
    ids=str,
)
def test_separable_weights_with_other_keywords(place, rng, shape, keywords):
    place.check(noise(rng, shape), separable(rng, 2), method="separable", **keywords)


@HOST_OR_DEVICE
@pytest.mark.parametrize("nan", ["propagate", "omit"])
def test_a_factor_along_a_batch_axis(place, rng, nan, device_weights):
    weights = Separable(*(rng.random(count, np.float32) for count in (3, *TAPS[2])))
    place.check(noise(rng, (2, 3, 20, 131)), weights, axes=(2, 3), nan=nan, device_weights=device_weights)


def test_integer_factors_are_exact(place, rng):
    x, weights = noise(rng, SHAPES[2], "uint8"), Separable([1, 2, 1], [-1, 0, 1])
    assert place.check(x, weights, cval=3, method="separable").dtype == np.int64


def test_a_factor_of_one_tap_scales_the_others(place, rng):
    place.check(noise(rng, SHAPES[2]), Separable([3.0], noise(rng, TAPS[1])), method="separable")


def test_a_wide_gaussian(place, rng):
    x = sprinkled(rng, noise(rng, (40, 70)), [np.nan], 1)
    place.check(x, kernels.gaussian((2, 20)), method="separable", mode="full")


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("rank", [2, 3])
def test_an_outer_product_is_found(rng, rank, dtype):
    x = noise(rng, (70,) * rank, dtype)
    dense = np.asarray(kernels.gaussian(2, ndim=rank), dtype)
    assert "method: separable" in str(faltung.plan(x, dense))


def test_found_factors_give_the_dense_result(place, rng):
    place.check(noise(rng, SHAPES[2]), np.asarray(separable(rng, 2)), method="separable")


@pytest.mark.parametrize("corner", [0, 1.001], ids=["zeroed", "raised"])
def test_a_gaussian_with_other_corners_is_not_factored(rng, corner):
    weights = np.asarray(kernels.gaussian(1, ndim=2, radius=6))
    weights[::12, ::12] *= corner
    x = sprinkled(rng, noise(rng, SHAPES[2]), [np.nan, 1e30], 4)
    oracle.assert_matches(faltung.correlate(x, weights), x, weights)
    with pytest.raises(ValueError, match='method is "separable"'):
        faltung.correlate(x, weights, method="separable")


@pytest.mark.parametrize(("x_dtype", "factor_dtype"), [("float32", "float16"), ("float64", "float32")])
def test_device_factors_are_multiplied_out_as_precisely_as_the_sums(place, rng, x_dtype, factor_dtype):
    x, factors = noise(rng, SHAPES[2], x_dtype), [noise(rng, taps, factor_dtype) for taps in TAPS[2]]
    result = place.run(x, Separable(*factors), cval=2, device_weights=True)
    oracle.assert_matches(result, x, np.outer(*(factor.astype(np.float64) for factor in factors)), cval=2)


def test_unsigned_factors_of_64_bits():
    assert np.asarray(Separable(np.uint64([2**63]), [0.5])) == 2.0**62
    result = faltung.correlate([[2**60 + 1]], Separable(np.uint64([3]), np.int64([-1])))
    assert result.dtype == np.int64
    assert result == -3 * (2**60 + 1)
