"""The shape of a transform, and how its tiles cover a problem: the host's half of `fft_tiles.cuh`."""

from collections.abc import Iterator
from math import lcm, prod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from faltung._core import dtypes
from faltung._core.axis import Axis, packed_steps, round_up
from faltung._core.cache import cached_property
from faltung._core.guard import gpu_thresholds
from faltung._gpu import cost
from faltung._gpu.arguments import Tiling, index_dtype, problem_config, struct
from faltung._gpu.card import Card
from faltung._gpu.fft import digits
from faltung._gpu.fft.lengths import holds_all, kept_sums, powers_of_two
from faltung._gpu.frame import Frame
from faltung._gpu.source import Config
from faltung._gpu.tile import store_config

# By a block's bits: the bits that each thread holds, and the blocks that share a multiprocessor's registers.
BLOCKS = {
    "float32": {10: (4, 12), 11: (4, 6), 12: (4, 4), 13: (5, 2), 14: (5, 1)},
    "float64": {10: (4, 6), 11: (4, 3), 12: (4, 2), 13: (4, 1)},
}
# A smaller block wastes more of its tile on the halo. It is for cards with 64 KB of shared memory, and for
# short arrays that each have a kernel of their own.
_PREFERRED_BITS = 12
# A larger block's spectrum would crowd its neighbours out of shared memory.
_MOST_SPECTRUM_BYTES = 32 << 10
# Of shared memory: for a list of suspects, and at most for all that the guard keeps there.
_SUSPECTS_BYTES, _GUARD_BYTES = 6 << 10, 18 << 10
# Until they are a graph, plain data pays for a further round's idle launches. So each is only for weights
# whose direct sums are slow.
_TAPS_FOR_A_ROUND = 1 << 12, 1 << 15, 1 << 18


class Fixed(NamedTuple):
    """What every guarded kernel takes, in one round."""

    problem: NDArray[Any]
    tiling: NDArray[Any]
    overlap: NDArray[Any]
    guard: NDArray[Any]


