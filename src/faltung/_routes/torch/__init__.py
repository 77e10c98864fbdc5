"""PyTorch tensors. A call takes the shortest of three ways that keeps everything PyTorch is recording.

nothing is recorded                          straight to the kernels
autograd or a torch.func transform           `functions`, which come back here when they have unwrapped
torch.compile, export, fake tensors, modes   the operators in `operators`
"""

from typing import Any

import torch

from faltung import _routes
from faltung._arrays.torch import carries_derivative
from faltung._call.filter import Filter
from faltung._gradients import omission
from faltung._routes.torch import eager, functions, operators
from faltung._routes.torch.framework import TORCH


def apply(filter: Filter, x: Any, out: Any) -> Any:
    if eager.is_unrecorded(filter, x, out):
        return eager.run(filter, x, out)
    tensors = [each for each in (x, *filter.arrays, out) if isinstance(each, torch.Tensor)]
    is_differentiated = any(carries_derivative(each) for each in tensors)
    if out is not None:
        return _into(out, filter, x, is_differentiated)
    if not torch.compiler.is_dynamo_compiling():
        filter.spec(x)  # names a bad argument before anything stumbles over it
    if is_differentiated and filter.options.nan == "omit":
        return omission.in_steps(TORCH, filter, x)
    if torch.compiler.is_dynamo_compiling() or not (is_differentiated or eager.is_transformed()):
        return operators.filter(filter, x)
    return functions.filter(filter, x)


def while_compiling(filter: Filter, x: Any, out: Any) -> Any:
    """Under torch.compile, any other kind of array leaves the graph."""
    return (apply if isinstance(x, torch.Tensor) else _outside_the_graph)(filter, x, out)


@torch.compiler.disable(reason="x is not a tensor")  # type: ignore[untyped-decorator]
def _outside_the_graph(filter: Filter, x: Any, out: Any) -> Any:
    return _routes.apply(filter, x, out)


def _into(out: Any, filter: Filter, x: Any, is_differentiated: bool) -> Any:
    if is_differentiated:
        raise ValueError("out is given, but a tensor requires a gradient; a differentiated call takes no out")
    if not isinstance(out, torch.Tensor):
        raise TypeError(f"out is a {type(out).__name__}; it takes a PyTorch tensor, as x is one")
    result = apply(filter.replace(dtype=filter.options.dtype or out.dtype), x, None)
    if (result.shape, result.dtype) != (out.shape, out.dtype):
        filter.spec(x, out)  # raises
    return out.copy_(result)
