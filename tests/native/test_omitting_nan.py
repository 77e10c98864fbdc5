"""`nan="omit"` and "keep": missing samples get no weight, and each result makes up for the weight it lost."""

import numpy as np
import oracle
import pytest
from native.samples import SHAPES, TAPS, noise, sprinkled
from numpy.testing import assert_allclose

import faltung
from faltung import kernels


def with_holes(rng, shape, dtype="float32"):
    """One sample in twenty is NaN, and so is a corner wider than the usual kernels."""
    x = noise(rng, shape, dtype)
    x[(slice(9),) * x.ndim] = np.nan
    return sprinkled(rng, x, [np.nan], x.size // 20)


def test_values_worked_by_hand(place):
    x, weights = np.float32([1, np.nan, 4, np.nan, np.nan, np.nan]), np.float32([1, 2, 1])
    assert_allclose(place.run(x, weights, nan="omit"), [8 / 3, 10, 16, 16, np.nan, 0], 1e-6)
    assert_allclose(place.run(x, weights, nan="omit", cval=np.nan), [4, 10, 16, 16, np.nan, np.nan], 1e-6)


@pytest.mark.parametrize(("rank", "method"), [(1, "direct"), (2, "direct"), (3, "direct"), (2, "fft")])
def test_holes_are_filled(place, rng, rank, method):
    x, weights = with_holes(rng, SHAPES[rank]), 0.1 + rng.random(TAPS[rank])
    for outside in ({"cval": 2}, {"cval": np.nan}, {"boundary": "reflect"}):
        result = place.check(x, weights, nan="omit", method=method, **outside)
        assert 0 < np.isnan(result).sum() < np.isnan(x).sum()


@pytest.mark.parametrize("method", ["separable", "fft"])
def test_a_gaussian_fills_holes_from_its_faintest_weights(place, rng, method):
    x = with_holes(rng, SHAPES[2])
    place.check(x, kernels.gaussian(1, ndim=2), nan="omit", cval=np.nan, method=method)


def test_infinities_are_not_omitted(place, rng):
    x = sprinkled(rng, with_holes(rng, SHAPES[2]), [np.inf, -np.inf], 6)
    assert np.isinf(place.check(x, 0.1 + rng.random(TAPS[2]), nan="omit")).any()


def test_weights_of_zero_count_for_nothing(place, rng):
    place.check(with_holes(rng, SHAPES[1]), np.float32([0, 1, 0, 0, 3, 0]), nan="omit")


@pytest.mark.parametrize("device_weights", [False, True])
def test_a_kernel_for_each_channel_and_the_later_steps(place, rng, device_weights):
    x, weights = with_holes(rng, (3, 3301), "float64"), rng.random((3, *TAPS[1]))
    steps = {"scale": noise(rng, (3, 1)), "bias": 0.5, "activation": "relu", "pool": 2}
    place.check(x, weights, axes=1, nan="omit", device_weights=device_weights, **steps)


def test_integers_can_omit_the_outside(place):
    result = place.run(np.full((9, 11), 200, np.uint8), kernels.disk(1), nan="omit", cval=np.nan)
    assert_allclose(result, 200, 1e-6)


def test_signed_weights_and_kept_nan_worked_by_hand(place):
    x, weights = np.float32([1, 2, 4, np.nan, 3, 5]), np.float32([1, -1, 2])
    keywords = {"boundary": "nearest", "device_weights": True}
    assert_allclose(place.run(x, weights, nan="omit", **keywords), [4, 7, np.nan, 20 / 3, 14, 8], 1e-6)
    assert_allclose(place.run(x, weights, nan="keep", **keywords), [4, 7, np.nan, np.nan, 14, 8], 1e-6)


@pytest.mark.parametrize("method", ["direct", "fft"])
def test_weights_used_that_cancel_give_nan(place, rng, method):
    """Sums of tenths are rounded, so most that cancel leave a residue."""
    x, weights = (
        with_holes(rng, SHAPES[2], "float64"),
        0.1 * rng.permutation([1] * 7 + [-1] * 5).reshape(3, 4),
    )
    result = place.check(x, weights, nan="omit", method=method)
    assert np.isnan(result[12:]).sum() > 50


def test_the_faintest_signed_weights_still_fill_holes(place, rng):
    weights = np.float64([1e-30, 1, -4, 2, -3e-20, -1e-40])
    x = sprinkled(rng, noise(rng, SHAPES[1], "float64"), [np.nan], 3000)
    result = place.check(x, weights, nan="omit", method="direct")
    assert np.isfinite(result).sum() > 5000


@pytest.mark.parametrize("step", [1, 2], ids=["merged", "pass after"])
def test_kept_nan_stay_where_they_were(place, rng, step):
    x = with_holes(rng, (69, 139 * step))[:, ::step]
    for op in ("correlate", "convolve"):
        result = place.check(x, 0.1 + rng.random(TAPS[2]), op=op, nan="keep", cval=2)
        np.testing.assert_array_equal(np.isnan(result), np.isnan(x))


def test_nan_is_kept_in_place_and_in_a_plan(place, rng):
    x, weights = with_holes(rng, SHAPES[2]), 0.1 + rng.random(TAPS[2])
    own = place.put(x.copy())
    plan = faltung.plan(own, weights, nan="keep")
    assert "passes over memory: 1" in str(plan)
    oracle.assert_matches(place.get(plan(own, out=own)), x, weights, nan="keep")
