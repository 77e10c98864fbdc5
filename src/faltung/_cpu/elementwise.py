"""An expression over packed arrays, on all threads: NumPy takes longer over one than a small filter does."""

from collections.abc import Iterator

import numpy as np

from faltung._arrays.numpy import address
from faltung._core.dtypes import ITEMSIZE
from faltung._core.expression import Expression
from faltung._core.method import Addresses, Bid, Context
from faltung._core.problem import Elementwise
from faltung._cpu import jit, parallel
from faltung._cpu.builder import WORD, Code, Value
from faltung._cpu.expression import evaluate

_LANES = 32
_LEAST_ELEMENTS = 1 << 18
_ELEMENTS_PER_TASK = 1 << 15
_SECONDS_PER_BYTE = 1e-10


def bids(problem: Elementwise) -> Iterator[Bid]:
    expression, count = problem.expression, problem.count
    dtypes = [*expression.inputs.values(), expression.dtype]
    if count < _LEAST_ELEMENTS or not set(dtypes) <= {"bool", "float32", "float64"}:
        return
    seconds = count * sum(ITEMSIZE[dtype] for dtype in dtypes) * _SECONDS_PER_BYTE

    def run(addresses: Addresses, context: Context) -> None:
        sources = np.array([addresses[name] for name in expression.inputs], np.int64)
        shared = parallel.Parallel(jit.routine(_emit, expression), count // _ELEMENTS_PER_TASK, seconds)
        shared(count, address(sources), addresses["out"], context.workers)

    yield Bid(seconds, "direct", "elementwise", "one pass", lambda values: run)


def _emit(code: Code, expression: Expression) -> None:
    count, table, target, worker = code.arguments(4)
    sources = [(table + index * WORD).load() for index in range(len(expression.inputs))]

    def load(at: Value, dtype: str) -> Value:
        return at.load("uint8", _LANES) != 0 if dtype == "bool" else at.load(dtype, _LANES)

    def starts() -> Iterator[Value]:
        """The last task takes in what is left over."""
        tasks = (count // _ELEMENTS_PER_TASK).max(1)
        for task in parallel.tasks(worker, tasks):
            first = task * _ELEMENTS_PER_TASK
            for start in code.covering((task == tasks - 1).select(count - first, _ELEMENTS_PER_TASK), _LANES):
                yield first + start

    for start in starts():
        pairs = zip(expression.inputs.items(), sources, strict=True)
        inputs = {name: [load(source + start * ITEMSIZE[dtype], dtype)] for (name, dtype), source in pairs}
        (result,) = evaluate(expression, inputs)
        (target + start * ITEMSIZE[expression.dtype]).store(
            result.to("uint8") if expression.dtype == "bool" else result
        )
    code.finish()
