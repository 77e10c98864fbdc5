"""Ready-made weights, as float64 or complex128. The smoothing ones sum to 1."""

import math as _math
import numbers as _numbers
from collections.abc import Sequence as _Sequence
from typing import Any as _Any

import numpy as _np
from numpy.typing import NDArray as _NDArray

from faltung._call import options as _options
from faltung._call.separable import Separable as _Separable

__all__ = ["box", "disk", "gabor", "gaussian", "laplace", "sobel"]

# SciPy cuts a Gaussian off at this many standard deviations.
_TRUNCATE = 4.0
# And scikit-image a Gabor filter at this many.
_GABOR_TRUNCATE = 3.0
_LOG_OF_THE_LARGEST = 709  # float64
_MOST_WEIGHTS = 2**28


def gaussian(
    sigma: float | _Sequence[float],
    *,
    ndim: int | None = None,
    radius: int | _Sequence[int] | None = None,
    order: int | _Sequence[int] = 0,
) -> _Separable:
    """Make the weights of a Gaussian blur, or of its derivative.

    Parameters
    ----------
    sigma : float or sequence of float
        The standard deviation, in samples.
    ndim : int, optional
        The number of axes. Required if `sigma` is a scalar.
    radius : int or sequence of int, optional
        The taps on each side of the centre. By default SciPy's, ``int(4 * sigma + 0.5)``.
    order : int or sequence of int, optional
        Which derivative to take along each axis; 0 blurs.

    Returns
    -------
    weights : Separable
        With `correlate`, they give the result of `scipy.ndimage.gaussian_filter`.

    Examples
    --------
    >>> faltung.kernels.gaussian((1, 2)).shape
    (9, 17)
    >>> slope = faltung.kernels.gaussian(1, ndim=1, order=1)
    >>> faltung.correlate(3.0 * np.arange(10), slope, mode="valid").round(2)
    array([3., 3.])
    """
    sigmas = [_length("sigma", each) for each in _per_axis("sigma", sigma, ndim)]
    radii = _per_axis("radius", radius, len(sigmas))
    orders = [_options.integer("order", each, 0) for each in _per_axis("order", order, len(sigmas))]
    factors = []
    for width, reach, derivatives in zip(sigmas, radii, orders, strict=True):
        reach = int(_TRUNCATE * width + 0.5) if reach is None else _options.integer("radius", reach, 0)
        _check_size("sigma or radius", 2 * reach + 1)
        offsets = _np.arange(-reach, reach + 1)
        factors.append(_bell(offsets, width, derivatives) if width > 1e-15 else (offsets == 0) * 1.0)
    return _Separable(*factors)


def _bell(offsets: _NDArray[_Any], sigma: float, order: int) -> _NDArray[_np.float64]:
    """Each derivative, mirrored as a correlation needs it, follows from the two before (Hermite)."""
    if _math.lgamma(order + 1) / 2 - order * _math.log(sigma) > _LOG_OF_THE_LARGEST:  # Cramér's bound
        raise ValueError(f"order is {order}; with a sigma of {sigma} the weights would overflow")
    bell = _np.exp(-0.5 * (offsets / sigma) ** 2)
    before, weights = 0, bell / bell.sum()
    for taken in range(order):
        before, weights = weights, (offsets * weights - taken * before) * sigma**-2
    return weights


def gabor(frequency: float, theta: float = 0, *, bandwidth: float = 1) -> _NDArray[_np.complex128]:
    """Make the weights of a Gabor filter: a plane wave under a round Gaussian.

    Parameters
    ----------
    frequency : float
        Of the wave, in cycles a sample.
    theta : float, optional
        The direction in which it runs, in radians: 0 is along a row, and ``pi / 2`` down a column.
    bandwidth : float, optional
        In octaves. A narrower band takes a wider Gaussian.

    Returns
    -------
    weights : ndarray
        Those of `skimage.filters.gabor_kernel`. `correlate` and `convolve` give the same result with them,
        whose real and imaginary parts are those of `skimage.filters.gabor`.

    Examples
    --------
    >>> stripes = np.cos(2 * np.pi * 0.25 * np.arange(64)) * np.ones((64, 1))
    >>> energy = faltung.correlate(stripes, faltung.kernels.gabor(0.25), activation="abs")
    >>> energy[32, 32].round(1).item()
    0.5
    """
    frequency, bandwidth = _positive("frequency", frequency), _positive("bandwidth", bandwidth)
    if not _math.isfinite(theta := _real("theta", theta)):
        raise ValueError(f"theta is {theta!r}; it takes a finite angle")
    # The spectrum falls to half its height at two frequencies `bandwidth` octaves apart.
    half_width = frequency * _math.tanh(bandwidth * _math.log(2) / 2)
    sigma = _math.sqrt(_math.log(2) / 2) / _math.pi / half_width if half_width else _math.inf
    down, across = _math.sin(theta), _math.cos(theta)
    extent = max(_GABOR_TRUNCATE * sigma * max(abs(down), abs(across)), 1)
    reach = _math.ceil(min(extent, _MOST_WEIGHTS))
    _check_size("frequency or bandwidth", (2 * reach + 1) ** 2)
    offsets = _np.arange(-reach, reach + 1)
    bell = _np.exp(-0.5 * (offsets / sigma) ** 2) / (_math.sqrt(2 * _math.pi) * sigma)
    column, row = (bell * _np.exp(2j * _math.pi * frequency * part * offsets) for part in (down, across))
    return _np.outer(column, row)


