"""Cuts a call into boxes of results, each of them an ordinary call on the samples under it and its halo.

    for box in boxes(filter.spec.shape, box_shape(filter.spec, x, budget)):
        part = subproblem(filter, x.shape, box)
        out[box] = dispatch(part.filter, part.read(x))

A subproblem that touches an end of x keeps that end, and the kernel makes the boundary as usual. Only "wrap"
needs samples from somewhere else.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import accumulate, product
from math import prod
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from faltung._call.filter import Filter
from faltung._call.spec import Spec
from faltung._core.axis import Axis, packed_steps
from faltung._core.dtypes import ITEMSIZE

#: A slice, with a start and a stop, for each axis.
Box: TypeAlias = tuple[slice, ...]
Shape: TypeAlias = tuple[int, ...]

# Starting another run of adjacent bytes costs about as much as copying this many.
_BYTES_PER_SEEK = 4096


class Subproblem(NamedTuple):
    """The call that gives one box of results."""

    filter: Filter
    runs: tuple[tuple[slice, ...], ...]  # for each axis of x, the one or two ranges to read and join

    @property
    def shape(self) -> Shape:
        """The shape of the joined samples."""
        return tuple(sum(map(_length, runs)) for runs in self.runs)

    def copies(self) -> Iterator[tuple[Box, Box]]:
        """Pairs of a place among the joined samples, and the part of x that goes there."""
        places = [_end_to_end([_length(run) for run in runs]) for runs in self.runs]
        return zip(product(*places), product(*self.runs), strict=True)

    def read(self, x: Any) -> Any:
        """The joined samples: a view, where x has views and they are adjacent."""
        parts = [(place, x[source]) for place, source in self.copies()]
        if len(parts) == 1:
            return parts[0][1]
        joined = np.empty_like(parts[0][1], shape=self.shape)
        for place, samples in parts:
            joined[place] = samples
        return joined


def subproblem(filter: Filter, x_shape: Shape, box: Box) -> Subproblem:
    """`box` holds at least one result."""
    spec, added = filter.spec, len(box) - len(x_shape)
    cuts = [_cut(window.slice(each.start, each.stop)) for window, each in zip(spec.windows, box, strict=True)]
    runs = [own if n > 1 else (slice(0, 1),) for (_, own), n in zip(cuts[added:], x_shape, strict=True)]
    channels = [slice(None) if axis in spec.axes else each for axis, each in enumerate(box)]
    weights = zip(filter.weights, filter.factor_axes, strict=True)
    part = Filter(
        spec._replace(windows=tuple(window for window, _ in cuts)),
        tuple(_part(factor, [channels[axis] for axis in axes]) for factor, axes in weights),
        {name: _part(operand, channels) for name, operand in filter.operands.items()},
    )
    return Subproblem(part, tuple(runs))


def _cut(window: Axis) -> tuple[Axis, tuple[slice, ...]]:
    """The window over just the samples that it needs, and where those lie."""
    length, (begin, end) = window.length, window.reach
    if window.boundary == "wrap":
        if end - begin < length:
            start, stop = begin % length, begin % length + end - begin
            beyond = (slice(0, stop - length),) if stop > length else ()
            return window.over(begin, end), (slice(start, min(stop, length)), *beyond)
        low, high = 0, length
    elif window.boundary in ("reflect", "mirror"):
        # Take in what the overhang reflects. If that is the whole axis, repeated reflection is right too.
        low, high = max(0, min(begin, 2 * length - end - 1)), min(length, max(end, 1 - begin))
    else:
        low, high = min(max(begin, 0), length - 1), max(min(end, length), 1)
    return window.over(low, high), (slice(low, high),)


def _part(values: Any, box: Sequence[slice]) -> Any:
    """The part of an array that broadcasts against `box`, aligned from the right."""
    shape = getattr(values, "shape", ())
    aligned = zip(shape, box[len(box) - len(shape) :], strict=True)
    index = tuple(each if length > 1 else slice(None) for length, each in aligned)
    return values if all(each == slice(None) for each in index) else values[index]


def boxes(shape: Shape, box_shape: Shape) -> Iterator[Box]:
    """Boxes that cover an array, in C order. Those at its far ends may be smaller."""
    if 0 in shape:
        return
    counts = [-(-length // size) for length, size in zip(shape, box_shape, strict=True)]
    for place in np.ndindex(*counts):
        ranges = zip(place, box_shape, shape, strict=True)
        yield tuple(slice(index * size, min((index + 1) * size, length)) for index, size, length in ranges)


def samples_under(spec: Spec, x_shape: Shape, box_shape: Shape) -> Shape:
    """The shape of the samples that a box away from the ends of x reads."""
    added = len(box_shape) - len(x_shape)
    along = zip(x_shape, spec.windows[added:], box_shape[added:], strict=True)
    return tuple(
        min(length, each.samples_among(each.span(count * each.pool))) for length, each, count in along
    )


def box_shape(
    spec: Spec,
    x: Any,
    budget: int,
    *,
    grains: Shape | None = None,
    read_cost: Callable[[Shape], float] | None = None,
) -> Shape:
    """A box whose samples and results take at most `budget` bytes, chosen so that little is read twice.

    Its sides are multiples of `grains`, and no shorter than the halo, whatever the budget. `read_cost` gives
    the bytes moved to read samples of some shape; by default x is strided memory.
    """
    itemsize = x.dtype.itemsize
    grains = grains or (1,) * len(spec.shape)
    strides = getattr(x, "strides", None) or [itemsize * each for each in packed_steps(x.shape)]
    read_cost = read_cost or partial(_strided_cost, x.shape, strides, itemsize)

    def size(box: Shape) -> int:
        return prod(samples_under(spec, x.shape, box)) * itemsize + prod(box) * ITEMSIZE[spec.dtype]

    def cost_per_result(box: Shape) -> float:
        return read_cost(samples_under(spec, x.shape, box)) / prod(box)

    def halves(box: Shape) -> Iterator[Shape]:
        for axis, (window, grain) in enumerate(zip(spec.windows, grains, strict=True)):
            half = -(-box[axis] // (2 * grain)) * grain
            if half < box[axis] and half * window.hop >= window.extent - 1:
                yield (*box[:axis], half, *box[axis + 1 :])

    box = spec.shape
    while 0 not in box and size(box) > budget and (smaller := list(halves(box))):
        box = min(smaller, key=cost_per_result)
    return box


def _strided_cost(x_shape: Shape, strides: Sequence[int], itemsize: int, samples: Shape) -> float:
    run = itemsize
    for axis in sorted(range(len(samples)), key=lambda axis: abs(strides[axis])):
        run *= samples[axis]
        if samples[axis] < x_shape[axis]:
            break
    return prod(samples) * itemsize * (1 + _BYTES_PER_SEEK / run)


def _length(run: slice) -> int:
    return run.stop - run.start


def _end_to_end(lengths: Sequence[int]) -> list[slice]:
    return [slice(end - length, end) for length, end in zip(lengths, accumulate(lengths), strict=True)]
