"""The weight gradient of a large kernel, as a correlation of x with g, which the planner can give to an FFT.

g is cut into blocks a few times as long as the kernel, and each is the weights for the samples under it.
Transforms then stay as small as the forward call's, however large x is.
"""

from math import prod
from typing import Any

from faltung._call.filter import Filter
from faltung._call.spec import Spec
from faltung._core.axis import Axis
from faltung._gradients.framework import Framework, GradientSpec, summed_to, with_unit_weight

# From here on, the copies and three transforms cost less than a product for every tap.
_LEAST_TAPS = 4096
_MOST_AXES = 3


def pays(spec: Spec) -> bool:
    windows = [spec.windows[axis] for axis in spec.axes]
    sizes = prod(window.taps for window in windows), prod(window.outputs for window in windows)
    is_dense = all(window.stride == window.dilation == 1 for window in windows)
    return is_dense and spec.method != "direct" and len(windows) <= _MOST_AXES and min(sizes) >= _LEAST_TAPS


def by_correlation(framework: Framework, gradient: GradientSpec, x: Any, g: Any) -> Any:
    spec, shape = gradient
    axes, windows, rank = spec.axes, spec.windows, len(shape)
    blocks = {axis: _block(windows[axis].taps, windows[axis].outputs) for axis in axes}
    counts = {axis: -(-windows[axis].outputs // blocks[axis]) for axis in axes}

    # With its boundary, and with zeros after g, as far as whole blocks reach.
    padded = {axis: Axis(g.shape[axis], counts[axis] * blocks[axis]) for axis in axes}
    g = with_unit_weight(framework, spec.along(padded, g.shape)._replace(cval=0), g)
    for axis in axes:
        positions = g.shape[axis] + (blocks[axis] if counts[axis] > 1 else shape[axis] - 1)
        padded[axis] = windows[axis]._replace(outputs=positions, taps=1)
    x = with_unit_weight(framework, spec.along(padded, x.shape), x)

    # The blocks along each axis become a leading batch axis.
    for done, axis in enumerate(axes):
        g = _cut(framework, g, axis - rank, counts[axis])
        if counts[axis] > 1:
            x = _cut(framework, x, axis - rank, counts[axis] + 1)
            halo = x[(slice(1, None), *[slice(None)] * (done + axis), slice(shape[axis] - 1))]
            x = framework.xp.concatenate([x[:-1], halo], axis - rank)
        else:
            x = x[None]
    inside = {axis + len(axes): Axis(x.shape[axis - rank], shape[axis], blocks[axis]) for axis in axes}
    valid = spec.along(inside, g.shape)._replace(weight_axes=tuple(range(g.ndim)), cval=0)
    return summed_to(framework.filter(Filter(valid, (g,)), x), shape)


def _block(taps: int, sums: int) -> int:
    """A block and its halo fill a power of two."""
    return min((1 << int(3 * taps).bit_length()) - taps + 1, sums)


def _cut(framework: Framework, array: Any, axis: int, count: int) -> Any:
    """The array in `count` parts along an axis, which counts from the end, stacked along a new first one."""
    axis += array.ndim
    parts = array.reshape((*array.shape[:axis], count, array.shape[axis] // count, *array.shape[axis + 1 :]))
    return framework.xp.moveaxis(parts, axis, 0)
