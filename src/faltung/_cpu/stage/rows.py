"""The load and store steps of a stage, a row at a time, in a routine being written.

A routine takes a table (`StageParams`, each `StageAxis`, each array's steps, and then the method's own), and
the call's arguments: each array's address, and then each number.
"""

from collections.abc import Iterator, Sequence
from functools import reduce
from operator import add
from typing import Generic, NamedTuple, TypeVar

from faltung._core.axis import BOUNDARIES
from faltung._core.dtypes import ITEMSIZE
from faltung._core.expression import Expression
from faltung._core.stage import Source
from faltung._cpu import parallel
from faltung._cpu.builder import CACHE_LINE, WORD, Code, Value
from faltung._cpu.driver import DONE, OUT_OF_MEMORY
from faltung._cpu.load import sample_index
from faltung._cpu.row import Row, evaluate_row

T = TypeVar("T")

# The processor does not foresee the next of a tile's short rows.
_ROWS_AHEAD = 2


class Formula(NamedTuple):
    """What is compiled of a stage."""

    rank: int
    acc_dtype: str
    inputs: tuple[str, ...]
    constants: tuple[str, ...]  # the inputs that have a single element, which is broadcast like a number
    numbers: tuple[str, ...]
    sources: tuple[Source, ...]
    sums: tuple[str, ...]
    results: tuple[Expression, ...]


class StageParams(NamedTuple, Generic[T]):
    tiles: T
    channels: T
    scratch_bytes: T  # a worker's, which begins with an index for each element of a row of samples


class StageAxis(NamedTuple, Generic[T]):
    length: T
    outputs: T
    halo: T
    left: T
    boundary: T
    size: T  # of a tile
    tiles: T


