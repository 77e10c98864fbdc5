"""The ways to see a problem as batch axes, depth, rows and columns: the host's half of `cuda/frame.cuh`."""

from collections.abc import Iterator, Sequence
from math import exp
from typing import NamedTuple

from faltung._core.axis import Axis
from faltung._core.problem import Problem
from faltung._gpu.arguments import Tiling

_UNIT = Axis(1, 1)
# Beyond this, channels are better taken as the columns themselves.
MOST_CHANNELS = 8
# The logarithms of slowdowns, fitted on an H100 over random problems: for samples that are converted one by
# one, windows that straddle threads, and a tile at the end of a row. A short row has no other tiles.
_CONVERTING, _ODD_POOL = 0.25, 0.3
_RAGGED_EDGE, _EDGE_FROM_X, _EDGE_OF_A_VOLUME = 0.15, 0.3, 0.3
_SHORT_ROW = 128


class Frame(NamedTuple):
    """A tile spans rows and columns, so weights and operands do not vary along those."""

    problem: Problem  # its axes end with depth, rows, columns and, if there are several, the channels
    channels: int = 1

    @property
    def column_axis(self) -> int:
        return len(self.problem.axes) - 1 - (self.channels > 1)

    @property
    def depth(self) -> Axis:
        return self.problem.axes[self.column_axis - 2]

    @property
    def rows(self) -> Axis:
        return self.problem.axes[self.column_axis - 1]

    @property
    def columns(self) -> Axis:
        return self.problem.axes[self.column_axis]

    @property
    def width(self) -> int:
        """Sums along a row, counting every channel."""
        return self.columns.sums * self.channels

    @property
    def window(self) -> int:
        """Sums along a row that are pooled together, or interleaved with those that are."""
        return self.columns.pool * self.channels if self.columns.pool > 1 else 1

    @property
    def x_step(self) -> int:
        """From one element of a row to the next."""
        return self.problem.axes[-1].x_step

    @property
    def out_step(self) -> int:
        return self.problem.axes[-1].out_step

    @property
    def outer_axes(self) -> tuple[Axis, ...]:
        return self.problem.axes[: self.column_axis]

    def tiling(self, depth: int, rows: int, columns: int) -> Tiling:
        """Tiles of that many sums."""
        channel = [1] * (self.channels > 1)
        extents = [axis.sums for axis in self.outer_axes] + [self.width] + channel
        advances = [1] * (self.column_axis - 2) + [depth, rows, columns] + channel
        return Tiling.over(self.problem.axes, extents, advances)


def frames(problem: Problem) -> Iterator[Frame]:
    """Every sensible frame. There is none if more than three axes are filtered."""
    *outer, last = problem.axes
    if last.is_uniform:
        yield from _framed(problem, outer, last)
    if not last.is_batch:
        return
    # The innermost axis holds channels. They ride along the rows if they are few; else each is on its own.
    usable = [index for index, axis in enumerate(outer) if not axis.is_batch]
    if not usable and not last.is_uniform:
        usable = [index for index, axis in enumerate(outer) if axis.is_uniform]
    if usable:
        columns = outer.pop(usable[-1])
        if _interleaves(columns, last):
            yield from _framed(problem, outer, columns, last)
        yield from _framed(problem, [*outer, last], columns)


def edge_overhead(problem: Problem) -> float:
    """How much longer than modelled any kernel in tiles takes, from waits that nothing hides."""
    *outer, row = problem.axes
    width, is_dense = row.length, row.x_step == 1
    if outer and row.is_batch and _interleaves(outer[-1], row):
        row = outer.pop()
        width *= row.length
    is_aligned = problem.x_aligned and is_dense and all(axis.x_step % 4 == 0 for axis in outer)
    edge = 0 if is_aligned and width.bit_count() == 1 else _RAGGED_EDGE
    edge += 0 if row.boundary == "constant" else _EDGE_FROM_X
    edge += _EDGE_OF_A_VOLUME if sum(not axis.is_batch for axis in outer) > 1 else 0
    converting = 0 if is_aligned or problem.x_dtype == problem.acc_dtype else _CONVERTING
    pooling = 0 if problem.pool.bit_count() == 1 else _ODD_POOL
    return exp(converting + pooling + edge * min(1, _SHORT_ROW / width) ** 2)


def _interleaves(columns: Axis, channels: Axis) -> bool:
    packed = channels.steps() == (1, 1, 0) and columns.x_step == columns.out_step == channels.length
    return packed and columns.stride == 1 and channels.length <= MOST_CHANNELS


def _framed(problem: Problem, others: Sequence[Axis], columns: Axis, *channels: Axis) -> Iterator[Frame]:
    batch = [axis for axis in others if axis.is_batch]
    tiled = [axis for axis in others if not axis.is_batch]
    if len(tiled) > 2:
        return
    if not tiled:
        tiled = [batch.pop() if batch and batch[-1].is_uniform else _UNIT]
    if len(tiled) == 1:
        tiled.insert(0, batch.pop() if batch else _UNIT)
    yield Frame(
        problem._replace(axes=(*batch, *tiled, columns, *channels)), channels[0].length if channels else 1
    )
