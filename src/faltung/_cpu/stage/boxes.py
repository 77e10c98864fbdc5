"""Box sums and extrema of any width. Nothing is subtracted, so a NaN or an outlier stays in its windows.

A task marches down a band of rows, which `windows.py` sums.
"""

from collections.abc import Container, Iterator
from functools import cache, partial
from math import frexp, prod
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from faltung._core.axis import round_up
from faltung._core.dtypes import ITEMSIZE
from faltung._core.expression import Expression, applied, substituted
from faltung._core.method import Addresses, Bid, Context, Program
from faltung._core.problem import Values
from faltung._core.stage import box_gain, box_unit, word
from faltung._core.threads import worker_count
from faltung._cpu import jit
from faltung._cpu.builder import CACHE_LINE, WORD, Code
from faltung._cpu.dims import padded_pitch
from faltung._cpu.stage.frame import Frame
from faltung._cpu.stage.rows import Formula, Rows
from faltung._cpu.stage.windows import LINES, accesses_across, take_row

T = TypeVar("T")

# Up to this height, the chains of additions down a column are short.
_MOST_ROWS = 1024
_RING_BYTES, _LINE_BYTES, _MOST_BYTES = 1 << 20, 16 << 10, 8 << 20
# What loops may touch beyond a line's end.
_SLACK = 2 * CACHE_LINE
# More tasks even out the workers' shares, but each spends a window's height on its first results.
_TASKS_PER_WORKER, _WINDOWS_PER_TASK = 8, 12
# Ctrl-C is heard between tasks.
_MOST_TASK_BYTES = 64 << 20
_MODELLED_WORKERS = 2
# A shorter row may cost more than gathering one along another axis.
_SHORT_ROW = 32
# Nanoseconds on two cores: for a vector that is read or written, for a loop over a row, and for its margins.
_VECTOR, _LOOP, _MARGINS = 0.11, 3.0, 25.0


class _Table(NamedTuple, Generic[T]):
    first: T  # the offset in scratch of the first line
    pitch: T


def _scaled(frame: Frame, means: Container[str] = ()) -> Frame:
    """With the steps that keep the sums from overflowing, and then apply their weights."""
    stage = frame.stage

    def number(name: str) -> Expression:
        return Expression(name, stage.acc_dtype)

    sums = [
        own
        if own.is_extremum
        else own._replace(
            source=applied("multiply", own.source, number("per_unit")), cval=f"{own.cval}.scaled"
        )
        for own in stage.sums
    ]
    # A mean is divided by its count, and any other sum multiplied by its weight.
    finished = {
        number(own.name): applied(
            "divide" if own.name in means else "multiply", number(own.name), number(f"{own.name}.gain")
        )
        for own in sums
        if not own.is_extremum
    }
    return frame._replace(
        stage=stage._replace(sums=tuple(sums), results=tuple(substituted(stage.results, finished)))
    )


