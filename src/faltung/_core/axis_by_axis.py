"""A separable filter in several passes: the outermost factor first, then the rest as a problem of their own.

This takes the filters that are too wide for a fused kernel. Slabs are cut along the first factor's axis, so
no halo is computed twice.
"""

from collections.abc import Iterator

import numpy as np

from faltung._core.chain import Chain, Slab, shifted
from faltung._core.method import Bid, Device, Program, Solve
from faltung._core.problem import Axis, Operands, Problem, plain_operands


def bids(problem: Problem, device: Device, solve: Solve) -> Iterator[Bid]:
    if not problem.separable:
        return
    chain = Chain(*_split(problem), device.slab_bytes)
    typical = next(chain.slabs())
    first, rest = solve(typical.first)[0], solve(typical.second)[0]

    def bind(operands: Operands) -> Program:
        before, after = _split_operands(problem, operands)

        def programs(slab: Slab) -> tuple[Program, Program]:
            return (
                solve(slab.first)[0].bind(before),
                solve(slab.second)[0].bind(shifted(after, problem, slab)),
            )

        return chain.bind(programs)

    yield Bid(
        (first.seconds + rest.seconds) * chain.slab_count,
        "separable",
        f"axis by axis: {first.summary}; then {rest.summary}",
        bind,
        first.passes + rest.passes,
    )


def _split(problem: Problem) -> tuple[Problem, Problem]:
    filtered = [index for index, axis in enumerate(problem.axes) if axis.taps > 1]
    before, after = [], []
    for index, axis in enumerate(problem.axes):
        if index == filtered[0]:
            before.append(axis._replace(outputs=axis.sums, pool=1))
            after.append(Axis(axis.sums, axis.outputs, pool=axis.pool, out_step=axis.out_step))
        else:
            before.append(Axis(axis.length, axis.length, x_step=axis.x_step))
            after.append(axis)
    common = problem._replace(separable=False)
    first = common._replace(
        axes=tuple(before),
        out_type=problem.sum_type,
        renormalize=False,
        affine=False,
        activation=None,
        pool_op="max",
    )
    rest = common._replace(
        axes=tuple(after), x_type=problem.sum_type, mask_nan=False, separable=len(filtered) > 2
    )
    return first, rest


def _split_operands(problem: Problem, operands: Operands) -> tuple[Operands, Operands]:
    factor, *others = operands.weights
    # Outside the other axes, the first pass would have seen nothing but cval. (Resident factors come with
    # cval 0.)
    outside: complex = 0
    if not isinstance(factor, int):
        with np.errstate(all="ignore"):
            wide = np.result_type(factor, np.float64) if problem.sum_type != "int64" else np.int64
            outside = (factor[factor != 0].astype(wide) * operands.cval).sum().item()
    return (
        plain_operands((factor,), operands.cval, problem.sum_type),
        operands._replace(weights=tuple(others), cval=outside),
    )