def box(size: int | _Sequence[int], *, ndim: int | None = None) -> _Separable:
    """Make the weights of a mean over a box.

    Parameters
    ----------
    size : int or sequence of int
        The taps along each axis.
    ndim : int, optional
        The number of axes. Required if `size` is a scalar.

    Returns
    -------
    weights : Separable
        Those of `scipy.ndimage.uniform_filter`.

    Examples
    --------
    >>> np.asarray(faltung.kernels.box((1, 4)))
    array([[0.25, 0.25, 0.25, 0.25]])
    """
    sizes = [_options.integer("size", each, 1) for each in _per_axis("size", size, ndim)]
    _check_size("size", max(sizes))
    return _Separable(*(_np.full(taps, 1 / taps) for taps in sizes))


def disk(radius: float, *, ndim: int = 2) -> _NDArray[_np.float64]:
    """Make the weights of a mean over a disk, or a ball.

    Parameters
    ----------
    radius : float
        Samples up to this distance from the centre count, and count equally.
    ndim : int, optional
        The number of axes.

    Returns
    -------
    weights : ndarray
        With ``2 * int(radius) + 1`` taps along each axis.

    Examples
    --------
    >>> faltung.kernels.disk(1).tolist()
    [[0.0, 0.2, 0.0], [0.2, 0.2, 0.2], [0.0, 0.2, 0.0]]
    """
    reach = int(_length("radius", radius))
    _check_size("radius", (2 * reach + 1) ** _options.integer("ndim", ndim, 1))
    squares = _np.arange(-reach, reach + 1) ** 2
    inside = sum(squares.reshape((-1,) + (1,) * axis) for axis in range(ndim)) <= radius**2
    return _np.asarray(inside / _np.count_nonzero(inside))


def sobel(axis: int, *, ndim: int = 2) -> _Separable:
    """Make the difference [-1, 0, 1] along `axis`, smoothed by [1, 2, 1] along the others.

    Parameters
    ----------
    axis : int
        With `correlate`, the result is positive where the data rises along it.
    ndim : int, optional
        The number of axes.

    Returns
    -------
    weights : Separable
        Those of `scipy.ndimage.sobel`.

    Examples
    --------
    >>> faltung.kernels.sobel(0)
    Separable(array([-1.,  0.,  1.]), array([1., 2., 1.]))
    """
    ndim = _options.integer("ndim", ndim, 1)
    if not -ndim <= _options.integer("axis", axis) < ndim:
        raise ValueError(f"axis is {axis!r}; it takes an axis of a kernel of {ndim} dimensions")
    return _Separable(*([-1.0, 0.0, 1.0] if each == axis % ndim else [1.0, 2.0, 1.0] for each in range(ndim)))


def laplace(*, ndim: int = 2) -> _NDArray[_np.float64]:
    """Make the sum of the second differences [1, -2, 1] along every axis.

    Parameters
    ----------
    ndim : int, optional
        The number of axes.

    Returns
    -------
    weights : ndarray
        Those of `scipy.ndimage.laplace`.

    Examples
    --------
    >>> faltung.kernels.laplace().tolist()
    [[0.0, 1.0, 0.0], [1.0, -4.0, 1.0], [0.0, 1.0, 0.0]]
    """
    _check_size("ndim", 3 ** _options.integer("ndim", ndim, 1))
    distance = sum(abs(index - 1) for index in _np.indices((3,) * ndim, sparse=True))
    return _np.where(distance == 0, -2.0 * ndim, distance == 1)


def _per_axis(argument: str, value: _Any, ndim: int | None) -> list[_Any]:
    count = None if ndim is None else _options.integer("ndim", ndim, 1)
    if getattr(value, "ndim", int(isinstance(value, _Sequence) and not isinstance(value, str))) == 0:
        if count is None:
            raise ValueError(
                f"{argument} is the scalar {value!r}; it takes ndim too, or a value for each axis"
            )
        return [value] * count
    if len(value) == 0 or count not in (None, len(value)):
        raise ValueError(f"{argument} is {value!r}; it takes one value for each of {count or 'the'} axes")
    return list(value)


def _real(argument: str, value: _Any) -> float:
    if not isinstance(value, _numbers.Real):
        raise TypeError(f"{argument} is {value!r}; it takes a real number")
    return float(value)


def _positive(argument: str, value: _Any) -> float:
    if not 0 < _real(argument, value) < _math.inf:
        raise ValueError(f"{argument} is {value!r}; it takes a finite number above 0")
    return float(value)


def _length(argument: str, value: _Any) -> float:
    if not 0 <= _real(argument, value) < _math.inf:
        raise ValueError(f"{argument} is {value!r}; it takes a finite number of at least 0")
    return float(value)


def _check_size(argument: str, weights: int) -> None:
    if weights > _MOST_WEIGHTS:
        raise ValueError(f"{argument} asks for more than 2**28 weights, the most that a kernel takes")