class Rows:
    def __init__(self, code: Code, formula: Formula) -> None:
        self._code, self._formula, self._size = code, formula, ITEMSIZE[formula.acc_dtype]
        table, arguments, _, self._worker = code.arguments(4)
        rank, count = formula.rank, len(formula.inputs) + len(formula.results)
        self.params = table.record(StageParams)
        axes = table + len(StageParams._fields) * WORD
        self.axes: list[StageAxis[Value]] = [axes.record(StageAxis, index) for index in range(rank)]
        self._steps = axes + rank * len(StageAxis._fields) * WORD
        self.own = self._steps + count * rank * WORD
        self._arguments = arguments
        self._numbers = {
            name: arguments + (count + index) * WORD for index, name in enumerate(formula.numbers)
        }
        for name in formula.constants:
            self._numbers[name] = (arguments + formula.inputs.index(name) * WORD).load()

    def tiles(self) -> Iterator[tuple[Value, list[Value]]]:
        """This worker's scratch memory, and the first result of each of its tiles. It ends the routine."""
        code = self._code
        memory = code.c_call("malloc", self.params.scratch_bytes + CACHE_LINE)
        self._status = code.variable((memory == 0).select(OUT_OF_MEMORY, DONE))
        self._places = (memory + CACHE_LINE) & -CACHE_LINE
        with code.when(memory != 0):
            for number in parallel.tasks(self._worker, self.params.tiles):
                firsts: list[Value] = []
                for axis in reversed(self.axes):
                    firsts.insert(0, number % axis.tiles * axis.size)
                    number //= axis.tiles
                yield self._places, firsts
            code.c_call("free", memory)
        code.finish(self._status.value)

    def check(self, status: Value) -> None:
        """Of a routine that this one has called."""
        self._status.value |= status

    def begin_columns(self, first: Value, results: Value) -> None:
        """Before the rows of samples for these results are loaded."""
        code, across, channels = self._code, self.axes[-1], self.params.channels
        self._start, positions = first - across.left, results + across.halo
        begin = (-self._start).max(0).min(positions)
        end = (across.length - self._start).max(begin).min(positions)
        self._begin, self._end, self._count = begin * channels, end * channels, positions * channels
        is_mirror, is_reflect = (across.boundary == BOUNDARIES.index(each) for each in ("mirror", "reflect"))
        self._unrepeated = is_mirror.to("int64")  # "mirror" leaves out the sample at the edge
        # Whether each margin is empty, or can be copied backwards from the loaded row, in whole vectors.
        self._is_reflected = (channels == 1) & (is_mirror | is_reflect)
        for margin in begin, positions - end:
            is_long = margin >= code.lanes(self._formula.acc_dtype)
            self._is_reflected &= (margin == 0) | (is_long & (margin + self._unrepeated <= end - begin))
        for number in code.range(0, self._is_reflected.select(0, positions - (end - begin))):
            position = number + (number < begin).select(0, end - begin)
            index = sample_index(across, self._start + position)  # type: ignore[arg-type]
            for channel in code.range(0, channels):
                (self._places + (position * channels + channel) * WORD).store(index * channels + channel)

    def load(self, results: Sequence[Value], targets: Sequence[Value]) -> None:
        """Each source's row, of the first samples of the windows of `results`. They may pass the last."""
        code, formula = self._code, self._formula
        pairs = zip(self.axes, results, strict=False)
        indices = [sample_index(axis, result - axis.left) for axis, result in pairs]  # type: ignore[arg-type]
        is_outside = reduce(lambda a, b: a | b, (index < 0 for index in indices))
        rows = {name: self._row(number, indices) for number, name in enumerate(formula.inputs)}
        # What lies inside, the left margin, and the right margin.
        for part in code.range(0, self._is_reflected.select(1, 3)):
            low = (part == 0).select(self._begin, (part == 1).select(0, self._end))
            count = (part == 0).select(self._end, (part == 1).select(self._begin, self._count)) - low
            places = (part == 0).select(0, self._places + low * WORD)
            outputs = [Row(target + low * self._size, code.constant(self._size)) for target in targets]
            is_cval = is_outside | ((part != 0) & (self.axes[-1].boundary == BOUNDARIES.index("constant")))
            for fills in code.branches(is_cval):
                if fills:
                    self._fill(outputs, count)
                    continue
                skipped = (part == 0).select(self._start * self.params.channels + low, 0)
                inputs = {
                    name: row._replace(first=row.first + skipped * row.step) for name, row in rows.items()
                }
                evaluate_row(
                    [each.samples for each in formula.sources], inputs, self._numbers, outputs, count, places
                )
        with code.when(self._is_reflected):
            for target in targets:
                self._reflect(target)

    def store(self, first: Sequence[Value], results: Value, sums: Sequence[Value]) -> None:
        """So many results from `first` on, from each sum's row."""
        formula, channels = self._formula, self.params.channels
        indices = [*first[:-1], first[-1] * channels]
        rows = [self._row(number, indices) for number in range(len(formula.inputs) + len(formula.results))]
        inputs = dict(zip(formula.inputs, rows, strict=False))
        inputs |= {
            name: Row(row, self._code.constant(self._size))
            for name, row in zip(formula.sums, sums, strict=True)
        }
        evaluate_row(formula.results, inputs, self._numbers, rows[len(formula.inputs) :], results * channels)

    def _row(self, array: int, indices: Sequence[Value]) -> Row:
        rank = self._formula.rank
        steps = [(self._steps + (array * rank + axis) * WORD).load() for axis in range(rank)]
        offsets = (index * step for index, step in zip(indices, steps, strict=False))
        return Row(
            reduce(add, offsets, (self._arguments + array * WORD).load()), steps[-1], steps[-2] * _ROWS_AHEAD
        )

    def _reflect(self, row: Value) -> None:
        code, dtype = self._code, self._formula.acc_dtype
        lanes = code.lanes(dtype)
        for first, count, edge in (
            (0, self._begin, 2 * self._begin + self._unrepeated),
            (self._end, self._count - self._end, 2 * self._end - self._unrepeated),
        ):
            for start in code.covering(count, lanes):
                samples = (row + (edge - (start + first) - lanes) * self._size).load(dtype, lanes)
                (row + (start + first) * self._size).store(samples.shuffled(reversed(range(lanes))))

    def _fill(self, rows: Sequence[Row], count: Value) -> None:
        code, dtype = self._code, self._formula.acc_dtype
        cvals = [self._numbers[each.cval].load(dtype) for each in self._formula.sources]
        for start, lanes in code.vectors(count, (code.lanes(dtype), 1)):
            for row, cval in zip(rows, cvals, strict=True):
                (row.first + start * self._size).store(code.matched(cval, lanes=lanes)[0])
