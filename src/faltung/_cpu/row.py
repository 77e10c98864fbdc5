"""Expressions over one row of any arrays, in a routine being written.

Elements that are adjacent are read and written where they lie. Any others, and a row's ragged end, go through
small buffers. So there is one copy of the expressions' code, whatever the arrays' steps.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from faltung._core.dtypes import ITEMSIZE
from faltung._core.expression import Expression, inputs_of, nodes
from faltung._cpu import expression
from faltung._cpu.builder import CACHE_LINE, WORD, Code, Value

_CHUNK = 256  # elements that each of those buffers holds


class Row(NamedTuple):
    """In one array. Steps count bytes."""

    first: Value
    step: Value
    ahead: Value | None = None  # from an element to one that is worth fetching meanwhile


def lanes_for(code: Code, expressions: Sequence[Expression]) -> int:
    """Two vectors at a time hide each other's latency, and a call of NumPy's loops needs more to pay."""
    every = nodes(expressions)
    widest = max(4, *(ITEMSIZE[node.dtype] for node in every))
    return code.vector_bytes // widest * (8 if any(map(expression.is_called, every)) else 2)


def evaluate_row(
    expressions: Sequence[Expression],
    inputs: Mapping[str, Row],
    numbers: Mapping[str, Value],
    outputs: Sequence[Row],
    count: Value,
    places: Value | None = None,
) -> None:
    """`numbers` has the address of each. An output may be an input too.

    Unless it is null, `places` points to the index in the inputs' rows of each element.
    """
    code, lanes, dtypes = count.code, lanes_for(count.code, expressions), inputs_of(expressions)
    constants = {
        name: expression.broadcast(code, numbers[name], dtype, lanes)
        for name, dtype in dtypes.items()
        if name in numbers
    }
    read = {name: _Cursor(inputs[name], dtype) for name, dtype in dtypes.items() if name not in numbers}
    written = [_Cursor(row, each.dtype) for row, each in zip(outputs, expressions, strict=True)]
    done = code.variable(0)
    with code.loop(lambda: done.value < count):
        start, rest = done.value, count - done.value
        length = (rest < lanes).select(rest, rest.min(_CHUNK) & -lanes)
        is_whole = length >= lanes
        sources = {name: cursor.gather(start, length, is_whole, places) for name, cursor in read.items()}
        targets = [cursor.chunk(start, cursor.is_packed & is_whole) for cursor in written]
        for index in code.range(0, length, lanes):
            values = dict(constants)
            for name, cursor in read.items():
                values[name] = [
                    expression.load(cursor.fetch(sources[name], index, lanes), dtypes[name], lanes)
                ]
            results = expression.evaluate_all(expressions, values, code.constant(0, "int32", lanes))
            for cursor, target, (result,) in zip(written, targets, results, strict=True):
                expression.store(cursor.fetch(target, index, lanes), result)
        for cursor in written:
            cursor.scatter(start, length, is_whole)
        done.value += length


class _Cursor:
    def __init__(self, row: Row, dtype: str) -> None:
        self._row, self._code, self._size = row, row.first.code, ITEMSIZE[dtype]
        self._buffer, self._bits = self._code.stack(_CHUNK * self._size), f"int{8 * self._size}"
        self.is_packed = row.step == self._size

    def chunk(self, start: Value, in_place: Value) -> Value:
        return in_place.select(self._row.first + start * self._size, self._buffer)

    def fetch(self, chunk: Value, index: Value, lanes: int) -> Value:
        """The address of a vector."""
        address = chunk + index * self._size
        if self._row.ahead is not None:
            for line in range(0, lanes * self._size, CACHE_LINE):
                (address + self._row.ahead + line).prefetch()
        return address

    def gather(self, start: Value, length: Value, is_whole: Value, places: Value | None) -> Value:
        code, row = self._code, self._row
        table = code.constant(0) if places is None else places
        in_place = self.is_packed & is_whole & (table == 0)
        is_there = (row.step == 0) & (start > 0)  # as the first chunk is the longest
        with code.when(~in_place & ~is_there):
            table = (table == 0).select(0, table + start * WORD)
            first = row.first + (table == 0).select(start * row.step, 0)
            self._subroutine("gather", self._gather, first, length, table)
        return self.chunk(start, in_place)

    def scatter(self, start: Value, length: Value, is_whole: Value) -> None:
        with self._code.when(~(self.is_packed & is_whole)):
            self._subroutine("scatter", self._scatter, self._row.first + start * self._row.step, length)

    def _subroutine(self, name: str, body: object, *arguments: Value) -> None:
        self._code.subroutine(f"{name}_{self._bits}", body, self._buffer, self._row.step, *arguments)  # type: ignore[arg-type]

    def _gather(self, buffer: Value, step: Value, first: Value, length: Value, table: Value) -> None:
        """Zeros fill up a last vector, as what lay there might be slow to compute with."""
        code = self._code
        with code.when(length < _CHUNK // 2):
            buffer.fill(0, _CHUNK // 2 * self._size)
        for is_linear in code.branches(table == 0):
            for index in code.range(0, length):
                place = index if is_linear else (table + index * WORD).load()
                (buffer + index * self._size).store((first + place * step).load(self._bits))

    def _scatter(self, buffer: Value, step: Value, first: Value, length: Value) -> None:
        for index in self._code.range(0, length):
            (first + index * step).store((buffer + index * self._size).load(self._bits))
