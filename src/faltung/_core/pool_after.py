"""Pooling finished in a second pass, for windows that the best kernel's tile cannot hold whole.

The first pass still pools by as much of the window as it can, so the intermediate is usually tiny.
"""

from collections.abc import Iterator
from functools import cache, partial

import numpy as np

from faltung._core.axis import Axis
from faltung._core.chain import Chain
from faltung._core.dtypes import real_of
from faltung._core.method import Bid, Device, Program, Solve, cheapest
from faltung._core.problem import Problem, Values

# A window of at most this many sums along each axis, by the number of pooled axes, fits any tuned tile.
_FITS_A_TILE = {1: 256, 2: 16}
_FITS_ANY_TILE = 4


def bids(problem: Problem, device: Device, solve: Solve) -> Iterator[Bid]:
    for early in early_pools(problem):
        yield from _offers(Chain(*_split(problem, early), device.slab_bytes), solve)


def early_pools(problem: Problem) -> list[tuple[int, ...]]:
    """The windows that the first pass may pool by. There are none if the pooling cannot be split."""
    if problem.pool == 1:
        return []
    none = (1,) * len(problem.axes)
    if problem.upsamples:  # a window's sums are of different phases
        return [none]
    limit = _FITS_A_TILE.get(sum(axis.pool > 1 for axis in problem.axes), _FITS_ANY_TILE)
    most = tuple(max(n for n in range(1, limit + 1) if axis.pool % n == 0) for axis in problem.axes)
    whole = tuple(axis.pool for axis in problem.axes)
    # With one tap, leaving all of the pooling for later would be the same problem again.
    return [
        each for each in dict.fromkeys((most, none)) if each != whole and (each != none or problem.taps > 1)
    ]


def _offers(chain: Chain, solve: Solve) -> Iterator[Bid]:
    typical = chain.typical
    pooling = cheapest(solve(typical.second), "direct")
    identity = Values((np.ones(1, typical.second.weight_dtype),))

    @cache
    def by_slab(family: str) -> list[tuple[Bid, Bid]]:
        return [
            (cheapest(solve(slab.first), family), cheapest(solve(slab.second), "direct"))
            for slab in chain.slabs
        ]

    def bind(family: str, values: Values) -> Program:
        return chain.bind(by_slab(family), values, identity)

    for first in solve(typical.first):
        yield Bid(
            (first.seconds + pooling.seconds) * chain.slab_count,
            first.family,
            f"pool_after.{first.family}",
            f"{first.summary}; then the rest of the pooling",
            partial(bind, first.family),
            first.passes + pooling.passes,
        )


def _split(problem: Problem, early: tuple[int, ...]) -> tuple[Problem, Problem]:
    """The problem with windows of `early`, and the one that pools its results by what is left."""
    before, after = [], []
    for axis, pool in zip(problem.axes, early, strict=True):
        middle = axis.sums // pool
        before.append(axis._replace(outputs=middle, pool=pool))
        after.append(Axis(middle, axis.outputs, pool=axis.pool // pool, out_step=axis.out_step))
    between = problem.epilogue_dtype
    rest = Problem(
        tuple(after),
        between,
        real_of(between),
        between,
        problem.out_dtype,
        exact_integer=between == "int64",
        pool_op=problem.pool_op,
        rounding=problem.rounding,
        out_aligned=problem.out_aligned,
    )
    return problem._replace(axes=tuple(before), out_dtype=between, pooled_later=True), rest
