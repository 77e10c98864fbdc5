"""`faltung.skimage`, against scikit-image."""

import inspect

import numpy as np
import pytest
from skimage import feature, metrics, restoration

from faltung import skimage
from faltung._bench import kinds

ORIGINALS = restoration.richardson_lucy, feature.match_template, metrics.structural_similarity


def picture(rng, shape, dtype="float32"):
    values = rng.random(shape)
    return (values * 255).astype(dtype) if np.dtype(dtype).kind in "iu" else values.astype(dtype)


def agree(place, name, *arrays, tolerance=2e-5, **keywords):
    """The values are held to the original's in float64, and the dtypes to its own."""
    original = next(each for each in ORIGINALS if each.__name__ == name)
    exact = original(*(each.astype(float) if each.dtype.kind == "f" else each for each in arrays), **keywords)
    results = (
        getattr(skimage, name)(*map(place.put, arrays), **keywords),
        original(*arrays, **keywords),
        exact,
    )
    for ours, theirs, wanted in zip(
        *(each if isinstance(each, tuple) else (each,) for each in results), strict=True
    ):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        np.testing.assert_allclose(place.get(ours), wanted, atol=tolerance * np.abs(wanted).max())


def on_every_device(cases):
    """The twin has to compile each, so it takes only the first."""

    def decorate(test):
        def run(place, rng, case):
            if place.name == "twin" and case is not cases[0]:
                pytest.skip("each is a few kernels to compile")
            test(place, rng, *case)

        run.__name__ = test.__name__
        return pytest.mark.parametrize("case", cases, ids=str)(run)

    return decorate


@pytest.mark.parametrize("original", ORIGINALS)
def test_signatures(original):
    def parameters(function):
        return [(p.name, p.kind, p.default) for p in inspect.signature(function).parameters.values()]

    assert parameters(getattr(skimage, original.__name__)) == parameters(original)


@on_every_device(
    [
        ((60, 70), (5, 4), "float32", {"filter_epsilon": 0.4}),
        ((90, 110), (25, 25), "float64", {"clip": False}),
        ((40, 50), (3, 3), "uint8", {}),
        ((12, 20, 30), (3, 4, 5), "float16", {}),
        ((9, 9), (12, 5), "float32", {}),
    ]
)
def test_richardson_lucy(place, rng, shape, taps, dtype, keywords):
    psf = rng.random(taps)
    agree(place, "richardson_lucy", picture(rng, shape, dtype), psf / psf.sum(), num_iter=4, **keywords)


@on_every_device(
    [
        ((70, 90), (12, 15), "float32", {"pad_input": True, "mode": "reflect"}),
        ((70, 90), (5, 4), "uint8", {}),
        ((20, 30, 40), (4, 11, 12), "float32", {}),
        ((12, 14, 16), (3, 4, 5), "float64", {"pad_input": True, "constant_values": 0.3}),
        ((30, 40), (30, 40), "float64", {}),
        *(
            ((30, 40), (6, 7), "float64", {"pad_input": True, "mode": mode})
            for mode in ("edge", "symmetric", "wrap", "mean", "linear_ramp")
        ),
        ((30, 40), (6, 7), "float64", {"pad_input": True, "constant_values": ((1, 2), (3, 4))}),
    ]
)
def test_match_template(place, rng, shape, taps, dtype, keywords):
    agree(place, "match_template", picture(rng, shape, dtype), picture(rng, taps, dtype), **keywords)


@pytest.mark.parametrize(("dtype", "offset"), [("float32", 1e6), ("float32", -3e4), ("float64", 1e13)])
def test_matching_on_a_large_offset_and_on_flat_ground(place, rng, dtype, offset):
    if place.name == "twin" and dtype == "float64":
        pytest.skip("a few more kernels to compile")
    image = (offset + 4 * rng.standard_normal((70, 90))).astype(dtype)
    image[40:, 50:] = offset + 1
    template = image[10:22, 20:35].copy()
    windows = np.lib.stride_tricks.sliding_window_view(image.astype(float) - offset, template.shape)
    centred = windows - windows.mean((2, 3), keepdims=True)
    norms = np.sqrt((centred**2).sum((2, 3)) * (centred[10, 20] ** 2).sum())
    expected = (centred * centred[10, 20]).sum((2, 3)) / np.where(norms, norms, 1)
    scores = place.get(skimage.match_template(place.put(image), place.put(template)))
    np.testing.assert_allclose(scores, expected, atol=2e-5)
    assert not scores[40:, 50:].any()


