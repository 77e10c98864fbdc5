"""`vmap`: the mapped axis becomes one more batch axis, in front, and mapped weights a kernel for each."""

from collections.abc import Sequence
from functools import reduce
from operator import mul
from typing import Any

from faltung._call.filter import Filter
from faltung._call.options import Options
from faltung._call.spec import Meta, meta
from faltung._gradients.framework import Framework, assembled, is_number
from faltung._gradients.lags import Lags


def filter(
    framework: Framework, options: Options, inputs: Sequence[Any], mapped: Sequence[int | None]
) -> Any:
    """`inputs` are x, then `Filter.arrays`; `mapped` has the mapped axis of each, or None."""
    size = next(each.shape[axis] for each, axis in zip(inputs, mapped, strict=True) if axis is not None)
    singles = [_single(each, axis) for each, axis in zip(inputs, mapped, strict=True)]
    single = assembled(singles[1:], options)
    spec = single.spec(singles[0])
    rank = len(spec.shape)
    x, scale, bias = (_in_front(framework, inputs[index], mapped[index], rank) for index in (0, -2, -1))

    factors, factor_axes = inputs[1:-2], mapped[1:-2]
    if any(axis is not None for axis in factor_axes):
        dtype = meta("weights", single.weights).dtype
        places = [spec.weight_axes] if len(factors) == 1 else [(axis,) for axis in spec.weight_axes]
        aligned = [
            _aligned(framework, framework.cast(factor, dtype, x), axis, place, rank)
            for factor, axis, place in zip(factors, factor_axes, places, strict=True)
        ]
        weights = reduce(mul, aligned)
        options = options._replace(method="auto" if options.method == "separable" else options.method)
    else:
        weights, x = assembled(inputs[1:], options).weights, _broadcast(framework, x, size)
    return framework.filter(Filter(weights, scale, bias, options._replace(axes=_shifted(spec.axes))), x)


def lags(framework: Framework, lags: Lags, inputs: Sequence[Any], mapped: Sequence[int | None]) -> Any:
    """`inputs` are x and g."""
    x, g = (_in_front(framework, *each, len(lags.shape)) for each in zip(inputs, mapped, strict=True))
    size = (g if mapped[0] is None else x).shape[0]
    batched = Lags((size, *lags.shape), lags.options._replace(axes=_shifted(lags.options.axes)))
    return framework.lags(batched, x, _broadcast(framework, g, size))


class _Single(Meta):
    """Stands for one of the mapped arrays, as a factor of a `Separable` too."""

    @property
    def ndim(self) -> int:
        return len(self.shape)


def _single(value: Any, mapped: int | None) -> Any:
    if mapped is None:
        return value
    shape, dtype = meta("x", value)
    return _Single(shape[:mapped] + shape[mapped + 1 :], dtype)


def _in_front(framework: Framework, value: Any, mapped: int | None, rank: int) -> Any:
    """An array that broadcasts against one result of this rank, as one that does so against them all."""
    if is_number(value):
        return value
    value = value[None] if mapped is None else framework.xp.moveaxis(value, mapped, 0)
    size, *shape = value.shape
    return value.reshape((size, *[1] * (rank - len(shape)), *shape))


def _aligned(framework: Framework, weights: Any, mapped: int | None, axes: Sequence[int], rank: int) -> Any:
    """Weights whose dimensions lie along `axes`, with a dimension for every axis of the batched result."""
    last = tuple(range(rank + 1 - len(axes), rank + 1))
    return framework.xp.moveaxis(_in_front(framework, weights, mapped, rank), last, _shifted(axes))


def _broadcast(framework: Framework, array: Any, size: int) -> Any:
    return framework.xp.broadcast_to(array, (size, *array.shape[1:]))


def _shifted(axes: Sequence[int]) -> tuple[int, ...]:
    return tuple(axis + 1 for axis in axes)
