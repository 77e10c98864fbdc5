"""The shape of a transform, and how its tiles cover a problem: the host's half of `fft_tiles.cuh`."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from faltung._core import dtypes
from faltung._core.problem import Axis, packed_steps
from faltung._gpu import cost
from faltung._gpu.arguments import Tiling, index_type, problem_config, struct
from faltung._gpu.card import Card
from faltung._gpu.frame import Frame
from faltung._gpu.source import Config
from faltung._gpu.tile import drain_config

# By a block's bits: the bits that each thread holds, and the blocks that share a multiprocessor's registers.
BLOCKS = {"float32": {12: (4, 4), 13: (5, 2), 14: (5, 1)}, "float64": {12: (4, 2), 13: (4, 1)}}
MOST_BITS = 29  # a point's index, doubled, is an int
# Lanes read adjacent columns; 16 of them make whole sectors of almost every access.
_COALESCED_BITS = 4
_GUARD_BYTES = 6 << 10


class Transform:
    """Tiles of 2**`side_bits` points along depth, rows and columns; a block takes 2**`block_bits`."""

    def __init__(self, frame: Frame, real: str, side_bits: Sequence[int], block_bits: int) -> None:
        self.frame, self.problem, self.real = frame, frame.problem, real
        self.side_bits, self.bits, self.block_bits = tuple(side_bits), sum(side_bits), block_bits
        self.thread_bits, self.blocks_per_multiprocessor = BLOCKS[real][block_bits]
        self.block_threads = 1 << block_bits - self.thread_bits
        self.point_bytes = 2 * dtypes.ITEMSIZE[real]
        self.kept = [_kept(axis, bits) for axis, bits in zip(self.problem.axes[-3:], side_bits, strict=True)]

    @property
    def summary(self) -> str:
        sides = "x".join(str(1 << bits) for bits in self.side_bits if bits)
        return f"overlap-save in {self.real}, tiles of {sides}"

    @property
    def size_bytes(self) -> int:
        return self.point_bytes << self.bits

    @property
    def exchange_bytes(self) -> int:
        points = 1 << self.block_bits
        return (points + points // 16 + self.block_threads // cost.WARP) * self.point_bytes

    @cached_property
    def _advances(self) -> list[int]:
        return [1] * (len(self.problem.axes) - 3) + self.kept

    @cached_property
    def _partner(self) -> list[int]:
        """From a transform's first tile to its second: along the axis where pairing leaves fewest alone."""
        axes, advances = self.problem.axes, self._advances
        if dtypes.is_complex(self.problem.sum_type):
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
        return struct(np.array([*self.kept, *self._partner, *steps], index_type(self.problem)))

    def config(self, thread_bits: int, threads: int) -> Config:
        frame, (_, row_bits, column_bits) = self.frame, self.side_bits
        rows = max((1 << row_bits) // frame.rows.pool, 1) * frame.rows.pool
        columns = max((1 << column_bits) // frame.columns.pool, 1) * frame.columns.pool
        return {
            **problem_config(self.problem),
            **drain_config(frame, rows, columns, threads, out_aligned=False),
            "ragged": False,
            "Real": self.real,
            "tile_bits": self.bits,
            "row_bits": row_bits,
            "column_bits": column_bits,
            "block_bits": self.block_bits,
            "thread_bits": thread_bits,
            "threads_across": threads,
            "threads_down": 1,
            "blocks_per_multiprocessor": self.blocks_per_multiprocessor,
            "depth_stride": frame.depth.stride,
            "row_stride": frame.rows.stride,
            "column_stride": frame.columns.stride,
        }

    def block_config(self) -> Config:
        return self.config(self.thread_bits, self.block_threads)

    # ---- Modelled costs, for each point ----

    def block_instructions(self, card: Card) -> float:
        """Forward, multiply and inverse within a block."""
        exchanges = -(-(self.block_bits - 4) // self.thread_bits)
        arithmetic = 5.2 * self.block_bits + 15 * exchanges + 12
        return arithmetic * cost.slowdown(self.real, card.limits) + 4 * exchanges

    def block_shared_traffic(self) -> float:
        exchanges = -(-(self.block_bits - 4) // self.thread_bits)
        return (4 * exchanges + 3) * self.point_bytes

    def edge_traffic(self) -> tuple[float, float]:
        """Bytes through the cache, in loading and in storing."""
        problem, frame = self.problem, self.frame
        tiles = 1 if dtypes.is_complex(problem.sum_type) else 2
        row = 1 << self.side_bits[2]
        kept = prod(self.kept) / (1 << self.bits)
        read, written = cost.moved(problem.x_type, frame.x_step), cost.moved(problem.out_type, frame.out_step)
        return tiles * (read + 32 / row), tiles * kept * (written + 32 / row)


def _kept(axis: Axis, bits: int) -> int:
    """Whole pooling windows of the sums whose windows lie in a side of 2**bits."""
    return max(((1 << bits) - axis.extent) // axis.stride + 1, 0) // axis.pool * axis.pool


def transforms(frame: Frame, real: str, card: Card) -> Iterator[Transform]:
    """A good shape for each size that is worth modelling. It grows bit by bit, where that saves most."""
    sides = frame.depth, frame.rows, frame.columns
    bits = [((axis.pool - 1) * axis.stride + axis.extent - 1).bit_length() for axis in sides]
    least = sum(bits)
    bits[2] = max(bits[2], min(_COALESCED_BITS, (frame.columns.sums - 1).bit_length()))
    point_bytes = 2 * dtypes.ITEMSIZE[real]
    blocks = [
        b
        for b in BLOCKS[real]
        if (point_bytes << b) * 17 // 16 + _GUARD_BYTES <= card.limits.shared_per_block
    ]

    def tiles(side: int, more: int = 0) -> int:
        return -(-sides[side].sums // _kept(sides[side], bits[side] + more))

    while blocks and sum(bits) <= MOST_BITS:
        total = sum(bits)
        if total in blocks:
            yield Transform(frame, real, bits, total)
        elif total > blocks[-1]:
            # Past this a tile is almost all results already, or takes more memory than the weights justify.
            if total > least + 7 or (point_bytes << total > card.slab_bytes and total > least + 3):
                return
            yield from (Transform(frame, real, bits, block) for block in blocks[:2])
        growing = (2, 1) if frame.depth.is_batch else (2, 1, 0)
        bits[min(growing, key=lambda side: tiles(side, 1) / tiles(side))] += 1
