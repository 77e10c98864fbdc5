"""An expression over packed arrays, on all threads: NumPy takes longer over one than a small filter does."""

from collections.abc import Iterator

from faltung._core.dtypes import ITEMSIZE
from faltung._core.expression import Expression
from faltung._core.method import Addresses, Bid, Context
from faltung._core.problem import Elementwise
from faltung._core.threads import run_on, worker_count
from faltung._cpu import jit
from faltung._cpu.builder import Code, Value
from faltung._cpu.expression import evaluate

_LANES = 32
_ELEMENTS_PER_STEP = 1 << 18
_SECONDS_PER_BYTE = 1e-10


def bids(problem: Elementwise) -> Iterator[Bid]:
    expression, count = problem.expression, problem.count
    arrays, steps = {**expression.inputs, "out": expression.dtype}, count // _ELEMENTS_PER_STEP
    if not steps or not set(arrays.values()) <= {"bool", "float32", "float64"}:
        return

    def run(addresses: Addresses, context: Context) -> None:
        routine, numbers = jit.routine(_emit, expression), iter(range(steps))

        def step() -> bool:
            if (number := next(numbers, None)) is not None:
                start, end = number * count // steps, (number + 1) * count // steps
                jit.call(
                    routine, end - start, *(addresses[n] + start * ITEMSIZE[t] for n, t in arrays.items())
                )
            return number is not None

        run_on(min(worker_count(context.workers), steps), step)

    seconds = count * sum(ITEMSIZE[dtype] for dtype in arrays.values()) * _SECONDS_PER_BYTE
    yield Bid(seconds, "direct", "elementwise", "one pass", lambda values: run)


def _emit(code: Code, expression: Expression) -> None:
    count, *sources, target = code.arguments(len(expression.inputs) + 2)

    def load(at: Value, dtype: str) -> Value:
        return at.load("uint8", _LANES) != 0 if dtype == "bool" else at.load(dtype, _LANES)

    for start in code.covering(count, _LANES):
        pairs = zip(expression.inputs.items(), sources, strict=True)
        inputs = {name: [load(source + start * ITEMSIZE[dtype], dtype)] for (name, dtype), source in pairs}
        (result,) = evaluate(expression, inputs)
        (target + start * ITEMSIZE[expression.dtype]).store(
            result.to("uint8") if expression.dtype == "bool" else result
        )
    code.finish()
