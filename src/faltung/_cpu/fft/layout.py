"""Where tiles lie: in x and out, as jobs for the load and store steps; and in a worker's memory."""

from collections.abc import Iterable
from functools import lru_cache
from math import prod

import numpy as np

from faltung._core.dtypes import ITEMSIZE, is_complex
from faltung._core.problem import packed_steps
from faltung._cpu import ends, jit
from faltung._cpu.builder import WORD
from faltung._cpu.fft.quick import RANK, Extent, Kind, Suspect
from faltung._cpu.fft.scans import Array
from faltung._cpu.fft.tiling import Split, Tiling, channels_of
from faltung._cpu.records import Job
from faltung._cpu.sides import UNIT, Side, odd_lines


class Layout:
    """A job's axes are those of one tap, along which a tile is one sample, and then those that are split."""

    def __init__(self, tiling: Tiling) -> None:
        problem, splits = tiling.problem, tiling.splits
        self._tiling, self._memory = tiling, ends.Memory()
        self._channels = channels_of(problem)
        self.kind = Kind(
            problem.sum_type,
            tiling.precision,
            self._channels.outputs,
            planes=1 + is_complex(problem.weight_type),
            is_whole=problem.whole,
            omits_nan=problem.omits_nan,
            is_strided=splits[-1].axis.stride > 1,
        )
        # The store step works on whole vectors, and so needs some room past a row's end.
        slack = 2 * jit.host().vector_bytes // ITEMSIZE[self.kind.real]
        self.staged_shape = tuple(split.width for split in splits)
        self.sums_shape = (*(split.sums for split in splits[:-1]), splits[-1].sums + slack)

        axes = list(problem.axes if self._channels is UNIT else problem.axes[:-1])
        axes[:0] = [UNIT] * (RANK - len(axes))
        # Tiles are numbered in the order of x's axes, so that interleaved channels follow each other.
        self._order = sorted(range(len(axes)), key=lambda index: axes[index].taps > 1)
        self._others = [axis for axis in axes if axis.taps == 1]
        loaded, stored = self._placed(map(_unstrided, splits)), self._placed(map(_stored, splits))
        self._sides = stored
        self.loader = ends.with_load(self._job(loaded, self.staged_shape), problem)
        storer = self._job(stored, self.sums_shape)
        self.storer = ends.with_store(storer, problem, stored, self._steps(self.sums_shape), self._memory)
        self.table_bytes = ends.table_bytes(self.loader, loaded[-1])

    @property
    def writes_in_place(self) -> bool:
        problem = self._tiling.problem
        is_packed = self._tiling.splits[-1].axis.out_step == 1
        return problem.stores_sums and is_packed and self.kind.parts == 1

    @property
    def extents(self) -> list[Extent[int]]:
        splits, kind = self._tiling.splits, self.kind
        steps = zip(splits, packed_steps(self.staged_shape), packed_steps(self._tiling.points), strict=True)
        sample_bytes, point_bytes = ITEMSIZE[kind.sample_type], ITEMSIZE[kind.precision]
        return [Extent(1, 0, 0, 0)] * (RANK - len(splits)) + [
            Extent(split.points, sample * sample_bytes, point * point_bytes, split.axis.stride)
            for split, sample, point in steps
        ]

    def buffers(self, allowance: int) -> tuple[dict[str, int], int]:
        """The offsets that a `Quick` names, and the bytes that they all take."""
        kind, position = self.kind, self.kind.channels * ITEMSIZE[self.kind.sum_type]
        staged, sums = prod(self.staged_shape) * position, prod(self.sums_shape) * position
        sizes = {
            "storer_tables": self.storer.borders,
            "samples": staged * kind.unpacks,
            "staged": staged,
            "work": prod(self._tiling.points) * kind.planes * ITEMSIZE[kind.precision],
            "planar": sums * (kind.parts > 1),
            "sums": sums,
            "suspects": (allowance + 1) * len(Suspect._fields) * WORD,
        }
        # A buffer of no size is the next one.
        offsets, end = {}, odd_lines(self.table_bytes)
        for name, size in sizes.items():
            offsets[name] = end
            end += size and odd_lines(size)
        return offsets, end

    def kernels(self, numbers: Array) -> Array:
        """The kernel that each of these tiles takes."""
        offsets = [places * side.axis.kernel_step for side, places in self._places(numbers)]
        return np.sum(offsets, 0) // self._tiling.problem.taps

    def wanted(self, numbers: Array) -> Array:
        """Which sums of each of these tiles lie inside the problem."""
        wanted: Array = np.ones(len(numbers), bool)
        for side, places in self._places(numbers):
            if side.axis.taps > 1:
                inside = np.arange(side.sums) < (side.axis.sums - places * side.sums)[:, None]
                wanted = wanted[..., None] & inside.reshape(len(numbers), *[1] * (wanted.ndim - 1), -1)
        return wanted

    def _places(self, numbers: Array) -> Iterable[tuple[Side, Array]]:
        sides = [self._sides[index] for index in np.argsort(self._order)]
        return zip(sides, np.unravel_index(numbers, [side.cuts.tiles for side in sides]), strict=True)

    def _placed(self, split_sides: Iterable[Side]) -> list[Side]:
        return [*(Side(axis, 1, 1, 1, 1, 1, 0) for axis in self._others), *split_sides]

    def _steps(self, shape: tuple[int, ...]) -> list[int]:
        size = self.kind.channels * ITEMSIZE[self.kind.sum_type]
        return [0] * len(self._others) + [step * size for step in packed_steps(shape)]

    def _job(self, sides: list[Side], shape: tuple[int, ...]) -> Job[int]:
        return ends.tiled(
            self._tiling.problem, sides, self._channels, self._steps(shape), self._memory, self._order
        )


# New weights bind everything again, and laying a small problem out takes longer than solving it.
layout_of = lru_cache(maxsize=64)(Layout)


def _stored(split: Split) -> Side:
    return Side(split.axis, split.sums, unit=1, least=1, strands=1, spacing=1, reach=0)


def _unstrided(split: Split) -> Side:
    """A transform needs every sample under its windows, in order."""
    axis = split.axis
    every = axis._replace(outputs=axis.sums * axis.stride, stride=1, pool=1)
    return _stored(split)._replace(axis=every, sums=split.hop, reach=axis.extent - axis.stride)
