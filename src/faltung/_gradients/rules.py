"""Reverse mode and forward mode, for a filter and for its lags.

A filter's inputs are x, then `Filter.arrays`. None stands for a derivative that is zero, or not wanted.
"""

from collections.abc import Sequence
from functools import reduce
from math import prod
from operator import add
from typing import Any

from faltung._call.filter import Filter
from faltung._call.given import parts
from faltung._call.options import Options
from faltung._call.spec import Spec, meta
from faltung._core import dtypes
from faltung._gradients import epilogue, sums
from faltung._gradients.framework import (
    Framework,
    as_gradient_of,
    assembled,
    check_differentiable,
    is_number,
    of_rank,
    plain_options,
    unit_weight,
)
from faltung._gradients.lags import Lags


def reads_x(filter: Filter, spec: Spec, wanted: Sequence[bool]) -> bool:
    """Whether `pull` needs more of x than its shape and type."""
    return any(wanted[1:-1]) or not epilogue.is_linear(filter, spec)


def pull(
    framework: Framework, filter: Filter, spec: Spec, x: Any, g: Any, wanted: Sequence[bool]
) -> list[Any]:
    """The gradient of each input, from the result's."""
    inputs = x, *filter.arrays
    if 0 in spec.shape:
        gradients = [
            framework.xp.broadcast_to(framework.cast(0, "float32", g), each.shape) if want else None
            for each, want in zip(inputs, wanted, strict=True)
        ]
    else:
        gradients = _gradients(framework, filter, spec, x, g, wanted)
    return [
        None if gradient is None else as_gradient_of(framework, each, gradient, g if each is x else each)
        for each, gradient in zip(inputs, gradients, strict=True)
    ]


def _gradients(
    framework: Framework, filter: Filter, spec: Spec, x: Any, g: Any, wanted: Sequence[bool]
) -> list[Any]:
    x_type, rank = meta("x", x).dtype, len(spec.shape)
    filter, plain = _restated(filter, spec, x)
    is_broadcast = prod(x.shape) != prod(window.length for window in spec.windows)
    if reads_x(filter, spec, wanted):
        x = of_rank(x, rank)
    if dtypes.is_complex(spec.dtype) and (not spec.is_complex or filter.options.activation == "abs"):
        g = g.real
    g = epilogue.pull(framework, filter, spec, plain, x, g)

    in_x, *in_weights, in_scale, in_bias = (None,) * len(wanted)
    if wanted[-1]:
        in_bias = framework.cast(g, plain.options.dtype, g)
    if wanted[-2]:
        in_scale = framework.filter(plain, x).conj() * g
    if any(wanted[1:-2]):
        scaled = _scaled(framework, plain, g, _conjugate(filter.scale))
        in_weights = sums.in_weights(framework, plain, spec, x, scaled, wanted[1:-2])
    if wanted[0]:
        # With nothing left to add up, the kernel can round to x's type itself.
        dtype = plain.options.dtype if spec.is_complex or is_broadcast else x_type
        in_x = sums.in_x(framework, plain.replace(scale=_conjugate(filter.scale), dtype=dtype), spec, g)
    return [in_x, *in_weights, in_scale, in_bias]


def push(framework: Framework, filter: Filter, x: Any, tangents: Sequence[Any]) -> Any:
    """The change of the result, from that of each input. At least one input has one."""
    spec = filter.spec(x)
    check_differentiable(filter, spec)
    if 0 in spec.shape:
        return framework.xp.broadcast_to(framework.cast(0, spec.dtype, x), spec.shape)
    filter, plain = _restated(filter, spec, x)
    x, factors = of_rank(x, len(spec.shape)), parts(filter.weights)
    dx, *dweights, dscale, dbias = tangents

    terms = [] if dx is None else [framework.filter(plain.replace(cval=0), of_rank(dx, x.ndim))]
    for index, tangent in enumerate(dweights):
        if tangent is not None:
            varied = [*factors[:index], tangent, *factors[index + 1 :], 1, 0]
            terms.append(framework.filter(assembled(varied, plain.options), x))
    if terms:
        terms = [_scaled(framework, plain, reduce(add, terms), filter.scale)]
    if dscale is not None:
        terms.append(framework.filter(plain.replace(scale=of_rank(dscale, x.ndim)), x))
    if dbias is not None:
        unpooled = tuple(window.sums for window in spec.windows)
        terms.append(framework.xp.broadcast_to(framework.cast(dbias, plain.options.dtype, x), unpooled))
    return framework.cast(epilogue.push(framework, filter, spec, plain, x, reduce(add, terms)), spec.dtype, x)


def _restated(filter: Filter, spec: Spec, x: Any) -> tuple[Filter, Filter]:
    """For an x of the result's rank: the filter, and its sums alone."""
    scale, bias = (
        each if is_number(each) else of_rank(each, len(spec.shape)) for each in (filter.scale, filter.bias)
    )
    plain = Filter(filter.weights, 1, 0, plain_options(filter, spec, x))
    return filter.replace(scale=scale, bias=bias), plain


def _conjugate(scale: Any) -> Any:
    return scale.conjugate() if is_number(scale) else scale.conj()


def _scaled(framework: Framework, plain: Filter, values: Any, scale: Any) -> Any:
    """By a filter, which unlike the framework takes a scale from the host without waiting for the GPU."""
    if is_number(scale) and scale == 1:
        return values
    options = Options(axes=(), dtype=plain.options.dtype, workers=plain.options.workers)
    return framework.filter(Filter(unit_weight(framework, 0, values), scale, 0, options), values)


def pull_lags(
    framework: Framework, lags: Lags, inputs: Sequence[Any], h: Any, wanted: Sequence[bool]
) -> tuple[Any, Any]:
    """The gradients of x and g, from the gradient `h` of their lags: it takes the place of the weights."""
    (x, g), filter = inputs, Filter(h, 1, 0, lags.options)
    in_x = in_g = None
    if wanted[0]:
        in_x, *_ = pull(framework, filter, filter.spec(x), x, g, [True, False, False, False])
    if wanted[1]:
        in_g = as_gradient_of(framework, g, framework.filter(filter, x), h)
    return in_x, in_g


def push_lags(framework: Framework, lags: Lags, x: Any, g: Any, dx: Any, dg: Any) -> Any:
    inside = lags._replace(options=lags.options._replace(cval=0))
    terms = [] if dx is None else [framework.lags(inside, dx, g)]
    return reduce(add, terms if dg is None else [*terms, framework.lags(lags, x, dg)])
