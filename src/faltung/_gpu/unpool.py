"""The gradient of a max pool, in one pass: see `cuda/unpool.cuh`."""

from collections.abc import Iterator

from faltung._core.method import Bid, Program
from faltung._core.problem import Unpool, Values
from faltung._gpu import cost
from faltung._gpu.arguments import Arguments, Tiling, problem_config
from faltung._gpu.card import Card
from faltung._gpu.source import Kernel

_THREADS = 256
# The kernel gives each window to one thread, and numbers them with 32 bits.
_MOST_SUMS_PER_WINDOW = 64
_MOST_WINDOWS = 2**31 - 1
_POOLED_AXES = ("first", "second", "third")


def bids(unpool: Unpool, card: Card) -> Iterator[Bid]:
    problem = unpool.pooling
    pools = [(index, axis.pool) for index, axis in enumerate(problem.axes) if axis.pool > 1]
    if (
        len(pools) > len(_POOLED_AXES)
        or problem.pool > _MOST_SUMS_PER_WINDOW
        or problem.outputs > _MOST_WINDOWS
    ):
        return

    def bind(values: Values) -> Program:
        config = {**problem_config(problem), "threads": _THREADS, "relu": problem.epilogue is not None}
        for name, (index, pool) in zip(_POOLED_AXES, pools + [(-1, 1)] * 2, strict=False):
            config |= {f"{name}_axis": index, f"{name}_pool": pool}
        (compiled,) = card.compile(Kernel("unpool", config, (_THREADS,)))
        arguments = Arguments(problem, values, card)
        windows = Tiling.over(problem.axes, [axis.outputs for axis in problem.axes], [1] * len(problem.axes))
        queue = compiled.prepared(
            -(-windows.tiles // _THREADS), ..., ..., arguments.problem, windows.packed()
        )
        return arguments.program(queue, "g")

    seconds = 2 * cost.compulsory_traffic(problem) / card.limits.bandwidth
    yield Bid(seconds, "direct", "unpool", "a thread for each window", bind)
