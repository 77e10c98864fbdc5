"""A tile's way from x into a worker's buffers, and from those to out, a slice at a time.

Only the samples within its *extents* are loaded. The rest are padding, which stays zero from tile to tile.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from operator import add

from faltung._core.dtypes import ITEMSIZE
from faltung._cpu.builder import WORD, Value
from faltung._cpu.elements import interleaved, separated
from faltung._cpu.fft.part import Range, box
from faltung._cpu.fft.records import RANK, Call, DimSteps, Extent, FftParams, Variant
from faltung._cpu.fft.team import SLICE_UNIT, Slice, Team
from faltung._cpu.records import Params, Span, TileAxis
from faltung._cpu.tile import Tile

EXTENTS_BYTES = RANK * len(Extent._fields) * WORD


class Staging:
    """`extents` is the address of the last tile's, until `load` makes them this one's."""

    def __init__(self, variant: Variant, *arguments: Value) -> None:
        self._variant, self._arguments, self._code = variant, arguments, arguments[0].code
        call, self._scratch, self._extents, *self._where = arguments  # x, out, and the tile's number
        self._call = call.record(Call)
        self._params = self._call.params.record(FftParams)
        self._dims = [self._params.dim_steps.record(DimSteps, index) for index in range(RANK)]

    def forget(self) -> None:
        """What the buffer holds."""
        for index in range(RANK):
            self._extents.put_record(Extent(-1, 0), index)

    def load(self, team: Team) -> tuple[Value, Value]:
        """Gives the first and the end of the flat indices that the extents span."""
        code, params, variant = self._code, self._params, self._variant
        tile, is_stale = Tile(self._call.loader, self._scratch, *self._where), code.flag()
        first, last, count = code.variable(0), code.variable(0), code.variable(1)
        for index, (dim, (axis, span)) in enumerate(zip(self._dims, inner_axes(tile), strict=True)):
            begin, end = _extent(dim, axis, span)
            old = self._extents.record(Extent, index)
            is_stale.value |= (old.begin < begin) | (old.end > end)
            self._extents.put_record(Extent(begin, end), index)
            first.value += begin * dim.sample_step
            last.value += (end - 1) * dim.sample_step
            count.value *= end - begin
        with code.when(is_stale.value & (count.value < params.sample_count)):
            size = params.sample_count * (variant.parts * ITEMSIZE[variant.real])
            team.clear(self._scratch + params.staged, size)
        self._share(team, Staging._load)
        if variant.unpacks:
            self._share(team, Staging._unpack)
        ends = first.value & -SLICE_UNIT, (last.value + SLICE_UNIT) & -SLICE_UNIT
        return (count.value == 0).select(0, ends[0]), (count.value == 0).select(0, ends[1])

    def join(self, team: Team) -> None:
        self._share(team, Staging._join)

    def store(self, team: Team) -> None:
        """And masks the results. Pooling writes past a row's end, and so is not shared."""
        slices = (self._call.storer.record(Params).window_ceiling == 1).select(team.slices, 1)
        self._share(Team(team.callback, slices), Staging._store)

    def samples(self, plane: Value | int) -> Value:
        params, size = self._params, ITEMSIZE[self._variant.sample_dtype]
        return self._scratch + params.samples + params.sample_count * plane * size

    def _share(self, team: Team, method: Callable[["Staging", Slice], None]) -> None:
        team.share(
            method.__name__,
            lambda share, *arguments: method(Staging(self._variant, *arguments), share),
            *self._arguments,
        )

    def _tile(self, mover: Value, share: Slice) -> Tile:
        tables = self._params.slice_tables + share.number * self._params.slice_table_bytes
        return Tile(mover, self._scratch + tables, *self._where)

    def _load(self, share: Slice) -> None:
        """A circular row goes in two pieces, which need no boundary."""
        code, tile = self._code, self._tile(self._call.loader, share)
        code.mark_cold()
        axes = inner_axes(tile)
        *outer, (begin, end) = box(self._dims, [self._extents.record(Extent, n) for n in range(RANK)], share)
        (across, span), column = axes[-1], code.variable(begin)
        with code.loop(lambda: column.value < end):
            sample = (span.first - across.left + column.value) % across.length
            room = (sample < 0).select(0, across.length) - sample
            is_circular, start = self._dims[-1].is_circular != 0, column.value
            column.value = is_circular.select(start + room, end).min(end)
            ranges = [*outer, (start, column.value)]
            spans = [
                Span(own.first + a, b - a - axis.halo)
                for (axis, own), (a, b) in zip(axes, ranges, strict=True)
            ]
            spans[-1] = spans[-1]._replace(
                first=is_circular.select(across.length - room + across.left, spans[-1].first)
            )
            _narrow(tile, spans)
            tile.load(self._scratch + self._params.staged + _offset(axes, ranges, "step"))

    def _store(self, share: Slice) -> None:
        tile = self._tile(self._call.storer, share)
        axes = inner_axes(tile)
        ranges = box(self._dims, [(0, span.sums) for _, span in axes], share)
        _narrow(tile, [Span(own.first + a, b - a) for (_, own), (a, b) in zip(axes, ranges, strict=True)])
        tile.out += _offset(axes, ranges, "out_step")
        tile.store(self._scratch + self._params.sums + _offset(axes, ranges, "step"))
        tile.finish_results()

    def _unpack(self, share: Slice) -> None:
        variant, staged = self._variant, self._scratch + self._params.staged
        lanes = self._code.lanes(variant.real)
        for start in self._code.range(*share.of(0, self._params.sample_count), lanes):
            at = staged + start * (variant.parts * ITEMSIZE[variant.real])
            for part, values in enumerate(
                separated(at.load(variant.real, variant.parts * lanes), variant.parts)
            ):
                (self.samples(part) + start * ITEMSIZE[variant.sample_dtype]).store(
                    values.to(variant.sample_dtype)
                )

    def _join(self, share: Slice) -> None:
        params, real, count = self._params, self._variant.real, self._variant.parts
        planar, sums, size = self._scratch + params.planar, self._scratch + params.sums, ITEMSIZE[real]
        lanes = self._code.lanes(real)
        for start in self._code.range(*share.of(0, params.sum_count), lanes):
            parts = [planar + (params.sum_count * part + start) * size for part in range(count)]
            (sums + start * count * size).store(interleaved([each.load(real, lanes) for each in parts]))


def inner_axes(tile: Tile) -> list[tuple[TileAxis[Value], Span[Value]]]:
    return [tile.axis(tile.params.rank - RANK + index) for index in range(RANK)]


def _extent(dim: DimSteps[Value], axis: TileAxis[Value], span: Span[Value]) -> tuple[Value, Value]:
    end = (dim.is_circular != 0).select(dim.points, span.sums + axis.halo)
    before, is_padded = axis.left - span.first, dim.pads_with_zeros != 0
    begin = is_padded.select(before, 0).max(0).min(end)
    return begin, is_padded.select(before + axis.length, end).max(begin).min(end)


def _narrow(tile: Tile, spans: Sequence[Span[Value]]) -> None:
    for index, span in enumerate(spans):
        tile.scratch.put_record(span, tile.params.rank - RANK + index)


def _offset(axes: Sequence[tuple[TileAxis[Value], Span[Value]]], ranges: Sequence[Range], step: str) -> Value:
    """Of the ranges' corner."""
    return reduce(
        add, (getattr(axis, step) * begin for (axis, _), (begin, _) in zip(axes, ranges, strict=True))
    )
