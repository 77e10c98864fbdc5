"""The filter and its lags as autograd functions, which serve forward mode and `torch.func` as well."""

from collections.abc import Sequence
from typing import Any

import torch

from faltung._arrays.torch import carries_derivative
from faltung._call.filter import Filter
from faltung._gradients import batching, rules
from faltung._gradients.framework import assembled
from faltung._gradients.lags import Lags
from faltung._routes.torch import eager, operators
from faltung._routes.torch.framework import TORCH
from faltung._routes.torch.saved import as_input, pull_filter, restored, save_filter


class _Whole:
    """Keeps `torch.func` from taking a tuple of options apart, in search of tensors."""

    def __init__(self, value: Any) -> None:
        self.value = value


def filter(filter: Filter, x: torch.Tensor) -> Any:
    return _Filter.apply(_Whole(filter.options.frozen()), x, *map(as_input, filter.arrays))


def lags(lags: Lags, x: torch.Tensor, g: torch.Tensor) -> Any:
    if carries_derivative(x) or carries_derivative(g) or eager.is_transformed():
        return _Lags.apply(_Whole(lags), x, g)
    return _Lags.forward(_Whole(lags), x, g)


class _Filter(torch.autograd.Function):
    @staticmethod
    def forward(options: _Whole, x: torch.Tensor, *arrays: Any) -> Any:
        filter = assembled(arrays, options.value)
        return eager.run(filter, x) if eager.has_memory(x) else operators.filter(filter, x)

    @staticmethod
    def setup_context(context: Any, inputs: Sequence[Any], output: torch.Tensor) -> None:
        save_filter(context, inputs[0].value, inputs[1:])
        context.save_for_forward(*(each if isinstance(each, torch.Tensor) else None for each in inputs[1:]))
        context.set_materialize_grads(False)

    @staticmethod
    def backward(context: Any, g: Any) -> Any:
        wanted = context.needs_input_grad[1:]
        return None, *([None] * len(wanted) if g is None else pull_filter(context, g, wanted))

    @staticmethod
    def jvp(context: Any, _: None, *tangents: Any) -> Any:
        x, *arrays = restored(context)
        return rules.push(TORCH, assembled(arrays, context.options), x, tangents)

    @staticmethod
    def vmap(info: Any, mapped: Sequence[int | None], options: _Whole, *inputs: Any) -> Any:
        return batching.filter(TORCH, options.value, inputs, mapped[1:]), 0


class _Lags(torch.autograd.Function):
    @staticmethod
    def forward(lags: _Whole, x: torch.Tensor, g: torch.Tensor) -> Any:
        is_real = eager.has_memory(x) and eager.has_memory(g)
        return lags.value.execute(x, g) if is_real else operators.lags(lags.value, x, g)

    @staticmethod
    def setup_context(context: Any, inputs: Sequence[Any], output: torch.Tensor) -> None:
        context.lags = inputs[0].value
        context.save_for_backward(*inputs[1:])
        context.save_for_forward(*inputs[1:])

    @staticmethod
    def backward(context: Any, h: torch.Tensor) -> Any:
        return None, *rules.pull_lags(
            TORCH, context.lags, context.saved_tensors, h, context.needs_input_grad[1:]
        )

    @staticmethod
    def jvp(context: Any, _: None, dx: Any, dg: Any) -> Any:
        x, g = context.saved_tensors
        return rules.push_lags(TORCH, context.lags, x, g, dx, dg)

    @staticmethod
    def vmap(info: Any, mapped: Sequence[int | None], lags: _Whole, *inputs: Any) -> Any:
        return batching.lags(TORCH, lags.value, inputs, mapped[1:]), 0
