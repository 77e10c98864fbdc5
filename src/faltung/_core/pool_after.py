"""Pooling finished in a second pass, for windows that the best kernel's tile cannot hold whole.

The first pass still pools by as much of the window as it can, so the intermediate is usually tiny.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np

from faltung._core.chain import Chain, Slab, shifted
from faltung._core.dtypes import real_of
from faltung._core.method import Bid, Device, Program, Solve
from faltung._core.problem import Axis, Operands, Problem, plain_operands

# A window of at most this many sums along each axis, by the number of pooled axes, fits any tuned tile.
_FITS_A_TILE = {1: 256, 2: 16}
_FITS_ANY_TILE = 4


def bids(problem: Problem, device: Device, solve: Solve) -> Iterator[Bid]:
    for early in early_pools(problem):
        yield from _offers(problem, Chain(*_split(problem, early), device.slab_bytes), solve)


def early_pools(problem: Problem) -> list[tuple[int, ...]]:
    """The windows that the first pass may pool by. There are none if the pooling cannot be split."""
    if problem.pool == 1:
        return []
    limit = _FITS_A_TILE.get(sum(axis.pool > 1 for axis in problem.axes), _FITS_ANY_TILE)
    most = tuple(max(n for n in range(1, limit + 1) if axis.pool % n == 0) for axis in problem.axes)
    none = (1,) * len(most)
    whole = tuple(axis.pool for axis in problem.axes)
    # With one tap, leaving all of the pooling for later would be the same problem again.
    return [
        each for each in dict.fromkeys((most, none)) if each != whole and (each != none or problem.taps > 1)
    ]


def _offers(problem: Problem, chain: Chain, solve: Solve) -> Iterator[Bid]:
    typical = next(chain.slabs())
    pooling = _cheapest(solve, typical.second, "direct")

    def bind(family: str, operands: Operands) -> Program:
        rest = typical.second
        identity = plain_operands((np.ones(1, rest.weight_type),), 0, rest.sum_type)

        def programs(slab: Slab) -> tuple[Program, Program]:
            return (
                _cheapest(solve, slab.first, family).bind(shifted(operands, problem, slab)),
                _cheapest(solve, slab.second, "direct").bind(identity),
            )

        return chain.bind(programs)

    for first in solve(typical.first):
        yield Bid(
            (first.seconds + pooling.seconds) * chain.slab_count,
            first.family,
            f"{first.summary}; then the rest of the pooling",
            partial(bind, first.family),
            first.passes + pooling.passes,
        )


def _cheapest(solve: Solve, problem: Problem, family: str) -> Bid:
    """The bid of `family`; a last slab too thin to get one takes the best there is."""
    return min(solve(problem), key=lambda bid: bid.family != family)


def _split(problem: Problem, early: tuple[int, ...]) -> tuple[Problem, Problem]:
    """The problem with windows of `early`, and the one that pools its results by what is left."""
    before, after = [], []
    for axis, pool in zip(problem.axes, early, strict=True):
        middle = axis.sums // pool
        before.append(axis._replace(outputs=middle, pool=pool))
        after.append(Axis(middle, axis.outputs, pool=axis.pool // pool, out_step=axis.out_step))
    between = real_of(problem.finished_type) if problem.activation == "abs" else problem.finished_type
    rest = Problem(
        tuple(after),
        between,
        real_of(between),
        between,
        problem.out_type,
        whole=between == "int64",
        pool_op=problem.pool_op,
        rounding=problem.rounding,
        out_aligned=problem.out_aligned,
    )
    return problem._replace(axes=tuple(before), out_type=between, pooled_later=True), rest
