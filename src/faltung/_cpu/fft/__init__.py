"""Overlap-save: a tile's circular correlation is right wherever the window does not wrap around.

    x --load--> piece --cut--> tiles --transform, guard--> sums --join--> piece --store--> out

`tiling` sizes tiles and pieces, and `pieces` moves them through memory on threads. `bank` transforms them.
`guard`, with `scans` and `exact`, sees that the rounding does not show, and `integers` that it rounds away.
"""

from collections.abc import Iterator
from functools import partial
from math import prod

import numpy as np

from faltung._core.method import Bid, Program
from faltung._core.problem import Operands, Problem
from faltung._cpu.fft.borrowed import direct_bid
from faltung._cpu.fft.tiling import Tiling, best_tiling


def bids(problem: Problem) -> Iterator[Bid]:
    if problem.separable:
        return
    if problem.taps == 1:
        yield direct_bid(problem)._replace(family="fft", summary="one point, whose transform is itself")
    elif tiling := best_tiling(problem):
        tile = " x ".join(map(str, tiling.points))
        yield Bid(
            tiling.seconds, "fft", f"overlap-save in {tiling.precision}, tile {tile}", partial(_bind, tiling)
        )


def _bind(tiling: Tiling, operands: Operands) -> Program:
    # These bring in scipy.fft, which takes longer to import than most calls take to run.
    from faltung._cpu.fft import guard, integers, pieces

    problem, (flat,) = tiling.problem, operands.weights
    assert not isinstance(flat, int)
    last_kernel = sum((axis.outputs - 1) * axis.kernel_step for axis in problem.axes)
    taps = [axis.taps for axis in problem.axes if axis.taps > 1]
    weights = flat[: last_kernel + prod(taps)].reshape(-1, *taps)
    if not np.isfinite(weights).all():  # they have no spectrum
        return direct_bid(problem).bind(operands)
    summer = integers.Limbs if problem.whole else guard.Guard
    return pieces.Pieces(tiling, operands, summer(tiling, weights).sums).run
