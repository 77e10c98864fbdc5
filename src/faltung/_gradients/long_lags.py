"""The lags of a large kernel, as a correlation of x with g that the planner can give to an FFT.

g is cut into blocks a few times as long as the kernel, and each is the weights for the samples under it.
Transforms then stay as small as the forward call's, however large x is.
"""

from math import prod
from typing import Any

from faltung._call.filter import Filter
from faltung._call.options import Options
from faltung._gradients.framework import Framework, along, summed_to, unit_weight
from faltung._gradients.lags import Lags

# From here on, the copies and three transforms cost less than a product for every tap.
_LEAST_TAPS = 4096
_MOST_AXES = 3


def pays(lags: Lags, g: Any) -> bool:
    options = lags.options
    sizes = prod(lags.shape[axis] for axis in options.axes), prod(g.shape[axis] for axis in options.axes)
    is_dense = all(step == 1 for step in (*options.stride, *options.dilation))
    return (
        is_dense
        and options.method != "direct"
        and len(options.axes) <= _MOST_AXES
        and min(sizes) >= _LEAST_TAPS
    )


def by_correlation(framework: Framework, lags: Lags, x: Any, g: Any) -> Any:
    options, windows = lags.options, list(lags.spec(x).windows)
    axes, rank = options.axes, len(windows)
    blocks = {axis: _block(windows[axis].taps, windows[axis].outputs) for axis in axes}
    counts = {axis: -(-windows[axis].outputs // blocks[axis]) for axis in axes}

    # With its boundary, and with zeros after g, as far as whole blocks reach.
    one = unit_weight(framework, len(axes), g)
    zeros = Options(axes=axes, dtype=options.dtype, workers=options.workers)
    ends = tuple((0, counts[axis] * blocks[axis] - g.shape[axis]) for axis in axes)
    g = framework.filter(Filter(one, 1, 0, zeros._replace(pad=ends)), g)
    for axis in axes:
        positions = g.shape[axis] + (blocks[axis] if counts[axis] > 1 else lags.shape[axis] - 1)
        windows[axis] = windows[axis]._replace(outputs=positions, taps=1)
    x = framework.filter(Filter(one, 1, 0, along(options, windows, axes)), x)

    # The blocks along each axis become a leading batch axis.
    for done, axis in enumerate(axes):
        g = _cut(framework, g, axis - rank, counts[axis])
        if counts[axis] > 1:
            x = _cut(framework, x, axis - rank, counts[axis] + 1)
            halo = x[(slice(1, None), *[slice(None)] * (done + axis), slice(lags.shape[axis] - 1))]
            x = framework.xp.concatenate([x[:-1], halo], axis - rank)
        else:
            x = x[None]
    valid = zeros._replace(axes=tuple(axis - rank for axis in axes), mode="valid", device=options.device)
    return summed_to(framework.filter(Filter(g, 1, 0, valid), x), lags.shape)


def _block(taps: int, sums: int) -> int:
    """A block and its halo fill a power of two."""
    return min((1 << int(3 * taps).bit_length()) - taps + 1, sums)


def _cut(framework: Framework, array: Any, axis: int, count: int) -> Any:
    """The array in `count` parts along an axis, which counts from the end, stacked along a new first one."""
    axis += array.ndim
    parts = array.reshape((*array.shape[:axis], count, array.shape[axis] // count, *array.shape[axis + 1 :]))
    return framework.xp.moveaxis(parts, axis, 0)
