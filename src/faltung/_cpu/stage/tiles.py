"""A stage a tile at a time, with all its buffers in a core's cache.

    arrays --load--> sources --pass--> ... --pass--> sums --store--> arrays

Each pass is a small problem for the direct method's driver. Filters that begin alike share first passes.
"""

from collections.abc import Iterator, Sequence
from functools import reduce
from math import prod
from operator import add, mul
from typing import Generic, NamedTuple, TypeVar

from faltung._core.axis import Axis, packed_steps, round_up, simplified
from faltung._core.dtypes import ITEMSIZE
from faltung._core.method import Bid, Program
from faltung._core.problem import Problem, Values
from faltung._core.stage import Sum
from faltung._cpu import cost, direct, jit
from faltung._cpu.builder import CACHE_LINE, WORD, Code, Value
from faltung._cpu.dims import TileDim, grown, padded_pitch
from faltung._cpu.driver import emit_driver
from faltung._cpu.stage.frame import Frame
from faltung._cpu.stage.rows import Formula, Rows
from faltung._cpu.sums import BLOCK_ROWS, Block
from faltung._cpu.tiling import MOST_TILE_WORK

T = TypeVar("T")

# Of all a tile's buffers together.
_TILE_BYTES, _MOST_BYTES = 768 << 10, 8 << 20
# A small stage is still cut up for threads to share.
_TILES_TO_SHARE, _LEAST_RESULTS = 64, 1 << 13
# Starting on a new row costs about as much as this many more elements of it.
_ROW_START = 512


class _Pass(NamedTuple, Generic[T]):
    params: T  # -> the driver's
    source: T  # offsets into scratch
    target: T


class _Step(NamedTuple):
    """From a source toward a sum: the taps along some axes."""

    axes: tuple[int, ...]
    firsts: tuple[int, ...]
    taps: tuple[int, ...]
    weights: int | None  # None if it only skips samples


def _steps(own: Sum) -> list[_Step]:
    every, factors = tuple(range(len(own.taps))), own.factors
    if factors is None:
        return [_Step(every, own.firsts, own.taps, own.weights[0])]
    return [_Step((axis,), (own.firsts[axis],), (own.taps[axis],), factors.get(axis)) for axis in every]


