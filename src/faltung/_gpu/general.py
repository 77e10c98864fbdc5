"""The kernel that takes every problem, at a price: see `cuda/general.cuh`."""

from collections.abc import Iterator

from faltung._core.method import Bid, Program
from faltung._core.problem import Problem, Values
from faltung._gpu import cost
from faltung._gpu.arguments import Arguments, problem_config
from faltung._gpu.card import Card
from faltung._gpu.source import Kernel

_THREADS = 128
_MOST_BLOCKS = 1 << 20


def bids(problem: Problem, card: Card) -> Iterator[Bid]:
    if problem.separable:
        return
    limits = card.limits
    line = next((axis.taps for axis in reversed(problem.axes) if axis.taps > 1), 1)
    shareable = problem.pool if problem.pool > 1 else line
    scarce = problem.outputs < limits.multiprocessors * limits.threads_per_multiprocessor
    lanes = cost.WARP if shareable >= cost.WARP * (1 if scarce else 4) else 1
    results = problem.outputs
    blocks = -(-results * lanes // _THREADS)
    sums = problem.pool / lanes
    per_tap = 20 + cost.parts_per_tap(problem) * 2 * limits.float64_slowdown
    work = cost.Work(
        blocks,
        _THREADS,
        instructions=60 * len(problem.axes) + sums * (40 + problem.taps * per_tap),
        cache_traffic=_THREADS * (sums + 1) * cost.moved(problem.x_dtype, problem.axes[-1].x_step),
        memory_traffic=cost.compulsory_traffic(problem),
        waits=1 + sums * problem.taps / 8,
    )

    def bind(values: Values) -> Program:
        config = {**problem_config(problem), "threads": _THREADS, "lanes_per_result": lanes}
        (compiled,) = card.compile(Kernel("general", config, (_THREADS,)))
        arguments = Arguments(problem, values, card)
        rest = arguments.problem, arguments.weights, results
        return arguments.program(compiled.prepared(min(blocks, _MOST_BLOCKS), ..., ..., *rest))

    yield Bid(cost.seconds(work, limits), "direct", "general", "general kernel, without tiles", bind)
