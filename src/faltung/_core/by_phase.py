"""An up-sampling filter as its polyphase components: an ordinary problem for each phase of the results.

    up 3, taps a b c d e      results 0, 3, 6... meet samples with taps a d
                              results 1, 4, 7...                   with c
                              results 2, 5, 8...                   with b e

Each component reads x as it is, and writes every few results. Any method may solve it, so long kernels get
FFTs. Weight gradients split the same way, since no two phases share a tap.
"""

from collections.abc import Iterator, Sequence
from functools import cache, partial, reduce
from itertools import product
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from faltung._core.axis import Axis, packed_steps, simplified, with_packed_weights
from faltung._core.dtypes import ITEMSIZE, real_of
from faltung._core.expression import Expression, applied, nodes, substituted
from faltung._core.method import Addresses, Bid, Context, Device, Program, Solve, cheapest
from faltung._core.problem import ALIGNMENT, Buffer, Problem, Values, WeightGradient

# The operand that tells `renormalize` of the weight that falls between the samples.
_ON_ZEROS = "on_zeros"
_PHASES_COMPARED = 16  # along each axis, in search of the one with most taps


class _Phase(NamedTuple):
    """The results from `first` on, a period apart along each axis."""

    first: tuple[int, ...]
    axes: tuple[Axis, ...]  # the steps of their weights are still those of the whole kernel
    taps: tuple[range, ...]
    out_skip: int  # elements before its first result
    weight_skip: int

    @property
    def is_empty(self) -> bool:
        """Whether all of its taps fall between the samples."""
        return not all(self.taps)


def _phase(problem: Problem, first: Sequence[int]) -> _Phase:
    axes, taps = zip(*(axis.phase(n) for axis, n in zip(problem.axes, first, strict=True)), strict=True)
    out_skip = sum(n * axis.out_step for axis, n in zip(problem.axes, first, strict=True))
    weight_skip = sum(own.start * axis.tap_step for axis, own in zip(problem.axes, taps, strict=True))
    return _Phase(tuple(first), axes, taps, out_skip, weight_skip)


def _phases(problem: Problem) -> list[_Phase]:
    return [_phase(problem, first) for first in product(*(range(axis.phases) for axis in problem.axes))]


def _fullest(problem: Problem) -> _Phase:
    """The phase that a bid is priced by. The others are planned only if it wins."""

    def most_taps(axis: Axis) -> int:
        return max(range(min(axis.phases, _PHASES_COMPARED)), key=lambda first: len(axis.taps_of(first)))

    return _phase(problem, list(map(most_taps, problem.axes)))


def _is_aligned(problem: Problem, phase: _Phase) -> bool:
    return problem.out_aligned and phase.out_skip * ITEMSIZE[problem.out_dtype] % ALIGNMENT == 0


# ---- The filter ----


def bids(problem: Problem, device: Device, solve: Solve) -> Iterator[Bid]:
    # A factor that is left with one tap goes into another, which takes their values.
    if problem.pool > 1 or (problem.separable and problem.device_weights):
        return
    count = problem.phases

    @cache
    def planned(family: str) -> list[tuple[_Phase, Bid]]:
        return [(phase, cheapest(solve(_component(problem, phase)), family)) for phase in _phases(problem)]

    def bind(family: str, values: Values) -> Program:
        return _bind(problem, planned(family), values)

    for bid in solve(_component(problem, _fullest(problem)))[: 1 if problem.separable else None]:
        yield Bid(
            bid.seconds * count,
            "separable" if problem.separable else bid.family,
            f"by_phase.{bid.family}",
            f"{count} phases in turn: {bid.summary}",
            partial(bind, bid.family),
            bid.passes * count,
        )


def _component(problem: Problem, phase: _Phase) -> Problem:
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
        out_aligned=_is_aligned(problem, phase),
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
    """By kernel, and by phase along each axis. To `nan="omit"`, the zeros are samples that are present."""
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
    # Those before each and those after it: taking its own from the total could cancel.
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


def _weights(problem: Problem, phase: _Phase, values: Values) -> tuple[Buffer, ...]:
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


def _bind(problem: Problem, planned: Sequence[tuple[_Phase, Bid]], values: Values) -> Program:
    on_zeros = weight_on_zeros(problem, values) if problem.renormalize else None

    def bound(phase: _Phase, bid: Bid) -> Program:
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


# ---- The weight gradient ----


def gradient_bids(gradient: WeightGradient, solve: Solve) -> Iterator[Bid]:
    """Each component's gradient is packed in a buffer, and copied from there to its taps."""
    problem = gradient.correlation
    count, fullest = problem.phases, _fullest(problem)
    clearing = _copy(problem, problem.axes)
    for bid in solve(clearing)[:1] if fullest.is_empty else solve(_component_gradient(problem, fullest)):
        yield Bid(
            (bid.seconds + solve(clearing)[0].seconds) * count,
            bid.family,
            f"by_phase.{bid.family}",
            f"{count} phases in turn: {bid.summary}",
            partial(_bind_gradient, problem, bid.family, solve),
            bid.passes * count,
        )


def _component_gradient(problem: Problem, phase: _Phase) -> WeightGradient:
    axes = simplified(with_packed_weights(phase.axes))
    return WeightGradient(problem._replace(axes=axes, out_aligned=_is_aligned(problem, phase)))


def _copy(problem: Problem, targets: Sequence[Axis], sources: Sequence[Axis] = ()) -> Problem:
    """From weights with the steps of `sources` to those of `targets`. Without sources, of one number."""

    def side(axis: Axis) -> tuple[int, int]:
        return (axis.outputs, axis.kernel_step) if axis.kernel_step else (axis.taps, axis.tap_step)

    x_steps = [side(axis)[1] for axis in sources] or [0] * len(targets)
    pairs = zip(map(side, targets), x_steps, strict=True)
    axes = [Axis(length, length, x_step=x_step, out_step=step) for (length, step), x_step in pairs]
    dtype, ordered = problem.acc_dtype, simplified(sorted(axes, key=lambda axis: -axis.x_step))
    return Problem(ordered, dtype, real_of(dtype), dtype, dtype, out_aligned=False)


def _bind_gradient(problem: Problem, family: str, solve: Solve, values: Values) -> Program:
    size, phases = ITEMSIZE[problem.acc_dtype], [each for each in _phases(problem) if not each.is_empty]

    def copying(copy: Problem, weight: int) -> Program:
        return cheapest(solve(copy), "direct").bind(Values((np.full(1, weight, copy.weight_dtype),)))

    has_unused_taps = sum(prod(map(len, phase.taps)) for phase in phases) < problem.taps
    clear = copying(_copy(problem, problem.axes), 0) if has_unused_taps else None
    work = [
        (
            phase,
            cheapest(solve(_component_gradient(problem, phase)), family).bind(values),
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
