"""Jobs of several steps, as a user would write them. `ndimage` is Faltung's, SciPy's or cupyx's."""

from functools import partial
from typing import Any

import numpy as np


def gradient(ndimage: Any, x: Any) -> Any:
    return ndimage.gaussian_gradient_magnitude(x, 2)


def laplacian_of_gaussian(ndimage: Any, x: Any) -> Any:
    return ndimage.gaussian_laplace(x, 2)


def difference_of_gaussians(ndimage: Any, x: Any) -> Any:
    return ndimage.gaussian_filter(x, 1) - ndimage.gaussian_filter(x, 3)


def sobel(ndimage: Any, x: Any) -> Any:
    return np.hypot(ndimage.sobel(x, 0), ndimage.sobel(x, 1))


def variance(ndimage: Any, x: Any) -> Any:
    return ndimage.uniform_filter(x * x, 15) - ndimage.uniform_filter(x, 15) ** 2


def ssim(ndimage: Any, x: Any, y: Any) -> Any:
    mean = partial(ndimage.gaussian_filter, sigma=1.5, radius=5)
    mx, my = mean(x), mean(y)
    vx, vy, vxy = mean(x * x) - mx * mx, mean(y * y) - my * my, mean(x * y) - mx * my
    return (2 * mx * my + 1e-4) * (2 * vxy + 9e-4) / ((mx * mx + my * my + 1e-4) * (vx + vy + 9e-4))


def lucy_step(ndimage: Any, estimate: Any, image: Any, *, psf: Any) -> Any:
    ratio = image / (ndimage.convolve(estimate, psf, mode="constant") + 1e-12)
    return estimate * ndimage.correlate(ratio, psf, mode="constant")


def unsharp(ndimage: Any, x: Any) -> Any:
    return np.clip(x + 1.5 * (x - ndimage.gaussian_filter(x, 2)), 0, 1)


def harris(ndimage: Any, x: Any) -> Any:
    down, across = ndimage.sobel(x, 0), ndimage.sobel(x, 1)
    a, b, c = (ndimage.gaussian_filter(each, 1) for each in (down * down, down * across, across * across))
    return a * c - b * b - 0.05 * (a + c) ** 2


def sauvola(ndimage: Any, x: Any) -> Any:
    """The threshold itself: a comparison with it could flip on a rounding."""
    mean = ndimage.uniform_filter(x, 25)
    deviation = np.sqrt(np.maximum(ndimage.uniform_filter(x * x, 25) - mean * mean, 0))
    return mean * (1 + 0.2 * (deviation / 0.5 - 1))


def match(signal: Any, image: Any, *, template: Any) -> Any:
    """The normalised correlation, by three FFTs."""
    centred, ones = template - template.mean(), np.ones_like(template)
    totals, squares = (signal.fftconvolve(each, ones, "valid") for each in (image, image * image))
    spread = (squares - totals * totals / template.size) * (centred * centred).sum()
    return signal.fftconvolve(image, centred[::-1, ::-1], "valid") / np.sqrt(spread)
