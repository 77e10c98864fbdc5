"""The derivative rules, put to work for autograd, forward mode, `torch.func` and the operators."""

from collections.abc import Sequence
from typing import Any

import torch

from faltung._arrays.torch import carries_derivative
from faltung._call.filter import DEFAULT_OPERANDS, Filter
from faltung._call.operands import Meta, dtype_of, is_number
from faltung._execute import auxiliary
from faltung._gradients import batching, extrema, omission, rules
from faltung._gradients.framework import GradientSpec, check_differentiable
from faltung._routes.torch import eager, operators


def apply(filter: Filter, x: Any, out: Any, dispatch: object = None) -> Any:
    is_differentiated = any_carries_derivative(x, out, *filter.weights, *filter.operands.values())
    if eager.has_memory(x) and not is_differentiated:
        return eager.run(filter, x, out)
    if out is not None:
        check_out(out, is_differentiated)
        return out.copy_(apply(filter, x, None))
    if filter.spec.reduction != "add":
        return extrema.in_steps(_TORCH, filter.spec, x)
    if not (is_differentiated or eager.is_transformed()):
        return operators.filter(filter, x)
    if filter.spec.omits_nan:
        return omission.in_steps(_TORCH, filter, x)
    function = _TransformedFilter if eager.is_transformed() else _Filter
    return function.apply(_without_arrays(filter), x, *map(operators.as_input, filter.arrays))


def any_carries_derivative(*values: Any) -> bool:
    for each in values:  # noqa: SIM110, as a generator would show in a small call
        if hasattr(each, "requires_grad") and carries_derivative(each):
            return True
    return False


def check_out(out: Any, is_differentiated: bool) -> None:
    if not isinstance(out, torch.Tensor):
        raise TypeError(f"out is a {type(out).__name__}; it takes a PyTorch tensor, as x is one")
    if is_differentiated:
        raise ValueError("out is given, but a tensor requires a gradient; a differentiated call takes no out")


class _Torch:
    """PyTorch as the derivative rules see it."""

    xp: Any = torch

    def filter(self, filter: Filter, x: Any) -> Any:
        return apply(filter, x, None)

    def weight_gradient(self, gradient: GradientSpec, x: Any, g: Any) -> Any:
        is_recorded = any_carries_derivative(x, g) or eager.is_transformed()
        return (_WeightGradient.apply if is_recorded else _WeightGradient.forward)(_Static(gradient), x, g)

    def is_unrecorded(self, *arrays: Any) -> bool:
        return all(eager.has_memory(each) and not carries_derivative(each) for each in arrays)

    def cast(self, values: Any, dtype: str, beside: Any) -> Any:
        if is_number(values):
            return torch.full((), values, dtype=getattr(torch, dtype), device=beside.device)
        return torch.as_tensor(values).to(beside.device, getattr(torch, dtype))

    def memory_order(self, array: Any) -> tuple[int, ...]:
        steps = array.stride()
        return tuple(sorted(range(array.ndim), key=lambda axis: -steps[axis]))

    def add_at(self, array: Any, index: tuple[slice, ...], values: Any) -> Any:
        array[index].add_(values)
        return array


_TORCH = _Torch()


# ---- The filter ----


class _Filter(torch.autograd.Function):
    """Its inputs are a filter without its arrays, x, and then those arrays."""

    @staticmethod
    def forward(context: Any, *inputs: Any) -> Any:
        output = _TransformedFilter.forward(*inputs)
        _TransformedFilter.setup_context(context, inputs, output)
        return output

    @staticmethod
    def backward(context: Any, g: Any) -> Any:
        wanted = context.needs_input_grad[1:]
        return None, *(
            [None] * len(wanted) if g is None else rules.vjp(_TORCH, *_restored(context), g, wanted)
        )

    @staticmethod
    def jvp(context: Any, _: None, *tangents: Any) -> Any:
        return rules.jvp(_TORCH, *_restored(context), tangents)


class _TransformedFilter(_Filter):
    """As `torch.func` needs it. In this form PyTorch inspects the signature at every call, which is slow."""

    @staticmethod
    def forward(static: Filter, x: torch.Tensor, *arrays: Any) -> Any:
        filter = static.with_arrays(arrays)
        return eager.run(filter, x) if eager.has_memory(x) else operators.filter(filter, x)

    @staticmethod
    def setup_context(context: Any, inputs: Sequence[Any], output: torch.Tensor) -> None:
        _save(context, inputs[0], inputs[1:])
        context.save_for_forward(*(each if isinstance(each, torch.Tensor) else None for each in inputs[1:]))
        context.set_materialize_grads(False)

    @staticmethod
    def vmap(info: Any, mapped: Sequence[int | None], static: Filter, x: torch.Tensor, *arrays: Any) -> Any:
        return batching.filter(_TORCH, static.with_arrays(arrays), x, mapped[1:]), 0


