"""What torch.compile traces. It is a file of its own because importing the compiler takes seconds.

A call becomes one node, which takes its usual way when that node is run with fake tensors.
PyTorch 2.8 cannot trace a union of types, so `isinstance` gets tuples.
"""

from typing import Any

import numpy as np
import torch
from torch.fx.experimental.symbolic_shapes import guard_scalar

from faltung import _routes
from faltung._call.filter import Filter
from faltung._routes import torch as route
from faltung._routes.torch import operators


def apply(filter: Filter, x: Any, out: Any) -> Any:
    if not isinstance(x, torch.Tensor):
        return _outside_the_graph(filter, x, out)
    if out is not None:
        return route.copied_into(out, filter, x)
    *tensors, numbers = operators.separated([_as_input(each) for each in filter.arrays])
    return _as_one_node(x, *tensors, _encoded(pinned(tuple(filter.options)), pinned(numbers)))


def _as_input(value: Any) -> Any:
    return (
        value
        if isinstance(value, (torch.Tensor, int, float, complex))
        else torch.as_tensor(np.asarray(value))
    )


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
    return route.apply(operators.filter_of(*arguments), x, None)


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _outside_the_graph(filter: Filter, x: Any, out: Any) -> Any:
    return _routes.apply(filter, x, out)
