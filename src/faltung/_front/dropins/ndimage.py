"""The linear filters of `scipy.ndimage`: its signatures, over the translations in `filters`."""

from collections.abc import Sequence
from typing import Any, TypeAlias

from faltung._call.options import Options
from faltung._call.resolve import Call
from faltung._core import dtypes
from faltung._front import entry
from faltung._front.docstrings import NDIMAGE, completed_from
from faltung._front.dropins import filters, terms
from faltung._front.dropins.arguments import arrays
from faltung._front.dropins.common import as_arrays
from faltung._front.dropins.passes import as_multiples, run
from faltung._fuse.tracer import concrete

Integers: TypeAlias = int | Sequence[int]
Numbers: TypeAlias = float | Sequence[float]
Modes: TypeAlias = str | Sequence[str]


@completed_from(NDIMAGE)
def correlate(
    input: Any,
    weights: Any,
    output: Any = None,
    mode: str = "reflect",
    cval: complex = 0.0,
    origin: Integers = 0,
    *,
    axes: Integers | None = None,
) -> Any:
    """Correlate with N-D weights, which are conjugated, as `scipy.ndimage.correlate` does.

    Notes
    -----
    SciPy drops weights below 2e-16, and misreads the boundary under a very long kernel; this does neither.

    Examples
    --------
    >>> faltung.ndimage.correlate([1, 2, 3], [10, 1], mode="constant")
    array([ 1, 12, 23])
    """
    input, weights = as_arrays(input, weights)
    x, out, x_dtype, result = arrays(input, output, cval, weights.dtype, promotes=True)
    options = filters.weighted("correlate", x.ndim, result, weights.shape, mode, cval, origin, axes)
    return _run_weighted(x, weights, options, x_dtype, result, out)


@completed_from(NDIMAGE)
def convolve(
    input: Any,
    weights: Any,
    output: Any = None,
    mode: str = "reflect",
    cval: complex = 0.0,
    origin: Integers = 0,
    *,
    axes: Integers | None = None,
) -> Any:
    """Convolve with N-D weights, as `scipy.ndimage.convolve` does.

    Notes
    -----
    SciPy drops weights below 2e-16, and misreads the boundary under a very long kernel; this does neither.

    Examples
    --------
    >>> faltung.ndimage.convolve([1, 2, 3], [10, 1], mode="constant")
    array([21, 32,  3])
    """
    input, weights = as_arrays(input, weights)
    x, out, x_dtype, result = arrays(input, output, cval, weights.dtype, promotes=True)
    options = filters.weighted("convolve", x.ndim, result, weights.shape, mode, cval, origin, axes)
    return _run_weighted(x, weights, options, x_dtype, result, out)


@completed_from(NDIMAGE)
def correlate1d(
    input: Any,
    weights: Any,
    axis: int = -1,
    output: Any = None,
    mode: str = "reflect",
    cval: complex = 0.0,
    origin: int = 0,
) -> Any:
    """Correlate along one axis, as `scipy.ndimage.correlate1d` does. The weights are conjugated.

    Notes
    -----
    A weight of zero ignores a NaN, which SciPy spreads.

    Examples
    --------
    >>> faltung.ndimage.correlate1d([1, np.nan, 3, 4], [1, 0, 1])
    array([nan,  4., nan,  7.])
    """
    input, weights = as_arrays(input, weights)
    x, out, x_dtype, result = arrays(input, output, cval, weights.dtype, promotes=True)
    options = filters.weighted1d("correlate", x.ndim, result, weights.shape, mode, cval, origin, axis)
    return _run_weighted(x, weights, options, x_dtype, result, out)


@completed_from(NDIMAGE)
def convolve1d(
    input: Any,
    weights: Any,
    axis: int = -1,
    output: Any = None,
    mode: str = "reflect",
    cval: complex = 0.0,
    origin: int = 0,
) -> Any:
    """Convolve along one axis, as `scipy.ndimage.convolve1d` does.

    Notes
    -----
    A weight of zero ignores a NaN, which SciPy spreads.

    Examples
    --------
    >>> faltung.ndimage.convolve1d([1, 2, 4, 8], [1, 0, -1], mode="wrap")
    array([-6,  3,  6, -3])
    """
    input, weights = as_arrays(input, weights)
    x, out, x_dtype, result = arrays(input, output, cval, weights.dtype, promotes=True)
    options = filters.weighted1d("convolve", x.ndim, result, weights.shape, mode, cval, origin, axis)
    return _run_weighted(x, weights, options, x_dtype, result, out)


