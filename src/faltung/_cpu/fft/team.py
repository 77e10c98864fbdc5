"""Several threads at work on one large tile. The caller leads, and shares each step out in *slices*.

How a step is sliced follows from the tile alone, and the slices' results are combined in order. So the bits
are the same whether a team takes the tile or one thread does.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from faltung._cpu import jit, parallel
from faltung._cpu.builder import WORD, Code, Operand, Value
from faltung._cpu.fft.requests import ask

MOST_SLICES = 64
SLICE_UNIT = 32  # values: whole cache lines, and whole vectors of any width
_RESULT_WORDS = 2
_STEPS_PER_TILE = 4  # that take most of its time


class Slice(NamedTuple):
    number: Value
    slices: Value
    worker: Operand = 0  # in the job that shares the step out; or null, if there is none

    def of(self, first: Operand, end: Value, unit: Operand = SLICE_UNIT) -> tuple[Value, Value]:
        """Its share of a range, which may be empty."""
        length = ((end - first - 1) // (self.slices * unit) + 1) * unit
        begin = (first + self.number * length).min(end)
        return begin, (begin + length).min(end)


class Results(NamedTuple):
    """What each slice of a step gave."""

    address: Value
    slices: Value

    def each(self, *dtypes: str) -> Iterator[list[Value]]:
        for number in self.address.code.range(0, self.slices):
            first = self.address + number * (_RESULT_WORDS * WORD)
            yield [(first + index * WORD).load(dtype) for index, dtype in enumerate(dtypes)]

    def total(self, dtype: str = "int64") -> Value:
        total = self.address.code.variable(self.address.code.constant(0, dtype))
        for (result,) in self.each(dtype):
            total.value += result
        return total.value


class Team(NamedTuple):
    callback: Value  # through which the leader asks for help; or null, for a thread on its own
    slices: Value

    def share(self, name: str, step: Callable[..., Sequence[Value] | None], *arguments: Value) -> Results:
        """Runs `step(slice, *arguments)` for every slice. It is written once for each name in a routine.

        Once Python has said to stop, steps are skipped, and their results mean nothing.
        """
        code, given = self.slices.code, (self.slices, *arguments)
        frame = code.stack((len(given) + MOST_SLICES * _RESULT_WORDS) * WORD)
        for index, value in enumerate(given):
            (frame + index * WORD).store(value)

        def body(frame: Value, number: Value, worker: Value) -> None:
            slices, *values = ((frame + index * WORD).load(each.dtype) for index, each in enumerate(given))
            for index, result in enumerate(step(Slice(number, slices, worker), *values) or ()):
                (frame + (len(given) + number * _RESULT_WORDS + index) * WORD).store(result)

        is_alone = (self.callback == 0) | (self.slices == 1)
        for number in code.range(0, is_alone.select(self.slices, 0)):
            code.subroutine(name, body, frame, number, code.constant(0))
        with code.when(~is_alone):
            ask(self.callback, "help", code.address_of(name), frame, self.slices)
        return Results(frame + len(given) * WORD, self.slices)

    def clear(self, first: Value, size: Value) -> None:
        def step(share: Slice, first: Value, size: Value) -> None:
            begin, end = share.of(0, size, SLICE_UNIT * WORD)
            (first + begin).fill(0, end - begin)

        self.share("clear", step, first, size)


def give_help(arguments: Sequence[int], tile_seconds: float, workers: int | None) -> int:
    """Answers the request of that name."""
    step, frame, slices = arguments
    parallel.Parallel(jit.routine(_emit_slices), slices, tile_seconds / _STEPS_PER_TILE)(
        step, frame, slices, workers
    )
    return 1


def _emit_slices(code: Code) -> None:
    step, frame, slices, worker = code.arguments(4)
    for number in parallel.tasks(worker, slices):
        step.call(frame, number, worker)
    code.finish()
