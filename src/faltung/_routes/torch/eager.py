"""Calls that PyTorch is not recording. They skip its dispatcher, which costs more than a small kernel."""

from typing import Any

import torch

from faltung._arrays.torch import ADAPTER
from faltung._call.filter import Filter
from faltung._execute.executor import execute
from faltung._routes import memory

_ORDINARY = (torch.Tensor, torch.nn.Parameter)

is_transformed = torch._C._are_functorch_transforms_active


def has_memory(x: torch.Tensor) -> bool:
    """Whether x is a real tensor, and no tracer or mode wants to see what is done with it."""
    return not (
        type(x) not in _ORDINARY
        or x.is_meta
        or torch._C._len_torch_dispatch_stack()
        or torch._C._is_tracing()
        or is_transformed()
    )


def run(filter: Filter, x: torch.Tensor, out: Any = None) -> Any:
    if x.layout is not torch.strided:
        raise TypeError(f"x has layout {x.layout}; it takes a dense tensor, such as x.to_dense()")
    result = execute(filter, x, out) if filter.spec.device is None else memory.apply(filter, x, out)
    if out is not None:
        ADAPTER.note_written(out)
    return result
