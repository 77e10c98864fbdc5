"""The direct kernels, as the FFT calls on them: to load and store, and for what it cannot sum itself."""

from functools import lru_cache

import numpy as np

from faltung._arrays.numpy import scratch
from faltung._core.dtypes import real_of
from faltung._core.method import Bid, Context, Program
from faltung._core.problem import Operands, Problem
from faltung._cpu import direct

ON_THIS_THREAD = Context(scratch, workers=1)


# New weights bind everything again, and planning a small problem takes longer than solving it.
@lru_cache(maxsize=1024)
def direct_bid(problem: Problem) -> Bid:
    return next(direct.bids(problem._replace(x_aligned=False, out_aligned=False)))


def one_tap(problem: Problem, operands: Operands) -> Program:
    """The program for a problem whose only weight is 1."""
    real = real_of(problem.sum_type)
    return direct_bid(problem._replace(weight_type=real)).bind(operands._replace(weights=(np.ones(1, real),)))
