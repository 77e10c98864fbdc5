"""What a forward pass keeps for the backward pass, whether a function or an operator made it."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.utils.dlpack import from_dlpack

from faltung._arrays.torch import KIND
from faltung._call.filter import Filter
from faltung._call.given import hosted, is_resident
from faltung._call.options import Options
from faltung._call.spec import Spec, meta
from faltung._core.recent import Recent
from faltung._gradients import rules
from faltung._gradients.framework import assembled, check_differentiable, is_number
from faltung._routes.torch import eager
from faltung._routes.torch.framework import TORCH

_specs: Recent[Spec] = Recent(256)


def as_input(value: Any) -> Any:
    """Weights, a scale or a bias as a tensor, or as one of Python's own numbers."""
    if isinstance(value, torch.Tensor) or type(value) in (bool, int, float, complex):
        return value
    if is_resident(value):
        return from_dlpack(value)
    values = hosted("weights", value)
    return KIND.from_host(values, "cpu") if values.ndim else values.item()


def save_filter(context: Any, options: Options, inputs: Sequence[Any]) -> None:
    """`inputs` are x, then `Filter.arrays`. A linear filter with fixed weights lets x go."""
    x, *arrays = inputs
    filter = assembled(arrays, options)
    spec = context.spec = _spec(filter, x)
    wanted = [getattr(each, "requires_grad", False) for each in inputs]
    if any(wanted):
        check_differentiable(filter, spec)
    kept = [x if rules.reads_x(filter, spec, wanted) else meta("x", x), *arrays]
    context.options = options
    context.others = [None if isinstance(each, torch.Tensor) else each for each in kept]
    context.save_for_backward(*(each if isinstance(each, torch.Tensor) else None for each in kept))


def _spec(filter: Filter, x: torch.Tensor) -> Spec:
    """Of a call that has just succeeded. Checking it again would take longer than most kernels."""
    if not eager.has_memory(x):
        return filter.spec(x)
    key: Any = filter.options, *[type(v) if is_number(v) else (v.shape, v.dtype) for v in (x, *filter.arrays)]
    return _specs.get(key) or _specs.put(key, filter.spec(x), 1)


def restored(context: Any) -> list[Any]:
    pairs = zip(context.saved_tensors, context.others, strict=True)
    return [other if tensor is None else tensor for tensor, other in pairs]


def pull_filter(context: Any, g: torch.Tensor, wanted: Sequence[bool]) -> list[Any]:
    x, *arrays = restored(context)
    return rules.pull(TORCH, assembled(arrays, context.options), context.spec, x, g, wanted)
