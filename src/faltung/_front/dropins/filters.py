"""What each filter of `scipy.ndimage` does, given the input's rank, its type and the result's."""

import operator
from typing import Any

import numpy as np

from faltung import kernels
from faltung._call.options import Options
from faltung._call.resolve import Call
from faltung._call.separable import factors_of
from faltung._front.dropins.arguments import each, filter_size, one_axis, padding, several_axes
from faltung._front.dropins.common import remembered
from faltung._front.dropins.passes import Pass, Steps, options, steps

# SciPy leaves an axis alone if its sigma is no larger.
_LEAST_SIGMA = 1e-15
# A Laplacian's dense kernel has 3**axes taps, nearly all zero beyond this many axes.
_AXES_PER_STENCIL = 3


@remembered("mode")
def weighted(
    op: str, rank: int, result: str, shape: Any, mode: Any, cval: Any, origin: Any, axes: Any
) -> Options:
    """For the caller's own weights, of this shape. They lie along the axes in ascending order."""
    axes = several_axes(axes, rank)
    if len(shape) != len(axes):
        raise RuntimeError(f"weights.ndim ({len(shape)}) must match len(axes) ({len(axes)})")
    if 0 in shape:
        raise RuntimeError(f"no filter weights given: they have shape {shape}")
    origins = each("origin", origin, len(axes))
    if len(axes) < rank:  # only then does SciPy match origins to the axes as given
        origins = [origins[axes.index(axis)] for axis in sorted(axes)]
    pads = [padding(op, taps, shift) for taps, shift in zip(shape, origins, strict=True)]
    return options(op, sorted(axes), pads, [mode] * len(axes), cval, result)


@remembered("mode")
def weighted1d(
    op: str, rank: int, result: str, shape: Any, mode: Any, cval: Any, origin: Any, axis: Any
) -> Options:
    return weighted(op, rank, result, shape, mode, cval, origin, one_axis(axis, rank))


@remembered("sigma")
def gaussian(
    rank: int, x_dtype: str, result: str, sigma: Any, order: Any, mode: Any, cval: Any, truncate: Any,
    radius: Any, axes: Any,
) -> Steps:  # fmt: skip
    axes = several_axes(axes, rank)
    sigmas, orders = each("sigma", sigma, len(axes)), each("order", order, len(axes))
    modes, radii = each("mode", mode, len(axes)), each("radius", radius, len(axes))
    passes = [
        _gaussian_pass(axis, sigmas[i], orders[i], modes[i], truncate, radii[i])
        for i, axis in enumerate(axes)
        if sigmas[i] > _LEAST_SIGMA
    ]
    return steps(passes, cval, x_dtype, result)


@remembered("sigma")
def gaussian1d(
    rank: int, x_dtype: str, result: str, sigma: Any, order: Any, mode: Any, cval: Any, truncate: Any,
    radius: Any, axis: Any,
) -> Steps:  # fmt: skip
    only = _gaussian_pass(one_axis(axis, rank), float(sigma), order, mode, truncate, radius)
    return steps([only], cval, x_dtype, result)


def _gaussian_pass(axis: int, sigma: float, order: int, mode: str, truncate: float, radius: Any) -> Pass:
    radius = int(truncate * sigma + 0.5) if radius is None else radius
    if not isinstance(radius, int) or radius < 0:
        raise ValueError(f"Radius must be a nonnegative integer; it is {radius!r}, with sigma {sigma!r}")
    if order < 0:
        raise ValueError(f"order must be non-negative; it is {order!r}")
    (weights,) = factors_of(kernels.gaussian([abs(sigma)], radius=radius, order=operator.index(order)))
    # `gaussian_filter` skips such an axis; its 1-D form does not.
    if order and 0 < abs(sigma) <= _LEAST_SIGMA:
        weights = kernels._bell(np.arange(-radius, radius + 1), abs(sigma), order)
    return Pass(axis, weights, mode, averages=order == 0)


@remembered("sigma")
def gaussian_terms(
    rank: int, x_dtype: str, result: str, sigma: Any, order: int, mode: Any, cval: Any, truncate: Any,
    radius: Any, axes: Any,
) -> tuple[Steps, ...]:  # fmt: skip
    """The derivative of this order along each of `axes`, with that axis's mode on every side."""
    axes = several_axes(axes, rank)
    if order == 2 and len(axes) < rank:  # SciPy's gradient blurs the other axes too; its Laplacian does not
        sigmas = each("sigma", sigma, len(axes))
        sigma = [sigmas[axes.index(axis)] if axis in axes else 0 for axis in range(rank)]
    orders = [[order if other == axis else 0 for other in range(rank)] for axis in axes]
    return tuple(
        gaussian(rank, x_dtype, result, sigma, own_orders, own_mode, cval, truncate, radius, None)
        for own_orders, own_mode in zip(orders, each("mode", mode, len(axes)), strict=True)
    )


@remembered("size")
def uniform(
    rank: int, x_dtype: str, result: str, size: Any, mode: Any, cval: Any, origin: Any, axes: Any
) -> Steps:
    axes = several_axes(axes, rank)
    sizes, modes = each("size", size, len(axes)), each("mode", mode, len(axes))
    origins = each("origin", origin, len(axes))
    passes = [_mean(axis, int(sizes[i]), modes[i], origins[i]) for i, axis in enumerate(axes) if sizes[i] > 1]
    return steps(passes, cval, x_dtype, result)


@remembered("size")
def uniform1d(
    rank: int, x_dtype: str, result: str, size: Any, mode: Any, cval: Any, origin: Any, axis: Any
) -> Steps:
    axis = one_axis(axis, rank)
    return steps([_mean(axis, filter_size(size), mode, origin)], cval, x_dtype, result)


def _mean(axis: int, size: int, mode: str, origin: int) -> Pass:
    (weights,) = factors_of(kernels.box([size]))
    return Pass(axis, weights, mode, origin, averages=True)


@remembered("mode")
def edges(rank: int, x_dtype: str, result: str, centre: int, mode: Any, cval: Any, axis: Any) -> Steps:
    """The difference along `axis`, then [1, centre, 1] along every other."""
    axis, modes = one_axis(axis, rank), each("mode", mode, rank)
    across = [
        Pass(other, (1, centre, 1), modes[other], is_integer=True) for other in range(rank) if other != axis
    ]
    return steps([Pass(axis, (-1, 0, 1), modes[axis], is_integer=True), *across], cval, x_dtype, result)


@remembered("mode")
def laplace_terms(rank: int, result: str, mode: Any, cval: Any, axes: Any) -> tuple[Steps, ...]:
    """One stencil for every few axes. It has no corners, so it pads as a pass along each axis would."""
    axes = several_axes(axes, rank)
    modes = each("mode", mode, len(axes))
    terms = []
    for start in range(0, len(axes), _AXES_PER_STENCIL):
        some = slice(start, start + _AXES_PER_STENCIL)
        count = len(axes[some])
        stencil = kernels.laplace(ndim=count).astype(np.int64)
        placed = options("correlate", axes[some], [(1, 1)] * count, modes[some], cval, result)
        terms.append((Call(placed, stencil),))
    return tuple(terms)
