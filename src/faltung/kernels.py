"""Ready-made weights, as float64. The smoothing ones sum to 1."""

import math as _math
import numbers as _numbers
from collections.abc import Sequence as _Sequence
from typing import Any as _Any

import numpy as _np
from numpy.typing import NDArray as _NDArray

from faltung._call import options as _options
from faltung._call.separable import Separable as _Separable

__all__ = ["box", "disk", "gaussian", "laplace", "sobel"]

# SciPy cuts a Gaussian off at this many standard deviations.
_TRUNCATE = 4.0
_MOST_WEIGHTS = 2**28


def gaussian(
    sigma: float | _Sequence[float], *, ndim: int | None = None, radius: int | _Sequence[int] | None = None
) -> _Separable:
    """Make the weights of a Gaussian blur.

    Parameters
    ----------
    sigma : float or sequence of float
        The standard deviation, in samples.
    ndim : int, optional
        The number of axes. Required if `sigma` is a scalar.
    radius : int or sequence of int, optional
        The taps on each side of the centre. By default SciPy's, ``int(4 * sigma + 0.5)``.

    Returns
    -------
    weights : Separable
        Those of `scipy.ndimage.gaussian_filter`.

    Examples
    --------
    >>> faltung.kernels.gaussian((1, 2)).shape
    (9, 17)
    """
    sigmas = [_length("sigma", each) for each in _per_axis("sigma", sigma, ndim)]
    radii = _per_axis("radius", radius, len(sigmas))
    factors = []
    for width, reach in zip(sigmas, radii, strict=True):
        reach = int(_TRUNCATE * width + 0.5) if reach is None else _options.integer("radius", reach, 0)
        _check_size("sigma or radius", 2 * reach + 1)
        offsets = _np.arange(-reach, reach + 1)
        bell = _np.exp(-0.5 * (offsets / width) ** 2) if width > 1e-15 else (offsets == 0) * 1.0
        factors.append(bell / bell.sum())
    return _Separable(*factors)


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


def _length(argument: str, value: _Any) -> float:
    if not isinstance(value, _numbers.Real):
        raise TypeError(f"{argument} is {value!r}; it takes a real number")
    if not 0 <= float(value) < _math.inf:
        raise ValueError(f"{argument} is {value!r}; it takes a finite number of at least 0")
    return float(value)


def _check_size(argument: str, weights: int) -> None:
    if weights > _MOST_WEIGHTS:
        raise ValueError(f"{argument} asks for more than 2**28 weights, the most that a kernel takes")
