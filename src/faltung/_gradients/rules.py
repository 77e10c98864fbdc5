"""Reverse mode and forward mode, for a filter and for its weight gradient.

A filter's inputs are x, then `Filter.arrays`. None stands for a derivative that is zero, or not wanted.
"""

from collections.abc import Sequence
from functools import reduce
from math import prod
from operator import add
from typing import Any

from faltung._call.filter import Filter
from faltung._call.operands import dtype_of, is_number
from faltung._core import dtypes
from faltung._gradients import adjoints, epilogue
from faltung._gradients.framework import (
    Framework,
    GradientSpec,
    as_gradient_of,
    check_differentiable,
    of_rank,
    operands_of_rank,
    sums_of,
    with_unit_weight,
)


def reads_x(filter: Filter, wanted: Sequence[bool]) -> bool:
    """Whether `vjp` needs more of x than its shape and dtype."""
    names = (name for name, want in zip(filter.arguments, wanted[1:], strict=True) if want)
    return any(name != "bias" for name in names) or not epilogue.is_linear(filter.spec)


def vjp(framework: Framework, filter: Filter, x: Any, g: Any, wanted: Sequence[bool]) -> list[Any]:
    """The gradient of each input, from the result's."""
    inputs = x, *filter.arrays
    if 0 in filter.spec.shape:
        gradients = [
            framework.xp.broadcast_to(framework.cast(0, "float32", g), each.shape) if want else None
            for each, want in zip(inputs, wanted, strict=True)
        ]
    else:
        gradients = _gradients(framework, filter, x, g, wanted)
    return [
        None if gradient is None else as_gradient_of(framework, each, gradient, g if each is x else each)
        for each, gradient in zip(inputs, gradients, strict=True)
    ]


def _gradients(framework: Framework, filter: Filter, x: Any, g: Any, wanted: Sequence[bool]) -> list[Any]:
    spec, sums, wants = filter.spec, sums_of(filter, x), filter.with_arrays(wanted[1:])
    x_dtype, is_complex = dtype_of(x), dtypes.is_complex(sums.spec.dtype)
    x_shape = (1,) * (len(spec.windows) - len(x.shape)) + tuple(x.shape)
    is_broadcast = prod(x_shape) != prod(window.length for window in spec.windows)
    if reads_x(filter, wanted):
        x = of_rank(x, len(spec.windows))
    if dtypes.is_complex(spec.dtype) and (not is_complex or spec.activation == "abs"):
        g = g.real
    g = epilogue.vjp(framework, filter, sums, x, g)
    scale = filter.operands.get("scale", 1)
    if wanted[0] or any(wants.weights):  # otherwise JAX may give only its shape
        scale = scale.conjugate() if is_number(scale) else of_rank(scale, len(spec.windows)).conj()

    in_x, in_weights, in_operands = None, [None] * len(filter.weights), dict.fromkeys(filter.operands)
    if wants.operands.get("bias"):
        in_operands["bias"] = framework.cast(g, sums.spec.dtype, g)
    if wants.operands.get("scale"):
        in_operands["scale"] = framework.filter(sums, x).conj() * g
    # Under a stride, g is smaller than x, and is the cheaper of the two to scale.
    scales_first = any(wants.weights) or (wanted[0] and adjoints.is_strided(spec))
    if scales_first:
        g = _scaled(framework, sums, g, scale)
    if any(wants.weights):
        in_weights = adjoints.in_weights(framework, sums, x, g, wants.weights)
    if wanted[0]:
        # With nothing left to add up, the kernel can round to x's dtype itself.
        rounds = x_dtype != sums.spec.dtype and not (is_complex or is_broadcast)
        rounded = sums.spec._replace(dtype=x_dtype) if rounds else sums.spec
        operands = {"scale": scale} if "scale" in filter.operands and not scales_first else {}
        in_x = adjoints.in_x(framework, Filter(rounded, sums.weights, operands), g, x_shape)
    return [in_x, *in_weights, *in_operands.values()]


def jvp(framework: Framework, filter: Filter, x: Any, tangents: Sequence[Any]) -> Any:
    """The change of the result, from that of each input. At least one input has one."""
    spec = filter.spec
    check_differentiable(spec)
    if 0 in spec.shape:
        return framework.xp.broadcast_to(framework.cast(0, spec.dtype, x), spec.shape)
    rank, sums, factors = len(spec.windows), sums_of(filter, x), filter.weights
    x, dx, changes = of_rank(x, rank), tangents[0], filter.with_arrays(tangents[1:])

    terms = [] if dx is None else [framework.filter(sums.replace(cval=0), of_rank(dx, rank))]
    for index, tangent in enumerate(changes.weights):
        if tangent is not None:
            terms.append(
                framework.filter(sums.with_arrays([*factors[:index], tangent, *factors[index + 1 :]]), x)
            )
    if terms:
        terms = [_scaled(framework, sums, reduce(add, terms), operands_of_rank(filter).get("scale", 1))]
    if (dscale := changes.operands.get("scale")) is not None:
        terms.append(framework.filter(Filter(sums.spec, factors, {"scale": of_rank(dscale, rank)}), x))
    if (dbias := changes.operands.get("bias")) is not None:
        terms.append(framework.xp.broadcast_to(framework.cast(dbias, sums.spec.dtype, x), spec.sums_shape))
    return framework.cast(epilogue.jvp(framework, filter, sums, x, reduce(add, terms)), spec.dtype, x)


def _scaled(framework: Framework, sums: Filter, values: Any, scale: Any) -> Any:
    """Multiplies by way of a filter, which takes a scale from the host without waiting for the GPU."""
    if is_number(scale) and scale == 1:
        return values
    return with_unit_weight(
        framework, sums.spec.along({}, values.shape)._replace(cval=0), values, scale=scale
    )


def weight_gradient_vjp(
    framework: Framework, gradient: GradientSpec, inputs: Sequence[Any], h: Any, wanted: Sequence[bool]
) -> tuple[Any, Any]:
    """The gradients of x and g, from that of the result, `h`: it takes the place of the weights."""
    (x, g), filter = inputs, Filter(gradient.spec, (h,))
    in_x = vjp(framework, filter, x, g, [True, False])[0] if wanted[0] else None
    return in_x, as_gradient_of(framework, g, framework.filter(filter, x), h) if wanted[1] else None


def weight_gradient_jvp(
    framework: Framework, gradient: GradientSpec, x: Any, g: Any, dx: Any, dg: Any
) -> Any:
    inside = gradient._replace(spec=gradient.spec._replace(cval=0))
    terms = [] if dx is None else [framework.weight_gradient(inside, dx, g)]
    return reduce(add, terms if dg is None else [*terms, framework.weight_gradient(gradient, x, dg)])
