"""The keywords that say which samples a result sees: axes, mode, pad, boundary, stride and dilation."""

import numpy as np
import pytest
from native.samples import BOUNDARIES, MODES, SHAPES, TAPS, noise, pair
from numpy.testing import assert_array_equal
from scipy import ndimage

RANKS = pytest.mark.parametrize("rank", [1, 2, 3])


@pytest.mark.parametrize(
    ("keywords", "expected"),
    [
        ({}, [10, 21, 42, 84]),
        ({"op": "convolve"}, [12, 24, 48, 80]),
        ({"mode": "valid"}, [21, 42, 84]),
        ({"mode": "full"}, [10, 21, 42, 84, 8]),
        ({"pad": (0, 2)}, [21, 42, 84, 8, 0]),
        ({"pad": (3, 0), "cval": 5}, [55, 55, 15, 21, 42, 84]),
        ({"pad": (3, 0), "boundary": "reflect"}, [24, 12, 11, 21, 42, 84]),
        ({"pad": (3, 0), "boundary": "mirror"}, [48, 24, 12, 21, 42, 84]),
        ({"pad": (3, 0), "boundary": "nearest"}, [11, 11, 11, 21, 42, 84]),
        ({"pad": (3, 0), "boundary": "wrap"}, [42, 84, 18, 21, 42, 84]),
        ({"mode": "full", "stride": 2}, [10, 42, 8]),
        ({"dilation": 2}, [20, 41, 82, 4]),
    ],
    ids=str,
)
def test_values_worked_by_hand(place, keywords, expected):
    assert_array_equal(place.check(np.float32([1, 2, 4, 8]), np.float32([1, 10]), **keywords), expected)


@RANKS
@pytest.mark.parametrize("boundary", BOUNDARIES)
def test_every_mode_with_every_boundary(place, rng, rank, boundary):
    for mode in MODES:
        place.check(*pair(rng, rank), mode=mode, boundary=boundary, cval=-2.5)


@RANKS
@pytest.mark.parametrize("op", ["correlate", "convolve"])
def test_even_kernels_are_centred_as_in_ndimage(place, rng, rank, op):
    x, weights = pair(rng, rank)
    result = place.check(x, weights, op=op, boundary="mirror")
    np.testing.assert_allclose(result, getattr(ndimage, op)(x, weights, mode="mirror"), atol=1e-4)


@RANKS
@pytest.mark.parametrize("boundary", BOUNDARIES)
def test_the_boundary_repeats_beyond_a_short_axis(place, rng, rank, boundary):
    for length in (1, 2, 3):
        x, weights = noise(rng, (length,) * rank), noise(rng, TAPS[rank])
        place.check(x, weights, pad=(9, 8), boundary=boundary, cval=3)


def test_mode_and_boundary_for_each_axis(place, rng):
    place.check(*pair(rng, 2), mode=["valid", "full"], boundary=("wrap", "constant"), cval=7)
    place.check(*pair(rng, 2), mode=("full", "same"), boundary=["constant", "mirror"], cval=7)
    place.check(*pair(rng, 3), mode=("full", "same", "valid"), boundary=("nearest", "reflect", "wrap"))


@pytest.mark.parametrize(
    "pad", [0, 2, (5,), (1, 4), [[3, 0]], ((0, 7), (140, 1)), [[1], [6]], np.array([[1, 2], [3, 4]])], ids=str
)
def test_pad_in_the_spellings_of_numpy(place, rng, pad):
    x, weights = pair(rng, 2)
    result = place.check(x, weights, pad=pad, boundary="wrap")
    assert result.shape == tuple(np.pad(x, pad).shape - np.array(weights.shape) + 1)


@pytest.mark.parametrize("cval", [np.nan, -np.inf, 1e30])
def test_cval_reaches_the_border_only(place, rng, cval):
    x, weights = pair(rng, 2)
    result = place.check(x, weights, cval=cval)
    assert np.abs(result[1:-1, 2:-1]).max() < 100


@pytest.mark.parametrize(
    ("rank", "stride", "dilation"), [(1, 3, 1), (1, 1, 4), (2, 2, 1), (2, (1, 3), (2, 3)), (3, (2, 1, 2), 2)]
)
def test_stride_and_dilation(place, rng, rank, stride, dilation):
    for op, mode, boundary in zip(("correlate", "convolve", "convolve"), MODES, BOUNDARIES, strict=False):
        place.check(*pair(rng, rank), op=op, mode=mode, boundary=boundary, stride=stride, dilation=dilation)


def test_a_stride_or_a_dilation_longer_than_the_axis(place, rng):
    x, weights = noise(rng, 50), noise(rng, TAPS[1])
    assert place.check(x, weights, stride=10**6).shape == (1,)
    place.check(x, weights, dilation=1001, boundary="reflect")


@pytest.mark.parametrize(
    ("shape", "axes", "taps"),
    [
        ((5, 3100), -1, TAPS[1]),  # a few long signals
        ((700, 13), 1, TAPS[1]),  # many short ones
        ((150, 139), 0, TAPS[1]),
        ((3100, 2), 0, TAPS[1]),  # stereo
        ((3, 70, 45), 1, TAPS[1]),
        ((2, *SHAPES[2]), (1, 2), TAPS[2]),
        ((90, 7, 9), (-2, -1), TAPS[2]),  # a stack of small images
        ((*SHAPES[2], 3), (0, 1), TAPS[2]),  # colour
        ((20, 3, 131), (0, 2), TAPS[2]),
        (SHAPES[2], (1, 0), TAPS[2][::-1]),  # weights match the axes in the order given
        ((2, 9, 11, 37), (3, 1, 2), (3, 2, 3)),
        ((4, 5, 6, 19), None, (2, 3, 2, 3)),
    ],
    ids=str,
)
def test_other_axes_are_batch_axes(place, rng, shape, axes, taps):
    for boundary in ("constant", "reflect"):
        place.check(noise(rng, shape), noise(rng, taps), axes=axes, boundary=boundary, cval=1)


@pytest.mark.parametrize("taps", [(1, 1), (1, 6), (6, 1)], ids=str)
def test_axes_of_one_tap_are_still_padded(place, rng, taps):
    place.check(noise(rng, SHAPES[2]), noise(rng, taps), pad=(2, 3), boundary=("mirror", "constant"), cval=4)


@pytest.mark.parametrize("taps", [(33,), (127,), (5, 5), (7, 7), (9, 9), (2, 17), (5, 5, 5)], ids=str)
def test_larger_kernels_summed_directly(place, rng, taps):
    place.check(noise(rng, SHAPES[len(taps)]), noise(rng, taps), boundary="reflect", method="direct")


@pytest.mark.parametrize("width", [4, 128, 132, 256])
def test_rows_of_whole_vectors(place, rng, width):
    for mode, boundary in zip(MODES, BOUNDARIES, strict=False):
        place.check(noise(rng, (67, width)), noise(rng, (3, 3)), mode=mode, boundary=boundary, cval=2)
