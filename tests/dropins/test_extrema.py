"""The maximum and minimum filters: their values, SciPy's arguments, and the kinds of array."""

import numpy as np
import places
import pytest
import scipy.ndimage
from extrema_oracle import MODES, check, expected, samples
from fuse import fusing
from numpy.testing import assert_array_equal

from faltung import ndimage

CROSS = scipy.ndimage.generate_binary_structure(2, 1)


@pytest.fixture
def image(rng):
    return rng.standard_normal((40, 50), np.float32)


@pytest.mark.parametrize(
    ("name", "dtype", "shape", "size", "cval"),
    [
        ("maximum", "float32", (70, 300), (33, 21), 0.5),
        ("minimum", "float32", (19, 40, 132), 3, -1),
        ("minimum", "int8", (50, 90, 3), (4, 18, 1), -100),
        ("maximum", "uint64", (30, 150), (2, 5), 2**64 - 3),
    ],
)
def test_extrema_are_exact_and_let_nan_through(place, rng, name, dtype, shape, size, cval):
    for mode in "constant", "reflect":
        check(place, name, samples(rng, shape, dtype), size, mode=mode, cval=cval, origin=0)


@pytest.mark.parametrize("mode", MODES)
def test_every_size_along_each_axis(rng, mode):
    x = samples(rng, (150, 140), "float32", holes=1)
    for size in (2, 7, 8, 9, 32, 33, 34, 65, 130, 333):
        for sizes in (size, 1), (1, size):
            origin = [min(1, (each - 1) // 2) for each in sizes]
            check(places.cpu(), "maximum", x, sizes, mode=mode, cval=0.25, origin=origin)


def test_a_window_longer_than_any_kernel_holds(rng):
    x = samples(rng, (1_500_000,), "float64", holes=0)
    assert_array_equal(ndimage.maximum_filter1d(x, 1_000_001), scipy.ndimage.maximum_filter1d(x, 1_000_001))


@pytest.mark.parametrize(
    ("name", "dtype", "keywords"),
    [
        ("maximum", "float32", {"footprint": np.ones((3, 4)), "origin": (1, -2), "mode": ("wrap", "mirror")}),
        ("maximum", "float32", {"size": (5, 2), "axes": (1, 0)}),
        ("maximum", "float32", {"size": 3, "output": float, "mode": "constant", "cval": 70.1}),
        ("maximum", "float32", {"size": 1}),
        ("maximum", "float32", {"footprint": CROSS}),
        ("maximum", "bool", {"size": 3}),
        ("maximum", "uint8", {"size": 3, "mode": "constant", "cval": -np.inf}),
        ("maximum", "uint8", {"size": 3, "mode": "constant", "cval": 90.7}),
        ("minimum", "uint8", {"size": 3, "mode": "constant", "cval": -1}),
        ("maximum", "int16", {"size": 3, "output": np.uint8}),
    ],
)
def test_arguments_mean_what_they_do_in_scipy(image, name, dtype, keywords):
    x = image > 1 if dtype == "bool" else (image * 50 + 128 * (dtype == "uint8")).clip(-200, 255).astype(int)
    ours, theirs = (
        getattr(m, f"{name}_filter")(x.astype(dtype), **keywords) for m in (ndimage, scipy.ndimage)
    )
    assert_array_equal(ours, theirs, strict=True)


@pytest.mark.parametrize(
    ("error", "message", "keywords"),
    [
        (RuntimeError, "no footprint", {}),
        (ValueError, "All-zero", {"footprint": np.zeros((2, 2))}),
        (ValueError, "origin", {"size": 3, "origin": 2}),
        (RuntimeError, "mode", {"size": 3, "mode": "edge"}),
        (RuntimeError, "size", {"size": (3, 3, 3)}),
        (TypeError, "cval", {"size": 3, "cval": 1j}),
    ],
)
def test_bad_arguments_leave_the_output_alone(image, error, message, keywords):
    out = np.zeros_like(image)
    with pytest.raises(error, match=message):
        ndimage.minimum_filter(image, output=out, **keywords)
    assert not out.any()


def test_the_output_may_be_the_input(image):
    wanted = expected("maximum", image, 9)
    assert ndimage.maximum_filter(image, 9, output=image) is image
    assert_array_equal(image, wanted)


def test_scipy_takes_other_footprints_also_from_a_gpu(gpu, image):
    x, out = gpu.put(image), gpu.put(np.zeros_like(image))
    result = ndimage.maximum_filter(x, footprint=CROSS)
    assert type(result) is type(x)
    assert ndimage.maximum_filter(x, footprint=CROSS, output=out) is out
    for each in result, out:
        assert_array_equal(gpu.get(each), scipy.ndimage.maximum_filter(image, footprint=CROSS))


def test_what_scipy_reads_as_numpy_gives_numpy(image, monkeypatch):
    da = pytest.importorskip("dask.array")
    lazy, wanted = da.from_array(image, (13, 17)), expected("maximum", image, (9, 4), "wrap")
    for x in lazy, np.ma.masked_greater(image, 1):
        result = ndimage.maximum_filter(x, (9, 4), mode="wrap")
        assert type(result) is np.ndarray
        assert_array_equal(result, wanted)
    monkeypatch.setenv("SCIPY_ARRAY_API", "1")
    assert_array_equal(ndimage.maximum_filter(lazy, (9, 4), mode="wrap").compute(), wanted)


@pytest.mark.parametrize("size", [3, 17])
def test_extrema_share_a_stage_with_a_mean(place, rng, size):
    def contrast(ndimage, x):
        spread = ndimage.maximum_filter(x * x, size) - ndimage.minimum_filter(x, size)
        return spread + ndimage.uniform_filter(x, size)

    x = rng.standard_normal((70, 264), np.float32)
    with fusing.staging(""):
        reference = lambda x: contrast(scipy.ndimage, x)  # noqa: E731
        stages = fusing.check(place, lambda x: contrast(ndimage, x), x, reference=reference)
    assert stages == 1 + (place.name == "cpu" and size == 3)  # there, so small a mean is no box


def test_a_fused_opening_keeps_its_integers(rng):
    x = samples(rng, (12, 40, 50), "int64")
    opened = fusing.check(
        places.cpu(),
        lambda x: x - ndimage.maximum_filter(ndimage.minimum_filter(x, 3), (1, 5, 5)),
        x,
        reference=lambda x: x - expected("maximum", expected("minimum", x, 3), (1, 5, 5)),
    )
    assert opened == 2
