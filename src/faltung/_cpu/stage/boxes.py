"""Box sums of any width. Nothing is subtracted, so a NaN or an outlier stays in its windows.

A task marches down a band of rows. Those come in blocks as high as the window, so a window is a suffix of one
block and a prefix of the next (van Herk; Gil and Werman):

    ring    | prefix of the new block: its rows | suffix sums of the old block |

Along a row, sums of 4, 16, 64... adjacent samples are made in turn, and a window takes up to three of each.
Once those lie whole vectors apart, the rest of the window is a suffix and a prefix there too.
"""

from collections.abc import Container, Iterator, Sequence
from functools import partial, reduce
from math import frexp, prod
from operator import add
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from faltung._core.dtypes import ITEMSIZE
from faltung._core.expression import Expression, applied, substituted
from faltung._core.method import Addresses, Bid, Context, Program
from faltung._core.problem import Values
from faltung._core.stage import box_gain, box_unit, word
from faltung._cpu import jit
from faltung._cpu.builder import CACHE_LINE, WORD, Code, Value
from faltung._cpu.dims import padded_pitch, rounded_up
from faltung._cpu.stage.frame import Frame
from faltung._cpu.stage.rows import Formula, Rows

T = TypeVar("T")

_RADIX = 4
# So many terms along a row go as a suffix and a prefix. Fewer are quicker by digits, and more a long chain.
_FEWEST_TERMS, _MOST_TERMS = 6, 64
# Rows are added up in runs, and the runs apart. That keeps both chains short, up to this height.
_RUN, _MOST_ROWS = 32, 1024
_RING_BYTES, _LINE_BYTES, _MOST_BYTES = 1 << 20, 16 << 10, 8 << 20
_TASKS = 32
# Nanoseconds on two cores: for a vector that is read or written, and for a loop over a row.
_VECTOR, _LOOP = 0.13, 3.0
# Each source's lines of scratch, before its ring.
_LINES = _PARTIAL, _BASE, _COLUMNS, _SUMS = range(4)


class _Table(NamedTuple, Generic[T]):
    first: T  # the offset in scratch of the first line
    pitch: T


