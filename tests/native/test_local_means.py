"""Box sums, and the bias of a mean."""

import numpy as np
import pytest
from fuse.fusing import check, staging
from native.samples import BOUNDARIES, noise

import faltung
from faltung import kernels, ndimage
from faltung._core.planner import BidName
from faltung._execute.rounding import rounded

BOX = BidName("box")


@pytest.mark.parametrize("boundary", BOUNDARIES)
@pytest.mark.parametrize("taps", [(16, 16), (17, 47), (63, 32), (150, 19)], ids=str)
def test_any_width(place, rng, taps, boundary):
    place.check(noise(rng, (141, 530)), kernels.box(taps), boundary=boundary, cval=0.5, method=BOX)


@pytest.mark.parametrize(
    ("shape", "taps", "axes", "dtype", "keywords"),
    [
        ((9000,), (101,), 0, "float32", {"mode": "valid"}),
        ((300, 70), (40,), 0, "float64", {"mode": "full"}),
        ((3, 70, 90, 3), (9, 12), (1, 2), "uint8", {"dtype": "uint8", "boundary": "mirror"}),
        ((50, 300), (33,), 1, "float32", {"scale": 2.0, "bias": -0.1, "activation": "relu"}),
    ],
)
def test_other_layouts(place, rng, shape, taps, axes, dtype, keywords):
    place.check(noise(rng, shape, dtype), kernels.box(taps), axes=axes, method=BOX, **keywords)


def test_nan_outliers_and_silence_stay_in_their_windows(place, rng):
    x = noise(rng, (141, 530))
    x[20, 30], x[70, 200], x[100, 400], x[60:120, 40:100], x[:40, 300:340] = np.nan, 1e30, -np.inf, 0, 3e38
    result = place.check(x, kernels.box((21, 21)), method=BOX)
    assert np.isnan(result).sum() == 21 * 21 and not result[70:110, 50:90].any()
    assert np.abs(result[81:, 120:380]).max() < 1


def test_a_tall_box_of_equal_samples_is_accurate(place):
    place.check(
        np.full((1100, 20), 0.7, "float32"), kernels.box((1000,)), axes=0, boundary="wrap", method=BOX
    )


def test_integers_are_exact(place, rng):
    place.check(rng.integers(0, 256, (70, 300), "uint8"), np.full((20, 25), 3), dtype="int32", method=BOX)


def test_a_wide_uniform_filter_takes_box_sums(place):
    assert "box sums" in str(
        faltung.plan(place.put(np.zeros((2500, 4000), "float32")), kernels.box((201, 201)))
    )


@pytest.mark.parametrize("shape", [(100, 300), (20, 30, 70)], ids=str)
def test_several_boxes_share_a_stage(place, rng, shape):
    def variance(x, gain):
        return gain * (ndimage.uniform_filter(x * x, 13) - ndimage.uniform_filter(x, 13) ** 2), x + 1

    with staging("box"):
        assert check(place, variance, noise(rng, shape), noise(rng, shape[-1])) == len(shape) - 1


@pytest.mark.parametrize("size", [3, 7, 15, 49])
def test_a_mean_has_no_bias(place, rng, size):
    x = (1000 + rng.standard_normal((200, 300))).astype("float32")
    error = place.get(ndimage.uniform_filter(place.put(x), size)) - ndimage.uniform_filter(
        x.astype(float), size
    )
    assert abs(error.mean()) < np.spacing(np.float32(1000)) / 2


@pytest.mark.parametrize("taps", [3, 7, 25, 1000, 30_001])
def test_rounded_weights_keep_their_sum_and_their_zeros(rng, taps):
    bell = np.exp(-(np.linspace(-3, 3, taps) ** 2))
    exact = np.stack(
        [np.full(taps, 1 / taps), bell / bell.sum(), rng.standard_normal(taps) * (np.arange(taps) != 1)]
    )
    for weights in exact, exact[:1], exact[1:2]:
        narrow = rounded(weights, "float32", taps).reshape(weights.shape)
        bits = np.spacing(abs(narrow))
        assert (abs(narrow - weights) <= bits).all() and ((narrow == 0) == (weights == 0)).all()
        assert (abs((narrow - weights).sum(1)) <= bits.max(1) / 2).all()


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("channels", [1, 3])
def test_every_width_along_a_row_on_the_cpu(rng, dtype, channels):
    x = rng.integers(0, 100, (4600, channels)).astype(dtype)
    totals = np.pad(x, [(1, 0), (0, 0)]).cumsum(0)
    x[2500] = np.nan
    for width in (*range(9, 140, 3), 255, 256, 501):
        expected = totals[width:] - totals[:-width]
        expected[2501 - width : 2501] = np.nan
        np.testing.assert_array_equal(
            faltung.correlate(x, np.ones(width), axes=0, mode="valid", method=BOX), expected
        )
