"""One tile, in a routine being written: where it lies, how it is loaded from x and how it is stored to out.

The load and store steps are routines of their own that take a plane at a time. They are reached through
`Params`, so this code serves every type and rank.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias

from faltung._cpu.builder import Value
from faltung._cpu.load import first_position, sample_index
from faltung._cpu.records import Params, Span, TileAxis

ROWS_AHEAD = 4  # to prefetch: the processor does not foresee the next of a tile's short rows in out

# For one axis, how many planes there are along it, and how each cursor moves from one to the next.
Walk: TypeAlias = Callable[[Value, TileAxis[Value], Span[Value]], tuple[Value, Sequence[Value]]]


class Tile:
    def __init__(self, params_address: Value, scratch: Value, x: Value, out: Value, number: Value) -> None:
        code = self.code = params_address.code
        params = self.params = params_address.record(Params)
        self._params_address, self.scratch, self._x = params_address, scratch, x
        cursors = [code.variable(first) for first in (x, out, 0)]
        for index in code.range(0, params.rank):
            axis = params.axes.record(TileAxis, index)
            place = number // axis.tile_step % axis.tiles
            first, end = _cut(axis, place), _cut(axis, place + 1)
            scratch.put_record(Span(first, end - first), index)
            moves = [(first * axis.stride - axis.left) * axis.x_step, first // axis.pool * axis.out_step]
            moves += [first * axis.kernel_step]
            for cursor, move in zip(cursors, moves, strict=True):
                cursor.value += move
        self.corner, self.out, self.kernel = (cursor.value for cursor in cursors)

    def load(self, staged: Value) -> Value:
        """Stages the samples, and tells whether one of them exceeds the overflow bound."""
        code, params = self.code, self.params
        planes, may_overflow = code.variable(1), code.variable(0)
        for _, axis, span in self.axes(params.rank - 2):
            planes.value *= axis.components * (span.sums + axis.halo)
        for plane in code.range(0, planes.value):
            rest, source = code.variable(plane), code.variable(self._x)
            target, is_outside = code.variable(staged), code.flag()
            for _, axis, span in self.axes(params.rank - 2):
                positions = span.sums + axis.halo
                position, component = rest.value % positions, rest.value // positions % axis.components
                rest.value //= positions * axis.components
                index = sample_index(axis, first_position(axis, span, component) + position * axis.stride)
                is_outside.value |= index < 0
                source.value += index * axis.x_step
                target.value += component * axis.component_step + position * axis.step
            origin = is_outside.value.select(0, source.value)
            may_overflow.value |= params.load.call(self._params_address, self.scratch, origin, target.value)
        return may_overflow.value != 0

    def store(self, sums: Value) -> None:
        def walk(_: Value, axis: TileAxis[Value], span: Span[Value]) -> tuple[Value, Sequence[Value]]:
            return span.sums // axis.pool, (axis.step * axis.pool, axis.out_step)

        plane = self.code.variable(0)
        for cursors in self.planes(self.params.rank - 2, walk, sums, self.out):
            self.params.store.call(self._params_address, self.scratch, *cursors, plane.value)
            plane.value += 1

    def finish_results(self) -> None:
        """Once they are all in out."""

        def walk(_: Value, axis: TileAxis[Value], span: Span[Value]) -> tuple[Value, Sequence[Value]]:
            return span.sums // axis.pool, (axis.out_step,)

        params = self.params
        with self.code.when(params.finish_row != 0):
            axis, span = self.axis(params.rank - 1)
            count = span.sums // axis.pool * params.channels
            row_step = self.axis(params.rank - 2)[0].out_step
            for (row,) in self.planes(params.rank - 1, walk, self.out):
                params.finish_row.call(row, count, params.channel_out_step, params.finish_argument, row_step)

    def axis(self, index: Value) -> tuple[TileAxis[Value], Span[Value]]:
        return self.params.axes.record(TileAxis, index), self.scratch.record(Span, index)

    def axes(self, count: Value) -> Iterator[tuple[Value, TileAxis[Value], Span[Value]]]:
        """The first `count` axes, innermost first."""
        for back in self.code.range(0, count):
            index = count - 1 - back
            yield index, *self.axis(index)

    def planes(self, rank: Value, walk: Walk, *firsts: Value) -> Iterator[list[Value]]:
        """The cursors for each plane: a loop nest over the first `rank` axes."""
        code = self.code
        planes = code.variable(1)
        for axis in self.axes(rank):
            planes.value *= walk(*axis)[0]
        for plane in code.range(0, planes.value):
            rest, cursors = code.variable(plane), [code.variable(first) for first in firsts]
            for axis in self.axes(rank):
                count, steps = walk(*axis)
                for cursor, step in zip(cursors, steps, strict=True):
                    cursor.value += rest.value % count * step
                rest.value //= count
            yield [cursor.value for cursor in cursors]


def _cut(axis: TileAxis[Value], place: Value) -> Value:
    """The first sum of the tile at this place along the axis."""
    regular = (axis.first_cut + place * axis.cut_spacing).max(0).min(axis.last_cut)
    return (place == axis.tiles).select(axis.sums, regular)
