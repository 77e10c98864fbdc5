"""The linear filters of `scipy.ndimage`: its signatures, over the translations in `filters`."""

from collections.abc import Sequence
from typing import Any, TypeAlias

from faltung._call.options import Options
from faltung._call.resolve import Call
from faltung._core import dtypes
from faltung._front import entry
from faltung._front.dropins import filters
from faltung._front.dropins.arguments import arrays
from faltung._front.dropins.common import as_arrays, converted, may_be_differentiated
from faltung._front.dropins.passes import Steps, as_multiples, delivered, run, stored_as

Integers: TypeAlias = int | Sequence[int]
Numbers: TypeAlias = float | Sequence[float]
Modes: TypeAlias = str | Sequence[str]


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
    """Correlation with N-D weights, as `scipy.ndimage.correlate`.

    >>> correlate([1, 2, 3], [10, 1], mode="constant")
    array([ 1, 12, 23])
    """
    input, weights = as_arrays(input, weights)
    x, out, x_dtype, result = arrays(input, output, cval, weights.dtype, promotes=True)
    options = filters.weighted("correlate", x.ndim, result, weights.shape, mode, cval, origin, axes)
    return _run_weighted(x, weights, options, x_dtype, result, out)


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
    """Convolution with N-D weights, as `scipy.ndimage.convolve`."""
    input, weights = as_arrays(input, weights)
    x, out, x_dtype, result = arrays(input, output, cval, weights.dtype, promotes=True)
    options = filters.weighted("convolve", x.ndim, result, weights.shape, mode, cval, origin, axes)
    return _run_weighted(x, weights, options, x_dtype, result, out)


def correlate1d(
    input: Any,
    weights: Any,
    axis: int = -1,
    output: Any = None,
    mode: str = "reflect",
    cval: complex = 0.0,
    origin: int = 0,
) -> Any:
    """Correlation along one axis, as `scipy.ndimage.correlate1d`."""
    input, weights = as_arrays(input, weights)
    x, out, x_dtype, result = arrays(input, output, cval, weights.dtype, promotes=True)
    options = filters.weighted1d("correlate", x.ndim, result, weights.shape, mode, cval, origin, axis)
    return _run_weighted(x, weights, options, x_dtype, result, out)


def convolve1d(
    input: Any,
    weights: Any,
    axis: int = -1,
    output: Any = None,
    mode: str = "reflect",
    cval: complex = 0.0,
    origin: int = 0,
) -> Any:
    """Convolution along one axis, as `scipy.ndimage.convolve1d`."""
    input, weights = as_arrays(input, weights)
    x, out, x_dtype, result = arrays(input, output, cval, weights.dtype, promotes=True)
    options = filters.weighted1d("convolve", x.ndim, result, weights.shape, mode, cval, origin, axis)
    return _run_weighted(x, weights, options, x_dtype, result, out)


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
    """A Gaussian blur, or its derivatives, as `scipy.ndimage.gaussian_filter`."""
    x, out, x_dtype, result = arrays(input, output, cval)
    steps = filters.gaussian(x.ndim, x_dtype, result, sigma, order, mode, cval, truncate, radius, axes)
    return run(steps, x, result, out)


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
    """A Gaussian blur, or a derivative of it, along one axis, as `scipy.ndimage.gaussian_filter1d`."""
    x, out, x_dtype, result = arrays(input, output, cval, promotes=True)
    steps = filters.gaussian1d(x.ndim, x_dtype, result, sigma, order, mode, cval, truncate, radius, axis)
    return run(steps, x, result, out)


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
    """The mean over a box, as `scipy.ndimage.uniform_filter`."""
    x, out, x_dtype, result = arrays(input, output, cval, promotes=True)
    return run(filters.uniform(x.ndim, x_dtype, result, size, mode, cval, origin, axes), x, result, out)