class Transform:
    """Tiles of `lengths` points along depth, rows and columns; a block takes 2**`block_bits`."""

    def __init__(
        self,
        frame: Frame,
        real: str,
        lengths: tuple[int, ...],
        block_bits: int,
        planes: int = 0,
        is_hermitian: bool = False,
    ) -> None:
        """With `planes`, the depth is not transformed but summed directly, for that many planes at a time."""
        self.frame, self.problem, self.real = frame, frame.problem, real
        self.lengths, self.points, self.block_bits = lengths, prod(lengths), block_bits
        self.side_bits = tuple((length - 1).bit_length() for length in lengths)
        is_large = self.points > 1 << block_bits
        self.point_bytes = 2 * dtypes.ITEMSIZE[real]
        split = digits.split(lengths, block_bits, self.point_bytes) if is_large else None
        self.digits, self.box_bits, self.passes = split or digits.Split((), self.side_bits, ())
        self.is_hermitian = is_hermitian
        self.tiles_per_transform = 1 if is_hermitian or dtypes.is_complex(self.problem.acc_dtype) else 2
        self.thread_bits, self._most_blocks = BLOCKS[real][block_bits]
        if self.problem.merge and self._most_blocks > 2:  # its inputs need registers too
            self._most_blocks = self._most_blocks * 3 // 4
        self.block_threads = 1 << block_bits - self.thread_bits
        sides = zip(self.problem.axes[-3:], lengths, strict=True)
        self.kept = [kept_sums(axis, length, self.problem, is_large) for axis, length in sides]
        self.kept[0] = planes or self.kept[0]
        self.kept[2] = _aligned(self.kept[2], frame.columns)
        self.weight_planes = frame.depth.taps if planes else 1

    @property
    def _sides(self) -> str:
        return "x".join(str(length) for length in self.lengths if length > 1)

    @property
    def name(self) -> str:
        return f"{self.real}.{self._sides}" + ".hermitian" * self.is_hermitian

    @property
    def summary(self) -> str:
        if self.weight_planes > 1:
            return f"overlap-save in {self.real}, tiles of {self._sides}, summed along the depth"
        if self.digits and holds_all(self.frame, self.lengths):
            return f"the whole array in {self.real}, as {self._sides}"
        return f"overlap-save in {self.real}, tiles of {self._sides}"

    @cached_property
    def thresholds(self) -> dict[str, float]:
        """The guard's. Integer sums have no suspects, so any will do for them."""
        sums = self.real if self.problem.exact_integer else dtypes.real_of(self.problem.acc_dtype)
        return gpu_thresholds(self.real, sums, bool(self.digits))

    @cached_property
    def nan_hides_results(self) -> bool:
        """Whether pooling can spread a NaN that does not spoil this whole transform over its results."""
        problem = self.problem
        return not problem.exact_integer and (problem.pooled_later or (problem.mask_nan and problem.pool > 1))

    @property
    def in_one_kernel(self) -> bool:
        return not self.digits and self.weight_planes == 1

    @cached_property
    def makes_spectra(self) -> bool:
        """Whether `fft_tile` transforms the weights itself, since no other block would use their spectrum."""
        is_pairs = self.problem.device_weights and 1 < self.problem.kernels == self.tiling.tiles
        return is_pairs and self.in_one_kernel and self.size_bytes <= _MOST_SPECTRUM_BYTES

    @property
    def blocks_per_multiprocessor(self) -> int:
        return (
            min(self._most_blocks, 3 * _MOST_SPECTRUM_BYTES // self.size_bytes)
            if self.makes_spectra
            else self._most_blocks
        )

    @cached_property
    def is_dilated(self) -> bool:
        return any(axis.dilation > 1 for axis in self.problem.axes)

    @cached_property
    def has_levels(self) -> bool:
        """Whether `fft_levels` takes the transforms that have many suspects."""
        is_plain = self.problem.pool == 1 and not (self.problem.exact_integer or self.nan_hides_results)
        return self.in_one_kernel and is_plain

    @property
    def has_probe(self) -> bool:
        """Whether `fft_probe` may send a transform straight there. It would slow smaller ones too much."""
        return self.has_levels and self.block_bits > _PREFERRED_BITS

    @cached_property
    def has_census(self) -> bool:
        """Whether `fft_settle` and `fft_sparse` take the suspects, outliers and NaN."""
        problem = self.problem
        is_plain = not (problem.exact_integer or problem.mask_nan or self.nan_hides_results)
        return not self.in_one_kernel and is_plain and not self.is_dilated

    @property
    def rounds(self) -> int:
        """Of transforms. Each takes the results that lie far below the last one's loudest samples."""
        return 1 + self.has_census * sum(self.problem.taps >= taps for taps in _TAPS_FOR_A_ROUND)

    @property
    def has_scatter(self) -> bool:
        """Whether `fft_scatter` takes sparse samples under sparse weights. A short window is searched."""
        return self.rounds > 1

    @property
    def planes(self) -> int:
        """The tiles of samples in one transform: more than one where the depth is summed directly."""
        return self.kept[0] + self.weight_planes - 1 if self.weight_planes > 1 else 1

    @property
    def stored_points(self) -> int:
        """Of a tile's spectrum."""
        if not self.is_hermitian:
            return self.points
        radix = self.digits[0].radix
        return self.points // radix * (radix // 2 + 1)

    @property
    def size_bytes(self) -> int:
        return self.point_bytes * self.stored_points

    @property
    def exchange_bytes(self) -> int:
        points = 1 << self.block_bits
        warps = self.block_threads // cost.WARP
        return round_up(
            (points + points // 16) * self.point_bytes + warps * (8 + 3 * self.point_bytes // 2), 16
        )

    @cached_property
    def _advances(self) -> list[int]:
        return [1] * (len(self.problem.axes) - 3) + self.kept

    @cached_property
    def _partner(self) -> list[int]:
        """From a transform's first tile to its second: along the axis where pairing leaves fewest alone."""
        axes, advances = self.problem.axes, self._advances
        if self.tiles_per_transform == 1:
            return [0] * len(axes)
        counts = {
            index: -(-axis.sums // advances[index]) for index, axis in enumerate(axes) if axis.is_uniform
        }
        along = min(reversed(counts), key=lambda index: counts[index] % 2 / counts[index])
        return [advance * (index == along) for index, advance in enumerate(advances)]

    @cached_property
    def tiling(self) -> Tiling:
        """Of transforms. Those that share a kernel are adjacent, so that the cache keeps its spectrum."""
        axes = self.problem.axes
        advances = [own + partner for own, partner in zip(self._advances, self._partner, strict=True)]
        tiling = Tiling.over(axes, [axis.sums for axis in axes], advances)
        order = sorted(tiling.order, key=lambda index: bool(axes[index].kernel_step and axes[index].x_step))
        return tiling._replace(order=tuple(order))

    @cached_property
    def overlap(self) -> NDArray[Any]:
        kernels = [axis.outputs if axis.kernel_step else 1 for axis in self.problem.axes]
        steps = [step * (count > 1) for step, count in zip(packed_steps(kernels), kernels, strict=True)]
        return struct(np.array([*self.kept, *self._partner, *steps], index_dtype(self.problem)))

    @cached_property
    def _config(self) -> Config:
        frame, problem = self.frame, self.problem
        return {
            **problem_config(problem),
            **self.thresholds,
            "nan_hides_results": self.nan_hides_results,
            "in_one_kernel": self.in_one_kernel,
            "has_levels": self.has_levels,
            "has_probe": self.has_probe,
            "has_census": self.has_census,
            "makes_spectra": self.makes_spectra,
            "stages_points": False,
            "fade_exception": problem.fade_exception and not problem.exact_integer,
            "pads_with_cval": all(axis.boundary == "constant" for axis in problem.axes[-3:]),
            "is_dilated": self.is_dilated,
            "Real": self.real,
            "is_hermitian": self.is_hermitian,
            "side_length": self.lengths,
            "tile_points": self.points,
            "stored_points": self.stored_points,
            "digit_count": len(self.digits),
            "digit_radix": tuple(digit.radix for digit in self.digits),
            "digit_side": tuple(digit.side for digit in self.digits),
            "box_bits": self.box_bits,
            "block_bits": self.block_bits,
            "weight_planes": self.weight_planes,
            "threads_down": 1,
            "blocks_per_multiprocessor": self.blocks_per_multiprocessor,
            "depth_stride": frame.depth.stride,
            "row_stride": frame.rows.stride,
            "column_stride": frame.columns.stride,
        }

    def config(self, threads: int) -> Config:
        """For a kernel that sees the whole tile. A thread has the top pass's points."""
        top = self.digits[0] if self.digits else digits.Digit(1 << self.thread_bits, 0)
        slot_bit = sum(self.side_bits[top.side :]) - (top.radix - 1).bit_length()
        return self._shaped(self.side_bits, threads, top.radix, slot_bit)

    @cached_property
    def block_config(self) -> Config:
        """For a kernel whose blocks each transform a tile, or a box of a larger one."""
        slot_bit = self.block_bits - self.thread_bits
        return self._shaped(self.box_bits, self.block_threads, 1 << self.thread_bits, slot_bit)

    def _shaped(self, side_bits: tuple[int, ...], threads: int, radix: int, slot_bit: int) -> Config:
        frame, (_, row_bits, column_bits) = self.frame, side_bits
        rows = max((1 << row_bits) // frame.rows.pool, 1) * frame.rows.pool
        columns = max((1 << column_bits) // frame.columns.pool, 1) * frame.columns.pool
        return {
            **self._config,
            **store_config(frame, rows, columns, threads, out_aligned=False),
            **digits.pass_config(radix),
            "ragged": False,
            "tile_bits": sum(side_bits),
            "row_bits": row_bits,
            "column_bits": column_bits,
            "slot_bit": slot_bit,
            "threads_across": threads,
        }

    def block_seconds(self, blocks: int, share: float, traffic: float, card: Card) -> float:
        """A launch that moves `traffic`, whose blocks each do `share` of a transform and its inverse."""
        exchanges = -(-(self.block_bits - 4) // self.thread_bits)
        arithmetic = (5.2 * self.block_bits + 13 * exchanges + 12) * cost.slowdown(self.real, card.limits)
        work = cost.Work(
            blocks,
            self.block_threads,
            instructions=((arithmetic + 4 * exchanges) * share + 20) * (1 << self.thread_bits),
            shared_bytes=self.exchange_bytes + _SUSPECTS_BYTES + self.size_bytes * self.makes_spectra,
            shared_traffic=(4 * exchanges * share + 3) * (self.point_bytes << self.block_bits),
            cache_traffic=(sum(self.edge_traffic) + self.point_bytes) * (1 << self.block_bits),
            memory_traffic=traffic,
            registers=cost.registers_for_blocks(self.blocks_per_multiprocessor, self.block_threads),
            waits=3,
        )
        # A block loads, computes and stores in turn, so it takes other blocks to keep memory busy meanwhile.
        exposed = 0.62 * cost.streaming(traffic, card.limits) / self.blocks_per_multiprocessor
        # Rows of a tile start anywhere in a sector, which two blocks to a multiprocessor hide worst.
        misaligned = {2: 1.18}.get(self.blocks_per_multiprocessor, 1.05) if self.side_bits[1] else 1
        return (cost.seconds(work, card.limits) + exposed) * misaligned

    @cached_property
    def edge_traffic(self) -> tuple[float, float]:
        """Bytes through the cache for each point, in loading and in storing."""
        problem, frame, row = self.problem, self.frame, self.lengths[2]
        sides = list(zip(problem.axes[-3:], self.kept, self.lengths, strict=True))
        filled = prod(
            min(axis.length / length, 1) for axis, _, length in sides if axis.boundary == "constant"
        )
        kept = prod(min(kept / length, 1) for _, kept, length in sides)
        read = cost.moved(problem.x_dtype, frame.x_step) + 32 / row
        written = cost.moved(problem.out_dtype, frame.out_step) + 32 / row
        return self.tiles_per_transform * filled * read, self.tiles_per_transform * kept * written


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
    return [bits for bits in fitting if bits >= _PREFERRED_BITS] or fitting[-1:]


def block_transforms(frame: Frame, real: str, card: Card, planes: int = 0) -> Iterator[Transform]:
    """Transforms that one block holds."""
    sizes = block_sizes(real, card)
    smallest = min(BLOCKS[real]) if frame.problem.kernels > 1 and not planes else sizes[0]
    for lengths in powers_of_two(frame, digits.WORD_BITS if planes else 0, flat=planes > 0):
        bits = digits.twos(prod(lengths))
        if bits > sizes[-1]:
            return
        if bits >= smallest:
            yield Transform(frame, real, lengths, bits, planes)
