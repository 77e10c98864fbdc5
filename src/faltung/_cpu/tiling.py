"""How a problem is laid onto tiles: which axis the vectors run along, the sweeps over a tile, its buffers."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import product
from math import gcd, prod
from operator import mul
from typing import NamedTuple

from faltung._core.axis import Axis, round_up
from faltung._core.cache import cached_property
from faltung._core.dtypes import ITEMSIZE, is_complex, is_integer, real_of
from faltung._core.problem import Problem
from faltung._cpu.builder import CACHE_LINE
from faltung._cpu.dims import HEAVY_GROWTH, UNIT_AXIS, TileDim, grown, has_channels, padded_pitch
from faltung._cpu.jit import Processor
from faltung._cpu.sums import BLOCK_ROWS, RAMP, TAPS_PER_RUN, Block, Panel

_MOST_CHANNELS = 64
# A tile's samples stay in the second-level cache while its sums are made. A line gains nothing by length.
_TILE_BYTES = 320 << 10
_LINE_TILE_BYTES = 40 << 10
# A small problem is still cut up for threads to share, down to tiles of about ten microseconds.
_TILES_TO_SHARE = 64
_PRODUCTS_PER_TILE = 1 << 19
# Ctrl-C cannot interrupt a tile. This much work takes some 30 ms, or half a second if every sum needs repair.
MOST_TILE_WORK = 1 << 32
# Pooling a sum, with its share of a huge tile's fresh memory, takes as long as this many products.
_PRODUCTS_PER_POOLED_SUM = 64
# Starting on a new row of x costs about as much as reading this many more bytes of it: prefetching restarts.
_ROW_START_BYTES = 8192
# The first-level cache: addresses a multiple of its way's size apart compete for a few lines.
_WAY_BYTES = 4096
_WAYS = 8
# A block that reads this many rows sums from the buffer, in strips of this size.
_ROWS_WORTH_STRIPS = 32
_STRIP_BYTES = 64 << 10
# A routine for one shape of kernel saves a tenth of the time, and takes some tenths of a second to compile.
_PRODUCTS_WORTH_A_PANEL = 1 << 24
_LONGEST_PANEL_SIDE = 9  # a wider one outgrows the instruction cache, and a higher one gains nothing


class Sweep(NamedTuple):
    """One application of weights to a tile: the dense kernel, or a factor."""

    axes: tuple[int, ...]  # whose taps it applies
    later: tuple[int, ...]  # whose taps later sweeps apply
    down: int
    block: Block


class Tiling:
    """The last of `axes` runs across a plane, with `channels` interleaved; the one before it runs down."""

    def __init__(
        self, problem: Problem, processor: Processor, order: Sequence[int], channels: Axis, folds: bool
    ) -> None:
        """`order` indexes the problem's axes, with -1 for a new one of length 1."""
        self.problem, self.order, self.channels = problem, order, channels
        self.axes = tuple((*problem.axes, UNIT_AXIS)[index] for index in order)
        self.across = len(order) - 1
        self.lane_dtype = real_of(problem.acc_dtype)
        self.vector_bytes = processor.vector_bytes
        self.position_bytes = channels.outputs * ITEMSIZE[problem.acc_dtype]
        self.complex_weights = is_complex(problem.weight_dtype)
        self.sweeps = self._sweeps(processor, folds)
        self.dims = self._dims()

    def _sweeps(self, processor: Processor, folds: bool) -> list[Sweep]:
        plain = Block(processor.vector_bytes, processor.registers, 0)
        # Taps that lie three channels apart meet again three vectors on.
        fold = 1 if self.position_bytes * self.axes[-1].dilation % 3 else 3
        folded = plain._replace(fold=fold) if folds else plain
        down = self.across - 1
        filtered = tuple(index for index, axis in enumerate(self.axes) if axis.taps > 1)
        if not self.problem.separable:
            return [Sweep(filtered, (), down, folded)]
        # The factor across goes last: until then the halo is carried along the axis where it is thinnest.
        return [
            Sweep((index,), filtered[done:], min(index, down), folded if index == self.across else plain)
            for done, index in enumerate(filtered, 1)
        ]

    def _dims(self) -> list[TileDim]:
        *outer, across = self.axes
        block, size = self.sweeps[-1].block, self.position_bytes
        downs = {sweep.down for sweep in self.sweeps if not sweep.block.fold}
        rows = [BLOCK_ROWS if index in downs else 1 for index in range(len(outer))]
        smallest = [TileDim.smallest(axis, count, count) for axis, count in zip(outer, rows, strict=True)]
        whole_block = block.wide_bytes // gcd(block.wide_bytes, size)
        smallest.append(TileDim.smallest(across, whole_block, -(-block.narrow_bytes // size)))

        nearest = min((abs(axis.x_step) for axis in self.axes if axis.x_step and axis.length > 1), default=0)
        row_starts = [_ROW_START_BYTES / size * (abs(axis.x_step) == nearest) for axis in self.axes]
        is_line = row_starts[-1] and all(axis.taps == 1 for axis in outer)
        budget = (_LINE_TILE_BYTES if is_line else _TILE_BYTES) // size
        taps = sum(map(self.taps, self.sweeps))
        most_sums = max(self.problem.sums // _TILES_TO_SHARE, _PRODUCTS_PER_TILE // taps)
        most_sums //= self.channels.outputs

        def is_allowed(dims: Sequence[TileDim]) -> bool:
            return self.work(dims) <= MOST_TILE_WORK

        # No sweep makes more sums than the tile has room for, which settles that for most kernels.
        room = max(budget, prod(dim.room + dim.least for dim in smallest)) * HEAVY_GROWTH
        is_light = room * (taps + _PRODUCTS_PER_POOLED_SUM) * size <= MOST_TILE_WORK
        return grown(
            smallest, row_starts, self.sweeps[0].later, budget, most_sums, None if is_light else is_allowed
        )

    def work(self, dims: Sequence[TileDim]) -> int:
        """The products in a tile of this shape, times the bytes of each."""
        products = prod(dim.sums for dim in dims) * _PRODUCTS_PER_POOLED_SUM * (self.problem.pool > 1)
        for sweep in self.sweeps:
            counts = (dim.positions if i in sweep.later else dim.sums for i, dim in enumerate(dims))
            products += prod(counts) * self.taps(sweep)
        return products * self.position_bytes

    def taps(self, sweep: Sweep) -> int:
        """Real products in each real sum of a sweep."""
        return prod(self.axes[index].taps for index in sweep.axes) * (2 if self.complex_weights else 1)

    @cached_property
    def steps(self) -> list[int]:
        """For each axis, the bytes from one position to the next in a buffer."""
        # The store step works on whole vectors, and so needs some room past a row's end.
        row = self.dims[-1].room * self.position_bytes + 2 * self.vector_bytes
        steps = [padded_pitch(row), self.position_bytes]
        for dim in reversed(self.dims[1:-1]):
            steps.insert(0, padded_pitch(steps[0] * dim.room))
        return steps

    @property
    def buffer_bytes(self) -> int:
        return padded_pitch(self.steps[0] * self.dims[0].room)

    @cached_property
    def panel(self) -> Panel | None:
        """The shape of a small kernel that lies in the plane, with its taps side by side."""
        problem, (*_, down, across) = self.problem, self.axes
        is_plain = not (
            problem.separable
            or self.complex_weights
            or self.sweeps[0].block.fold
            or is_integer(self.lane_dtype)
        )
        is_close = all(axis.stride == axis.dilation == 1 < axis.taps for axis in (down, across))
        is_small = down.taps * across.taps == problem.taps <= TAPS_PER_RUN
        is_small &= RAMP <= down.taps <= _LONGEST_PANEL_SIDE and across.taps <= _LONGEST_PANEL_SIDE
        if is_plain and is_close and is_small and problem.sums * problem.taps >= _PRODUCTS_WORTH_A_PANEL:
            return Panel(down.taps, across.taps, self.position_bytes)
        return None

    @cached_property
    def reads_in_place(self) -> bool:
        """Whether tiles that need no boundary are summed straight from x."""
        problem, first, across = self.problem, self.sweeps[0], self.axes[-1]
        # What the first sweep leaves for later ones must be laid out as if it had been staged.
        later = (self.dims[index] for index in first.later)
        return (
            problem.x_dtype == problem.acc_dtype
            and not problem.prologue
            and not self.complex_weights
            and across.stride == 1
            and self.reads_packed
            and all(dim.axis.stride == dim.components == 1 for dim in later)
            and (bool(self.panel) or self._rows_share_the_cache())
        )

    def _rows_share_the_cache(self) -> bool:
        """Whether a block's rows of x stay cached between columns. They often lie a power of two apart."""
        counts = self._rows_per_block(self.sweeps[0])
        if prod(counts) >= _ROWS_WORTH_STRIPS:
            return False
        if prod(counts) <= _WAYS:
            return True
        steps = [axis.x_step * axis.dilation * ITEMSIZE[self.problem.x_dtype] for axis in self.axes[:-1]]
        offsets = (sum(map(mul, row, steps)) for row in product(*map(range, counts)))
        return max(Counter(offset % _WAY_BYTES // (2 * CACHE_LINE) for offset in offsets).values()) <= _WAYS

    @cached_property
    def writes_in_place(self) -> bool:
        return self.problem.stores_sums and self.writes_packed

    @property
    def reads_packed(self) -> bool:
        """Whether the samples of a component across are adjacent in x."""
        across = self.axes[-1]
        return across.x_step * across.stride == self.channels.outputs and self.channels.x_step == 1

    @property
    def writes_packed(self) -> bool:
        return self.axes[-1].out_step == self.channels.outputs

    def strip_bytes(self, sweep: Sweep) -> int:
        """The width to sum at a time: with many rows to a block, so little that the next block finds them."""
        rows = prod(self._rows_per_block(sweep))
        if rows < _ROWS_WORTH_STRIPS:
            return self.steps[-2]
        return round_up(_STRIP_BYTES // rows + 1, sweep.block.wide_bytes)

    def _rows_per_block(self, sweep: Sweep) -> list[int]:
        """The positions that one block reads along each axis but the last."""
        taps = [axis.taps if index in sweep.axes else 1 for index, axis in enumerate(self.axes[:-1])]
        taps[sweep.down] += 0 if sweep.block.fold else BLOCK_ROWS - 1
        return taps

    def period(self, sweep: Sweep) -> tuple[int, int]:
        """The axis that a sweep's columns run along, and the taps from one row to the next, or else 0."""
        index = self.across if sweep.block.fold else sweep.down
        dim = self.dims[index]
        positions, rest = divmod(sweep.block.fold_bytes, self.position_bytes) if sweep.block.fold else (1, 0)
        taps, miss = divmod(positions * dim.axis.stride, dim.axis.dilation)
        return index, taps if index in sweep.axes and dim.halo and not (rest or miss) else 0


def tilings(problem: Problem, processor: Processor) -> Iterator[Tiling]:
    """The layouts worth costing. Weights, scale and bias must not change within a plane."""
    for axes, channels in _interleavings(problem.axes):
        uniform = [index for index, axis in enumerate(axes) if axis.is_uniform]
        longest = sorted(uniform, key=lambda index: axes[index].sums)[-1:]
        is_obvious = channels is not UNIT_AXIS or (axes[-1].is_uniform and axes[-1].sums > _MOST_CHANNELS)
        candidates = {*uniform[-1:]} if is_obvious else {*uniform[-2:], *longest}
        for across in sorted(candidates, reverse=True) or [-1]:
            downs = (index for index in uniform if index != across)
            down = max(downs, key=lambda index: (*_merit_as_rows(axes[index]), index), default=-1)
            order = [*(index for index in range(len(axes)) if index not in (down, across)), down, across]
            # An unfolded block would spend three of its rows on nothing.
            is_long_line = down == -1 and across != -1 and axes[across].sums > _MOST_CHANNELS
            for folds in (True,) if is_long_line else (False, True):
                yield Tiling(problem, processor, order, channels, folds)


def _interleavings(axes: tuple[Axis, ...]) -> Iterator[tuple[tuple[Axis, ...], Axis]]:
    """The axes as they are; and without the last, if that can be interleaved channels of the one before."""
    yield axes, UNIT_AXIS
    if has_channels(axes, _MOST_CHANNELS):
        yield axes[:-1], axes[-1]


def _merit_as_rows(axis: Axis) -> tuple[int, int]:
    """A block's rows want an axis that is long enough, with taps for them to share."""
    height = axis.taps // axis.stride if axis.dilation == 1 else 1
    return min(axis.sums, BLOCK_ROWS), min(max(height, 1), 3)
