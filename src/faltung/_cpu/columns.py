"""From a kernel to the table of columns that the hot loop walks.

Taps whose samples lie one block row apart form a line. A column is a stretch of a line without a zero weight,
so the holes of a sparse kernel cost nothing, and cannot meet a NaN.
"""

from math import prod
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from faltung._core.dtypes import ITEMSIZE
from faltung._cpu.sums import TAPS_PER_RUN
from faltung._cpu.tiling import Sweep, Tiling


class Columns(NamedTuple):
    order: NDArray[np.intp]  # the index in its kernel of each weight, as the table takes them
    staged: NDArray[np.int64]  # a Column for each, with offsets in the buffer
    in_place: NDArray[np.int64]  # and in x
    per_run: int


class Lines:
    """The lines of one sweep's taps. They depend on the kernel's shape alone."""

    def __init__(self, tiling: Tiling, sweep: Sweep) -> None:
        self._tiling = tiling
        along, period = tiling.period(sweep)
        taps = tiling.axes[along].taps if along in sweep.axes else 1
        self._period = min(period or taps, taps)
        length = -(-taps // self._period)
        self._segments = -(-length // TAPS_PER_RUN)
        self._height = -(-length // self._segments)

        # Weights come in the order of the problem's axes, with their real and imaginary parts last.
        axes = sorted(sweep.axes, key=tiling.order.__getitem__)
        self._parts = 2 if tiling.complex_weights else 1
        before = prod(tiling.axes[index].taps for index in axes[: axes.index(along)]) if taps > 1 else 1
        after = prod(tiling.axes[index].taps for index in axes) // (before * taps) * self._parts
        self._shape, self.size = (before, taps, after), before * taps * after

        firsts = np.add.outer(
            np.arange(self._segments) * self._height * self._period, np.arange(self._period)
        )
        terms = [self._offsets(i, np.arange(tiling.axes[i].taps)) for i in axes if i != along]
        terms += [
            np.outer((tiling.buffer_bytes, 0), range(self._parts)),
            self._offsets(along, firsts.ravel()),
        ]
        self._starts = np.zeros((2, 1), np.int64)
        for term in terms:
            self._starts = (self._starts[:, :, None] + term[:, None]).reshape(2, -1)
        self._row = self._offsets(along, np.array([self._period]))

    def columns(self, is_used: NDArray[np.bool_]) -> Columns:
        """The table for the weights that are used, out of a kernel's `size`."""
        before, taps, after = self._shape
        padded = np.full((before, after, self._segments * self._height * self._period), -1)
        indices = np.where(is_used, np.arange(self.size), -1)
        padded[..., :taps] = indices.reshape(before, taps, after).swapaxes(1, 2)
        lines = padded.reshape(-1, self._height, self._period).swapaxes(1, 2).reshape(-1, self._height)

        used = np.zeros((len(lines), self._height + 2), bool)
        used[:, 1:-1] = lines >= 0
        begins, ends = np.flatnonzero(used[:, 1:] != used[:, :-1]).reshape(-1, 2).T
        line, row = np.divmod(begins, self._height + 1)
        tables = np.empty((2, begins.size, 2), np.int64)
        tables[..., 0] = self._starts[:, line] + row * self._row
        tables[..., 1] = ends - begins
        per_run = TAPS_PER_RUN // int(tables[0, :, 1].max(initial=1))
        return Columns(lines[used[:, 1:-1]], tables[0], tables[1], per_run)

    def _offsets(self, index: int, taps: NDArray[np.int64]) -> NDArray[np.int64]:
        """Where the samples of these taps along an axis lie: in the buffer, and in x."""
        dim = self._tiling.dims[index]
        samples = taps * dim.axis.dilation
        position, phase = np.divmod(samples, dim.axis.stride) if dim.halo else (0, samples)
        staged = (phase // dim.spacing * (dim.sums + dim.halo) + position) * self._tiling.steps[index]
        return np.array([staged, samples * (dim.axis.x_step * ITEMSIZE[self._tiling.problem.x_dtype])])
