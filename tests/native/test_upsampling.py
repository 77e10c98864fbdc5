"""`up` and mode "causal". The kernels that do all phases at once have their cases in `cpu` and `gpu`."""

import pickle
import tracemalloc

import numpy as np
import oracle
import places
import pytest
import scipy.signal
import weight_gradient_oracle
from native.samples import BOUNDARIES, MODES, noise, sprinkled
from numpy.testing import assert_allclose, assert_array_equal

import faltung
from faltung._core.planner import BidName

BY_PHASE, ONE_PASS = BidName("by_phase"), BidName("polyphase")
each_method = pytest.mark.parametrize("method", [BY_PHASE, ONE_PASS], ids=lambda method: method.name)


@pytest.mark.parametrize(
    ("keywords", "expected"),
    [
        ({"mode": "full"}, [1, 10, 102, 20, 203, 30, 300]),
        ({"mode": "valid"}, [102, 20, 203]),
        ({"mode": "same"}, [10, 102, 20, 203, 30, 300]),
        ({"mode": "causal"}, [1, 10, 102, 20, 203, 30]),
        ({"mode": "causal", "up": 1}, [1, 12, 123]),
        ({"mode": "causal", "up": 1, "dilation": 2}, [1, 2, 13]),
        ({"mode": "full", "boundary": "nearest"}, [101, 10, 102, 20, 203, 30, 303]),
        ({"pad": (3, 0), "cval": 7, "stride": 3}, [70, 102]),
    ],
)
def test_the_boundary_comes_first_and_then_the_zeros(keywords, expected):
    x, weights, keywords = [1, 2, 3], [1, 10, 100], {"up": 2, **keywords}
    assert faltung.convolve(x, weights, **keywords).tolist() == expected
    assert faltung.correlate(x, weights[::-1], **keywords).tolist() == expected
    assert oracle.reference(x, weights, op="convolve", **keywords).tolist() == expected


@pytest.mark.parametrize(("up", "down"), [(160, 147), (147, 160), (3, 1), (6, 4), (5, 50), (1009, 1000)])
def test_it_is_scipys_upfirdn(rng, up, down):
    x, weights = rng.standard_normal(5001), rng.standard_normal(7 * up + 3)
    result = faltung.convolve(x, weights, mode="full", up=up, stride=down)
    assert_allclose(result, scipy.signal.upfirdn(weights, x, up, down), atol=1e-13)


@each_method
@pytest.mark.parametrize("boundary", BOUNDARIES)
def test_every_boundary_and_mode(rng, method, boundary):
    keywords = {"up": (2, 3), "stride": (1, 2), "boundary": boundary, "cval": 1.5, "method": method}
    for mode in (*MODES, "causal"):
        places.cpu().check(noise(rng, (9, 37)), noise(rng, (3, 4)), mode=mode, **keywords)
    places.cpu().check(noise(rng, (1, 2)), noise(rng, (3, 4)), pad=(11, 14), **keywords)


@pytest.mark.parametrize("device_weights", [False, True])
def test_phases_without_taps_give_only_the_bias(place, rng, device_weights):
    x = sprinkled(rng, noise(rng, (2, 301)), [np.nan], 9)
    keywords = {"up": 4, "dilation": 2, "axes": 1, "bias": 0.5, "op": "convolve", "mode": "full"}
    result = place.check(x, noise(rng, (2, 4)), device_weights=device_weights, method=BY_PHASE, **keywords)
    assert (result[:, 1::2] == 0.5).all()


def test_three_axes_and_a_pool(rng):
    keywords = {"up": (2, 1, 3), "pool": (3, 2, 2), "activation": "relu", "boundary": "mirror"}
    places.cpu().check(noise(rng, (7, 9, 35)), noise(rng, (3, 2, 5)), **keywords)


def test_a_long_kernel_gets_transforms(rng):
    x, weights = noise(rng, 20_000), noise(rng, 3001)
    plan = faltung.plan(x, weights, op="convolve", mode="full", up=3, stride=2)
    assert "method: fft (3 phases" in repr(plan)
    expected = scipy.signal.upfirdn(weights.astype(float), x, 3, 2)
    assert_allclose(pickle.loads(pickle.dumps(plan))(x), expected, atol=2e-6 * np.abs(expected).max())


