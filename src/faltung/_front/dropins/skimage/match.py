"""`skimage.feature.match_template`."""

from math import prod
from typing import Any

import numpy as np

from faltung._arrays import adapter_of, library_of
from faltung._call.operands import to_host
from faltung._call.separable import Separable
from faltung._core.axis import BOUNDARY_OF_PAD_MODE
from faltung._front.dropins.common import converted, may_be_differentiated
from faltung._front.dropins.skimage.common import as_by_fft, as_image, float_type, with_float64
from faltung._front.entry import breaks_the_graph
from faltung._front.fuse import TracedOnce, fuse
from faltung._front.native import correlate

# The samples that guess at the image's offset, as shares of the way along each axis.
_PROBES = (0.5, 0.45, 0.6), (0.25, 0.7, 0.4), (0.8, 0.65, 0.2), (0.15, 0.2, 0.3), (0.7, 0.3, 0.8)
# A spread below this many roundings of the sum of squares is nothing but those.
_FLAT = 64


@breaks_the_graph
def match_template(
    image: Any, template: Any, pad_input: bool = False, mode: Any = "constant", constant_values: Any = 0
) -> Any:
    """Score every place of a template by normalised correlation, as `skimage.feature.match_template` does.

    Parameters
    ----------
    image : array_like
        A NumPy, CuPy, PyTorch, JAX or Dask array, of two or three axes.
    template : array_like
        Of the same rank, and no larger.
    pad_input : bool, optional
        If true, the result has the image's shape, and a score lies at the template's centre. Otherwise it
        lies at the template's first corner, and the template stays inside the image.
    mode, constant_values : optional
        How the image is padded, as in `numpy.pad`.

    Returns
    -------
    scores : array
        From -1 to 1, in the image's library: float32 for float32 and 16-bit floats, and else float64.

    Notes
    -----
    Each window's spread is summed on its own, in float64, from a typical sample. So the scores stay right on
    a large offset. They are exactly zero where a window holds a NaN, or is flat: where it deviates by less
    than 1e-7 of its distance from that sample.

    Examples
    --------
    >>> image = np.zeros((3, 6))
    >>> image[1, 3] = 1
    >>> faltung.skimage.match_template(image + 1e9, image[:, 2:5]).round(3)
    array([[ 0.   , -0.125,  1.   , -0.125]])
    """
    image, template = as_image(image), as_image(template)
    if image.ndim not in (2, 3) or 0 in image.shape:
        raise ValueError(
            f"image has shape {tuple(image.shape)}; it must be a 2-or-3-dimensional array, and not empty"
        )
    if template.ndim != image.ndim:
        raise ValueError(
            f"template has {template.ndim} axes and image has {image.ndim}; they take the same dimensionality"
        )
    if any(taps > length for taps, length in zip(template.shape, image.shape, strict=True)):
        raise ValueError(
            f"Image must be larger than template; it is {tuple(image.shape)}, against {tuple(template.shape)}"
        )
    dtype = float_type("image", image)
    float_type("template", template)
    probes = [
        image[tuple(slice(int(n * at), int(n * at) + 1) for n, at in zip(image.shape, each, strict=False))]
        for each in _PROBES
    ]
    if pad_input:
        image = _padded(image, template.shape, mode, constant_values, dtype)
    elif mode not in BOUNDARY_OF_PAD_MODE:
        np.pad(np.zeros(2), 1, mode)  # raises for one that is unknown
    return with_float64(_matched, image, template, _offset(*probes, dtype))


def _matched(image: Any, template: Any, offset: Any) -> Any:
    centred, energy = _centred(template, template[(slice(1),) * image.ndim])
    if library_of(template) is not library_of(image):
        energy = float(energy.sum())

    @fuse
    def products(x: Any, offset: Any) -> Any:
        return as_by_fft("correlate", x.astype(offset.dtype) - offset, centred, [(0, 0)] * x.ndim)

    return _scores(image, offset, products(image, offset), energy, tuple(template.shape))


def _total(values: Any, shape: tuple[int, ...]) -> Any:
    return correlate(values, Separable(*map(np.ones, shape)), mode="valid")


@TracedOnce
def _centred(template: Any, corner: Any) -> Any:
    """The template less its mean, and its energy. Subtracting a sample first keeps digits on an offset."""
    values, shape = template.astype(float) - corner.astype(float), template.shape
    mean = _total(values, shape) / prod(shape)
    return values - mean, _total(values * values, shape) - mean * mean * prod(shape)


@TracedOnce
def _offset(a: Any, b: Any, c: Any, d: Any, e: Any, dtype: str) -> Any:
    """The median of five samples, which neither dead pixels nor fill values move far."""
    low, high = np.fmax(np.fmin(a, b), np.fmin(c, d)), np.fmin(np.fmax(a, b), np.fmax(c, d))
    median = np.fmax(np.fmin(low, high), np.fmin(np.fmax(low, high), e)).astype(dtype)
    return np.where(np.isfinite(median), median, 0)


@TracedOnce
def _scores(image: Any, offset: Any, products: Any, energy: Any, shape: tuple[int, ...]) -> Any:
    samples = image.astype(float) - offset
    squares = _total(samples * samples, shape)
    spread = squares - np.square(_total(samples, shape)) * (1 / prod(shape))
    flat, least = _FLAT * float(np.finfo(float).eps), float(np.finfo(products.dtype).eps) ** 2
    is_textured = (spread > squares * flat) & (spread * energy > least)
    scores = products / np.sqrt(np.where(is_textured, spread * energy, 1)).astype(products.dtype)
    return np.where(is_textured, np.clip(scores, -1, 1), 0)


def _padded(image: Any, shape: Any, mode: Any, constant_values: Any, dtype: str) -> Any:
    pad = [(taps // 2, (taps - 1) // 2) for taps in shape]
    if mode in BOUNDARY_OF_PAD_MODE and np.ndim(constant_values) == 0:
        one = np.ones([1] * image.ndim)
        return correlate(
            image, one, pad=pad, boundary=BOUNDARY_OF_PAD_MODE[mode], cval=constant_values, dtype=dtype
        )
    # Some modes depend on how far they go, which in scikit-image is a whole template.
    keywords = {"constant_values": constant_values} if mode == "constant" else {}
    image, widths = converted(image, dtype), [(taps, taps) for taps in shape]
    if (library := library_of(image).name) == "torch" and (adapter := adapter_of(image)):
        if may_be_differentiated(image):
            raise TypeError(
                f"mode {mode!r} with constant_values {constant_values!r} is padded by NumPy, which loses the "
                f"image's gradient; that takes one number, and one of {', '.join(BOUNDARY_OF_PAD_MODE)}"
            )
        padded = adapter.from_host(
            np.pad(to_host("image", image), widths, mode, **keywords), adapter.layout(image).device
        )
    else:
        xp = image.__array_namespace__() if library == "jax" else np
        padded = xp.pad(image, widths, mode, **keywords)
    return padded[
        tuple(slice(taps - left, right - taps) for taps, (left, right) in zip(shape, pad, strict=True))
    ]