def _scaled(frame: Frame, means: Container[str] = ()) -> Frame:
    """With the steps that keep the sums from overflowing, and then apply their weights."""
    stage = frame.stage

    def number(name: str) -> Expression:
        return Expression(name, stage.acc_dtype)

    sums = [
        own._replace(source=applied("multiply", own.source, number("per_unit")), cval=f"{own.cval}.scaled")
        for own in stage.sums
    ]
    # A mean is divided by its count, and any other sum multiplied by its weight.
    finished = {
        number(own.name): applied(
            "divide" if own.name in means else "multiply", number(own.name), number(f"{own.name}.gain")
        )
        for own in sums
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
        affordable = min(_RING_BYTES // down.taps, _LINE_BYTES) // (self._sources * self._size)
        width = _evened(across.outputs, max(affordable, 4 * across.taps, 256 // frame.channels))
        others = prod(axis.outputs for axis in outer) * -(-across.outputs // width)
        height = _evened(down.outputs, max(down.outputs * others // _TASKS, 2 * down.taps - 2, 1))
        self.sizes, self._tasks = [*[1] * len(outer), height, width], others * -(-down.outputs // height)
        positions = width + across.taps - 1
        # Loops take whole vectors, and so run on past a line's end.
        self._table = _Table(
            rounded_up(positions * frame.channels * WORD, CACHE_LINE),
            padded_pitch(positions * self._size + 2 * CACHE_LINE),
        )
        self.scratch_bytes = self._table.first + self._sources * (len(_LINES) + down.taps) * self._table.pitch

    def seconds(self) -> float:
        frame, (height, width), taps = self._frame, self.sizes[-2:], self._across.taps
        digits, rest, span = [], taps, self._size
        while rest and not _slides(rest, span, jit.host().vector_bytes):
            digits.append(rest % _RADIX)
            rest, span = rest // _RADIX, span * _RADIX
        accesses = 14 * (self._down.taps > 1) + (taps > 1) * (
            sum(digits) + 7 * len(digits) + (7 if rest else -6)
        )
        vectors = (width + taps - 1) * self._size / jit.host().vector_bytes
        summing = self._sources * (accesses * vectors * _VECTOR + (3 + 2 * len(digits)) * _LOOP)
        warming = frame.loading(width + taps - 1) + self._sources * 7 * vectors * _VECTOR
        each = height * (frame.loading(width + taps - 1) + summing + frame.storing(width))
        return frame.seconds(self._tasks, each + (self._down.taps - 1) * warming)

    def bind(self, seconds: float, values: Values) -> Program:
        stage = self._given.stage
        gains = {own.name: box_gain(own, values.weights) for own in stage.sums}  # type: ignore[arg-type]
        # A power of two has an exact inverse, and multiplying is far quicker.
        means = [name for name, (_, over) in gains.items() if frexp(abs(over))[0] != 0.5]
        frame = _scaled(self._given, means)
        routine = jit.routine(
            emit_boxes, frame.formula, tuple([stage.sources.index((s.source, s.cval)) for s in stage.sums])
        )
        program = frame.program(routine, self.sizes, self.scratch_bytes, self._table, seconds, None)
        dtype = np.dtype(stage.acc_dtype)
        per_unit = dtype.type(1 / box_unit(stage.sums[0].taps))
        numbers = {"per_unit": word(per_unit)}
        numbers |= {
            f"{name}.gain": word(dtype.type(over if name in means else times / over))
            for name, (times, over) in gains.items()
        }

        def run(arrays: Addresses, context: Context) -> None:
            cvals = {
                f"{own.cval}.scaled": word(
                    np.array(arrays[own.cval], f"u{dtype.itemsize}").view(dtype) * per_unit
                )
                for own in stage.sums
            }
            program({**arrays, **numbers, **cvals}, context)

        return run


def _evened(length: int, most: int) -> int:
    return -(-length // -(-length // most))


def bids(frame: Frame) -> Iterator[Bid]:
    stage = frame.stage
    *outer, across = range(len(stage.axes))
    filtered = [axis for axis in outer if stage.axes[axis].taps > 1]
    if (
        not stage.is_boxes
        or len(filtered) > 1
        or any(stage.axes[axis].taps > _MOST_ROWS for axis in filtered)
    ):
        return
    layout = _Layout(
        frame._replace(stage=stage.along([*(a for a in outer if a not in filtered), *filtered, across]))
    )
    if layout.scratch_bytes <= _MOST_BYTES:
        seconds, (height, width) = layout.seconds(), layout.sizes[-2:]
        yield Bid(
            seconds, "direct", "box", f"box sums, tile {height} x {width}", partial(layout.bind, seconds)
        )


def emit_boxes(code: Code, formula: Formula, source_of_sum: tuple[int, ...]) -> None:
    rows = Rows(code, formula)
    table, (*_, down, across), count = rows.own.record(_Table), rows.axes, len(formula.sources)
    taps, step = down.halo + 1, rows.params.channels * ITEMSIZE[formula.acc_dtype]
    for scratch, (*outer, top, left) in rows.tiles():
        height, width = (down.outputs - top).min(down.size), (across.outputs - left).min(across.size)
        lines = [
            scratch + table.first + (taps + len(_LINES)) * table.pitch * number for number in range(count)
        ]
        for first in lines:  # what lies past the ends is added up too, and might be slow to compute with
            for line in code.range(0, taps + len(_LINES)):
                (first + line * table.pitch + (width + across.halo) * step).fill(0, 2 * CACHE_LINE)
        rows.begin_columns(left, width)
        slot = code.variable(0)
        for row in code.range(0, height + down.halo):
            rows.load(
                [*outer, top + row], [first + (slot.value + len(_LINES)) * table.pitch for first in lines]
            )
            is_due = (row >= down.halo).to("int64")
            words = table.pitch, (width + across.halo) * step, slot.value, taps, across.halo + 1, step, is_due
            sums = [
                code.subroutine("sum_row", partial(_sum_row, formula.acc_dtype), first, *words)
                for first in lines
            ]
            with code.when(is_due != 0):
                rows.store(
                    [*outer, top + row - down.halo, left], width, [sums[each] for each in source_of_sum]
                )
            slot.value = (slot.value == down.halo).select(0, slot.value + 1)


def _sum_row(
    dtype: str,
    first: Value,
    pitch: Value,
    size: Value,
    slot: Value,
    rows: Value,
    columns: Value,
    step: Value,
    is_due: Value,
) -> Value:
    """Takes in one source's new row, of `size` bytes. If `is_due`, sums the windows that it ends."""
    lines = _Lines(dtype, first, pitch, size)
    code, sums = first.code, first.code.variable(lines.ring(slot))
    with code.when(rows > 1):
        lines.sum_down(slot, rows, is_due != 0)
        sums.value = lines.at(_COLUMNS)
    with code.when((columns > 1) & (is_due != 0)):
        lines.sum_across(sums.value, columns, step)
        sums.value = lines.at(_SUMS)
    return sums.value


def _slides(terms: Any, span: Any, vector_bytes: int) -> Any:
    """Of numbers, or of values in a routine being written."""
    return (terms >= _FEWEST_TERMS) & (terms <= _MOST_TERMS) & (span % vector_bytes == 0)


class _Lines:
    def __init__(self, dtype: str, first: Value, pitch: Value, size: Value) -> None:
        self._code, self._dtype, self._first, self._pitch, self._size = first.code, dtype, first, pitch, size

    def at(self, line: "int | Value") -> Value:
        return self._first + self._pitch * line

    def ring(self, slot: Value) -> Value:
        return self.at(slot + len(_LINES))

    def sum_down(self, slot: Value, rows: Value, is_due: Value) -> None:
        code, is_last = self._code, slot == rows - 1
        for has_suffix in code.branches(is_due & ~is_last):
            self._accumulate(slot, self.ring(slot), self.at(_COLUMNS), *[self.ring(slot + 1)] * has_suffix)
        with code.when(is_last):
            for count in code.range(0, rows - 1):
                self._accumulate(count, self.ring(slot - count), self.ring(slot - count))

    def _accumulate(self, count: Value, row: Value, target: Value, *others: Value) -> None:
        """Adds a row to the `count` before it, and puts their total and any others' in `target`."""
        code, partial, base = self._code, self.at(_PARTIAL), self.at(_BASE)
        with code.when(count % _RUN == 0):
            for is_first in code.branches(count == 0):
                base.fill(0, self._size + CACHE_LINE) if is_first else self._add(
                    base, [base, partial], self._size
                )
            partial.fill(0, self._size + CACHE_LINE)
        for offset in code.range(0, self._size, code.vector_bytes):
            (partial + offset).store(total := self._load(partial + offset) + self._load(row + offset))
            (target + offset).store(
                reduce(add, (self._load(each + offset) for each in (base, *others)), total)
            )

    def sum_across(self, samples: Value, columns: Value, step: Value) -> None:
        """It overwrites the samples."""
        code, sums, size = self._code, self.at(_SUMS), self._size - (columns - 1) * step
        rest, span, start = code.variable(columns), code.variable(step), code.variable(samples)
        with code.loop(lambda: (rest.value > 0) & ~_slides(rest.value, span.value, code.vector_bytes)):
            digit = rest.value % _RADIX
            for count in range(1, _RADIX):
                with code.when(digit == count):
                    terms = [start.value + span.value * each for each in range(count)]
                    for is_first in code.branches(start.value == samples):
                        self._add(sums, terms if is_first else [sums, *terms], size)
            start.value += digit * span.value
            rest.value //= _RADIX
            with code.when(rest.value > 0):
                terms = [start.value + span.value * each for each in range(_RADIX)]
                self._add(start.value, terms, size + (rest.value - 1) * _RADIX * span.value)
            span.value *= _RADIX
        with code.when(rest.value > 0):
            with code.when(start.value == samples):
                sums.fill(0, size + CACHE_LINE)
            for block in code.range(0, size, rest.value * span.value):
                for first in code.range(block, (block + span.value).min(size), code.vector_bytes):
                    due = ((size - first - 1) // span.value + 1).min(rest.value)
                    self._slide(sums + first, start.value + first, span.value, rest.value, due)

    def _slide(self, sums: Value, terms: Value, span: Value, window: Value, count: Value) -> None:
        """Adds a `window` of terms to each of `count` sums, which are no more. All lie `span` apart."""
        code, end = self._code, (window - 1) * span
        zero = code.constant(0, self._dtype, code.lanes(self._dtype))
        suffix = code.variable(zero)
        for back in code.range(0, (window - count) * span, span):
            suffix.value += self._load(terms + end - back)
        for back in code.range((window - count) * span, window * span, span):
            suffix.value += self._load(terms + end - back)
            (sums + end - back).store(self._load(sums + end - back) + suffix.value)
        prefix = code.variable(zero)
        for offset in code.range(span, count * span, span):
            prefix.value += self._load(terms + end + offset)
            (sums + offset).store(self._load(sums + offset) + prefix.value)

    def _add(self, target: Value, terms: Sequence[Value], size: Value) -> None:
        for offset in self._code.range(0, size, self._code.vector_bytes):
            (target + offset).store(reduce(add, (self._load(term + offset) for term in terms)))

    def _load(self, address: Value) -> Value:
        return address.load(self._dtype, self._code.lanes(self._dtype))
