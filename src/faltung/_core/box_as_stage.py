"""A filter whose weights are all equal, or an extremum, as a `Stage`, which devices can do by box sums."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from faltung._core import dtypes
from faltung._core.axis import Axis
from faltung._core.expression import Expression, converted
from faltung._core.method import Addresses, Bid, Context, Device, Program, Solve
from faltung._core.problem import BoxSums, Problem, Values
from faltung._core.stage import Array, Stage, Sum, word


def bids(problem: Problem, device: Device, solve: Solve) -> Iterator[Bid]:
    if not (problem.is_extremum or _is_plain_box(problem)):
        return
    stage, family = _stage(problem), "separable" if problem.separable else "direct"
    for bid in device.bids(stage if problem.is_extremum else BoxSums(stage)):
        yield bid._replace(family=family, bind=partial(_bind, problem, bid))


def _is_plain_box(problem: Problem) -> bool:
    is_real = problem.acc_dtype in ("float32", "float64") and not dtypes.is_complex(problem.out_dtype)
    if not (problem.box and is_real) or problem.prologue or problem.pool > 1:
        return False
    return all(axis.stride == axis.dilation == 1 and axis.is_uniform for axis in problem.axes)


def _stage(problem: Problem) -> Stage:
    axes, dtype = problem.axes, problem.acc_dtype
    factors = sum(axis.taps > 1 for axis in axes) if problem.separable else 1
    weights = () if problem.is_extremum else tuple(range(factors))
    source, taps = converted(Expression("x", problem.x_dtype), dtype), tuple([axis.taps for axis in axes])
    sums = Sum(
        "sum", source, "cval", (0,) * len(axes), taps, weights, is_box=True, reduction=problem.reduction
    )
    return Stage(
        tuple([Axis(a.length, a.outputs, a.taps, a.left, boundary=a.boundary) for a in axes]),
        dtype,
        (Array("x", problem.x_dtype, tuple([axis.x_step for axis in axes]), problem.x_aligned),),
        (sums,),
        (problem.rounded_result("sum"),),
        (Array("out", problem.out_dtype, tuple([axis.out_step for axis in axes]), problem.out_aligned),),
    )


def _bind(problem: Problem, bid: Bid, values: Values) -> Program:
    program, number = bid.bind(values), np.dtype(problem.acc_dtype).type
    numbers = {name: word(number(np.asarray(each)[0])) for name, each in values.operands.items()}
    with np.errstate(over="ignore"):
        numbers["cval"] = word(number(values.cval.real))

    def run(arrays: Addresses, context: Context) -> None:
        program({**arrays, **numbers}, context)

    return run
