"""`faltung.kernels`, against the impulse responses of SciPy's filters."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage

import faltung
from faltung import Separable, kernels


def weights_of(scipy_filter, shape, *arguments, **keywords):
    """The weights that a filter correlates with, if they have that shape."""
    impulse = np.zeros([length + 2 for length in shape])
    impulse[tuple(length // 2 for length in impulse.shape)] = 1
    response = np.flip(scipy_filter(impulse, *arguments, mode="constant", **keywords))
    inside = response[(slice(1, -1),) * len(shape)]
    assert np.count_nonzero(inside) == np.count_nonzero(response)
    return inside


@pytest.mark.parametrize(
    ("sigma", "ndim", "radius"),
    [(1.3, 2, None), ((0.4, 2, 0), None, None), (3, 1, 2), ([1, 2], 2, (5, 1))],
    ids=str,
)
def test_gaussian(sigma, ndim, radius):
    weights = kernels.gaussian(sigma, ndim=ndim, radius=radius)
    assert isinstance(weights, Separable)
    assert_allclose(weights, weights_of(ndimage.gaussian_filter, weights.shape, sigma, radius=radius), 1e-14)


@pytest.mark.parametrize(
    ("sigma", "order"), [((1.5, 1.5), 1), ((1, 2.5), (0, 3)), ((2, 1), (4, 2)), ((0, 1), (1, 1))], ids=str
)
def test_gaussian_derivatives(rng, sigma, order):
    image = rng.random((30, 40))
    result = faltung.correlate(image, kernels.gaussian(sigma, order=order), boundary="reflect")
    assert_allclose(result, ndimage.gaussian_filter(image, sigma, order), 0, 1e-14)


@pytest.mark.parametrize("theta", [0, 0.4, np.pi / 2, 2.5, -1])
@pytest.mark.parametrize(("frequency", "bandwidth"), [(0.1, 1), (0.37, 0.4), (0.03, 2.5), (3, 1)])
def test_gabor(frequency, theta, bandwidth):
    expected = pytest.importorskip("skimage.filters").gabor_kernel(frequency, theta, bandwidth)
    assert_allclose(kernels.gabor(frequency, theta, bandwidth=bandwidth), expected, 1e-12, strict=True)


def test_gabor_filters_as_scikit_image_does(rng):
    image = rng.random((40, 50))
    real, imaginary = pytest.importorskip("skimage.filters").gabor(image, 0.2, 0.7)
    for function in (faltung.correlate, faltung.convolve):
        result = function(image, kernels.gabor(0.2, 0.7), boundary="reflect")
        assert_allclose(result, real + 1j * imaginary, 0, 1e-14)


def test_box():
    assert_allclose(kernels.box(3, ndim=2), np.full((3, 3), 1 / 9))
    assert_allclose(kernels.box((2, 1, 5)), np.full((2, 1, 5), 1 / 10))


def test_disk():
    assert_array_equal(kernels.disk(1), np.array([[0, 1, 0], [1, 1, 1], [0, 1, 0]]) / 5)
    assert_array_equal(kernels.disk(0), [[1]])
    ball = kernels.disk(1.5, ndim=3)
    assert (ball.shape, np.count_nonzero(ball)) == ((3, 3, 3), 19)
    assert ball.sum() == pytest.approx(1)


@pytest.mark.parametrize(("axis", "ndim"), [(0, 1), (0, 2), (-1, 2), (1, 3)])
def test_sobel(axis, ndim):
    assert_array_equal(kernels.sobel(axis, ndim=ndim), weights_of(ndimage.sobel, (3,) * ndim, axis))


@pytest.mark.parametrize("ndim", [1, 2, 3])
def test_laplace(ndim):
    assert_array_equal(kernels.laplace(ndim=ndim), weights_of(ndimage.laplace, (3,) * ndim))


@pytest.mark.parametrize(
    ("name", "arguments", "keywords", "error", "message"),
    [
        ("gaussian", [2], {}, ValueError, "sigma.*ndim"),
        ("gaussian", [-1], {"ndim": 1}, ValueError, "sigma is -1"),
        ("gaussian", [np.nan], {"ndim": 1}, ValueError, "sigma is nan"),
        ("gaussian", ["2"], {"ndim": 1}, TypeError, "sigma is '2'"),
        ("gaussian", [(1, 2)], {"ndim": 3}, ValueError, r"sigma is \(1, 2\)"),
        ("gaussian", [1e12], {"ndim": 1}, ValueError, "sigma"),
        ("gaussian", [1], {"ndim": 1, "radius": -1}, ValueError, "radius is -1"),
        ("gaussian", [1], {"ndim": 1, "order": -1}, ValueError, "order is -1"),
        ("gaussian", [1], {"ndim": 1, "order": 1.5}, TypeError, "order is 1.5"),
        ("gaussian", [1], {"ndim": 2, "order": (1, 0, 0)}, ValueError, r"order is \(1, 0, 0\)"),
        ("gaussian", [2], {"ndim": 1, "order": 10**9}, ValueError, "order is 1000000000"),
        ("gabor", [0], {}, ValueError, "frequency is 0"),
        ("gabor", [1e-9], {}, ValueError, "frequency or bandwidth"),
        ("gabor", [1e-200], {"bandwidth": 1e-200}, ValueError, "frequency or bandwidth"),
        ("gabor", [0.1, np.inf], {}, ValueError, "theta is inf"),
        ("gabor", [0.1, "1"], {}, TypeError, "theta is '1'"),
        ("gabor", [0.1], {"bandwidth": -1}, ValueError, "bandwidth is -1"),
        ("box", [3], {}, ValueError, "size.*ndim"),
        ("box", [0], {"ndim": 2}, ValueError, "size is 0"),
        ("box", [2.5], {"ndim": 2}, TypeError, "size is 2.5"),
        ("disk", [1e6], {}, ValueError, "radius"),
        ("sobel", [2], {}, ValueError, "axis is 2"),
        ("laplace", [], {"ndim": 0}, ValueError, "ndim is 0"),
    ],
    ids=str,
)
def test_bad_arguments(name, arguments, keywords, error, message):
    with pytest.raises(error, match=message):
        getattr(kernels, name)(*arguments, **keywords)
