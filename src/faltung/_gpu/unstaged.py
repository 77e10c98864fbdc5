"""A few taps on a layout that tiles suit badly, straight from global memory: see `cuda/unstaged.cuh`."""

from collections.abc import Iterator
from functools import partial
from math import prod

from faltung._core import dtypes
from faltung._core.axis import Axis, round_up
from faltung._core.method import Bid, Program
from faltung._core.problem import Problem, Values
from faltung._gpu import cost
from faltung._gpu.arguments import Arguments, Tiling, index_dtype, problem_config
from faltung._gpu.card import Card
from faltung._gpu.source import Kernel

_THREADS = 128
_RUNS = (8, 4)
# A sum is one chain of float32 additions, and a mean another.
_MOST_TAPS = 121
_MOST_POOLED = 32
# A thread keeps the place of each of these in a register.
_MOST_ROWS, _MOST_COLUMNS = 16, 16
_UNIT = Axis(1, 1)


def bids(problem: Problem, card: Card) -> Iterator[Bid]:
    if problem.separable or problem.pool > _MOST_POOLED or problem.taps > _MOST_TAPS:
        return
    for arranged in _arrangements(problem):
        *_, down, across = arranged.axes
        for run in sorted({longest // down.pool * down.pool for longest in _RUNS} - {0}):
            runs = _runs(arranged, run)
            fits = _rows(down, run) <= _MOST_ROWS and across.taps <= _MOST_COLUMNS
            if fits and runs.tiles <= cost.MOST_BLOCKS:
                seconds = cost.seconds(_work(arranged, run, runs.tiles, card), card.limits)
                yield Bid(
                    seconds,
                    "direct",
                    f"unstaged.{run}",
                    f"unstaged, in runs of {run}",
                    partial(_bind, arranged, run, card),
                )


def _arrangements(problem: Problem) -> Iterator[Problem]:
    """The axes as batch axes, planes, the run's and columns. A run never goes along memory."""
    axes = problem.axes
    windows = [index for index, axis in enumerate(axes) if not axis.is_batch]
    usable = [index for index, axis in enumerate(axes[:-1]) if axis.is_uniform and axis.dilation == 1]
    for down in [index for index in usable if index in windows] or usable[-1:]:
        others = [axes[index] for index in windows if index != down]
        if len(others) <= 2:
            planes, across = [_UNIT, _UNIT, *others][-2:]
            batch = (axis for index, axis in enumerate(axes) if index != down and axis.is_batch)
            yield problem._replace(axes=(*batch, planes, axes[down], across))


def _rows(down: Axis, run: int) -> int:
    return down.span(run)


def _meets_cval(problem: Problem) -> bool:
    return any(axis.boundary == "constant" and axis.overhang for axis in problem.axes)


def _runs(problem: Problem, run: int) -> Tiling:
    """Numbered in the order of the results in memory."""
    axes = problem.axes
    advances = [run // axis.pool if index == len(axes) - 2 else 1 for index, axis in enumerate(axes)]
    order = sorted(range(len(axes)), key=lambda index: abs(axes[index].out_step))
    return Tiling.over(axes, [axis.outputs for axis in axes], advances)._replace(order=tuple(order))


def _registers(problem: Problem, run: int) -> int:
    """Enough for the places, the sums, and two columns of samples in flight."""
    *_, down, across = problem.axes
    rows, words = _rows(down, run), dtypes.ITEMSIZE[problem.acc_dtype] // 4
    places = (rows + across.taps) * dtypes.ITEMSIZE[index_dtype(problem)] // 4
    return min(round_up(32 + places + (2 * rows + run) * words, 8), 255)


def _work(problem: Problem, run: int, threads: int, card: Card) -> cost.Work:
    *_, planes, down, across = problem.axes
    inner = [axis for axis in problem.axes if 0 < abs(axis.out_step) < abs(down.out_step)]
    innermost = min(inner, key=lambda axis: abs(axis.out_step), default=down)
    sample_bytes = cost.moved(problem.x_dtype, innermost.x_step * innermost.stride * innermost.pool)
    # A warp that spans several runs touches other lines for each. L1 is the same unit as shared memory.
    lines = max(sample_bytes / 4, cost.WARP / prod(axis.outputs for axis in inner) / 2, 1)
    members = planes.pool * across.pool
    loads = planes.taps * across.taps * _rows(down, run)
    products = run * problem.taps * cost.slots_per_tap(problem, card.limits)
    places = len(problem.axes) + _rows(down, run) + across.taps + planes.taps
    per_load = 6 if _meets_cval(problem) else 4
    fetched = loads / across.taps * sample_bytes + run * dtypes.ITEMSIZE[problem.out_dtype]
    return cost.Work(
        -(-threads // _THREADS),
        _THREADS,
        instructions=members * (10 * places + per_load * loads + 3 * problem.taps + products + 8 * run),
        shared_traffic=_THREADS * 4 * members * ((loads + run) * lines + problem.taps),
        cache_traffic=_THREADS * planes.pool * fetched,
        memory_traffic=cost.compulsory_traffic(problem),
        registers=_registers(problem, run),
        waits=1 + members * planes.taps,
    )


def _bind(problem: Problem, run: int, card: Card, values: Values) -> Program:
    *_, planes, down, across = problem.axes
    config = {
        **problem_config(problem),
        "threads": _THREADS,
        "blocks_per_multiprocessor": cost.blocks_by_registers(_registers(problem, run), _THREADS),
        "meets_cval": _meets_cval(problem),
        "run": run,
        "run_taps": down.taps,
        "run_stride": down.stride,
        "column_taps": across.taps,
        "plane_pool": planes.pool,
        "row_pool": down.pool,
        "column_pool": across.pool,
    }
    (compiled,) = card.compile(Kernel("unstaged", config, (_THREADS,)))
    arguments, runs = Arguments(problem, values, card), _runs(problem, run)
    rest = arguments.problem, runs.packed(), arguments.weights
    return arguments.program(compiled.prepared(-(-runs.tiles // _THREADS), ..., ..., *rest))
