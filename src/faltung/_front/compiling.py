"""What torch.compile traces. It is a file of its own because importing the compiler takes seconds.

A call becomes one node, which is resolved and takes its usual route when that node is run with fake tensors.
PyTorch 2.8 cannot trace a union of types, so `isinstance` gets tuples.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.fx.experimental.symbolic_shapes import guard_scalar

from faltung._call.options import Options
from faltung._call.separable import factors_of
from faltung._routes.torch import autograd, operators


def run(uncompiled: Callable[..., Any], x: Any, out: Any, options: Any, weights: Any, *operands: Any) -> Any:
    if not isinstance(x, torch.Tensor):
        return outside_the_graph(uncompiled, x, out, options, weights, *operands)
    options = Options(*options)
    factors = [_as_input(factor) for factor in factors_of(weights)]
    *tensors, numbers = operators.separated(factors, *[_as_input(each) for each in operands])
    if out is not None:
        autograd.check_out(out, autograd.any_carries_derivative(x, out, *factors, *operands))
        options = options._replace(dtype=options.dtype or out.dtype)
    result = _as_one_node(x, *tensors, _encoded(pinned(tuple(options)), pinned(numbers)))
    if out is None:
        return result
    if (result.shape, result.dtype) != (out.shape, out.dtype):
        return outside_the_graph(uncompiled, x, out, options, weights, *operands)  # which names the fault
    return out.copy_(result)


def _as_input(value: Any) -> Any:
    if isinstance(value, (torch.Tensor, int, float, complex)):
        return value
    return torch.as_tensor(np.asarray(value))


def pinned(value: Any) -> Any:
    """A keyword, but not a shape, as a constant. The graph then holds for its present value only."""
    if isinstance(value, (list, tuple, range)) and not isinstance(value, torch.Size):
        return tuple([pinned(each) for each in value])
    return guard_scalar(value) if isinstance(value, (int, float)) else value


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _encoded(fields: tuple[Any, ...], numbers: tuple[Any, ...]) -> str:
    return operators.encoded(fields, numbers)


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def _as_one_node(x: torch.Tensor, *arguments: Any) -> Any:
    return autograd.apply(operators.filter_of(x, *arguments), x, None)


@torch.compiler.disable  # type: ignore[untyped-decorator]
def outside_the_graph(function: Callable[..., Any], *arguments: Any) -> Any:
    return function(*arguments)