class _Layout:
    def __init__(self, frame: Frame) -> None:
        self._given, self._frame = frame, _scaled(frame)
        *outer, down, across = frame.stage.axes
        self._down, self._across, self._sources = down, across, len(frame.stage.sources)
        self._size = ITEMSIZE[frame.stage.acc_dtype] * frame.channels
        lines = self._sources * (len(LINES) + down.taps)
        affordable = min(_RING_BYTES // down.taps, _LINE_BYTES) // (self._sources * self._size)
        column_bytes = lines * self._size + frame.channels * WORD
        room = (_MOST_BYTES - lines * 2 * _SLACK) // column_bytes - across.taps
        wanted = max(affordable, 8 * across.taps, 256 // frame.channels)
        self.width = _evened(across.outputs, max(min(wanted, room), across.taps // 2, 1))
        self._bands = prod(axis.outputs for axis in outer) * -(-across.outputs // self.width)
        positions = self.width + across.taps - 1
        self._table = _Table(
            round_up(positions * frame.channels * WORD, CACHE_LINE),
            padded_pitch(positions * self._size + _SLACK),
        )
        self.scratch_bytes = self._table.first + lines * self._table.pitch

    def height(self, workers: int = _MODELLED_WORKERS) -> int:
        """A tile's rows. Blocks of rows start where they would in any tile, so no result depends on it."""
        rows, halo = self._down.outputs, self._down.taps - 1
        affordable = rows * self._bands // (workers * _WINDOWS_PER_TASK * halo + 1)
        tasks = workers * min(max(affordable, 1), _TASKS_PER_WORKER)
        share = min(-(-rows * self._bands // tasks), _MOST_TASK_BYTES // self._table.pitch)
        return _evened(rows, max(share, halo // 2, 1))

    def seconds(self) -> float:
        frame, height, positions = self._frame, self.height(), self.width + self._across.taps - 1
        accesses, loops = accesses_across(self._across.taps, self._size)
        vectors = positions * self._size / jit.host().vector_bytes
        down = (self._down.taps > 1) * (10 * vectors * _VECTOR + 2 * _LOOP)
        taking = frame.loading(positions) + _MARGINS * bool(self._across.overhang) + self._sources * down
        across = self._sources * (accesses * vectors * _VECTOR + loops * _LOOP)
        each = (height + self._down.taps - 1) * taking + height * (across + frame.storing(self.width))
        return frame.seconds(self._bands * -(-self._down.outputs // height), each)

    def bind(self, seconds: float, values: Values) -> Program:
        stage = self._given.stage
        added = [own for own in stage.sums if not own.is_extremum]
        gains = {own.name: box_gain(own, values.weights) for own in added}  # type: ignore[arg-type]
        # A power of two has an exact inverse, and multiplying is far quicker.
        means = [name for name, (_, over) in gains.items() if frexp(abs(over))[0] != 0.5]
        frame = _scaled(self._given, means)
        routine = jit.routine(emit_boxes, frame.formula, tuple(map(stage.source_of, stage.sums)))
        dtype = np.dtype(stage.acc_dtype)
        per_unit = dtype.type(1 / box_unit(stage.sums[0].taps))
        numbers = {"per_unit": word(per_unit)}
        numbers |= {
            f"{name}.gain": word(dtype.type(over if name in means else times / over))
            for name, (times, over) in gains.items()
        }

        @cache
        def program(workers: int) -> Program:
            sizes = [*[1] * (len(stage.axes) - 2), self.height(workers), self.width]
            return frame.program(routine, sizes, self.scratch_bytes, self._table, seconds, None)

        def run(arrays: Addresses, context: Context) -> None:
            cvals = {
                f"{own.cval}.scaled": word(
                    np.array(arrays[own.cval], f"u{dtype.itemsize}").view(dtype) * per_unit
                )
                for own in added
            }
            program(worker_count(context.workers))({**arrays, **numbers, **cvals}, context)

        return run


def _evened(length: int, most: int) -> int:
    return -(-length // -(-length // most))


def bids(frame: Frame) -> Iterator[Bid]:
    axes = frame.stage.axes
    if not frame.stage.is_boxes:
        return
    yield from _bids_along(frame, len(axes) - 1)
    longest = max(range(len(axes)), key=lambda axis: axes[axis].outputs)
    if frame.channels == 1 and axes[-1].outputs < min(_SHORT_ROW, axes[longest].outputs):
        yield from _bids_along(frame, longest)


def _bids_along(frame: Frame, across: int) -> Iterator[Bid]:
    """With rows along that axis."""
    stage = frame.stage
    outer = [axis for axis in range(len(stage.axes)) if axis != across]
    filtered = [axis for axis in outer if stage.axes[axis].taps > 1]
    is_too_high = stage.has_additions and any(stage.axes[axis].taps > _MOST_ROWS for axis in filtered)
    if len(filtered) > 1 or is_too_high:
        return
    layout = _Layout(
        frame._replace(stage=stage.along([*(a for a in outer if a not in filtered), *filtered, across]))
    )
    if layout.scratch_bytes <= _MOST_BYTES:
        summary = f"{stage.box_summary}, tile {layout.height()} x {layout.width}"
        yield frame.bid(layout.seconds(), "box", summary, layout.bind)


def emit_boxes(code: Code, formula: Formula, source_of_sum: tuple[int, ...]) -> None:
    rows = Rows(code, formula)
    table, (*_, down, across), count = rows.own.record(_Table), rows.axes, len(formula.sources)
    taps, step = down.halo + 1, rows.params.channels * ITEMSIZE[formula.acc_dtype]
    for scratch, (*outer, top, left) in rows.tiles():
        height, width = (down.outputs - top).min(down.size), (across.outputs - left).min(across.size)
        lines = [
            scratch + table.first + (taps + len(LINES)) * table.pitch * number for number in range(count)
        ]
        for first in lines:  # what lies past the ends is added up too, and might be slow to compute with
            for line in code.range(0, taps + len(LINES)):
                (first + line * table.pitch + (width + across.halo) * step).fill(0, _SLACK)
        rows.begin_columns(left, width)
        slot = code.variable(top % taps)
        for row in code.range(0, height + down.halo):
            rows.load(
                [*outer, top + row], [first + (slot.value + len(LINES)) * table.pitch for first in lines]
            )
            size = (width + across.halo) * step
            given = table.pitch, size, slot.value, taps, across.halo + 1, step, row
            sums = [
                code.subroutine(reduction, partial(take_row, formula.acc_dtype, reduction), first, *given)
                for first, (_, _, reduction) in zip(lines, formula.sources, strict=True)
            ]
            with code.when(row >= down.halo):
                rows.store(
                    [*outer, top + row - down.halo, left], width, [sums[each] for each in source_of_sum]
                )
            slot.value = (slot.value == down.halo).select(0, slot.value + 1)
