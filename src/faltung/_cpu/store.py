"""The store step: one plane of a tile, from the buffer of sums to out.

    renormalize -> scale and bias -> activation -> pool -> round

A value is a list of vectors here: its real part, then its imaginary part if it has one.
"""

from collections.abc import Iterable, Iterator
from math import inf, nan
from typing import NamedTuple, TypeAlias

from faltung._core.dtypes import ITEMSIZE, limits, real_of
from faltung._cpu.builder import WORD, Code, CompensatedSum, Value
from faltung._cpu.elements import gather, interleaved, narrowed, part_count, separated
from faltung._cpu.records import Params, Span, TileAxis

Parts: TypeAlias = list[Value]

# So that narrow results fill a vector, and the loop has few branches for each sum.
_VECTORS_AT_ONCE = 4


class Store(NamedTuple):
    sum_type: str
    out_type: str
    renormalize: bool
    affine: bool
    activation: str | None
    pool_op: str | None
    rounding: str


def emit_store(code: Code, store: Store) -> None:
    """Finishes the plane of sums at `source`, which it may overwrite, into the results at `target`."""
    params_address, scratch, source, target, scale, bias = code.arguments(6)
    params = params_address.record(Params)
    down, across = (params.axes.record(TileAxis, params.rank - back) for back in (2, 1))
    rows, columns = (scratch.record(Span, params.rank - back) for back in (2, 1))
    row, wide = (_Row(code, store, params, scale, bias, vectors) for vectors in (1, _VECTORS_AT_ONCE))
    results = columns.sums // across.pool * params.channels
    for index in code.range(0, rows.sums // down.pool):
        sums, out = source + index * down.pool * down.step, target + index * down.out_step
        if store.pool_op:
            row.pool(sums, out, results, across.pool)
        else:
            row.copy(sums, out, wide.copy_packed(sums, out, results), results)
    code.finish()


class _Row:
    """Whole vectors are read and written in the buffer, past a row's end; nothing is written past out's."""

    def __init__(
        self, code: Code, store: Store, params: Params[Value], scale: Value, bias: Value, vectors: int
    ) -> None:
        self._code, self._store, self._params = code, store, params
        self._lane_type = real_of(store.sum_type)
        self._lanes = vectors * code.lanes(self._lane_type)
        scaled_type = self._lane_type if store.renormalize else store.sum_type
        self._pooled_type = self._lane_type if store.activation else scaled_type
        self._scale, self._bias = (
            [part[0] for part in self._read(at, scaled_type, 1)] for at in (scale, bias)
        )
        # A power of two changes no digit, and keeps the total of a window finite.
        self._shrink = 1 / params.window_ceiling.to(self._lane_type) if store.pool_op == "mean" else 1

    def copy_packed(self, sums: Value, out: Value, results: Value) -> Value:
        """Finishes whole vectors, if the results are adjacent. Tells how many those hold."""
        size = ITEMSIZE[self._store.out_type]
        count = (self._params.channel_out_step == size).select(results & -self._lanes, 0)
        for start in self._starts(count):
            (out + start * size).store(self._elements(self._activated(sums, start)))
        return count

    def copy(self, sums: Value, out: Value, first: Value, results: Value) -> None:
        for start in self._code.range(first, results, self._lanes):
            self._write(self._activated(sums, start), out, start, results)

    def pool(self, sums: Value, out: Value, results: Value, width: Value) -> None:
        """Pools in place: a window's vectors into one; its lanes by pairs, while they are even; the rest."""
        code, params, size = self._code, self._params, ITEMSIZE[self._pooled_type]
        left = code.variable(width // params.window_span)
        for start in self._starts(results * left.value):
            self._keep(sums, start, self._pooled(self._window_vectors(sums, start)))
        with code.loop(lambda: (left.value & 1) == 0):
            left.value >>= 1
            for start in self._starts(results * left.value):
                parts = self._read(sums + 2 * start * size, self._pooled_type, 2 * self._lanes)
                self._keep(sums, start, [self._paired(*separated(part, 2)) for part in parts])
        for start in self._starts(results):
            with code.when(left.value > 1):
                self._keep(sums, start, self._pooled(self._window_lanes(sums, start, results, left.value)))
            parts = self._read(sums + start * size, self._pooled_type, self._lanes)
            if self._store.pool_op == "mean":
                count = (params.window_vectors * width // params.window_span).to(self._lane_type)
                parts = [part / (count * self._shrink) for part in parts]
            self._write(parts, out, start, results)

    def _window_vectors(self, sums: Value, start: Value) -> Iterator[Parts]:
        params = self._params
        for index in self._code.range(0, params.window_vectors):
            parts = self._activated(sums + (params.window + index * WORD).load(), start * params.window_span)
            yield [part * self._shrink for part in parts] if self._store.pool_op == "mean" else parts

    def _window_lanes(self, sums: Value, start: Value, results: Value, width: Value) -> Iterator[Parts]:
        """The first value of each window from `start` on, then the second, and so on."""
        dtype, size = self._pooled_type, ITEMSIZE[self._pooled_type]
        windows = [sums + (start + lane).min(results - 1) * width * size for lane in range(self._lanes)]
        for index in self._code.range(0, width):
            yield separated(gather([window + index * size for window in windows], dtype), part_count(dtype))

    def _keep(self, sums: Value, start: Value, parts: Parts) -> None:
        (sums + start * ITEMSIZE[self._pooled_type]).store(interleaved(parts))

    def _starts(self, count: Value) -> Iterator[Value]:
        return self._code.range(0, count, self._lanes)

    def _read(self, address: Value, dtype: str, count: int) -> Parts:
        return separated(address.load(self._lane_type, count * part_count(dtype)), part_count(dtype))

    def _activated(self, sums: Value, start: Value) -> Parts:
        store = self._store
        parts = self._read(sums + start * ITEMSIZE[store.sum_type], store.sum_type, self._lanes)
        if store.renormalize:
            parts = [parts[0] / parts[1]]
        if store.affine:
            parts = _scaled(parts, self._scale, self._bias)
        if store.activation == "relu":
            return [(parts[0] < 0).select(0, parts[0])]
        if store.activation == "abs":
            return [abs(parts[0]) if len(parts) == 1 else _modulus(*parts)]
        return parts

    def _paired(self, a: Value, b: Value) -> Value:
        if self._store.pool_op == "mean":
            return a + b
        return (a != a).select(a, a.max(b))

    def _pooled(self, loop: Iterable[Parts]) -> Parts:
        """The maximum or the total of what a run-time loop yields."""
        zero = self._code.constant(0, self._lane_type, self._lanes)
        if self._store.pool_op == "mean":
            totals = [CompensatedSum(zero) for _ in range(part_count(self._pooled_type))]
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
        if len(parts) < part_count(store.out_type):
            parts = [*parts, self._code.constant(0, self._lane_type, self._lanes)]
        return narrowed(interleaved(parts), store.out_type, store.rounding)

    def _write(self, parts: Parts, out: Value, start: Value, results: Value) -> None:
        code, store, step = self._code, self._store, self._params.channel_out_step
        size, count = ITEMSIZE[store.out_type], part_count(store.out_type)
        elements = self._elements(parts)
        for is_whole in code.branches(start + self._lanes <= results):
            if is_whole:
                self._write_vector(elements, out + start * step, step)
                continue
            spilled = code.stack(self._lanes * size)
            spilled.store(elements)
            for lane in code.range(0, results - start):
                (out + (start + lane) * step).store((spilled + lane * size).load(elements.dtype, count))

    def _write_vector(self, elements: Value, first: Value, step: Value) -> None:
        count = elements.lanes // self._lanes
        for is_packed in self._code.branches(step == ITEMSIZE[self._store.out_type]):
            if is_packed:
                first.store(elements)
                continue
            for lane in range(self._lanes):
                (first + lane * step).store(elements.shuffled(range(lane * count, (lane + 1) * count)))


def _scaled(parts: Parts, scale: Parts, bias: Parts) -> Parts:
    if len(parts) == 1:
        return [bias[0].plus_product(parts[0], scale[0])]
    real, imaginary = parts
    return [
        bias[0].plus_product(real, scale[0]).plus_product(imaginary, -scale[1]),
        bias[1].plus_product(imaginary, scale[0]).plus_product(real, scale[1]),
    ]


def _modulus(real: Value, imaginary: Value) -> Value:
    """|real + i imaginary|, without squaring either: that could overflow or underflow."""
    a, b = abs(real), abs(imaginary)
    large, small = a.max(b), b.min(a)
    ratio = (large == small).select(1, small / large)
    is_infinite = (a == inf) | (b == inf)  # even beside a NaN
    return is_infinite.select(inf, large * (ratio * ratio + 1).intrinsic("sqrt"))
