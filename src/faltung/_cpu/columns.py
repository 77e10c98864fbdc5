"""From a kernel to the table of columns that the hot loop walks."""

from functools import reduce
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from faltung._core.dtypes import ITEMSIZE
from faltung._cpu.sums import TAPS_PER_RUN
from faltung._cpu.tiling import Sweep, Tiling

Integers: TypeAlias = NDArray[np.int64]


class Taps(NamedTuple):
    """A sweep's taps, in an order that puts those of a column next to each other."""

    weight: Integers  # where each finds its weight, in a kernel seen as real numbers
    staged: Integers  # the offset of its sample in the buffer
    in_place: Integers  # and in x
    staged_row: int  # from one row of a block to the next
    in_place_row: int


class Columns(NamedTuple):
    weights: NDArray[Any]  # for each kernel, in the order of the table
    staged: Integers  # a Column for each
    in_place: Integers
    per_run: int


def taps_of(tiling: Tiling, sweep: Sweep) -> Taps:
    x_bytes = ITEMSIZE[tiling.problem.x_type]
    down = tiling.axes[sweep.down]
    rows = tiling.steps[sweep.down + 1], down.x_step * down.stride * x_bytes
    rows = (tiling.vector_bytes,) * 2 if sweep.folded else rows
    parts = 2 if tiling.turns else 1

    # A column runs along the axis that goes last here. The imaginary parts are one more axis.
    terms = [np.arange(parts) * np.array([[1], [tiling.steps[0]], [0]])]
    column_axis = tiling.across if sweep.folded else sweep.down
    for index in sorted(sweep.axes, key=lambda index: index == column_axis):
        axis, strands = tiling.axes[index], tiling.strands[index]
        if axis.taps == 1:
            continue
        tap = np.arange(axis.taps)
        position, phase = (
            np.divmod(tap * axis.dilation, axis.stride) if strands.reach else (0, tap * axis.dilation)
        )
        staged = (phase // strands.spacing * (tiling.tile[index] + strands.reach) + position) * tiling.steps[
            index + 1
        ]
        term = np.array(
            [tap * (axis.tap_step * parts), staged, tap * (axis.dilation * axis.x_step * x_bytes)]
        )
        terms.append(term[:, np.lexsort((staged, staged % rows[0]))] if index == column_axis else term)
    weight, staged, in_place = reduce(lambda a, b: (a[:, :, None] + b[:, None]).reshape(3, -1), terms)
    return Taps(weight, staged, in_place, *rows)


def columns_of(taps: Taps, kernels: NDArray[Any], reads_in_place: bool) -> Columns:
    """The table for `kernels`, one a row. Taps that are zero in all of them are left out."""
    weights, staged, in_place = kernels.take(taps.weight, axis=1), taps.staged, taps.in_place
    if not (used := weights.any(axis=0)).all():
        weights, staged, in_place = weights.compress(used, axis=1), staged[used], in_place[used]
    begins = np.ones(staged.size, bool)
    begins[1:] = staged[1:] - staged[:-1] != taps.staged_row
    if reads_in_place:
        begins[1:] |= in_place[1:] - in_place[:-1] != taps.in_place_row
    if staged.size > TAPS_PER_RUN:
        index = np.arange(staged.size)
        begins = (index - np.maximum.accumulate(index * begins)) % TAPS_PER_RUN == 0
    firsts = np.flatnonzero(begins)
    heights = np.append(firsts[1:], staged.size)[: firsts.size] - firsts
    staged, in_place = (np.column_stack((offsets[firsts], heights)) for offsets in (staged, in_place))
    return Columns(weights, staged, in_place, TAPS_PER_RUN // int(heights.max(initial=1)))
