"""`vmap`: the mapped axis becomes one more batch axis, in front, and mapped weights a kernel for each."""

from collections.abc import Sequence
from functools import reduce
from operator import mul
from typing import Any

from faltung._call.filter import Filter
from faltung._call.operands import common_dtype, dtype_of, is_number
from faltung._call.spec import Spec
from faltung._core.axis import Axis
from faltung._gradients.framework import Framework, GradientSpec


def filter(framework: Framework, filter: Filter, x: Any, mapped: Sequence[int | None]) -> Any:
    """The spec is that of one call. `mapped` has the mapped axis, or None, of x and of `filter.arrays`."""
    inputs = zip((x, *filter.arrays), mapped, strict=True)
    size = next(each.shape[axis] for each, axis in inputs if axis is not None)
    spec, rank, along = _batched(filter.spec, size), len(filter.spec.windows), filter.with_arrays(mapped[1:])
    x, weights = _in_front(framework, x, mapped[0], rank), filter.weights
    operands = {n: _in_front(framework, each, along.operands[n], rank) for n, each in filter.operands.items()}
    if all(axis is None for axis in along.weights):
        return framework.filter(Filter(spec, weights, operands), _broadcast(framework, x, size))
    dtype = common_dtype(map(dtype_of, weights))
    aligned = [
        _aligned(framework, framework.cast(factor, dtype, x), axis, place, rank)
        for factor, axis, place in zip(weights, along.weights, filter.factor_axes, strict=True)
    ]
    method = "auto" if spec.method == "separable" else spec.method
    dense = spec._replace(weight_axes=tuple(range(rank + 1)), method=method)
    return framework.filter(Filter(dense, (reduce(mul, aligned),), operands), x)


def weight_gradient(
    framework: Framework, gradient: GradientSpec, inputs: Sequence[Any], mapped: Sequence[int | None]
) -> Any:
    """`inputs` are x and g."""
    x, g = (_in_front(framework, *each, len(gradient.shape)) for each in zip(inputs, mapped, strict=True))
    size = (g if mapped[0] is None else x).shape[0]
    spec = _batched(gradient.spec, size)._replace(weight_axes=tuple(range(x.ndim)))
    return framework.weight_gradient(
        GradientSpec(spec, (size, *gradient.shape)), x, _broadcast(framework, g, size)
    )


def _batched(spec: Spec, size: int) -> Spec:
    windows = Axis(size, size), *spec.windows
    return spec._replace(windows=windows, axes=_shifted(spec.axes), weight_axes=_shifted(spec.weight_axes))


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
