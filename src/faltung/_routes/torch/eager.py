"""Calls that PyTorch is not recording. They skip its dispatcher, which costs more than a small kernel."""

from collections.abc import Hashable
from typing import Any

import torch

from faltung import _routes
from faltung._arrays.kind import Kind
from faltung._call.filter import Filter
from faltung._call.prepare import Prepared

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
    if x.is_cuda and type(filter) is Filter and torch._C._cuda_isCurrentStreamCapturing():
        filter = _Captured(filter.weights, filter.scale, filter.bias, filter.options)
    result = _routes.in_memory(filter, x, out)
    if out is not None:  # so that a backward pass which saved the old values says so
        torch.autograd.graph.increment_version(out)
    return result


_in_graphs: set[Prepared] = set()


class _Captured(Filter):
    """A CUDA graph points into what a prepared call has uploaded, and we cannot know how long it lives."""

    __slots__ = ()

    def prepared(self, arrays: Hashable, kind: Kind, x: Any, out: Any) -> Prepared:
        found = super().prepared(arrays, kind, x, out)
        _in_graphs.add(found)
        return found