@pytest.mark.parametrize("keywords", [{}, {"cval": 2.0}, {"nan": "omit"}, {"pool": 3}], ids=str)
@pytest.mark.parametrize("method", ["separable", "auto"])
def test_separable_weights(rng, method, keywords):
    x, weights = (
        sprinkled(rng, noise(rng, (21, 45)), [np.nan], 9),
        faltung.Separable(rng.random(4), rng.random(7)),
    )
    places.cpu().check(x, weights, up=(3, 2), stride=(2, 1), method=method, **keywords)


@each_method
def test_integers_are_exact(rng, method):
    x, weights = noise(rng, 301, "int64"), noise(rng, 11, "int64")
    places.cpu().check(x, weights, up=3, stride=2, cval=5, method=method)


def test_a_finite_sum_does_not_overflow_on_the_way(place):
    x, weights = np.float32([0, 3e38, 3e38, 3e38, 0] * 9), np.float32([1, 0, 1, 0, -1.5])
    place.check(x, weights, up=2, method=ONE_PASS)


@each_method
def test_a_weight_that_is_not_finite_spoils_only_its_own_phase(rng, method):
    result = faltung.convolve(noise(rng, 50), [1, 2, np.nan, 4], up=3, mode="causal", method=method)
    assert_array_equal(np.isnan(result), np.arange(150) % 3 == 2)


@each_method
def test_the_zeros_do_not_count_as_missing(place, rng, method):
    x, weights = sprinkled(rng, noise(rng, (2, 301)), [np.nan], 200), rng.random((2, 6))
    spread = np.zeros((2, 602), np.float32)
    spread[:, ::2] = x
    keywords = {"axes": 1, "nan": "omit", "scale": np.float32([[2], [3]])}
    result = place.check(x, weights, up=2, device_weights=True, method=method, **keywords)
    oracle.assert_matches(result, spread, weights, **keywords)


@each_method
@pytest.mark.parametrize("nan", ["propagate", "omit"])
def test_masked_arrays(rng, method, nan):
    x, weights = np.ma.MaskedArray(noise(rng, (9, 37)), rng.random((9, 37)) < 0.4), np.eye(3)
    keywords = {"up": 2, "nan": nan, "mode": "full"}
    weights[1, 1] = 0  # so that a phase has all the weight, and may be left with none
    result = faltung.correlate(x, weights, method=method, **keywords)
    oracle.assert_matches(result.data, x.filled(np.nan), weights, **keywords)
    assert_array_equal(result.mask, np.isnan(result.data))
    assert result.mask.any()


@pytest.mark.parametrize("method", ["auto", BY_PHASE], ids=["auto", "by_phase"])
def test_inside_a_fused_function(place, rng, method):
    def detail(coarse, fine, gain):
        return gain * (fine - faltung.convolve(coarse * gain, weights, up=2, method=method))

    coarse, fine, weights = noise(rng, (20, 33)), noise(rng, (40, 66)), noise(rng, (2, 4))
    result = place.get(faltung.fuse(detail)(place.put(coarse), place.put(fine), 1.5))
    assert_allclose(
        result, 1.5 * (fine - oracle.reference(coarse * 1.5, weights, op="convolve", up=2)), atol=1e-5
    )


def test_the_weight_gradient_of_unused_taps_is_zero(place, rng):
    x, window = noise(rng, (3, 301)), {"up": 4, "stride": 2, "boundary": "reflect", "op": "convolve"}
    g = weight_gradient_oracle.gradient_for(rng, x, (3, 8), (1,), **window)
    gradient = weight_gradient_oracle.check(place, x, g, (3, 8), (1,), **window)
    assert (gradient == 0).sum() == 12


def test_the_zeros_take_no_memory(rng):
    x, weights, up = noise(rng, 1000), noise(rng, 5), 10**9
    faltung.convolve(x[:9], weights, up=up, stride=up)
    tracemalloc.start()
    result = faltung.convolve(x, weights, up=up, stride=up)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_array_equal(result, x * weights[2])
    assert peak < 1 << 20


def test_an_empty_array_gives_an_empty_result():
    assert faltung.convolve(np.ones((0, 4)), np.ones((3, 3)), up=(2, 3)).shape == (0, 12)


@pytest.mark.parametrize(
    ("up", "error"),
    [(0, ValueError), (2.0, TypeError), (True, TypeError), ((2, 2), ValueError), (2**50, ValueError)],
)
def test_a_bad_factor_is_named(up, error):
    for good in (1, 2):
        faltung.correlate([1.0, 2.0], [1.0], up=good)
    with pytest.raises(error, match="up is"):
        faltung.correlate([1.0, 2.0], [1.0], up=up)