@completed_from(NDIMAGE)
def gaussian_filter(
    input: Any,
    sigma: Numbers,
    order: Integers = 0,
    output: Any = None,
    mode: Modes = "reflect",
    cval: complex = 0.0,
    truncate: float = 4.0,
    *,
    radius: Integers | None = None,
    axes: Integers | None = None,
) -> Any:
    """Blur with a Gaussian, or take its derivatives, as `scipy.ndimage.gaussian_filter` does.

    Notes
    -----
    An integer blur may differ from SciPy's by a level for each axis. A derivative along a later axis
    multiplies that by the sum of its weights' magnitudes, and an unsigned result can then wrap.

    Examples
    --------
    >>> faltung.ndimage.gaussian_filter(np.diag([0.0, 100.0, 0.0]), 1).round()[1]
    array([12., 17., 12.])
    """
    x, out, x_dtype, result = arrays(input, output, cval)
    steps = filters.gaussian(x.ndim, x_dtype, result, sigma, order, mode, cval, truncate, radius, axes)
    return run(steps, x, result, out)


@completed_from(NDIMAGE)
def gaussian_filter1d(
    input: Any,
    sigma: float,
    axis: int = -1,
    order: int = 0,
    output: Any = None,
    mode: str = "reflect",
    cval: complex = 0.0,
    truncate: float = 4.0,
    *,
    radius: int | None = None,
) -> Any:
    """Blur or differentiate along one axis, as `scipy.ndimage.gaussian_filter1d` does.

    Notes
    -----
    A `sigma` of zero gives a copy, where SciPy raises ZeroDivisionError.

    Examples
    --------
    >>> faltung.ndimage.gaussian_filter1d([0.0, 0.0, 1.0, 0.0, 0.0], 1).round(2)
    array([0.06, 0.24, 0.4 , 0.24, 0.06])
    """
    x, out, x_dtype, result = arrays(input, output, cval, promotes=True)
    steps = filters.gaussian1d(x.ndim, x_dtype, result, sigma, order, mode, cval, truncate, radius, axis)
    return run(steps, x, result, out)


@completed_from(NDIMAGE)
def uniform_filter(
    input: Any,
    size: Integers = 3,
    output: Any = None,
    mode: Modes = "reflect",
    cval: complex = 0.0,
    origin: Integers = 0,
    *,
    axes: Integers | None = None,
) -> Any:
    """Take the mean over a box, as `scipy.ndimage.uniform_filter` does.

    Notes
    -----
    A NaN stays in its windows, where SciPy spoils the rest of the line. An integer result is truncated once,
    not after each axis, and so may differ by a level for each.

    Examples
    --------
    >>> faltung.ndimage.uniform_filter(9 * np.eye(3), 3, mode="constant").round(2)[1]
    array([2., 3., 2.])
    """
    x, out, x_dtype, result = arrays(input, output, cval, promotes=True)
    return run(filters.uniform(x.ndim, x_dtype, result, size, mode, cval, origin, axes), x, result, out)


@completed_from(NDIMAGE)
def uniform_filter1d(
    input: Any,
    size: int,
    axis: int = -1,
    output: Any = None,
    mode: str = "reflect",
    cval: complex = 0.0,
    origin: int = 0,
) -> Any:
    """Take the moving mean along one axis, as `scipy.ndimage.uniform_filter1d` does.

    Notes
    -----
    A NaN stays in its windows, where SciPy spoils the rest of the line.

    Examples
    --------
    >>> faltung.ndimage.uniform_filter1d([np.nan, 0, 6, 0], 3)
    array([nan, nan,  2.,  2.])
    """
    x, out, x_dtype, result = arrays(input, output, cval, promotes=True)
    return run(filters.uniform1d(x.ndim, x_dtype, result, size, mode, cval, origin, axis), x, result, out)


@completed_from(NDIMAGE)
def sobel(
    input: Any, axis: int = -1, output: Any = None, mode: Modes = "reflect", cval: complex = 0.0
) -> Any:
    """Take the difference along `axis`, smoothed by [1, 2, 1] along the others, as `scipy.ndimage.sobel`.

    Notes
    -----
    The difference ignores a NaN at its centre, which SciPy spreads.

    Examples
    --------
    >>> faltung.ndimage.sobel([[0, 0, 1, 1], [0, 0, 1, 1]]).tolist()
    [[0, 4, 4, 0], [0, 4, 4, 0]]
    """
    x, out, x_dtype, result = arrays(input, output, cval)
    return run(filters.edges(x.ndim, x_dtype, result, 2, mode, cval, axis), x, result, out)