def test_a_fill_value_spoils_no_other_score(rng):
    image, template = picture(rng, (70, 90)), picture(rng, (12, 15))
    expected = skimage.match_template(image, template)
    image[30:, 30:] = 1e30
    np.testing.assert_allclose(skimage.match_template(image, template)[:18], expected[:18], atol=1e-5)


@on_every_device(
    [
        (
            (50, 70),
            "float32",
            {"data_range": 1, "gaussian_weights": True, "use_sample_covariance": False, "full": True},
        ),
        ((50, 70), "uint8", {}),
        (
            (50, 70),
            "float64",
            {"data_range": 2, "win_size": 21, "gradient": True, "full": True, "K1": 0.1, "K2": 0.2},
        ),
        ((30, 40, 3), "float32", {"data_range": 1, "channel_axis": -1, "gradient": True}),
        (
            (2, 30, 40),
            "uint8",
            {"channel_axis": 0, "gaussian_weights": True, "sigma": 0.8, "win_size": 9, "full": True},
        ),
        ((12, 20, 30), "float32", {"data_range": 1, "full": True}),
        ((200,), "float16", {"data_range": 1}),
    ]
)
def test_structural_similarity(place, rng, shape, dtype, keywords):
    first = picture(rng, shape, dtype)
    agree(
        place,
        "structural_similarity",
        first,
        first // 2 + picture(rng, shape, dtype) // 2
        if dtype == "uint8"
        else (first + picture(rng, shape, dtype)) / 2,
        **keywords,
    )


@pytest.mark.parametrize(
    ("name", "shapes", "keywords", "cause"),
    [
        ("structural_similarity", [(9, 9), (9, 8)], {}, "same dimensions"),
        ("structural_similarity", [(9, 9)] * 2, {}, "data_range"),
        ("structural_similarity", [(9, 9, 3)] * 2, {"data_range": 1}, "win_size exceeds"),
        ("structural_similarity", [(9, 9)] * 2, {"win_size": 4}, "odd"),
        ("structural_similarity", [(9, 9)] * 2, {"K1": -1}, "K1"),
        ("match_template", [(9, 9), (10, 3)], {}, "larger than template"),
        ("match_template", [(9,), (3,)], {}, "dimensional"),
        ("match_template", [(9, 9), (3, 3)], {"mode": "nearest"}, "mode"),
        ("richardson_lucy", [(9, 9), (3,)], {}, "dimensionality"),
    ],
)
def test_bad_arguments(name, shapes, keywords, cause):
    for function in getattr(skimage, name), next(each for each in ORIGINALS if each.__name__ == name):
        with pytest.raises(ValueError, match=cause):
            function(*map(np.ones, shapes), **keywords)


def test_a_guessed_range_warns(rng):
    image = picture(rng, (9, 9), "int16")
    with pytest.warns(UserWarning, match="data_range"):
        assert skimage.structural_similarity(image, image) == pytest.approx(1)


def jobs(image, template):
    yield lambda put: skimage.richardson_lucy(put(image), put(kinds.skirt((3, 5)).astype("float32")), 2)
    yield lambda put: skimage.match_template(put(image), put(template), pad_input=True)
    yield lambda put: skimage.match_template(put(image), template, pad_input=True, mode="maximum")
    yield lambda put: skimage.structural_similarity(put(image), put(image**2), data_range=1)
    yield lambda put: skimage.structural_similarity(put(image), (image**2)[::-1], data_range=1)
    yield lambda put: skimage.structural_similarity(image, put(image**2), data_range=1)


@pytest.mark.parametrize("library", ["dask.array", "torch", "jax.numpy"])
def test_other_array_kinds(rng, library):
    xp = pytest.importorskip(library)
    for job in jobs(picture(rng, (30, 40)), picture(rng, (5, 6))):
        result = job(xp.asarray)
        assert type(result).__module__[:3] == library[:3]
        np.testing.assert_allclose(np.asarray(result), job(np.asarray), atol=1e-4)


@pytest.mark.parametrize("library", ["xarray", "astropy.units", "pint"])
@pytest.mark.filterwarnings("ignore:The unit of the quantity is stripped")
def test_labels_and_units_are_left_behind(rng, library):
    module = pytest.importorskip(library)
    put = module.DataArray if library == "xarray" else lambda values: module.Quantity(values, "m")
    for job in jobs(picture(rng, (30, 40)), picture(rng, (5, 6))):
        np.testing.assert_array_equal(job(put), job(np.asarray), strict=True)


def test_no_dead_pixel_hides_the_offset(rng):
    image = rng.random((8, 9)) + 3e7
    for place in range(3 * 9, image.size):
        spoiled = image.copy()
        spoiled.flat[place] = 0
        assert skimage.match_template(spoiled, image[:3, :4])[0, 0] == pytest.approx(1)
