"""PyTorch tensors. A call takes the shortest of three ways that keeps everything PyTorch is recording.

nothing is recorded                    straight to the kernels, in `eager`
autograd, or a torch.func transform    `functions`, whose rules make further calls
fake tensors, export, dispatch modes   `operators`
"""

# ruff: noqa: E402
from faltung._core import versions

versions.check("torch")  # first, since older ones fail in the imports below

from typing import Any

import torch

from faltung import _routes
from faltung._arrays.torch import carries_derivative
from faltung._call.filter import Filter
from faltung._gradients import omission
from faltung._routes.torch import eager, functions, operators
from faltung._routes.torch.framework import TORCH


def apply(filter: Filter, x: Any, out: Any) -> Any:
    if eager.has_memory(x) and not _is_differentiated(filter, x, out):
        return eager.run(filter, x, out)
    if out is not None:
        return copied_into(out, filter, x)
    if not (eager.is_transformed() or _is_differentiated(filter, x, None)):
        filter.spec(x)  # names a bad argument before it is encoded
        return operators.filter(filter, x)
    if filter.options.nan == "omit":
        return omission.in_steps(TORCH, filter, x)
    if type(filter) is not Filter:
        filter.spec(x)  # a plan checks x here, as the function passes on only its values
    return functions.filter(filter, x)


def _is_differentiated(filter: Filter, x: Any, out: Any) -> bool:
    tensors = [each for each in (x, out, *filter.arrays) if hasattr(each, "requires_grad")]
    return any(map(carries_derivative, tensors))


def copied_into(out: Any, filter: Filter, x: Any) -> Any:
    if not isinstance(out, torch.Tensor):
        raise TypeError(f"out is a {type(out).__name__}; it takes a PyTorch tensor, as x is one")
    if _is_differentiated(filter, x, out):
        raise ValueError("out is given, but a tensor requires a gradient; a differentiated call takes no out")
    result = _routes.apply(filter.replace(dtype=filter.options.dtype or out.dtype), x)
    if (result.shape, result.dtype) != (out.shape, out.dtype):
        filter.spec(x, out)  # raises
    return out.copy_(result)
