"""The gradient of a max pool, in one pass: see `cuda/unpool.cuh`."""

from faltung._core.method import Program
from faltung._core.problem import Problem, plain_operands
from faltung._gpu.arguments import Arguments, Tiling, problem_config
from faltung._gpu.card import Card
from faltung._gpu.source import Kernel

_THREADS = 256


def bind(problem: Problem, card: Card) -> Program:
    """For the problem that only pools: the program reads g in the place of out, and overwrites x."""
    config = {**problem_config(problem), "threads": _THREADS}
    pools = [(index, axis.pool) for index, axis in enumerate(problem.axes) if axis.pool > 1]
    for name, (index, pool) in zip(("first", "second", "third"), pools + [(-1, 1)] * 2, strict=False):
        config |= {f"{name}_axis": index, f"{name}_pool": pool}
    (compiled,) = card.compile(Kernel("unpool", config, (_THREADS,)))
    arguments = Arguments(problem, plain_operands((), 0, problem.sum_type), card)
    windows = Tiling.over(problem.axes, [axis.outputs for axis in problem.axes], [1] * len(problem.axes))
    return arguments.program(
        compiled.prepared(-(-windows.tiles // _THREADS), ..., ..., arguments.problem, windows.packed())
    )