def _without_arrays(filter: Filter) -> Filter:
    return filter.with_arrays([None] * len(filter.arrays))


def _save(context: Any, static: Filter, inputs: Sequence[Any]) -> None:
    """`inputs` are x, then the filter's arrays. A linear filter with fixed weights lets x go."""
    x, *arrays = inputs
    wanted = [getattr(each, "requires_grad", False) for each in inputs]
    if any(wanted):
        check_differentiable(static.spec)
    kept = [x if rules.reads_x(static, wanted) else Meta(tuple(x.shape), dtype_of(x)), *arrays]
    context.static = static
    context.others = [None if isinstance(each, torch.Tensor) else each for each in kept]
    context.save_for_backward(*(each if isinstance(each, torch.Tensor) else None for each in kept))


def _restored(context: Any) -> tuple[Filter, Any]:
    pairs = zip(context.saved_tensors, context.others, strict=True)
    x, *arrays = (other if tensor is None else tensor for tensor, other in pairs)
    return context.static.with_arrays(arrays), x


def _save_operator(ctx: Any, inputs: Sequence[Any], output: torch.Tensor) -> None:
    filter = operators.filter_of(*inputs)
    _save(ctx, _without_arrays(filter), [inputs[0], *filter.arrays])


def _operator_vjp(context: Any, g: torch.Tensor) -> Any:
    filter, x = _restored(context)
    wants_x, wants_weights, *others = context.needs_input_grad
    wants = dict(zip(DEFAULT_OPERANDS, others, strict=False))
    in_x, *rest = rules.vjp(
        _TORCH, filter, x, g, [wants_x, *wants_weights, *(wants[name] for name in filter.operands)]
    )
    gradients = filter.with_arrays(rest)
    return in_x, list(gradients.weights), *map(gradients.operands.get, DEFAULT_OPERANDS), None


operators.filter_operator.register_autograd(_operator_vjp, setup_context=_save_operator)


# ---- The weight gradient ----


class _Static:
    """Keeps `torch.func` from taking a spec apart, in search of tensors."""

    def __init__(self, gradient: GradientSpec) -> None:
        self.gradient = gradient


class _WeightGradient(torch.autograd.Function):
    @staticmethod
    def forward(static: _Static, x: torch.Tensor, g: torch.Tensor) -> Any:
        if eager.has_memory(x) and eager.has_memory(g):
            return auxiliary.weight_gradient(*static.gradient, x, g)
        return operators.weight_gradient(static.gradient, x, g)

    @staticmethod
    def setup_context(context: Any, inputs: Sequence[Any], output: torch.Tensor) -> None:
        context.gradient = inputs[0].gradient
        context.save_for_backward(*inputs[1:])
        context.save_for_forward(*inputs[1:])

    @staticmethod
    def backward(context: Any, h: torch.Tensor) -> Any:
        return None, *_gradient_vjp(context, h, context.needs_input_grad[1:])

    @staticmethod
    def jvp(context: Any, _: None, dx: Any, dg: Any) -> Any:
        x, g = context.saved_tensors
        return rules.weight_gradient_jvp(_TORCH, context.gradient, x, g, dx, dg)

    @staticmethod
    def vmap(info: Any, mapped: Sequence[int | None], static: _Static, *inputs: Any) -> Any:
        return batching.weight_gradient(_TORCH, static.gradient, inputs, mapped[1:]), 0


def _gradient_vjp(context: Any, h: torch.Tensor, wanted: Sequence[bool]) -> tuple[Any, Any]:
    return rules.weight_gradient_vjp(_TORCH, context.gradient, context.saved_tensors, h, wanted)


def _save_gradient_operator(ctx: Any, inputs: Sequence[Any], output: torch.Tensor) -> None:
    ctx.gradient = operators.gradient_of(inputs[0], inputs[2])
    ctx.save_for_backward(*inputs[:2])


operators.weight_gradient_operator.register_autograd(
    lambda context, h: (*_gradient_vjp(context, h, context.needs_input_grad), None),
    setup_context=_save_gradient_operator,
)