class _Layout:
    def __init__(self, frame: Frame) -> None:
        stage = frame.stage
        self._frame, self._size = frame, ITEMSIZE[stage.acc_dtype] * frame.channels
        self.sizes = self._tile()
        self._patch = [size + axis.taps - 1 for size, axis in zip(self.sizes, stage.axes, strict=True)]
        pitch = padded_pitch(self._patch[-1] * self._size)
        self._steps = [*(step * pitch for step in packed_steps(self._patch[:-1])), self._size]
        self._buffer_bytes = prod(self._patch[:-1]) * pitch * bool(stage.sums)
        self._first = round_up(self._patch[-1] * frame.channels * WORD * bool(stage.sums), CACHE_LINE)
        self._buffers = len(stage.sources)
        self._spare: list[int] = []
        self.passes: list[tuple[Problem, int, int, int]] = []  # with its weights, source and target
        self._sums: dict[str, int] = {}
        for number in range(len(stage.sources)):
            paths = {own.name: _steps(own) for own in stage.sums if stage.source_of(own) == number}
            self._descend(paths, number, 0, self._patch)

    @property
    def scratch_bytes(self) -> int:
        return self._at(self._buffers)

    def _at(self, buffer: int) -> int:
        return self._first + buffer * self._buffer_bytes

    def _tile(self) -> list[int]:
        stage, host = self._frame.stage, jit.host()
        block = max(Block(host.vector_bytes, host.registers, 0).wide_bytes // self._size, 1)
        units = [1] * (len(stage.axes) - 2) + [BLOCK_ROWS, block]
        smallest = [TileDim.smallest(axis, unit, 1) for axis, unit in zip(stage.axes, units, strict=True)]
        buffers = max(len(stage.sources), len(stage.sums)) + 2
        most = max(stage.size // _TILES_TO_SHARE, _LEAST_RESULTS) // self._frame.channels
        starts = [0.0] * (len(units) - 1) + [_ROW_START / self._frame.channels]
        summed = range(1, len(units))
        return [
            dim.sums
            for dim in grown(smallest, starts, summed, _TILE_BYTES // buffers // self._size, most, None)
        ]

    def _descend(
        self,
        paths: dict[str, list[_Step]],
        buffer: int,
        offset: int,
        lengths: Sequence[int],
        owns: bool = True,
    ) -> None:
        """Takes the samples at `offset` in a buffer along the paths. It frees a buffer that it `owns`."""
        branches: dict[_Step, dict[str, list[_Step]]] = {}
        for name, path in paths.items():
            if path:
                branches.setdefault(path[0], {})[name] = path[1:]
            else:
                self._sums[name], owns = self._at(buffer) + offset, False
        for number, (step, rest) in enumerate(branches.items(), 1):
            start = offset + sum(
                first * self._steps[axis] for axis, first in zip(step.axes, step.firsts, strict=True)
            )
            after = [self.sizes[axis] if axis in step.axes else length for axis, length in enumerate(lengths)]
            is_last = owns and number == len(branches)
            if step.weights is None:
                self._descend(rest, buffer, start, after, is_last)
                owns &= not any(self._at(buffer) <= self._sums[name] < self._at(buffer + 1) for name in rest)
                continue
            target = self._spare.pop() if self._spare else self._buffers
            self._buffers = max(self._buffers, target + 1)
            self.passes.append(
                (self._problem(step, after), step.weights, self._at(buffer) + start, self._at(target))
            )
            self._spare += [buffer] * is_last
            self._descend(rest, target, 0, after)

    def _problem(self, step: _Step, outputs: Sequence[int]) -> Problem:
        dtype, channels = self._frame.stage.acc_dtype, self._frame.channels
        taps = [dict(zip(step.axes, step.taps, strict=True)).get(axis, 1) for axis in range(len(outputs))]
        axes = [
            Axis(
                count + own - 1,
                count,
                own,
                x_step=size // ITEMSIZE[dtype],
                out_step=size // ITEMSIZE[dtype],
                tap_step=apart,
            )
            for count, own, size, apart in zip(outputs, taps, self._steps, packed_steps(taps), strict=True)
        ]
        return Problem(
            simplified([*axes, Axis(channels, channels, x_step=1, out_step=1)]), dtype, dtype, dtype, dtype
        )

    def seconds(self) -> float:
        frame, stage = self._frame, self._frame.stage
        each = prod(self.sizes[:-1]) * frame.storing(self.sizes[-1])
        each += prod(self._patch[:-1]) * frame.loading(self._patch[-1]) if stage.sums else 0
        each += sum(cost.in_cache(direct.tiling_of(problem)) for problem, *_ in self.passes)
        tiles = prod(-(-axis.outputs // size) for axis, size in zip(stage.axes, self.sizes, strict=True))
        return frame.seconds(tiles, each)

    def bind(self, seconds: float, values: Values) -> Program:
        stage = self._frame.stage
        programs = [
            direct.cached_bid(problem).bind(Values((values.weights[place],)))
            for problem, place, *_ in self.passes
        ]
        params = [program.params for program in programs]  # type: ignore[attr-defined]
        passes = [_Pass(own, *each[2:]) for own, each in zip(params, self.passes, strict=True)]
        own = [
            *self._steps[:-1],
            *map(self._at, range(len(stage.sources))),
            *(self._sums[each.name] for each in stage.sums),
        ]
        own += (
            jit.routine(emit_driver) if passes else 0,
            len(passes),
            *(field for each in passes for field in each),
        )
        routine = jit.routine(emit_tiles, self._frame.formula)
        return self._frame.program(routine, self.sizes, self.scratch_bytes, own, seconds, programs)


def bids(frame: Frame) -> Iterator[Bid]:
    if frame.stage.has_extrema:
        return
    layout = _Layout(frame)
    work = sum(problem.sums * problem.taps for problem, *_ in layout.passes) * ITEMSIZE[frame.stage.acc_dtype]
    if layout.scratch_bytes <= _MOST_BYTES and work <= MOST_TILE_WORK:
        shape = " x ".join(str(size) for size in layout.sizes if size > 1) or "1"
        yield frame.bid(layout.seconds(), "stage", f"tile {shape}", layout.bind)


def emit_tiles(code: Code, formula: Formula) -> None:
    rows = Rows(code, formula)
    counts = formula.rank - 1, len(formula.sources), len(formula.sums), 2
    fields = iter([(rows.own + index * WORD).load() for index in range(sum(counts))])
    steps, sources, sums, (driver, pass_count) = ([next(fields) for _ in range(count)] for count in counts)
    passes = rows.own + sum(counts) * WORD

    def each_row(
        lengths: Sequence[Value], places: Sequence[Value] = ()
    ) -> Iterator[tuple[list[Value], Value]]:
        """Its first result, and its offset in scratch."""
        if len(places) == len(lengths):
            yield list(map(add, firsts, places)), reduce(add, map(mul, places, steps), scratch)
            return
        for place in code.range(0, lengths[len(places)]):
            yield from each_row(lengths, [*places, place])

    *outer, across = rows.axes
    for scratch, regular in rows.tiles():
        # The last tile along an axis overlaps the one before, so that all have the passes' shapes.
        firsts = [first.min(axis.outputs - axis.size) for first, axis in zip(regular, rows.axes, strict=True)]
        if formula.sums:
            rows.begin_columns(firsts[-1], across.size)
            for results, row in each_row([axis.size + axis.halo for axis in outer]):
                rows.load(results, [row + source for source in sources])
            for number in code.range(0, pass_count):
                own = passes.record(_Pass, number)
                rows.check(driver.call(own.params, scratch + own.source, scratch + own.target, 0))
        for results, row in each_row([axis.size for axis in outer]):
            rows.store([*results, firsts[-1]], across.size, [row + each for each in sums])
