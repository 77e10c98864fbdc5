"""How a problem is laid onto tiles: which axis the vectors run along, a tile's size, and its buffer."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from math import gcd, lcm, prod
from typing import NamedTuple

from faltung._core.dtypes import ITEMSIZE, is_complex, real_of
from faltung._core.problem import Axis, Problem
from faltung._cpu.driver import CACHE_LINE
from faltung._cpu.jit import Processor
from faltung._cpu.sums import BLOCK_ROWS, block_vectors

_UNIT = Axis(1, 1)
_MOST_CHANNELS = 64
# A tile's samples stay in the second-level cache while its sums are made; a line's, in the first.
_TILE_BYTES = 320 << 10
_LINE_TILE_BYTES = 16 << 10
# A tile whose halo is heavy, beyond this share along some axis, does better to spill into the next cache.
_HEAVY_HALO = 0.3
_HEAVY_GROWTH = 8
# Starting on a new row of x costs about as much as reading this many more bytes of it: prefetching restarts.
_ROW_START_BYTES = 2048
# Rows of x often lie a power of two apart, and so compete for the eight or so lines of one cache set.
_MOST_ROWS_IN_PLACE = 6
# Along an axis of this many blocks, thin tiles at the two ends let the rest be read in place.
_BLOCKS_WORTH_EDGES = 16


class Strands(NamedTuple):
    """How a tile's samples are staged along an axis."""

    number: int
    spacing: int  # samples, from the start of one strand to that of the next
    reach: int  # positions in a strand, beyond one for each sum

    def positions(self, sums: int) -> int:
        return self.number * (sums + self.reach)