@completed_from(NDIMAGE)
def prewitt(
    input: Any, axis: int = -1, output: Any = None, mode: Modes = "reflect", cval: complex = 0.0
) -> Any:
    """Take the difference along `axis`, smoothed by [1, 1, 1] along the others, as `scipy.ndimage.prewitt`.

    Notes
    -----
    The difference ignores a NaN at its centre, which SciPy spreads.

    Examples
    --------
    >>> faltung.ndimage.prewitt([[0, 0, 1, 1], [0, 0, 1, 1]]).tolist()
    [[0, 3, 3, 0], [0, 3, 3, 0]]
    """
    x, out, x_dtype, result = arrays(input, output, cval)
    return run(filters.edges(x.ndim, x_dtype, result, 1, mode, cval, axis), x, result, out)


@completed_from(NDIMAGE)
def laplace(
    input: Any,
    output: Any = None,
    mode: Modes = "reflect",
    cval: complex = 0.0,
    *,
    axes: Integers | None = None,
) -> Any:
    """Sum the second differences along `axes`, as `scipy.ndimage.laplace` does.

    Examples
    --------
    >>> faltung.ndimage.laplace([0, 1, 4, 9, 16])
    array([ 1,  2,  2,  2, -7])
    """
    x, out, _, result = arrays(input, output, cval)
    return terms.evaluate(
        terms.total, filters.laplace_terms(x.ndim, result, mode, cval, axes), x, result, out
    )


@completed_from(NDIMAGE)
def gaussian_laplace(
    input: Any,
    sigma: Numbers,
    output: Any = None,
    mode: Modes = "reflect",
    cval: complex = 0.0,
    *,
    axes: Integers | None = None,
    **kwargs: Any,
) -> Any:
    """Sum the second derivatives of a Gaussian blur, as `scipy.ndimage.gaussian_laplace` does.

    Notes
    -----
    Each term of an integer result differs from SciPy's as a derivative in `gaussian_filter` does.

    Examples
    --------
    >>> faltung.ndimage.gaussian_laplace([0.0, 0.0, 1.0, 0.0, 0.0], 1).round(1)
    array([ 0.2,  0. , -0.4,  0. ,  0.2])
    """
    x, out, x_dtype, result = arrays(input, output, cval)
    second = filters.gaussian_terms(x.ndim, x_dtype, result, sigma, 2, mode, cval, *_reach(**kwargs), axes)
    return terms.evaluate(terms.total, second, x, result, out)


@completed_from(NDIMAGE)
def gaussian_gradient_magnitude(
    input: Any,
    sigma: Numbers,
    output: Any = None,
    mode: Modes = "reflect",
    cval: complex = 0.0,
    *,
    axes: Integers | None = None,
    **kwargs: Any,
) -> Any:
    """Take the norm of a Gaussian blur's gradient, as `scipy.ndimage.gaussian_gradient_magnitude` does.

    Notes
    -----
    Each term of an integer result differs from SciPy's as a derivative in `gaussian_filter` does.
    Under PyTorch and JAX, the derivative is zero where the norm is zero. As in SciPy, the blur covers every
    axis whatever `axes` is, so a sequence for `sigma` has a value for each.

    Examples
    --------
    >>> faltung.ndimage.gaussian_gradient_magnitude(3 * np.arange(20.0), 1).round(2)[8:11]
    array([3., 3., 3.])
    """
    x, out, x_dtype, result = arrays(input, output, cval)
    squared = terms.squared_in(result)
    first = filters.gaussian_terms(x.ndim, x_dtype, squared, sigma, 1, mode, cval, *_reach(**kwargs), axes)
    return terms.evaluate(terms.norm, first, x, result, out)


def _reach(*, truncate: float = 4.0, radius: Integers | None = None) -> tuple[float, Integers | None]:
    return truncate, radius


def _run_weighted(x: Any, weights: Any, options: Options, x_dtype: str, result: str, out: Any) -> Any:
    if result not in dtypes.INTEGERS:
        return entry.run(x, out, options, weights)
    unit = 1.0
    if dtypes.is_integer(x_dtype):
        weights, unit = as_multiples(weights if entry.is_compiling() else concrete(weights))
    return run((Call(options, weights, 1 if unit == 1 else unit),), x, result, out)
