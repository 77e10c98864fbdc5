"""The weight gradient of an up-sampling filter, a phase at a time. No two phases share a tap."""

from collections.abc import Iterator, Sequence
from functools import partial
from math import prod

import numpy as np

from faltung._core.axis import Axis, simplified, with_packed_weights
from faltung._core.dtypes import ITEMSIZE, real_of
from faltung._core.method import Addresses, Bid, Context, Program, Solve, cheapest
from faltung._core.phases import Phase, fullest_phase, is_aligned, phases_of
from faltung._core.problem import Problem, Values, WeightGradient


def bids(gradient: WeightGradient, solve: Solve) -> Iterator[Bid]:
    """Each component's gradient is packed in a buffer, and copied from there to its taps."""
    problem = gradient.correlation
    count, fullest = problem.phases, fullest_phase(problem)
    copying = solve(_copy(problem, problem.axes))[0]
    for bid in [copying] if fullest.is_empty else solve(_component(problem, fullest)):
        yield Bid(
            (bid.seconds + copying.seconds) * count,
            bid.family,
            f"by_phase.{bid.family}",
            f"{count} phases in turn: {bid.summary}",
            partial(_bind, problem, bid.family, solve),
            bid.passes * count,
        )


def _component(problem: Problem, phase: Phase) -> WeightGradient:
    axes = simplified(with_packed_weights(phase.axes))
    return WeightGradient(problem._replace(axes=axes, out_aligned=is_aligned(problem, phase)))


def _copy(problem: Problem, targets: Sequence[Axis], sources: Sequence[Axis] = ()) -> Problem:
    """From weights with the steps of `sources` to those of `targets`. Without sources, of one number."""
    x_steps = [axis.weight_layout[1] for axis in sources] or [0] * len(targets)
    pairs = zip([axis.weight_layout for axis in targets], x_steps, strict=True)
    axes = [Axis(length, length, x_step=x_step, out_step=step) for (length, step), x_step in pairs]
    dtype, ordered = problem.acc_dtype, simplified(sorted(axes, key=lambda axis: -axis.x_step))
    return Problem(ordered, dtype, real_of(dtype), dtype, dtype, out_aligned=False)


def _bind(problem: Problem, family: str, solve: Solve, values: Values) -> Program:
    size, phases = ITEMSIZE[problem.acc_dtype], [each for each in phases_of(problem) if not each.is_empty]

    def copying(copy: Problem, weight: int) -> Program:
        return cheapest(solve(copy), "direct").bind(Values((np.full(1, weight, copy.weight_dtype),)))

    has_unused_taps = sum(prod(map(len, phase.taps)) for phase in phases) < problem.taps
    clear = copying(_copy(problem, problem.axes), 0) if has_unused_taps else None
    work = [
        (
            phase,
            cheapest(solve(_component(problem, phase)), family).bind(values),
            copying(_copy(problem, phase.axes, with_packed_weights(phase.axes)), 1),
        )
        for phase in phases
    ]

    def run(arrays: Addresses, context: Context) -> None:
        packed, _owner = context.scratch(problem.kernels * problem.taps * size)
        if clear:
            clear({"x": packed, "out": arrays["out"]}, context)
        for phase, reduce_phase, copy in work:
            g = arrays["g"] + phase.out_skip * ITEMSIZE[problem.out_dtype]
            reduce_phase({"x": arrays["x"], "g": g, "out": packed}, context)
            copy({"x": packed, "out": arrays["out"] + phase.weight_skip * size}, context)

    return run
