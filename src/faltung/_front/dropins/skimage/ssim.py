"""`skimage.metrics.structural_similarity`."""

import warnings
from functools import partial
from math import prod
from typing import Any

import numpy as np

from faltung._arrays import library_of
from faltung._call.operands import dtype_of
from faltung._core import dtypes
from faltung._front.dropins.arguments import one_axis
from faltung._front.dropins.array_kinds import beside
from faltung._front.dropins.ndimage import gaussian_filter, uniform_filter
from faltung._front.dropins.skimage.common import as_image, float_type, widest_float
from faltung._front.entry import breaks_the_graph
from faltung._front.fuse import TracedOnce

# With the default sigma, this gives the 11 taps of Wang, Bovik, Sheikh and Simoncelli (2004).
_TRUNCATE = 3.5


@breaks_the_graph
def structural_similarity(
    im1: Any,
    im2: Any,
    *,
    win_size: int | None = None,
    gradient: bool = False,
    data_range: float | None = None,
    channel_axis: int | None = None,
    gaussian_weights: bool = False,
    full: bool = False,
    **kwargs: Any,
) -> Any:
    """Measure how alike two images look, as `skimage.metrics.structural_similarity` does.

    Parameters
    ----------
    im1, im2 : array_like
        NumPy, CuPy, PyTorch, JAX or Dask arrays of one shape.
    win_size : int, optional
        The window's odd width: 7, or that of the Gaussian.
    gradient, full : bool, optional
        Whether to give the gradient in `im2` too, and the similarity at each sample.
    data_range : float, optional
        From the least possible value to the greatest. Floating images need it.
    channel_axis : int, optional
        An axis that windows do not span.
    gaussian_weights : bool, optional
        Whether the window is a Gaussian, and not a box.
    **kwargs
        ``K1=0.01``, ``K2=0.03``, ``sigma=1.5`` and ``use_sample_covariance=True``.

    Returns
    -------
    mean : scalar
        Over the windows that lie inside. For any library but NumPy, it is that library's array of no axes.
    gradient, similarity : array
        Those that were asked for.

    Notes
    -----
    A NaN stays in its windows, where scikit-image's running sums spoil the rest of the line.

    Examples
    --------
    >>> ramp = np.arange(100.0).reshape(10, 10)
    >>> round(float(faltung.skimage.structural_similarity(ramp, ramp / 2, data_range=99)), 3)
    0.643
    """
    im1, im2 = as_image(im1), as_image(im2)
    im1, im2 = _like(im1, im2), _like(im2, im1)
    if tuple(im1.shape) != tuple(im2.shape):
        raise ValueError(
            f"Input images must have the same dimensions; they have {tuple(im1.shape)} and {tuple(im2.shape)}"
        )
    dtype = float_type("im1", im1)
    channels = None if channel_axis is None else one_axis(channel_axis, im1.ndim)
    axes = tuple(axis for axis in range(im1.ndim) if axis != channels)
    k1, k2, sigma = (
        _not_negative(name, kwargs.get(name, each))
        for name, each in (("K1", 0.01), ("K2", 0.03), ("sigma", 1.5))
    )
    if win_size is None:
        win_size = 2 * int(_TRUNCATE * sigma + 0.5) + 1 if gaussian_weights else 7
    if any(im1.shape[axis] < win_size for axis in axes):
        raise ValueError(
            f"win_size exceeds image extent: it is {win_size}, and the shape is {tuple(im1.shape)}. "
            "A colour image takes channel_axis"
        )
    if win_size % 2 != 1:
        raise ValueError(f"Window size must be odd; win_size is {win_size}")
    span, count = _data_range(im1, im2) if data_range is None else float(data_range), win_size ** len(axes)

    window = ("sigma", sigma) if gaussian_weights else ("size", int(win_size))
    correction = count / (count - 1) if kwargs.get("use_sample_covariance", True) else 1
    samples = prod(im1.shape[axis] for axis in axes) if gradient else None
    *slope, similarity = _similarity(
        im1, im2, dtype, window, axes, (k1 * span) ** 2, (k2 * span) ** 2, correction, samples
    )

    margin = win_size // 2
    inside = similarity[
        tuple(slice(margin, n - margin) if axis in axes else slice(None) for axis, n in enumerate(im1.shape))
    ]
    results = (
        _mean(inside, widest_float(im1) if channels is None else dtype),
        *slope,
        *[similarity] * bool(full),
    )
    return results if gradient or full else results[0]


@TracedOnce
def _similarity(
    x: Any,
    y: Any,
    dtype: str,
    window: tuple[str, Any],
    axes: tuple[int, ...],
    c1: float,
    c2: float,
    correction: float,
    samples: int | None,
) -> Any:
    """With the number of `samples`, the gradient (Avanaki, 2009) comes first."""
    kind, width = window
    smooth: Any = partial(gaussian_filter, truncate=_TRUNCATE) if kind == "sigma" else uniform_filter
    mean = partial(smooth, axes=axes, **{kind: width})
    x, y = x.astype(dtype), y.astype(dtype)
    mean_x, mean_y = mean(x), mean(y)
    squares, product = mean_x * mean_x + mean_y * mean_y, mean_x * mean_y
    variances = correction * (mean(x * x + y * y) - squares) + c2
    covariance = 2 * correction * (mean(x * y) - product) + c2
    brightness, agreement = squares + c1, 2 * product + c1
    denominator = brightness * variances
    similarity = agreement * covariance / denominator
    if samples is None:
        return (similarity,)
    shift = (mean_x * (covariance - agreement) - mean_y * (variances - brightness) * similarity) / denominator
    slope = mean(agreement / denominator) * x - mean(similarity / variances) * y + mean(shift)
    return slope * (2 / samples), similarity


def _like(image: Any, other: Any) -> Any:
    """A NumPy image in the library of the other, as a fused function takes arrays of one kind."""
    if type(image) is np.ndarray and library_of(other).name == "dask":
        return np.asarray(image, like=other)
    return beside(image, other)


def _not_negative(name: str, value: Any) -> float:
    if value < 0:
        raise ValueError(f"{name} must be positive; it is {value!r}")
    return float(value)


def _data_range(im1: Any, im2: Any) -> float:
    first, second = dtype_of(im1, "im1"), dtype_of(im2, "im2")
    if not (dtypes.is_integer(first) and dtypes.is_integer(second)):
        raise ValueError("Since image dtype is floating point, you must specify the data_range parameter")
    least, most = dtypes.limits(first)
    if first != second:
        warnings.warn("Inputs have mismatched dtypes. Setting data_range based on im1.dtype.", stacklevel=4)
    if first not in ("uint8", "bool"):
        warnings.warn(
            f"Setting data_range based on im1.dtype, to {most - least}; it is safer to give it", stacklevel=4
        )
    return float(most - least)


def _mean(values: Any, dtype: str) -> Any:
    """The mean as `dtype`, summed in float64."""
    if library_of(values).name == "torch":
        import torch

        return values.mean(dtype=torch.float64).to(getattr(torch, dtype))
    return values.mean(dtype=widest_float(values)).astype(dtype)
