"""An up-sampling filter as its polyphase components: an ordinary problem for each phase of the results.

Each component reads x as it is, and writes every few results. Any method may solve it, so long kernels get
FFTs.
"""

from collections.abc import Iterator, Sequence
from functools import cache, partial, reduce
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from faltung._core.axis import Axis, packed_steps, simplified
from faltung._core.dtypes import ITEMSIZE, real_of
from faltung._core.expression import Expression, applied, nodes, substituted
from faltung._core.method import Addresses, Bid, Context, Device, Program, Solve, cheapest
from faltung._core.phases import Phase, fullest_phase, is_aligned, phases_of
from faltung._core.problem import Buffer, Problem, Values

# The operand that tells `renormalize` of the weight that falls between the samples.
_ON_ZEROS = "on_zeros"


def bids(problem: Problem, device: Device, solve: Solve) -> Iterator[Bid]:
    # A factor that a phase leaves with one tap is multiplied into another, so the host must have the weights.
    if problem.pool > 1 or (problem.separable and problem.device_weights):
        return
    count = problem.phases

    @cache
    def planned(family: str) -> list[tuple[Phase, Bid]]:
        return [(phase, cheapest(solve(_component(problem, phase)), family)) for phase in phases_of(problem)]

    def bind(family: str, values: Values) -> Program:
        return _bind(problem, planned(family), values)

    for bid in solve(_component(problem, fullest_phase(problem)))[: 1 if problem.separable else None]:
        yield Bid(
            bid.seconds * count,
            "separable" if problem.separable else bid.family,
            f"by_phase.{bid.family}",
            f"{count} phases in turn: {bid.summary}",
            partial(bind, bid.family),
            bid.passes * count,
        )


def _component(problem: Problem, phase: Phase) -> Problem:
    axes = list(phase.axes)
    if problem.renormalize:
        problem = problem._replace(epilogue=_counting_zeros(problem))
        steps = [(_ON_ZEROS, axis.kernel_step // problem.taps) for axis in axes]
        axes = [
            axis._replace(operand_steps=(*axis.operand_steps, step)) if axis.kernel_step else axis
            for axis, step in zip(axes, steps, strict=True)
        ]
    if phase.is_empty:  # a single weight of zero, on the first sample
        axes = [Axis(a.outputs, a.outputs, out_step=a.out_step, operand_steps=a.operand_steps) for a in axes]
        problem = problem._replace(
            weight_dtype=real_of(problem.acc_dtype), device_weights=False, finite_weights=True
        )
    elif not problem.device_weights:
        taps = prod(axis.taps for axis in axes)
        steps_of_taps = [1] * len(axes) if problem.separable else packed_steps(axis.taps for axis in axes)
        axes = [
            axis._replace(tap_step=step, kernel_step=axis.kernel_step // problem.taps * taps)
            for axis, step in zip(axes, steps_of_taps, strict=True)
        ]
    return problem._replace(
        axes=simplified(axes),
        out_aligned=is_aligned(problem, phase),
        separable=problem.separable and sum(axis.taps > 1 for axis in axes) > 1,
        box=False,
    )


def _counting_zeros(problem: Problem) -> Expression:
    assert problem.epilogue
    counting = {
        node: applied(node.name, *node.arguments, Expression(_ON_ZEROS, node.dtype))
        for node in nodes([problem.epilogue])
        if node.name in ("renormalize", "weight_used")
    }
    return substituted([problem.epilogue], counting)[0]


def weight_on_zeros(problem: Problem, values: Values) -> NDArray[Any]:
    """The weight that falls between the samples, by kernel and by phase along each axis.

    To `nan="omit"`, the zeros there are samples that are present.
    """
    sums = host_kernels(problem, values).astype(np.float64)
    for place, axis in enumerate(problem.axes, 1):
        # The last is for the taps that no result puts on a sample.
        groups = np.full(axis.taps, axis.phases)
        for first in range(axis.phases):
            taps = axis.taps_of(first)
            groups[taps.start :: taps.step][: len(taps)] = first
        taps_first = np.moveaxis(sums, place, 0)
        sums = np.zeros((axis.phases + 1, *taps_first.shape[1:]))
        np.add.at(sums, groups, taps_first)
        sums = np.moveaxis(sums, 0, place)
    # Add up the groups before each and those after it. Subtracting its own from the total could cancel.
    flat = sums.reshape(len(sums), -1)
    others = np.zeros_like(flat)
    others[:, 1:] += flat[:, :-1].cumsum(1)
    others[:, :-1] += flat[:, :0:-1].cumsum(1)[:, ::-1]
    wanted = (slice(None), *(slice(axis.phases) for axis in problem.axes))
    return others.reshape(sums.shape)[wanted].astype(real_of(problem.acc_dtype))


def host_kernels(problem: Problem, values: Values) -> NDArray[Any]:
    """Host weights by kernel, and then by tap along each axis."""
    weights: Any = values.weights
    dense = reduce(np.multiply.outer, weights).ravel()[: problem.kernels_spanned * problem.taps]
    kernels: NDArray[Any] = dense.reshape(-1, *(axis.taps for axis in problem.axes))
    return kernels


def _weights(problem: Problem, phase: Phase, values: Values) -> tuple[Buffer, ...]:
    given: Any = values.weights
    if phase.is_empty:
        return (np.zeros(1, real_of(problem.acc_dtype)),)
    if problem.device_weights:
        return (given[0] + phase.weight_skip * ITEMSIZE[problem.weight_dtype],)
    picks = [slice(taps.start, None, taps.step) for taps in phase.taps]
    if not problem.separable:
        return (host_kernels(problem, values)[(slice(None), *picks)].flatten(),)
    picks = [pick for pick, axis in zip(picks, problem.axes, strict=True) if axis.taps > 1]
    factors = [factor[pick].copy() for factor, pick in zip(given, picks, strict=True)]
    *kept, last = [factor for factor in factors if factor.size > 1] or [np.ones(1, problem.weight_dtype)]
    return *kept, last * prod(factor for factor in factors if factor.size == 1)


def _bind(problem: Problem, planned: Sequence[tuple[Phase, Bid]], values: Values) -> Program:
    on_zeros = weight_on_zeros(problem, values) if problem.renormalize else None

    def bound(phase: Phase, bid: Bid) -> Program:
        operands = dict(values.operands)
        if on_zeros is not None:
            operands[_ON_ZEROS] = np.moveaxis(on_zeros, 0, -1)[phase.first].copy()
        return bid.bind(Values(_weights(problem, phase, values), values.cval, operands))

    work = [(phase.out_skip, bound(phase, bid)) for phase, bid in planned]

    def run(arrays: Addresses, context: Context) -> None:
        for skip, program in work:
            own = {**arrays, "out": arrays["out"] + skip * ITEMSIZE[problem.out_dtype]}
            if "out_mask" in arrays:
                own["out_mask"] += skip
            program(own, context)

    return run
