"""The store step: one plane of a tile, from the buffer of sums to out.

epilogue -> pool -> round
"""

from collections.abc import Iterable, Iterator
from math import inf, nan
from typing import NamedTuple

from faltung._core.dtypes import ITEMSIZE, limits, real_of
from faltung._core.expression import Expression
from faltung._cpu.builder import WORD, Code, Value
from faltung._cpu.compensated import CompensatedSum
from faltung._cpu.elements import gather, interleaved, narrowed, part_count, separated
from faltung._cpu.expression import Parts, evaluate
from faltung._cpu.records import Params, Span, TileAxis

# So that narrow results fill a vector, and the loop has few branches for each sum.
_VECTORS_AT_ONCE = 4


class Store(NamedTuple):
    acc_dtype: str
    out_dtype: str
    epilogue: Expression | None
    pool_op: str | None
    rounding: str


def emit_store(code: Code, store: Store) -> None:
    """Finishes the tile's plane of sums of this number, which it may overwrite, into results at `target`."""
    params_address, scratch, source, target, plane = code.arguments(5)
    params = params_address.record(Params)
    operands = _operands(store, params, scratch, plane)
    down, across = (params.axes.record(TileAxis, params.rank - back) for back in (2, 1))
    rows, columns = (scratch.record(Span, params.rank - back) for back in (2, 1))
    row, wide = (_Row(code, store, params, operands, vectors) for vectors in (1, _VECTORS_AT_ONCE))
    results = columns.sums // across.pool * params.channels
    for index in code.range(0, rows.sums // down.pool):
        sums, out = source + index * down.pool * down.step, target + index * down.out_step
        if store.pool_op:
            row.pool(sums, out, results, across.pool)
        else:
            row.copy(sums, out, wide.copy_packed(sums, out, results), results)
    code.finish()


def _operands(store: Store, params: Params[Value], scratch: Value, plane: Value) -> dict[str, Parts]:
    """The value of each in this plane of the tile."""
    code, found = plane.code, {}
    inputs = store.epilogue.inputs if store.epilogue else {}
    for number, name in enumerate(name for name in inputs if name != "sum"):
        dtype, rest, offset = inputs[name], code.variable(plane), code.variable(0)
        for back in code.range(0, params.rank):
            index = params.rank - 1 - back
            span, pool = scratch.record(Span, index), params.axes.record(TileAxis, index).pool
            planes = (back < 2).select(1, span.sums // pool)
            step = (params.operand_steps + (number * params.rank + index) * WORD).load()
            offset.value += (span.first + rest.value % planes) * step
            rest.value //= planes
        at = (params.operands + number * WORD).load() + offset.value * ITEMSIZE[dtype]
        count = part_count(dtype)
        found[name] = [part[0] for part in separated(at.load(real_of(dtype), count), count)]
    return found


class _Row:
    """Whole vectors are read and written in the buffer, past a row's end; nothing is written past out's."""

    def __init__(
        self, code: Code, store: Store, params: Params[Value], operands: dict[str, Parts], vectors: int
    ) -> None:
        self._code, self._store, self._params = code, store, params
        self._lane_type = real_of(store.acc_dtype)
        self._lanes = vectors * code.lanes(self._lane_type)
        self._pooled_dtype = store.epilogue.dtype if store.epilogue else store.acc_dtype
        self._operands = operands
        # A power of two changes no digit, and keeps the total of a window finite.
        self._shrink = 1 / params.window_ceiling.to(self._lane_type) if store.pool_op == "mean" else 1

    def copy_packed(self, sums: Value, out: Value, results: Value) -> Value:
        """Finishes whole vectors, if the results are adjacent. Tells how many those hold."""
        size = ITEMSIZE[self._store.out_dtype]
        count = (self._params.channel_out_step == size).select(results & -self._lanes, 0)
        for start in self._starts(count):
            (out + start * size).store(self._elements(self._finished(sums, start)))
        return count

    def copy(self, sums: Value, out: Value, first: Value, results: Value) -> None:
        for start in self._code.range(first, results, self._lanes):
            self._write(self._finished(sums, start), out, start, results)

    def pool(self, sums: Value, out: Value, results: Value, width: Value) -> None:
        """Pools in place: a window's vectors into one; its lanes by pairs, while they are even; the rest."""
        code, params, size = self._code, self._params, ITEMSIZE[self._pooled_dtype]
        left = code.variable(width // params.window_span)
        for start in self._starts(results * left.value):
            self._keep(sums, start, self._pooled(self._window_vectors(sums, start)))
        with code.loop(lambda: (left.value & 1) == 0):
            left.value >>= 1
            for start in self._starts(results * left.value):
                parts = self._read(sums + 2 * start * size, self._pooled_dtype, 2 * self._lanes)
                self._keep(sums, start, [self._paired(*separated(part, 2)) for part in parts])
        for start in self._starts(results):
            with code.when(left.value > 1):
                self._keep(sums, start, self._pooled(self._window_lanes(sums, start, results, left.value)))
            parts = self._read(sums + start * size, self._pooled_dtype, self._lanes)
            if self._store.pool_op == "mean":
                count = (params.window_vectors * width // params.window_span).to(self._lane_type)
                parts = [part / (count * self._shrink) for part in parts]
            self._write(parts, out, start, results)

    def _window_vectors(self, sums: Value, start: Value) -> Iterator[Parts]:
        params = self._params
        for index in self._code.range(0, params.window_vectors):
            parts = self._finished(sums + (params.window + index * WORD).load(), start * params.window_span)
            yield [part * self._shrink for part in parts] if self._store.pool_op == "mean" else parts

    def _window_lanes(self, sums: Value, start: Value, results: Value, width: Value) -> Iterator[Parts]:
        """The first value of each window from `start` on, then the second, and so on."""
        dtype, size = self._pooled_dtype, ITEMSIZE[self._pooled_dtype]
        windows = [sums + (start + lane).min(results - 1) * width * size for lane in range(self._lanes)]
        for index in self._code.range(0, width):
            yield separated(gather([window + index * size for window in windows], dtype), part_count(dtype))

    def _keep(self, sums: Value, start: Value, parts: Parts) -> None:
        (sums + start * ITEMSIZE[self._pooled_dtype]).store(interleaved(parts))

    def _starts(self, count: Value) -> Iterator[Value]:
        return self._code.range(0, count, self._lanes)

    def _read(self, address: Value, dtype: str, count: int) -> Parts:
        return separated(address.load(self._lane_type, count * part_count(dtype)), part_count(dtype))

    def _finished(self, sums: Value, start: Value) -> Parts:
        store = self._store
        parts = self._read(sums + start * ITEMSIZE[store.acc_dtype], store.acc_dtype, self._lanes)
        return evaluate(store.epilogue, {"sum": parts, **self._operands}) if store.epilogue else parts

    def _paired(self, a: Value, b: Value) -> Value:
        if self._store.pool_op == "mean":
            return a + b
        return (a != a).select(a, a.max(b))

    def _pooled(self, loop: Iterable[Parts]) -> Parts:
        """The maximum or the total of what a run-time loop yields."""
        zero = self._code.constant(0, self._lane_type, self._lanes)
        if self._store.pool_op == "mean":
            totals = [CompensatedSum(zero) for _ in range(part_count(self._pooled_dtype))]
            for parts in loop:
                for total, part in zip(totals, parts, strict=True):
                    total.add(part)
            return [total.value for total in totals]
        greatest = self._code.variable(zero + (-inf if zero.is_float else limits("int64")[0]))
        met_nan = self._code.variable(self._code.constant(0, "int32", self._lanes))
        for (value,) in loop:
            greatest.value = value.max(greatest.value)
            met_nan.value |= (value != value).select(-1, self._code.constant(0, "int32"))
        return [(met_nan.value < 0).select(nan, greatest.value) if zero.is_float else greatest.value]

    def _elements(self, parts: Parts) -> Value:
        store = self._store
        if len(parts) < part_count(store.out_dtype):
            parts = [*parts, self._code.constant(0, self._lane_type, self._lanes)]
        return narrowed(interleaved(parts), store.out_dtype, store.rounding)

    def _write(self, parts: Parts, out: Value, start: Value, results: Value) -> None:
        code, store, step = self._code, self._store, self._params.channel_out_step
        size, count = ITEMSIZE[store.out_dtype], part_count(store.out_dtype)
        elements = self._elements(parts)
        for is_full in code.branches(start + self._lanes <= results):
            if is_full:
                self._write_vector(elements, out + start * step, step)
                continue
            spilled = code.stack(self._lanes * size)
            spilled.store(elements)
            for lane in code.range(0, results - start):
                (out + (start + lane) * step).store((spilled + lane * size).load(elements.dtype, count))

    def _write_vector(self, elements: Value, first: Value, step: Value) -> None:
        count = elements.lanes // self._lanes
        for is_packed in self._code.branches(step == ITEMSIZE[self._store.out_dtype]):
            if is_packed:
                first.store(elements)
                continue
            for lane in range(self._lanes):
                (first + lane * step).store(elements.shuffled(range(lane * count, (lane + 1) * count)))
