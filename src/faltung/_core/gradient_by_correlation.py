"""The weight gradient as a correlation of x with g, which any method can then do: sums and taps trade places.

    g      | head  | block | block | block | tail |      each part is the weights for the samples under it
    rows     one row of partial sums for each part, and for each item of a batch; then their total

Transforms of blocks stay as small as the forward call's, however long x is. The blocks that need no boundary
are one batch, which reads x and g where they lie. With nothing cut, the correlation is the gradient itself.
"""

from collections.abc import Iterator, Sequence
from functools import cache, partial
from itertools import product
from math import prod
from typing import NamedTuple

import numpy as np

from faltung._core.axis import Axis, simplified
from faltung._core.cache import LRUCache
from faltung._core.dtypes import ITEMSIZE, real_of
from faltung._core.method import Addresses, Bid, Context, Program, Solve
from faltung._core.problem import ALIGNMENT, Problem, Values, WeightGradient

# With fewer weights for each sample, a device's own reduction runs at about the speed of memory.
_LEAST_WEIGHTS = 128
# A block and its halo fill a power of two that is at least so many times the kernel's length.
_BLOCK_GROWTHS = 2, 4, 16
# An allocator hands out the same few addresses for g at every step of training.
_ADDRESSES_KEPT = 8


class _Cut(NamedTuple):
    """What one axis of the gradient becomes. An axis with no `out_step` runs over rows of partial sums."""

    axes: tuple[Axis, ...]
    x_skip: int = 0  # elements
    g_skip: int = 0


class _Part(NamedTuple):
    problem: Problem
    x_offset: int  # bytes
    g_offset: int
    out_offset: int


class _Split(NamedTuple):
    parts: tuple[_Part, ...]
    total: Problem | None  # of the rows of partial sums, if there are several


def bids(gradient: WeightGradient, solve: Solve) -> Iterator[Bid]:
    problem = gradient.correlation
    whole = [[_whole(axis)] for axis in problem.axes]
    # Direct sums beat the device's own reduction only where the kernels of a bank can share their samples.
    bank = prod(axis.outputs for axis in problem.axes if axis.is_bank)
    if bank > 1 and bank * problem.taps >= _LEAST_WEIGHTS:
        yield from _offers(_split(problem, whole), "direct", solve)
    if problem.taps >= _LEAST_WEIGHTS:
        ways = [[list(_cuts(axis, growth)) for axis in problem.axes] for growth in (0, *_BLOCK_GROWTHS)]
        for split in dict.fromkeys(_split(problem, cuts) for cuts in (whole, *ways)):
            yield from _offers(split, "fft", solve)


def _whole(axis: Axis) -> _Cut:
    if axis.kernel_step:
        return _Cut((axis._replace(out_step=axis.kernel_step, kernel_step=axis.out_step),))
    swapped = axis._replace(
        outputs=axis.taps,
        taps=axis.outputs,
        stride=axis.dilation if axis.taps > 1 else 1,
        dilation=axis.stride,
        out_step=axis.tap_step,
        tap_step=axis.out_step,
    )
    return _Cut((swapped,))


