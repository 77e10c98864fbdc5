"""PyTorch as the derivative rules see it."""

from collections.abc import Sequence
from typing import Any

import torch

from faltung._arrays.torch import carries_derivative
from faltung._call.filter import Filter
from faltung._gradients.framework import is_number
from faltung._gradients.lags import Lags
from faltung._routes import torch as route
from faltung._routes.torch import eager


class _Torch:
    xp: Any = torch

    def filter(self, filter: Filter, x: Any) -> Any:
        return route.apply(filter, x, None)

    def lags(self, lags: Lags, x: Any, g: Any) -> Any:
        return route.functions.lags(lags, x, g)

    def is_unrecorded(self, *arrays: Any) -> bool:
        return all(eager.has_memory(each) and not carries_derivative(each) for each in arrays)

    def cast(self, values: Any, dtype: str, beside: Any) -> Any:
        if is_number(values):
            return torch.full((), values, dtype=getattr(torch, dtype), device=beside.device)
        return torch.as_tensor(values).to(beside.device, getattr(torch, dtype))

    def spread(self, array: Any, distances: Sequence[int]) -> Any:
        shape = [(length - 1) * distance + 1 for length, distance in zip(array.shape, distances, strict=True)]
        spread = array.new_zeros(shape)
        spread[tuple(slice(None, None, distance) for distance in distances)] = array
        return spread

    def add_at(self, array: Any, index: tuple[slice, ...], values: Any) -> Any:
        array[index].add_(values)
        return array


TORCH = _Torch()