def uniform_filter1d(
    input: Any,
    size: int,
    axis: int = -1,
    output: Any = None,
    mode: str = "reflect",
    cval: complex = 0.0,
    origin: int = 0,
) -> Any:
    """The moving mean along one axis, as `scipy.ndimage.uniform_filter1d`."""
    x, out, x_dtype, result = arrays(input, output, cval, promotes=True)
    return run(filters.uniform1d(x.ndim, x_dtype, result, size, mode, cval, origin, axis), x, result, out)


def sobel(
    input: Any, axis: int = -1, output: Any = None, mode: Modes = "reflect", cval: complex = 0.0
) -> Any:
    """The difference along `axis`, smoothed by [1, 2, 1] along the others, as `scipy.ndimage.sobel`."""
    x, out, x_dtype, result = arrays(input, output, cval)
    return run(filters.edges(x.ndim, x_dtype, result, 2, mode, cval, axis), x, result, out)


def prewitt(
    input: Any, axis: int = -1, output: Any = None, mode: Modes = "reflect", cval: complex = 0.0
) -> Any:
    """The difference along `axis`, smoothed by [1, 1, 1] along the others, as `scipy.ndimage.prewitt`."""
    x, out, x_dtype, result = arrays(input, output, cval)
    return run(filters.edges(x.ndim, x_dtype, result, 1, mode, cval, axis), x, result, out)


def laplace(
    input: Any,
    output: Any = None,
    mode: Modes = "reflect",
    cval: complex = 0.0,
    *,
    axes: Integers | None = None,
) -> Any:
    """The sum of the second differences along `axes`, as `scipy.ndimage.laplace`."""
    x, out, _, result = arrays(input, output, cval)
    return _run_sum(filters.laplace_terms(x.ndim, result, mode, cval, axes), x, result, out)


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
    """The sum of a Gaussian's second derivatives, as `scipy.ndimage.gaussian_laplace`.

    `truncate` and `radius` are those of `gaussian_filter`.
    """
    x, out, x_dtype, result = arrays(input, output, cval)
    terms = filters.gaussian_terms(x.ndim, x_dtype, result, sigma, 2, mode, cval, *_reach(**kwargs), axes)
    return _run_sum(terms, x, result, out)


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
    """The norm of a Gaussian's first derivatives, as `scipy.ndimage.gaussian_gradient_magnitude`.

    `truncate` and `radius` are those of `gaussian_filter`.
    """
    x, out, x_dtype, result = arrays(input, output, cval)
    # The square of 256 overflows float16.
    squared = "float32" if result in ("float16", "bfloat16") else stored_as(result)
    terms = filters.gaussian_terms(x.ndim, x_dtype, squared, sigma, 1, mode, cval, *_reach(**kwargs), axes)
    if not terms:
        return converted(x, result, out)
    total = run(terms[0], x, squared) ** 2
    for term in terms[1:]:
        total += run(term, x, squared) ** 2
    if dtypes.is_integer(result):
        return delivered(converted(total**0.5, squared), result, out)
    if may_be_differentiated(total):
        # On flat ground the root has no slope. As for abs, we take it to be zero.
        flat = total == 0
        total = (total + flat) ** 0.5 * ~flat
    else:
        total **= 0.5
    return total if out is None and squared == result else converted(total, result, out)


def _reach(*, truncate: float = 4.0, radius: Integers | None = None) -> tuple[float, Integers | None]:
    return truncate, radius


def _run_weighted(x: Any, weights: Any, options: Options, x_dtype: str, result: str, out: Any) -> Any:
    if result not in dtypes.INTEGERS:
        return entry.run(x, out, options, weights)
    unit = 1.0
    if dtypes.is_integer(x_dtype):
        weights, unit = as_multiples(weights)
    return run((Call(options, weights, 1 if unit == 1 else unit),), x, result, out)


def _run_sum(terms: Sequence[Steps], x: Any, result: str, out: Any) -> Any:
    if len(terms) < 2:
        return run(terms[0], x, result, out) if terms else converted(x, result, out)
    total = run(terms[0], x, stored_as(result))
    for term in terms[1:]:
        total += run(term, x, stored_as(result))
    return delivered(total, result, out)