def _cuts(axis: Axis, growth: int) -> Iterator[_Cut]:
    """The items of a batch go apart, and with a `growth` so do the blocks of a long axis."""
    if axis.is_batch and not axis.kernel_step:
        yield _Cut((axis._replace(out_step=0, kernel_step=axis.out_step),))
        return
    if not (growth and axis.taps > 1 and axis.stride == axis.dilation == 1):
        yield _whole(axis)
        return
    block = (1 << (growth * axis.taps - 1).bit_length()) - axis.taps + 1
    begin = -(-max(axis.left, 0) // block) * block
    count = (axis.outputs - max(axis.right, 0) - begin) // block
    if count < 2:
        yield _whole(axis)
        return
    blocks = Axis(count, count, x_step=block * axis.x_step, kernel_step=block * axis.out_step)
    inside = axis._replace(length=axis.span(block), outputs=block, left=0, boundary="constant")
    yield _Cut((blocks, *_whole(inside).axes), (begin - axis.left) * axis.x_step, begin * axis.out_step)
    for start, stop in ((0, begin), (begin + count * block, axis.outputs)):
        if start < stop:
            yield _whole(axis.slice(start, stop))._replace(g_skip=start * axis.out_step)


def _split(problem: Problem, cuts: Sequence[Sequence[_Cut]]) -> _Split:
    """A part for each choice of one cut along every axis. The first has the most work."""
    choices = list(product(*cuts))
    counts = [prod(a.outputs for cut in choice for a in cut.axes if not a.out_step) for choice in choices]
    weights, parts = problem.kernels * problem.taps, []
    for index, choice in enumerate(choices):
        axes = [axis for cut in choice for axis in cut.axes]
        x = sum(cut.x_skip for cut in choice) * ITEMSIZE[problem.x_dtype]
        g = sum(cut.g_skip for cut in choice) * ITEMSIZE[problem.out_dtype]
        out = sum(counts[:index]) * weights * ITEMSIZE[problem.acc_dtype]
        correlation = Problem(
            simplified(_into_rows(axes, weights) if sum(counts) > 1 else axes),
            problem.x_dtype,
            problem.out_dtype,
            problem.acc_dtype,
            problem.acc_dtype,
            x_aligned=problem.x_aligned and x % ALIGNMENT == 0,
            out_aligned=out % ALIGNMENT == 0 and sum(counts) > 1,
            device_weights=True,
            zero_cval=problem.zero_cval,
        )
        parts.append(_Part(correlation, x, g, out))
    return _Split(tuple(parts), _total(problem, sum(counts)) if sum(counts) > 1 else None)


def _into_rows(axes: Sequence[Axis], row_step: int) -> list[Axis]:
    """Each row is laid out as the weights are, but forwards: the total is the cheaper pass to reverse in."""
    placed = []
    for axis in reversed(axes):
        placed.append(axis._replace(out_step=abs(axis.out_step) or row_step))
        row_step *= 1 if axis.out_step else axis.outputs
    return placed[::-1]


def _total(problem: Problem, rows: int) -> Problem:
    sides = [axis.weight_layout for axis in problem.axes]
    across = [Axis(length, length, x_step=abs(step), out_step=step) for length, step in sides]
    down = Axis(rows, 1, rows, x_step=problem.kernels * problem.taps, tap_step=1)
    axes, dtype = simplified([down, *sorted(across, key=lambda axis: -axis.x_step)]), problem.acc_dtype
    return Problem(axes, dtype, real_of(dtype), dtype, dtype, out_aligned=False)


def _offers(split: _Split, family: str, solve: Solve) -> Iterator[Bid]:
    main = split.parts[0].problem
    # The parts along the edges are planned only if this bid wins. They cost at least their share of the work.
    share = sum(part.problem.taps * part.problem.outputs for part in split.parts) / (main.taps * main.outputs)
    total = _family_or_direct(solve, split.total, "direct") if split.total else None
    form = "whole" if not total else "items" if len(split.parts) == 1 else "blocks"
    for bid in solve(main):
        if bid.family == family:
            yield Bid(
                bid.seconds * share + (total.seconds * len(split.parts) if total else 0),
                family,
                f"by_correlation.{form}.{bid.name}",
                f"a correlation with the result's gradient: {bid.summary}",
                partial(_bind, split, bid, solve),
                bid.passes + bool(total),
            )


def _family_or_direct(solve: Solve, problem: Problem, family: str) -> Bid:
    """The bid of that family, or of direct sums if those are cheaper, as they may be for a thin part."""
    return next(bid for bid in solve(problem) if bid.family in (family, "direct"))


def _bind(split: _Split, main: Bid, solve: Solve, values: Values) -> Program:
    bids = [main, *(_family_or_direct(solve, part.problem, main.family) for part in split.parts[1:])]
    recent: LRUCache[list[Program]] = LRUCache(_ADDRESSES_KEPT)

    def bound(g: int) -> list[Program]:
        pairs = zip(split.parts, bids, strict=True)
        return [bid.bind(values._replace(weights=(g + part.g_offset,))) for part, bid in pairs]

    in_graphs = cache(bound)  # which may point into a program's constants for as long as they live

    def correlate(arrays: Addresses, context: Context) -> None:
        g = arrays["g"]
        programs = in_graphs(g) if context.is_captured else recent[g] or recent.put(g, bound(g), 1)
        for part, program in zip(split.parts, programs, strict=True):
            program({"x": arrays["x"] + part.x_offset, "out": arrays["out"] + part.out_offset}, context)

    if split.total is None:
        return correlate
    ones = np.ones(split.total.taps, split.total.weight_dtype)
    add_up = _family_or_direct(solve, split.total, "direct").bind(Values((ones,)))
    scratch_bytes = split.total.samples * ITEMSIZE[split.total.x_dtype]

    def run(arrays: Addresses, context: Context) -> None:
        rows, _owner = context.scratch(scratch_bytes)
        correlate({**arrays, "out": rows}, context)
        add_up({"x": rows, "out": arrays["out"]}, context)

    return run
