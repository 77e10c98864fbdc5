"""What follows the sum: scale, bias, activation and pool."""

import numpy as np
import pytest
import scipy.special
from native.samples import SHAPES, TAPS, noise, pair, sprinkled
from numpy.testing import assert_array_equal

import faltung


def test_the_steps_come_in_order(place):
    x, one = np.float32([1, -3, 2, 5, 9]), np.float32([1])
    result = place.check(x, one, scale=-2, bias=3, activation="relu", pool=2, pool_op="mean")
    assert_array_equal(result, [5, 0])


@pytest.mark.parametrize(
    ("rank", "activation"), [(1, "abs"), (1, "silu"), (2, None), (2, "relu"), (3, "relu")]
)
def test_scale_bias_and_activation(place, rng, rank, activation):
    place.check(*pair(rng, rank), scale=-0.75, bias=np.float64(0.5), activation=activation)
    place.check(*pair(rng, rank), bias=2, activation=activation, mode="full")


def test_silu_of_integers_is_floating_and_keeps_the_digits_of_its_tail(place):
    x = np.int16([-30000, -60, -5, 0, 1, 60, 30000])
    result = place.run(x, [1], activation="silu")
    assert result.dtype == np.float32
    np.testing.assert_allclose(result, x * scipy.special.expit(x.astype(float)), rtol=1e-6)


def test_silu_takes_no_complex_values():
    with pytest.raises(TypeError, match='activation is "silu"'):
        faltung.correlate([1j, 2], [1.0], activation="silu")


@pytest.mark.parametrize("device_weights", [False, True])
@pytest.mark.parametrize(
    ("shape", "axes", "per_channel"),
    [((2, 3, 20, 131), (2, 3), (1, 3, 1, 1)), ((*SHAPES[2], 3), (0, 1), (1, 1, 3))],
    ids=["planes", "interleaved"],
)
def test_scale_and_bias_for_each_channel(place, rng, shape, axes, per_channel, device_weights):
    x, weights = noise(rng, shape), noise(rng, TAPS[2])
    scale, bias = noise(rng, per_channel), noise(rng, per_channel, "float64")
    place.check(x, weights, axes=axes, scale=scale, bias=bias, device_weights=device_weights)
    place.check(x, weights, axes=axes, scale=2, bias=bias[:, ::-1, ::-1], device_weights=device_weights)


def test_scale_and_bias_along_different_batch_axes(place, rng):
    scale, bias = noise(rng, (2, 1, 1, 1)), noise(rng, (1, 3, 1, 1))
    place.check(noise(rng, (2, 3, 20, 131)), noise(rng, TAPS[2]), axes=(2, 3), scale=scale, bias=bias)


@pytest.mark.parametrize(
    ("rank", "pool", "pool_op"),
    [
        (1, 256, "max"),
        (1, 7, "mean"),
        (1, 3089, "max"),  # a prime that no tile holds
        (2, 2, "max"),
        (2, (3, 5), "mean"),
        (2, (68, 136), "mean"),
        (3, 2, "max"),
    ],
    ids=str,
)
def test_pooling_drops_a_ragged_end(place, rng, rank, pool, pool_op):
    x, weights = pair(rng, rank)
    result = place.check(x, weights, pool=pool, pool_op=pool_op)
    assert result.shape == tuple(np.array(x.shape) // pool)
    place.check(-1 - np.abs(x), np.abs(weights), pool=pool, pool_op=pool_op, mode="full", boundary="wrap")


def test_pooling_after_a_stride_leaves_batch_axes_alone(place, rng):
    x = noise(rng, (3, *SHAPES[2]))
    assert place.check(x, noise(rng, TAPS[2]), axes=(1, 2), stride=2, pool=(1, 3)).shape == (3, 35, 23)


def test_a_pool_longer_than_the_axis_leaves_nothing(place, rng):
    assert place.run(*pair(rng, 2), pool=(70, 2)).shape == (0, 69)


def test_max_does_not_hide_nan(place):
    result = place.run(np.float32([1, np.nan, -np.inf, -np.inf]), np.float32([1]), pool=2)
    assert_array_equal(result, [np.nan, -np.inf])


@pytest.mark.parametrize(
    ("rank", "keywords"),
    [
        (1, {"pool": 256}),
        (1, {"pool": 7, "pool_op": "mean"}),
        (1, {"activation": "abs", "scale": 2}),
        (2, {"pool": 2}),
        (2, {"activation": "relu", "bias": -1}),
        (3, {"pool": 2}),
    ],
    ids=str,
)
def test_nan_and_infinities_pass_through(place, rng, rank, keywords):
    x, weights = pair(rng, rank)
    result = place.check(sprinkled(rng, x, [np.nan, np.inf, -np.inf], 12), weights, **keywords)
    assert np.isnan(result).any()


def test_the_size_of_a_complex_sum_is_real(place, rng):
    x, weights = pair(rng, 1, "complex64")
    result = place.check(x, weights, scale=1j, bias=2 - 1j, activation="abs", pool=4)
    assert result.dtype == np.float32


@pytest.mark.parametrize("pool", [2, 300])
def test_pooling_integers_too_large_for_a_float(place, rng, pool):
    place.check(rng.integers(-(2**58), 2**58, 2000), np.array([1, -2, 3]), pool=pool)
