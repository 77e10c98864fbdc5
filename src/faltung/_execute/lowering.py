"""From a call's structure to the canonical problem, in dense and in separable form. No value is read here."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from math import nan
from typing import NamedTuple, TypeAlias, cast

from faltung._arrays.adapter import Layout
from faltung._call.spec import Spec
from faltung._core import dtypes
from faltung._core.axis import Axis, simplified
from faltung._core.expression import Expression, applied, literal
from faltung._core.problem import Input, Problem

Shape: TypeAlias = tuple[int, ...]
# An operand's layout on a GPU; or its shape on the host, where it is packed to suit the problem.
Placement: TypeAlias = Layout | Shape


class Traits(NamedTuple):
    """All that planning knows of a call's values. See `Problem`."""

    weight_dtype: str
    acc_dtype: str
    rounding: str
    separable: bool  # host weights have factors
    exact_integer: bool
    finite_weights: bool
    zero_cval: bool
    box: bool


class Folded(NamedTuple):
    """The element-wise steps that a fused function puts around a filter. See `Problem`."""

    prologue: Expression | None
    merge: Expression | None
    inputs: tuple[Input, ...]


class Structure(NamedTuple):
    """Calls that agree in this share a plan."""

    spec: Spec  # without its cval
    x: Layout
    out: Layout | None
    x_aligned: bool
    out_aligned: bool
    weights: tuple[Placement, ...]
    operands: tuple[tuple[str, Placement], ...]
    traits: Traits
    is_masked: bool = False
    folded: Folded | None = None


def memory_order(spec: Spec, x: Layout) -> list[int]:
    """The result's axes, outermost first, as x stores them. Broadcast axes keep their place."""
    return in_order(broadcast_steps(spec, x))


def in_order(steps: Sequence[int]) -> list[int]:
    order = list(range(len(steps)))
    if len(steps) > 1:
        moving = [axis for axis in order if steps[axis]]
        for place, axis in zip(moving, sorted(moving, key=lambda axis: -abs(steps[axis])), strict=True):
            order[place] = axis
    return order


def weight_order(spec: Spec, order: Sequence[int]) -> list[int]:
    """The axes as host weights are stored: kernels first, then taps."""
    return sorted(order, key=lambda axis: axis in spec.axes)


def broadcast_steps(spec: Spec, layout: Layout) -> list[int]:
    """The steps of an array broadcast against the result."""
    own = [step if length > 1 else 0 for length, step in zip(layout.shape, layout.steps, strict=True)]
    return [0] * (len(spec.windows) - len(own)) + own


def steps_in(order: Sequence[int], shape: Sequence[int]) -> list[int]:
    """The steps of an array broadcast against the result, if it is packed with its axes in `order`."""
    steps, step, missing = [0] * len(order), 1, len(order) - len(shape)
    for axis in reversed(order):
        if axis >= missing and (length := shape[axis - missing]) > 1:
            steps[axis], step = step, step * length
    return steps


def lowered_axes(
    spec: Spec, x: Layout, out: Sequence[int], weights: Sequence[int], operands: Mapping[str, Sequence[int]]
) -> tuple[Axis, ...]:
    """The problem's axes, from the steps of each array along the result's."""
    x_steps = broadcast_steps(spec, x)

    def lowered(axis: int) -> Axis:
        window = spec.windows[axis]
        return window._replace(
            stride=window.stride if window.sums > 1 else 1,
            x_step=x_steps[axis],
            out_step=out[axis],
            tap_step=weights[axis] if axis in spec.axes else 0,
            kernel_step=0 if axis in spec.axes else weights[axis],
            operand_steps=tuple([(name, steps[axis]) for name, steps in operands.items() if steps[axis]]),
        )

    return simplified(map(lowered, in_order(x_steps)))


def operand_dtype(spec: Spec, acc_dtype: str) -> str:
    return dtypes.real_of(acc_dtype) if spec.omits_nan else acc_dtype


def problems(structure: Structure) -> Iterator[Problem]:
    """The dense form, then any separable one. Factors on a GPU, and an extremum's, have only the latter."""
    spec, x, traits = structure.spec, structure.x, structure.traits
    order = memory_order(spec, x)
    out = broadcast_steps(spec, structure.out) if structure.out else steps_in(order, spec.shape)
    operands = {
        name: broadcast_steps(spec, each) if isinstance(each, Layout) else steps_in(order, each)
        for name, each in structure.operands
    }
    sample = Expression("x", dtypes.real_of(traits.acc_dtype))
    if structure.is_masked:
        sample = applied("where", Expression("mask", "bool"), literal(nan, sample.dtype), sample)
    if spec.omits_nan:
        sample = applied("mask_nan", sample)
    is_box = traits.box and not structure.is_masked
    for separable, weights in _weight_steps(structure, order):
        problem = Problem(
            lowered_axes(spec, x, out, weights, operands),
            x.dtype,
            out_dtype=spec.dtype,
            prologue=sample if sample.arguments else None,
            epilogue=_epilogue(spec, traits.acc_dtype, operands),
            pool_op="mean" if spec.pools_by("mean") else "max",
            fade_exception=spec.fade_exception,
            reduction=spec.reduction,
            x_aligned=structure.x_aligned,
            out_aligned=structure.out_aligned,
            device_weights=isinstance(structure.weights[0], Layout),
            **traits._replace(separable=separable, box=is_box and separable == traits.separable)._asdict(),
        )
        if (folded := structure.folded) and structure.out:
            problem = problem._replace(**folded._asdict(), out_dtype=structure.out.dtype)
        yield problem


def _epilogue(spec: Spec, acc_dtype: str, operands: Collection[str]) -> Expression | None:
    value = sums = Expression("sum", acc_dtype)
    if spec.omits_nan:
        value = applied("renormalize", sums)
    if "cutoff" in operands:
        used = applied("absolute", applied("weight_used", sums))
        cancels = applied("less_equal", used, Expression("cutoff", value.dtype))
        value = applied("where", cancels, literal(nan, value.dtype), value)
    if operands:
        scale, bias = (Expression(name, operand_dtype(spec, acc_dtype)) for name in ("scale", "bias"))
        value = applied("multiply_add", scale, value, bias)
    if spec.activation == "silu":
        decay = applied("exp", applied("negative", value))
        value = applied("divide", value, applied("add", literal(1, value.dtype), decay))
    elif spec.activation:
        value = applied(spec.activation, value)
    return value if value.arguments else None


def _weight_steps(structure: Structure, order: Sequence[int]) -> Iterator[tuple[bool, list[int]]]:
    """For each form, whether it is separable, and the weights' step along each axis."""
    spec, axes = structure.spec, range(len(order))
    if layouts := [each for each in structure.weights if isinstance(each, Layout)]:
        own = [step * (n > 1) for each in layouts for n, step in zip(each.shape, each.steps, strict=True)]
        steps = dict(zip(spec.weight_axes, own, strict=True))
        yield len(layouts) > 1, [steps.get(a, 0) * (-1 if spec.flip and a in spec.axes else 1) for a in axes]
        return
    sizes = dict(
        zip(spec.weight_axes, (n for shape in structure.weights for n in cast(Shape, shape)), strict=True)
    )
    if spec.reduction == "add" or not structure.traits.separable:
        yield False, steps_in(weight_order(spec, order), [sizes.get(axis, 1) for axis in axes])
    if structure.traits.separable:
        yield True, [int(axis in spec.axes) for axis in axes]
