"""`torch.ops.faltung.filter` and `torch.ops.faltung.weight_gradient`: what a traced graph holds.

A graph may be saved, and run on other lengths. So all that is not a tensor travels as the JSON of `Options`,
and a node is resolved when it runs.
"""

import json
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import torch
from torch.utils.dlpack import from_dlpack

from faltung._arrays.adapter import Layout
from faltung._arrays.torch import ADAPTER, strides_in
from faltung._call.filter import DEFAULT_OPERANDS, Filter
from faltung._call.operands import Meta, on_device, to_host
from faltung._call.options import Options, constant, dtype_name
from faltung._call.resolve import resolve
from faltung._call.separable import from_factors
from faltung._call.spec import Spec
from faltung._execute import auxiliary
from faltung._execute.lowering import memory_order
from faltung._gradients.framework import GradientSpec
from faltung._routes.torch import eager

# Programs exported by version 0.1.0 hold a list in place of an object, which begins with these options.
_LISTED_OPTIONS = (*Options._fields[: Options._fields.index("up")], "rounding", "crop")
_PER_WINDOW = ("boundary", "stride", "dilation", "pool", "up")


def filter(filter: Filter, x: torch.Tensor) -> Any:
    inputs = filter.with_arrays(map(as_input, filter.arrays))
    *tensors, numbers = separated(inputs.weights, *{**DEFAULT_OPERANDS, **inputs.operands}.values())
    options = filter.origin.options if filter.origin else _options_of(filter.spec)
    options = options._replace(dtype=filter.spec.dtype)
    return torch.ops.faltung.filter(x, *tensors, encoded(options, numbers))


def weight_gradient(gradient: GradientSpec, x: torch.Tensor, g: torch.Tensor) -> Any:
    return torch.ops.faltung.weight_gradient(x, g, encoded(_options_of(gradient.spec), gradient.shape))


def as_input(value: Any) -> Any:
    """Weights or an operand as a tensor, or as one of Python's own numbers."""
    if isinstance(value, torch.Tensor) or type(value) in (bool, int, float, complex):
        return value
    if on_device(value):
        return from_dlpack(value)
    values = to_host("weights", value)
    return ADAPTER.from_host(values, "cpu") if values.ndim else values.item()


def separated(factors: Sequence[Any], *operands: Any) -> tuple[Any, ...]:
    """The operator's weights, scale and bias, and then the numbers that go into its text."""
    tensors = [each if isinstance(each, torch.Tensor) else None for each in operands]
    numbers = [None if isinstance(each, torch.Tensor) else each for each in operands]
    return [torch.as_tensor(factor) for factor in factors], *tensors, numbers


def _options_of(spec: Spec) -> Options:
    """Options that resolve to this spec. One that was derived from another has none of its own."""
    windows = [spec.windows[axis] for axis in spec.axes]
    fields = {name: getattr(spec, name) for name in Options._fields if hasattr(spec, name)}
    fields |= {name: tuple(getattr(each, name) for each in windows) for name in _PER_WINDOW}
    fields["axes"] = tuple(axis - len(spec.windows) for axis in spec.axes)
    return Options(**fields, pad=tuple((each.left, each.right) for each in windows) or None, crop=True)


def encoded(fields: Sequence[Any], numbers: Sequence[Any]) -> str:
    """The options, and some numbers. A symbolic pad makes the graph hold for its present value only."""
    options = Options(*fields).frozen()
    options = options._replace(
        dtype=options.dtype if options.dtype is None else dtype_name(options.dtype),
        device=options.device if options.device is None else str(options.device),
    )
    return json.dumps(
        [options._asdict(), numbers],
        default=lambda n: {"real": n.real, "imag": n.imag} if isinstance(n, complex) else int(n),
    )


@lru_cache(maxsize=1024)
def _decoded(text: str) -> tuple[Options, tuple[Any, ...]]:
    fields, numbers = json.loads(text, object_hook=lambda each: complex(**each) if "imag" in each else each)
    named = fields if isinstance(fields, dict) else dict(zip(_LISTED_OPTIONS, fields, strict=False))
    return Options(**named).frozen(), constant("text", numbers)


def filter_of(x: torch.Tensor, weights: Sequence[torch.Tensor], scale: Any, bias: Any, text: str) -> Filter:
    options, numbers = _decoded(text)
    operands = (n if tensor is None else tensor for tensor, n in zip((scale, bias), numbers, strict=True))
    return resolve(x, None, options, from_factors(weights), *operands)


def gradient_of(x: torch.Tensor, text: str) -> GradientSpec:
    options, shape = _decoded(text)
    return GradientSpec(resolve(x, None, options, Meta(shape, options.dtype)).spec, shape)


@torch.library.custom_op("faltung::filter", mutates_args=(), tags=(torch.Tag.needs_exact_strides,))
def filter_operator(
    x: torch.Tensor,
    weights: list[torch.Tensor],
    scale: torch.Tensor | None,
    bias: torch.Tensor | None,
    text: str,
) -> torch.Tensor:
    with torch.no_grad():
        return eager.run(filter_of(x, weights, scale, bias, text), x)


@filter_operator.register_fake
def _filter_shape(x: torch.Tensor, *rest: Any) -> torch.Tensor:
    spec = filter_of(x, *rest).spec
    order = memory_order(spec, Layout(tuple(x.shape), x.stride(), "", ""))
    strides = strides_in(range(len(order)) if 0 in spec.shape else order, spec.shape)
    return x.new_empty_strided(spec.shape, strides, dtype=getattr(torch, spec.dtype))


@torch.library.custom_op("faltung::weight_gradient", mutates_args=())
def weight_gradient_operator(x: torch.Tensor, g: torch.Tensor, text: str) -> torch.Tensor:
    return auxiliary.weight_gradient(*gradient_of(x, text), x, g)


@weight_gradient_operator.register_fake
def _weight_gradient_shape(x: torch.Tensor, g: torch.Tensor, text: str) -> torch.Tensor:
    options, shape = _decoded(text)
    return x.new_empty(shape, dtype=getattr(torch, options.dtype))
