"""A fused function gives what the undecorated one does."""

from contextlib import nullcontext
from functools import partial

import numpy as np
import places
import pytest
from fuse.fusing import check, staging
from fuse.random_formulas import drawn
from native.samples import BOUNDARIES, noise

import faltung
from faltung import ndimage
from faltung._bench import formulas, kinds
from faltung._core.planner import BidName


@pytest.mark.parametrize("seed", range(60 if places.HAS_GPU else 30))
def test_random_formulas(place, seed):
    if place.name == "twin" and seed >= 8:
        pytest.skip("each stage is a kernel to compile")
    function, arrays = drawn(seed, with_ffts=place.name == "cpu" or seed % 10 == 9)
    tolerance = 1e-12 if function(*arrays)[0].dtype == np.float64 else 1e-4
    with nullcontext() if seed % 2 else staging(choice=seed // 2):
        check(place, function, *arrays, tolerance=tolerance, least=0.1)  # a result may cancel altogether


@pytest.mark.parametrize(
    ("formula", "arrays", "stages"),
    [
        (formulas.ssim, 2, 1),
        (formulas.sobel, 1, 1),
        (formulas.difference_of_gaussians, 1, 1),
        (formulas.harris, 1, 2),
    ],
)
def test_filters_of_one_window_share_a_stage(place, rng, formula, arrays, stages):
    images = rng.random((arrays, 75, 272), np.float32)
    with staging():
        assert check(place, partial(formula, ndimage), *images, tolerance=1e-4) == stages


@pytest.mark.parametrize("boundary", BOUNDARIES)
@pytest.mark.parametrize("shape", [(3, 2), (45, 131)], ids=str)
def test_a_boundary_applies_to_a_filters_source_and_not_to_the_arrays(place, rng, boundary, shape):
    def function(x, y):
        blur = partial(ndimage.gaussian_filter, sigma=1, mode=boundary)
        return blur(x * y + 3, cval=2) - blur(x * y + 3, cval=-1) + blur(np.exp(x))

    with staging():
        assert check(place, function, noise(rng, shape), noise(rng, shape)) == 1


@pytest.mark.parametrize("mode", ["valid", "full"])
def test_results_of_another_shape(place, rng, mode):
    first, second = noise(rng, (4, 6)), faltung.Separable([1, 2, 3, 4], noise(rng, 6))

    def function(x):
        return faltung.correlate(x, first, mode=mode) * faltung.convolve(x + 1, second, mode=mode), x * 2

    with staging():
        assert check(place, function, noise(rng, (40, 132))) == 2


@pytest.mark.parametrize("method", ["direct", "unstaged", "general", "fft.one_kernel", "fft.in_passes"])
def test_steps_are_folded_into_a_filter_on_the_gpu(gpu, rng, method):
    x, y = noise(rng, (130, 150)), noise(rng, (130, 150))
    weights = noise(rng, (13, 12) if method.startswith("fft") else (5, 4))
    kinds.mixture(kinds.blobs, partial(kinds.hot_pixels, share=2e-4), partial(kinds.holed, share=2e-4))(x)

    def function(x, y, gain, method=BidName(method)):  # noqa: B008
        return np.tanh(faltung.correlate(gain * x * x, weights, cval=2, method=method) / 19) * y + gain

    arrays = x, y, np.full((1, 1), 0.5, np.float32)
    assert check(gpu, function, *arrays, tolerance=1e-4, reference=partial(function, method="direct")) == 1


@pytest.mark.parametrize(
    "changes", [[], [kinds.blobs, kinds.hot_pixels, partial(kinds.holed, share=1e-4)]], ids=["noise", "hard"]
)
def test_a_deconvolution_step_is_two_stages(place, rng, changes):
    estimate, image = rng.random((2, 150, 170), np.float32) + 0.5
    kinds.mixture(*changes)(image)
    step = partial(formulas.lucy_step, ndimage, psf=kinds.skirt((25, 25)) + 1e-3)
    assert check(place, step, estimate, image, tolerance=1e-5) == 2


def test_a_zero_weight_ignores_a_nan_and_a_finite_sum_does_not_overflow(place, rng):
    x, holed = noise(rng, (40, 70)), noise(rng, (3, 5)) * [1, 0, 1, 1, 0]
    x[7, 9], x[20:23, 30:40], x[33, 50] = np.nan, 3e38, np.inf

    def function(x):
        return (
            ndimage.gaussian_filter(x, 1, (0, 1)),
            ndimage.sobel(x, 0),
            faltung.correlate(x, holed / 9),
            faltung.correlate(x, [[2.0, -2.0]]),
        )

    with staging():
        check(place, function, x)


@pytest.mark.parametrize("dtype", ["uint8", "int32"])
def test_integers_wrap_as_they_do_outside(place, rng, dtype):
    def function(x):
        return ndimage.sobel(x * 3, 0) + ndimage.uniform_filter(x, 3), faltung.correlate(
            x, [[1, 2], [3, 4]], dtype="uint8"
        )

    with staging():
        check(place, function, rng.integers(0, 256, (30, 70)).astype(dtype))


def test_filters_that_no_stage_takes_go_alone(place, rng):
    bank, waves = noise(rng, (3, 1, 5)), noise(rng, (3, 3), "complex64")

    def function(x, gain):
        pooled = faltung.correlate(x + 1, np.ones((3, 3)), pool=2, nan="omit")
        return pooled * 2, faltung.correlate(x, bank, axes=1) * gain, abs(faltung.convolve(x * 1j, waves)) + x

    check(place, function, noise(rng, (20, 31)), noise(rng, (3, 1, 1)))


def test_a_value_that_is_used_twice_is_computed_once(rng):
    def function(x):
        for _ in range(400):
            x = (x + x) * 0.5
        return x

    assert check(places.cpu(), function, noise(rng, 99)) == 1
