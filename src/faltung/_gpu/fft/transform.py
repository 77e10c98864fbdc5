"""The shape of a transform, and how its tiles cover a problem: the host's half of `fft_tiles.cuh`."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import takewhile
from math import lcm, prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from faltung._core import dtypes
from faltung._core.axis import Axis, packed_steps
from faltung._core.guard import gpu_thresholds
from faltung._gpu import cost
from faltung._gpu.arguments import Tiling, index_dtype, problem_config, struct
from faltung._gpu.card import Card
from faltung._gpu.frame import Frame
from faltung._gpu.source import Config
from faltung._gpu.tile import store_config

# By a block's bits: the bits that each thread holds, and the blocks that share a multiprocessor's registers.
BLOCKS = {"float32": {12: (4, 4), 13: (5, 2), 14: (5, 1)}, "float64": {11: (4, 1), 12: (4, 2), 13: (4, 1)}}
# A smaller block wastes more of its tile on the halo. It is for cards with 64 KB of shared memory.
_PREFERRED_BITS = 12
MOST_BITS = 29  # a point's index, doubled, is an int
# Lanes read adjacent columns; 16 of them make whole sectors of almost every access.
_COALESCED_BITS = 4
# Of shared memory: for a list of suspects, and at most for all that the guard keeps there.
_SUSPECTS_BYTES, _GUARD_BYTES = 6 << 10, 18 << 10
# For variants that pass through memory. Smaller batches leave too few waves of blocks between launches.
SCRATCH_BYTES = 192 << 20
PARTICULARS_BYTES = 32  # of a word, in the census
# Plain data pays for a second round's idle launches, so it is only for weights whose direct sums are slow.
_LEAST_TAPS_FOR_ROUNDS = 1 << 12


class Transform:
    """Tiles of 2**`side_bits` points along depth, rows and columns; a block takes 2**`block_bits`."""

    def __init__(
        self, frame: Frame, real: str, side_bits: Sequence[int], block_bits: int, planes: int = 0
    ) -> None:
        """With `planes`, the depth is not transformed but summed directly, for that many planes at a time."""
        self.frame, self.problem, self.real = frame, frame.problem, real
        self.side_bits, self.bits, self.block_bits = tuple(side_bits), sum(side_bits), block_bits
        self.thread_bits, self.blocks_per_multiprocessor = BLOCKS[real][block_bits]
        self.block_threads = 1 << block_bits - self.thread_bits
        self.point_bytes = 2 * dtypes.ITEMSIZE[real]
        self.kept = [_kept(axis, bits) for axis, bits in zip(self.problem.axes[-3:], side_bits, strict=True)]
        self.kept[0] = planes or self.kept[0]
        self.kept[2] = _aligned(self.kept[2], frame.columns)
        self.weight_planes = frame.depth.taps if planes else 1

    @property
    def name(self) -> str:
        return f"{self.real}.{'x'.join(str(1 << bits) for bits in self.side_bits if bits)}"

    @property
    def summary(self) -> str:
        sides = self.name.partition(".")[2]
        return f"overlap-save in {self.real}, tiles of {sides}" + ", summed along the depth" * (
            self.weight_planes > 1
        )

    @property
    def thresholds(self) -> dict[str, float]:
        """The guard's. Integer sums have no suspects, so any will do for them."""
        return gpu_thresholds(
            self.real, self.real if self.problem.exact_integer else dtypes.real_of(self.problem.acc_dtype)
        )

    @property
    def nan_hides_results(self) -> bool:
        """Whether pooling can spread a NaN that does not spoil this whole transform over its results."""
        problem = self.problem
        return not problem.exact_integer and (problem.pooled_later or (problem.mask_nan and problem.pool > 1))

    @property
    def in_one_kernel(self) -> bool:
        return self.bits == self.block_bits and self.weight_planes == 1

    @property
    def has_levels(self) -> bool:
        """Whether `fft_levels` takes the transforms that have many suspects."""
        is_plain = self.problem.pool == 1 and not (self.problem.exact_integer or self.nan_hides_results)
        return self.in_one_kernel and is_plain

    @property
    def has_probe(self) -> bool:
        """Whether `fft_probe` may send a transform straight there. It would slow smaller ones too much."""
        return self.has_levels and self.block_bits > _PREFERRED_BITS

    @property
    def has_census(self) -> bool:
        """Whether `fft_sparse` takes the suspects, outliers and NaN."""
        problem, frame = self.problem, self.frame
        is_plain = not (problem.exact_integer or problem.mask_nan or self.nan_hides_results)
        has_wide_planes = frame.depth.taps == 1 or sum(self.side_bits[1:]) >= 7  # of four words at least
        is_dense = all(axis.dilation == 1 for axis in problem.axes)
        return not self.in_one_kernel and is_plain and is_dense and has_wide_planes

    @property
    def rounds(self) -> int:
        """Of transforms. The second takes the results that lie far below the loudest samples."""
        return 2 if self.has_census and self.problem.taps >= _LEAST_TAPS_FOR_ROUNDS else 1

    @property
    def words(self) -> int:
        """Of 32 adjacent points, in one transform."""
        return self.planes << self.bits - 5

    @property
    def planes(self) -> int:
        """The tiles of samples in one transform: more than one where the depth is summed directly."""
        return self.kept[0] + self.weight_planes - 1 if self.weight_planes > 1 else 1

    @property
    def batch_size(self) -> int:
        """How many transforms go through the scratch buffer at a time: an even share, and at least one."""
        total = self.tiling.tiles
        census = self.has_census * self.rounds * self.words * (1 + PARTICULARS_BYTES)
        count = -(-total // max(SCRATCH_BYTES // (self.planes * self.size_bytes + census), 1))
        return -(-total // count)

    @property
    def batches(self) -> dict[int, int]:
        """The first transform of each batch, and how many it has."""
        total, size = self.tiling.tiles, self.batch_size
        return {first: min(size, total - first) for first in range(0, total, size)}

    @property
    def size_bytes(self) -> int:
        return self.point_bytes << self.bits

    @property
    def exchange_bytes(self) -> int:
        points = 1 << self.block_bits
        warps = self.block_threads // cost.WARP
        return (points + points // 16 + warps + warps // 2) * self.point_bytes

    @cached_property
    def _advances(self) -> list[int]:
        return [1] * (len(self.problem.axes) - 3) + self.kept

    @cached_property
    def _partner(self) -> list[int]:
        """From a transform's first tile to its second: along the axis where pairing leaves fewest alone."""
        axes, advances = self.problem.axes, self._advances
        if dtypes.is_complex(self.problem.acc_dtype):
            return [0] * len(axes)
        counts = {
            index: -(-axis.sums // advances[index]) for index, axis in enumerate(axes) if axis.is_uniform
        }
        along = min(reversed(counts), key=lambda index: counts[index] % 2 / counts[index])
        return [advance * (index == along) for index, advance in enumerate(advances)]

    @cached_property
    def tiling(self) -> Tiling:
        """Of transforms."""
        advances = [own + partner for own, partner in zip(self._advances, self._partner, strict=True)]
        return Tiling.over(self.problem.axes, [axis.sums for axis in self.problem.axes], advances)

    def overlap(self) -> NDArray[Any]:
        kernels = [axis.outputs if axis.kernel_step else 1 for axis in self.problem.axes]
        steps = [step * (count > 1) for step, count in zip(packed_steps(kernels), kernels, strict=True)]
        return struct(np.array([*self.kept, *self._partner, *steps], index_dtype(self.problem)))

    def config(self, thread_bits: int, threads: int) -> Config:
        frame, (_, row_bits, column_bits) = self.frame, self.side_bits
        rows = max((1 << row_bits) // frame.rows.pool, 1) * frame.rows.pool
        columns = max((1 << column_bits) // frame.columns.pool, 1) * frame.columns.pool
        return {
            **problem_config(self.problem),
            **store_config(frame, rows, columns, threads, out_aligned=False),
            **self.thresholds,
            "ragged": False,
            "nan_hides_results": self.nan_hides_results,
            "has_levels": self.has_levels,
            "has_probe": self.has_probe,
            "has_census": self.has_census,
            "stages_points": False,
            "fade_exception": self.problem.fade_exception and not self.problem.exact_integer,
            "Real": self.real,
            "tile_bits": self.bits,
            "row_bits": row_bits,
            "column_bits": column_bits,
            "block_bits": self.block_bits,
            "thread_bits": thread_bits,
            "slot_bit": self.bits - thread_bits,
            "weight_planes": self.weight_planes,
            "threads_across": threads,
            "threads_down": 1,
            "blocks_per_multiprocessor": self.blocks_per_multiprocessor,
            "depth_stride": frame.depth.stride,
            "row_stride": frame.rows.stride,
            "column_stride": frame.columns.stride,
        }

    def block_config(self) -> Config:
        return self.config(self.thread_bits, self.block_threads)

    def block_seconds(self, blocks: int, share: float, traffic: float, card: Card) -> float:
        """A launch that moves `traffic`, whose blocks each do `share` of a transform and its inverse."""
        exchanges = -(-(self.block_bits - 4) // self.thread_bits)
        arithmetic = (5.2 * self.block_bits + 13 * exchanges + 12) * cost.slowdown(self.real, card.limits)
        work = cost.Work(
            blocks,
            self.block_threads,
            instructions=((arithmetic + 4 * exchanges) * share + 20) * (1 << self.thread_bits),
            shared_bytes=self.exchange_bytes + _SUSPECTS_BYTES,
            shared_traffic=(4 * exchanges * share + 3) * (self.point_bytes << self.block_bits),
            cache_traffic=(sum(self.edge_traffic()) + self.point_bytes) * (1 << self.block_bits),
            memory_traffic=traffic,
            registers=cost.REGISTERS // (self.block_threads * self.blocks_per_multiprocessor),
            waits=3,
        )
        # A block loads, computes and stores in turn, so it takes other blocks to keep memory busy meanwhile.
        exposed = 0.62 * cost.streaming(traffic, card.limits) / self.blocks_per_multiprocessor
        # Rows of a tile start anywhere in a sector, which two blocks to a multiprocessor hide worst.
        misaligned = {2: 1.18}.get(self.blocks_per_multiprocessor, 1.05) if self.side_bits[1] else 1
        return (cost.seconds(work, card.limits) + exposed) * misaligned

    def edge_traffic(self) -> tuple[float, float]:
        """Bytes through the cache for each point, in loading and in storing."""
        problem, frame = self.problem, self.frame
        tiles = 1 if dtypes.is_complex(problem.acc_dtype) else 2
        row = 1 << self.side_bits[2]
        kept = prod(
            min(n, 1 << bits) / (1 << bits) for n, bits in zip(self.kept, self.side_bits, strict=True)
        )
        read, written = (
            cost.moved(problem.x_dtype, frame.x_step),
            cost.moved(problem.out_dtype, frame.out_step),
        )
        return tiles * (read + 32 / row), tiles * kept * (written + 32 / row)


def _kept(axis: Axis, bits: int) -> int:
    """Whole pooling windows of the sums whose windows lie in a side of 2**bits."""
    return axis.sums_within(1 << bits) // axis.pool * axis.pool


def _aligned(kept: int, columns: Axis) -> int:
    """Slightly fewer columns, if that starts every tile's stores on a cache line or at least a sector."""
    if kept < columns.sums:
        for elements, affordable_loss in ((32, 0.01), (8, 0.025)):
            unit = lcm(elements, columns.pool)
            if kept % unit <= affordable_loss * kept:
                return kept - kept % unit
    return kept


def block_sizes(real: str, card: Card) -> list[int]:
    """The bits of the blocks that fit this card."""
    point_bytes = 2 * dtypes.ITEMSIZE[real]
    room = card.limits.shared_per_block - _GUARD_BYTES
    fitting = [bits for bits in BLOCKS[real] if (point_bytes << bits) * 17 // 16 <= room]
    return [bits for bits in fitting if bits >= _PREFERRED_BITS] or fitting


def least_bits(axis: Axis) -> int:
    return (axis.span(axis.pool) - 1).bit_length()


def shapes(frame: Frame, flat: bool = False) -> Iterator[tuple[int, ...]]:
    """A good shape for each size of tile. It grows bit by bit, where that saves most."""
    sides = frame.depth, frame.rows, frame.columns
    bits = [0 if flat else least_bits(frame.depth), least_bits(frame.rows), least_bits(frame.columns)]
    bits[2] = max(bits[2], min(_COALESCED_BITS, (frame.columns.sums - 1).bit_length()))
    growing = (2, 1) if flat or frame.depth.is_batch else (2, 1, 0)

    def tiles(side: int, more: int = 0) -> int:
        return -(-sides[side].sums // _kept(sides[side], bits[side] + more))

    while sum(bits) <= MOST_BITS:
        yield tuple(bits)
        bits[min(growing, key=lambda side: tiles(side, 1) / tiles(side))] += 1


def block_transforms(frame: Frame, real: str, card: Card, planes: int = 0) -> Iterator[Transform]:
    """Transforms that one block holds."""
    sizes = block_sizes(real, card)
    for bits in takewhile(lambda bits: sum(bits) <= max(sizes, default=0), shapes(frame, flat=planes > 0)):
        if sum(bits) in sizes:
            yield Transform(frame, real, bits, sum(bits), planes)
