"""`torch.ops.faltung.filter` and `torch.ops.faltung.lags`: what a compiled or exported graph holds.

Everything about a call that is not a tensor travels as one string of JSON.
"""

import json
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import torch

from faltung._arrays.kind import Layout
from faltung._arrays.torch import strides_in
from faltung._call.filter import Filter
from faltung._call.lowering import memory_order
from faltung._call.options import Options, hashable, type_name
from faltung._gradients import rules
from faltung._gradients.framework import assembled
from faltung._gradients.lags import Lags
from faltung._routes.torch import eager
from faltung._routes.torch.framework import TORCH
from faltung._routes.torch.saved import as_input, pull_filter, save_filter


def filter(filter: Filter, x: torch.Tensor) -> Any:
    *tensors, numbers = separated([as_input(each) for each in filter.arrays])
    return torch.ops.faltung.filter(x, *tensors, encoded(filter.options, numbers))


def lags(lags: Lags, x: torch.Tensor, g: torch.Tensor) -> Any:
    return torch.ops.faltung.lags(x, g, encoded(lags.options, lags.shape))


def separated(arrays: Sequence[Any]) -> tuple[list[torch.Tensor], Any, Any, list[Any]]:
    """`Filter.arrays` as the operator's weights, scale and bias, and the numbers that go into its string."""
    scale, bias = (each if isinstance(each, torch.Tensor) else None for each in arrays[-2:])
    numbers = [None if isinstance(each, torch.Tensor) else each for each in arrays[-2:]]
    return [torch.as_tensor(part) for part in arrays[:-2]], scale, bias, numbers


def encoded(fields: Sequence[Any], numbers: Sequence[Any]) -> str:
    """The options, and some numbers. A symbolic pad makes the graph hold for its present value only."""
    options = Options(*fields).frozen()
    options = options._replace(
        dtype=options.dtype if options.dtype is None else type_name(options.dtype),
        device=options.device if options.device is None else str(options.device),
    )
    return json.dumps(
        [options, numbers],
        default=lambda n: {"real": n.real, "imag": n.imag} if isinstance(n, complex) else int(n),
    )


@lru_cache(maxsize=1024)
def _decoded(text: str) -> tuple[Options, tuple[Any, ...]]:
    fields, numbers = hashable(json.loads(text, object_hook=lambda parts: complex(**parts)))
    return Options(*fields), numbers


def filter_of(weights: Sequence[torch.Tensor], scale: Any, bias: Any, text: str) -> Filter:
    options, numbers = _decoded(text)
    affine = (
        number if tensor is None else tensor for tensor, number in zip((scale, bias), numbers, strict=True)
    )
    return assembled([*weights, *affine], options)


def _lags_of(text: str) -> Lags:
    options, shape = _decoded(text)
    return Lags(shape, options)


@torch.library.custom_op("faltung::filter", mutates_args=(), tags=(torch.Tag.needs_exact_strides,))
def _filter(
    x: torch.Tensor,
    weights: list[torch.Tensor],
    scale: torch.Tensor | None,
    bias: torch.Tensor | None,
    text: str,
) -> torch.Tensor:
    with torch.no_grad():
        return eager.run(filter_of(weights, scale, bias, text), x)


@_filter.register_fake
def _filter_shape(x: torch.Tensor, *rest: Any) -> torch.Tensor:
    spec = filter_of(*rest).spec(x)
    order = memory_order(spec, Layout(tuple(x.shape), x.stride(), "", ""))
    strides = strides_in(range(len(order)) if 0 in spec.shape else order, spec.shape)
    return x.new_empty_strided(spec.shape, strides, dtype=getattr(torch, spec.dtype))


def _save_filter(ctx: Any, inputs: Sequence[Any], output: torch.Tensor) -> None:
    filter = filter_of(*inputs[1:])
    save_filter(ctx, filter.options, [inputs[0], *filter.arrays])


def _pull_filter(context: Any, g: torch.Tensor) -> Any:
    x, weights, scale, bias, _ = context.needs_input_grad
    in_x, *in_weights, in_scale, in_bias = pull_filter(context, g, [x, *weights, scale, bias])
    return in_x, in_weights, in_scale, in_bias, None


_filter.register_autograd(_pull_filter, setup_context=_save_filter)


@torch.library.custom_op("faltung::lags", mutates_args=())
def _lags(x: torch.Tensor, g: torch.Tensor, text: str) -> torch.Tensor:
    return _lags_of(text).execute(x, g)


@_lags.register_fake
def _lags_shape(x: torch.Tensor, g: torch.Tensor, text: str) -> torch.Tensor:
    lags = _lags_of(text)
    return x.new_empty(lags.shape, dtype=getattr(torch, lags.options.dtype))


def _save_lags(ctx: Any, inputs: Sequence[Any], output: torch.Tensor) -> None:
    ctx.lags = _lags_of(inputs[2])
    ctx.save_for_backward(*inputs[:2])


def _pull_lags(context: Any, h: torch.Tensor) -> Any:
    return *rules.pull_lags(TORCH, context.lags, context.saved_tensors, h, context.needs_input_grad), None


_lags.register_autograd(_pull_lags, setup_context=_save_lags)
