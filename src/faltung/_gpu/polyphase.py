"""Up-sampling with all phases in one pass, along one axis or two: see `cuda/polyphase.cuh`."""

from collections import Counter
from collections.abc import Iterator
from functools import lru_cache
from itertools import product
from math import lcm, prod

import numpy as np

from faltung._core.axis import Axis, round_up
from faltung._core.by_phase import weight_on_zeros
from faltung._core.cache import cached_property
from faltung._core.dtypes import ITEMSIZE, is_complex, real_of
from faltung._core.method import Bid, Program
from faltung._core.problem import Problem, Upsampling, Values
from faltung._gpu import cost
from faltung._gpu.arguments import Arguments, Tiling, divisor, index_dtype, problem_config, struct
from faltung._gpu.card import Card
from faltung._gpu.driver import Limits
from faltung._gpu.movable import rebinding
from faltung._gpu.source import Kernel

# Each of these gets a bid, named "polyphase.DIRECTION.GROUP.THREADS.LANES".
_GROUPS = (1, 2, 4)
_THREADS = (256, 224, 192, 160, 128, 64)
# The share of a multiprocessor's shared memory that its blocks fill with tiles. The rest is the L1 cache.
_SHARED_SHARE = 0.6
# One wave of blocks loads the weights least often, but is only even if each march can be cut into so many.
# With few weights, shorter marches are quicker: they stay close together in memory.
_PARTS_FOR_ONE_WAVE, _WAVES_OTHERWISE, _FEW_WEIGHT_REGISTERS = 8, 4, 32
_REGISTERS_BESIDE_WEIGHTS, _LEAST_REGISTERS = 32, 64
_LEAST_STEPS = 4  # a block of fewer would spend most of its time on its weights

_MOST_WEIGHT_REGISTERS = 128
_MOST_WINDOW = 121  # a sum is one chain of float32 additions
_BANKS = 32
_UNIT = Axis(1, 1)


def bids(upsampling: Upsampling, card: Card) -> Iterator[Bid]:
    return (block.bid for sizes in _blocks(upsampling.correlation, card) for block in sizes)


def shortlist(upsampling: Upsampling, card: Card) -> list[Bid]:
    """Of each kind of block, the size that keeps most threads busy. That seldom changes with x's length."""
    fullest = (
        max(sizes, key=lambda block: block.busy_threads) for sizes in _blocks(upsampling.correlation, card)
    )
    return sorted((block.bid for block in fullest), key=lambda bid: bid.seconds)


def _blocks(problem: Problem, card: Card) -> Iterator[list["_Block"]]:
    """For each kind of block, its sizes that fit."""
    if problem.separable or problem.pool > 1 or any(axis.dilation > 1 for axis in problem.axes):
        return
    for (arranged, marches_down), group in product(_arrangements(problem), _GROUPS):
        for lanes in _busy_lanes(arranged, group):
            sizes = (_Block(arranged, marches_down, group, threads, lanes, card) for threads in _THREADS)
            if fitting := [block for block in sizes if block.fits]:
                yield fitting


def _arrangements(problem: Problem) -> Iterator[tuple[Problem, bool]]:
    """The axes as batch axes, rows, columns and channels; and whether the march goes down the rows."""
    axes = problem.axes
    *rows, columns = (index for index, axis in enumerate(axes) if not axis.is_batch)
    channels = [len(axes) - 1] * axes[-1].is_batch

    def arranged(down: list[int]) -> Problem:
        batch = (axis for index, axis in enumerate(axes) if index not in (*down, columns, *channels))
        last = (axes[own[0]] if own else _UNIT for own in (down, [columns], channels))
        return problem._replace(axes=(*batch, *last))

    if not rows:
        yield arranged([]), False
        rows = [index for index in range(columns) if axes[index].is_uniform][-1:]  # of short signals
    if len(rows) == 1:
        yield arranged(rows), True


def _channels(problem: Problem) -> int:
    """Of a block. More than a few are a power of two, which keeps the number of kernels down."""
    count = problem.axes[-1].outputs
    return count if count <= 4 else min(1 << (count - 1).bit_length(), cost.WARP)