def strands_of(axis: Axis, sums: int) -> Strands:
    """One strand for each phase of the stride; or, where the taps lie far apart, one for each tap."""
    spacing = gcd(axis.stride, axis.dilation)
    by_phase = Strands(axis.stride // spacing, spacing, (axis.extent - 1) // axis.stride)
    by_tap = Strands(axis.taps, axis.dilation, 0)
    return by_tap if by_tap.positions(sums) < by_phase.positions(sums) else by_phase


class Sweep(NamedTuple):
    """The shape of one pass over a tile."""

    axes: tuple[int, ...]  # whose taps it applies
    down: int
    folded: bool


class Tiling:
    """The last of `axes` runs across a plane, with `channels` interleaved; the one before it runs down."""

    def __init__(
        self, problem: Problem, processor: Processor, order: Sequence[int], channels: Axis, folded: bool
    ) -> None:
        """`order` indexes the problem's axes, with -1 for a new one of length 1."""
        self.problem, self.order, self.channels = problem, order, channels
        axes = self.axes = tuple((*problem.axes, _UNIT)[index] for index in order)
        self.across, self.down = len(axes) - 1, len(axes) - 2
        self.lane_type = real_of(problem.sum_type)
        self.vector_bytes = processor.vector_bytes
        self.position_bytes = channels.outputs * ITEMSIZE[problem.sum_type]
        self.turns = is_complex(problem.weight_type)
        self.sweeps = self._sweeps(folded)
        self._narrow_bytes = processor.vector_bytes * (BLOCK_ROWS if folded else 1)
        self.block_bytes = self._narrow_bytes * block_vectors(processor.registers)

        downs = {sweep.down for sweep in self.sweeps if not sweep.folded}
        self.least = [BLOCK_ROWS if index in downs else 1 for index in range(len(axes))]
        self.least[-1] = -(-self._narrow_bytes // self.position_bytes)
        block = self.block_bytes // gcd(self.block_bytes, self.position_bytes)
        self._units = [
            lcm(axis.pool, unit) if axis.pool < unit else axis.pool
            for axis, unit in zip(axes, [*self.least[:-1], block], strict=True)
        ]
        self.tile = self._grown_tile()
        self.strands = [strands_of(axis, sums) for axis, sums in zip(axes, self.tile, strict=True)]

    def _sweeps(self, folded: bool) -> list[Sweep]:
        if not self.problem.separable:
            return [Sweep(tuple(range(len(self.axes))), self.down, folded)]
        # Outer factors go first: the halo that each pass computes for later ones is thinnest that way.
        return [
            Sweep((index,), min(index, self.down), folded and index == self.across)
            for index, axis in enumerate(self.axes)
            if axis.taps > 1
        ]

    def _grown_tile(self) -> list[int]:
        """From one block, doubles the side that has the most overhead, for as long as the tile fits."""
        axes = self.axes
        tile = [min(unit, axis.sums) for unit, axis in zip(self._units, axes, strict=True)]
        staged = [strands_of(axis, sums).positions(sums) for axis, sums in zip(axes, tile, strict=True)]
        is_line = all(axis.taps == 1 for axis in axes[:-1]) and self._is_innermost(self.across)
        budget = max((_LINE_TILE_BYTES if is_line else _TILE_BYTES) // self.position_bytes, prod(staged))

        def halo_share(index: int) -> float:
            return strands_of(axes[index], tile[index]).reach / tile[index]

        def overhead(index: int) -> tuple[float, int]:
            row_start = _ROW_START_BYTES / self.position_bytes if self._is_innermost(index) else 0
            return halo_share(index) + row_start / tile[index], index

        growing = {index for index, axis in enumerate(axes) if tile[index] < axis.sums}
        while growing:
            index = max(growing, key=overhead)
            sums = min(2 * tile[index], axes[index].sums)
            positions = strands_of(axes[index], sums).positions(sums)
            room = budget * (_HEAVY_GROWTH if halo_share(index) > _HEAVY_HALO else 1)
            fits = prod(staged) // staged[index] * positions <= room
            if fits:
                tile[index], staged[index] = sums, positions
            if not fits or sums == axes[index].sums:
                growing.remove(index)
        return [_evened(axis.sums, *sizes) for axis, *sizes in zip(axes, tile, self._units, strict=True)]

    def _is_innermost(self, index: int) -> bool:
        return abs(self.axes[index].x_step) == min((abs(a.x_step) for a in self.axes if a.x_step), default=0)

    @cached_property
    def steps(self) -> list[int]:
        """Bytes from one position to the next in a buffer, for each axis; first of all, the buffer's size."""
        steps = [self.position_bytes]
        for index in reversed(range(len(self.axes))):
            spare = max(0, self.least[index] - self.tile[index])
            size = steps[0] * (self.strands[index].positions(self.tile[index]) + spare)
            if index == self.across:  # the store step works on whole vectors
                size += 2 * self.vector_bytes
            # An odd number of cache lines spreads the rows over all of the cache's sets.
            steps.insert(0, (-(-size // CACHE_LINE) | 1) * CACHE_LINE)
        return steps

    def factor(self, index: int) -> int:
        """Which of the separable weights' factors lies along an axis."""
        return sum(axis.taps > 1 for axis in self.problem.axes[: self.order[index]])

    def halo(self, index: int) -> int:
        """Staged positions along an axis, beyond one for each sum of a full tile."""
        return self.strands[index].positions(self.tile[index]) - self.tile[index]

    def _is_packed(self, step: int, channel_step: int) -> bool:
        return step == self.channels.outputs and channel_step == 1

    @cached_property
    def reads_in_place(self) -> bool:
        problem, across = self.problem, self.axes[-1]
        is_plain = problem.x_type == problem.sum_type and not self.turns
        is_unstrided = all(
            axis.stride == strands.number == 1 for axis, strands in zip(self.axes, self.strands, strict=True)
        )
        first = self.sweeps[0]
        rows = prod(
            self.axes[index].taps + (BLOCK_ROWS - 1 if index == first.down and not first.folded else 0)
            for index in first.axes
            if index != self.across
        )
        return (
            is_plain
            and rows <= _MOST_ROWS_IN_PLACE
            and across.stride == 1
            and self._is_packed(across.x_step, self.channels.x_step)
            and (is_unstrided or not problem.separable)
        )

    @cached_property
    def writes_in_place(self) -> bool:
        problem = self.problem
        is_plain = not (problem.renormalize or problem.affine or problem.activation or problem.pool > 1)
        packed = self._is_packed(self.axes[-1].out_step, self.channels.out_step)
        return is_plain and problem.out_type == problem.sum_type and packed

    def cuts(self, index: int) -> list[int]:
        """The first sum of each tile along an axis, then the number of sums."""
        axis, unit, side = self.axes[index], self._units[index], self.tile[index]
        if not self.has_edges(index):
            return [*range(0, axis.sums, side), axis.sums]
        head = _rounded_up(max(0, -(-axis.left // axis.stride)), unit)
        inside = (axis.length + axis.left - axis.extent) // axis.stride + 1
        tail = axis.sums - _rounded_up(max(0, axis.sums - inside), unit)
        ends = {0, max(0, tail), axis.sums}
        return sorted({*range(0, axis.sums, side)} if head >= tail else {*ends, *range(head, tail, side)})

    def has_edges(self, index: int) -> bool:
        """Whether the sums that need the boundary get thin tiles of their own along an axis."""
        axis, side = self.axes[index], self.tile[index]
        is_long = axis.sums >= _BLOCKS_WORTH_EDGES * self._units[index]
        overhang = max(axis.left, (axis.sums - 1) * axis.stride + axis.extent - axis.left - axis.length)
        return self.reads_in_place and is_long and axis.sums < 16 * side and 0 < 4 * overhang < side


def _rounded_up(count: int, unit: int) -> int:
    return -(-count // unit) * unit


def _evened(sums: int, side: int, unit: int) -> int:
    """The least side that needs no more tiles."""
    return min(side, _rounded_up(-(-sums // -(-sums // side)), unit))


def tilings(problem: Problem, processor: Processor) -> Iterator[Tiling]:
    """The layouts worth costing."""
    for axes, channels in _interleavings(problem.axes):
        uniform = [index for index, axis in enumerate(axes) if axis.is_uniform]
        if channels.outputs > 1:
            candidates = {len(axes) - 1}
        else:
            candidates = {*uniform[-2:], *sorted(uniform, key=lambda index: axes[index].sums)[-1:]}
        for across in sorted(candidates, reverse=True) or [-1]:
            downs = (index for index in uniform if index != across)
            down = max(downs, key=lambda index: (*_merit_as_rows(axes[index]), index), default=-1)
            order = [*(index for index in range(len(axes)) if index not in (down, across)), down, across]
            for folded in (False, True):
                yield Tiling(problem, processor, order, channels, folded)


def _interleavings(axes: tuple[Axis, ...]) -> Iterator[tuple[tuple[Axis, ...], Axis]]:
    """The axes as they are; and without the last, if that can ride along the one before as its channels."""
    yield axes, Axis(1, 1, x_step=1, out_step=1)
    if len(axes) > 1:
        across, last = axes[-2:]
        is_few = last.is_batch and last.is_uniform and last.outputs <= _MOST_CHANNELS
        is_evenly_spaced = across.out_step == last.outputs * last.out_step
        if is_few and is_evenly_spaced and across.is_uniform and across.pool == 1:
            yield axes[:-1], last


def _merit_as_rows(axis: Axis) -> tuple[int, int]:
    """A block's rows want an axis that is long enough, with taps for them to share."""
    height = axis.taps // axis.stride if axis.dilation == 1 else 1
    return min(axis.sums, BLOCK_ROWS), min(max(height, 1), 3)