def _busy_lanes(problem: Problem, group: int) -> list[int]:
    """All of a warp's; or, if they reach a little way round the banks, as many as do not."""
    columns, channels = problem.axes[-2], _channels(problem)
    apart = group * columns.stride / columns.up
    fewer = (int((_BANKS // channels - 1) / apart) + 1) * channels
    return [cost.WARP, fewer] if 1 < apart < 1.5 and fewer < cost.WARP else [cost.WARP]


@lru_cache(maxsize=64)
def _wavefronts(apart: float, channels: int, lanes: int, itemsize: int) -> float:
    """The cycles of shared memory that a warp's load takes, if its groups lie so many samples apart."""
    at_once = _BANKS * 4 // itemsize

    def conflicts(start: float, own: range) -> int:
        places = {int(start + lane // channels * apart) * channels + lane % channels for lane in own}
        return max(Counter(place % at_once for place in places).values())

    starts, parts = (0.0, 0.3, 0.6, 0.9), [range(lanes)[n : n + at_once] for n in range(0, lanes, at_once)]
    return sum(conflicts(start, part) for start in starts for part in parts) / len(starts)


class _Block:
    """One way to lay threads over a problem whose axes are arranged."""

    def __init__(
        self, problem: Problem, marches_down: bool, group: int, threads: int, lanes: int, card: Card
    ) -> None:
        self._problem, self._card, self._marches_down = problem, card, marches_down
        self._group, self._threads, self._lanes = group, threads, lanes
        *_, rows, columns, _ = problem.axes
        self._channels = _channels(problem)
        self._groups = threads // cost.WARP * lanes // self._channels
        self._window = rows.samples_among(rows.extent), columns.samples_among(columns.span(group))

        march = rows if marches_down else columns
        self._cycle = rows.phases if marches_down else self._cycle_across(columns)
        self._steps = -(-march.outputs // self._cycle)
        self._advance = march.samples_among(self._cycle * march.stride)
        self._columns = columns.outputs if marches_down else min(self._cycle, columns.outputs)
        self._lines_per_step = min(self._advance, self._window[0])
        last_group = (min(self._groups, -(-self._columns // group)) - 1) * group
        self._line = (columns.samples_among(last_group * columns.stride) + self._window[1]) * self._channels

        weight_bytes = ITEMSIZE[real_of(problem.acc_dtype)] * (1 + is_complex(problem.weight_dtype))
        self._weight_registers = prod(self._window) * group * weight_bytes // 4
        self._registers = self._register_count()
        self._resident = self._resident_blocks(card.limits)
        self._tile_size = self._tile_elements(card.limits)
        lines = self._tile_size // self._line
        self._steps_per_tile = (lines - self._window[0]) // self._lines_per_step + 1

    def _cycle_across(self, columns: Axis) -> int:
        """Whole periods and whole groups, which fill a few blocks as well as they can."""
        unit, block = lcm(columns.period, self._group), self._groups * self._group
        least = -(-unit // block)
        blocks = max(range(least, least + 4), key=lambda count: round(count * block // unit / count, 2))
        return min(blocks * block // unit * unit, round_up(columns.outputs, self._group))

    def _register_count(self) -> int:
        problem = self._problem
        wide_sums = (ITEMSIZE[problem.acc_dtype] // 4 - 1) * (8 + 2 * self._group)
        wide_indices = 16 * (index_dtype(problem) == "int64")
        operands = 8 * (problem.epilogue is not None or problem.is_fused)
        others = _REGISTERS_BESIDE_WEIGHTS + wide_sums + wide_indices + operands
        return max(round_up(self._weight_registers + others, 8), _LEAST_REGISTERS)

    def _resident_blocks(self, limits: Limits) -> int:
        by_threads = limits.threads_per_multiprocessor // self._threads
        return min(cost.blocks_by_registers(self._registers, self._threads), by_threads)

    def _tile_elements(self, limits: Limits) -> int:
        """The block's share of the shared memory, or a multiple where most of that would be halo."""
        share = int(limits.shared_per_multiprocessor * _SHARED_SHARE) // max(self._resident, 1) // 2
        size = min(share, limits.shared_per_block // 2) // 1024 * 1024 // ITEMSIZE[self._problem.acc_dtype]
        return size << ((2 * self._window[0] - 1) * self._line // max(size, 1)).bit_length()

    @property
    def _shared_bytes(self) -> int:
        return 2 * self._tile_size * ITEMSIZE[self._problem.acc_dtype]

    @property
    def fits(self) -> bool:
        return (
            self._weight_registers <= _MOST_WEIGHT_REGISTERS
            and prod(self._window) <= _MOST_WINDOW
            and 0 < self._shared_bytes <= self._card.limits.shared_per_block
            and self._problem.outputs // self._steps <= cost.MOST_BLOCKS
        )

    @property
    def busy_threads(self) -> float:
        """Of a multiprocessor."""
        groups = -(-self._columns // self._group)
        return groups / -(-groups // self._groups) * self._channels * self._resident

    @cached_property
    def _marches(self) -> Tiling:
        """Their first results."""
        *batch, rows, _, channels = axes = self._problem.axes
        extents = [*(axis.outputs for axis in batch), rows.phases if self._marches_down else 1]
        advances = [*[1] * len(extents), self._groups * self._group, self._channels]
        return Tiling.over(axes, [*extents, self._columns, channels.outputs], advances)

    def _steps_per_block(self, marches: int, resident: int) -> int:
        wave = resident * self._card.limits.multiprocessors
        parts = wave // marches
        if parts < _PARTS_FOR_ONE_WAVE or self._weight_registers <= _FEW_WEIGHT_REGISTERS:
            parts = -(-_WAVES_OTHERWISE * wave // marches)
        return max(-(-self._steps // parts), min(self._steps, _LEAST_STEPS))

    @property
    def _stores_vectors(self) -> bool:
        problem, group = self._problem, self._group
        *others, columns, channels = problem.axes
        is_aligned = problem.out_aligned and all(axis.out_step % group == 0 for axis in (*others, channels))
        return group > 1 and is_aligned and columns.out_step == 1 and not problem.merge

    @property
    def bid(self) -> Bid:
        problem, limits = self._problem, self._card.limits
        direction, seconds = "down" if self._marches_down else "across", cost.seconds(self._work(), limits)
        # Its rivals move as much memory, with a launch for each phase.
        phase = cost.Work(1, cost.WARP, 0, memory_traffic=cost.compulsory_traffic(problem) / problem.phases)
        return Bid(
            seconds,
            "direct",
            f"polyphase.{direction}.{self._group}.{self._threads}.{self._lanes}",
            f"all phases in one pass, {self._threads} threads with {self._group} of a row's results each",
            rebinding(self._bind) if problem.device_weights else self._bind,
            is_unrivalled=seconds < problem.phases * cost.seconds(phase, limits),
        )

    def _work(self) -> cost.Work:
        problem, group, threads, channels = self._problem, self._group, self._threads, self._channels
        *_, columns, along_channels = problem.axes
        marches, window, itemsize = self._marches.tiles, prod(self._window), ITEMSIZE[problem.acc_dtype]
        steps = self._steps_per_block(marches, self._resident)
        tiles = -(-steps // self._steps_per_tile)
        staged = ((steps - tiles) * self._lines_per_step + tiles * self._window[0]) * self._line

        # A warp's stores are whole sectors unless each writes one member of its groups.
        inner = along_channels if channels > 1 else columns
        out_bytes, stores = ITEMSIZE[problem.out_dtype], 1 if self._stores_vectors else group
        stored = cost.moved(problem.out_dtype, inner.out_step)
        stored *= min(stores, max(32 // (channels * out_bytes), 1))
        loads = window * _wavefronts(group * columns.stride / columns.up, channels, self._lanes, itemsize)
        # Adjacent threads find their weights up to `up` apart, in as many cache lines as that spans.
        weight_lines = window * group * min(columns.up / 32 + 1, 8)
        wavefronts = steps * (loads + group * stored / 4) + weight_lines

        products = window * group * cost.slots_per_tap(problem, self._card.limits)
        marching = steps * (window + products + 10 + 4 * stores + group)
        staging = 60 * tiles + staged / threads * (6 + 2000 / self._line)
        fetched = staged * cost.moved(problem.x_dtype, inner.x_step)
        return cost.Work(
            marches * -(-self._steps // steps),
            threads,
            instructions=200 + 6 * window * group + marching + staging,
            shared_bytes=self._shared_bytes,
            shared_traffic=wavefronts * threads * 4 + 3 * staged * itemsize,
            cache_traffic=fetched + steps * threads * group * stored,
            memory_traffic=cost.compulsory_traffic(problem),
            registers=self._registers,
            waits=2 + tiles / 2,
        )

    def _bind(self, values: Values) -> Program:
        problem, marches = self._problem, self._marches
        *_, rows, columns, _ = problem.axes
        config = {
            **problem_config(problem),
            "threads": self._threads,
            "blocks_per_multiprocessor": self._resident,
            "marches_down": self._marches_down,
            "group": self._group,
            "channels": self._channels,
            "busy_lanes": self._lanes,
            "groups_per_block": self._groups,
            "window_rows": self._window[0],
            "window_columns": self._window[1],
            "tile_size": self._tile_size,
            "stores_vectors": self._stores_vectors,
        }
        (compiled,) = self._card.compile(Kernel("polyphase", config, (self._threads,), self._shared_bytes))
        arguments, steps = (
            Arguments(problem, values, self._card),
            self._steps_per_block(marches.tiles, compiled.resident_blocks),
        )
        on_zeros = arguments.address(weight_on_zeros(problem, values)) if problem.renormalize else 0
        phases = rows.up, columns.up, rows.phases, columns.phases
        moves = self._cycle, self._advance, self._cycle * (rows if self._marches_down else columns).out_step
        sizes = (
            self._columns,
            *moves,
            self._lines_per_step * self._line,
            steps,
            self._steps_per_tile,
            self._line,
        )
        march = struct(
            np.array([on_zeros], np.uint64),
            np.array([*phases, *sizes], index_dtype(problem)),
            np.array(divisor(self._lines_per_step), np.uint32),
        )
        rest = arguments.problem, marches.packed(), march, arguments.weights
        return arguments.program(compiled.prepared(marches.tiles * -(-self._steps // steps), ..., ..., *rest))
