"""The adjoints of the window sums: in x, in dense weights, and in the factors of separable ones.

`g` is the gradient of the sums, before any pooling. Gradients of complex values are those of steepest ascent.
"""

from collections.abc import Sequence
from math import prod
from typing import Any

from faltung._call.filter import Filter
from faltung._call.operands import dtype_of
from faltung._call.spec import Spec
from faltung._core import dtypes
from faltung._core.axis import Axis, index_along
from faltung._core.runs import runs
from faltung._gradients import polyphase
from faltung._gradients.framework import Framework, GradientSpec, memoized, summed_to

# Up to here, one pass for every tap is faster than two passes for each factor.
_MOST_TAPS_AT_ONCE = 64


def in_x(framework: Framework, sums: Filter, g: Any, x_shape: Sequence[int]) -> Any:
    """`g` slides back under the weights, and what lands beyond x folds onto the samples that stood there.

    The result broadcasts as x does, or is yet to be summed to that. Only an unstrided filter has operands.
    """
    spec, strided = sums.spec, is_strided(sums.spec)
    if strided and 1 < len(sums.weights) == len(spec.axes):
        for axis, factor in zip(spec.weight_axes, sums.weights, strict=True):
            one = _widened(spec).along({axis: spec.windows[axis]}, g.shape)
            g = in_x(framework, Filter(one, (factor,)), g, x_shape)
        return g
    backwards, reaches, folded = _backwards(spec)
    if strided and polyphase.applies(sums):
        gradient = polyphase.adjoint(framework, sums.replace(dtype=backwards.dtype), g, reaches, x_shape)
    else:
        gradient = framework.filter(Filter(backwards, sums.weights, sums.operands), g)
    for axis in folded:
        gradient = _folded(framework, gradient, axis, spec.windows[axis], *reaches[axis])
    return gradient


def is_strided(spec: Spec) -> bool:
    return any(window.stride > 1 for window in spec.windows)


def _widened(spec: Spec) -> Spec:
    """With float32 results in place of 16-bit ones, which would round before they are added up."""
    return spec._replace(dtype="float32") if spec.dtype in ("float16", "bfloat16") else spec


@memoized
def _backwards(spec: Spec) -> tuple[Spec, polyphase.Reaches, list[int]]:
    """The adjoint, whose stride and `up` trade places; its samples; and the axes where they lie beyond x."""
    reaches, windows = {axis: _reach(spec.windows[axis]) for axis in spec.axes}, list(spec.windows)
    folded = [axis for axis, reach in reaches.items() if reach != (0, windows[axis].length)]
    for axis, (begin, end) in reaches.items():
        window = windows[axis]
        left = window.extent - 1 - window.left - begin * window.up
        windows[axis] = Axis(
            window.outputs, end - begin, window.taps, left, window.up, window.dilation, up=window.stride
        )
    adjoint = spec._replace(windows=tuple(windows), flip=not spec.flip, conjugate=not spec.conjugate, cval=0)
    return _widened(adjoint) if folded else adjoint, reaches, folded


def _reach(window: Axis) -> tuple[int, int]:
    """The samples whose gradient reaches x."""
    before, after = (0, 0) if window.boundary == "constant" else window.beyond
    return -before, window.length + after


def _folded(framework: Framework, padded: Any, axis: int, window: Axis, begin: int, end: int) -> Any:
    def positions(start: int, stop: int) -> tuple[slice, ...]:
        return index_along(axis, slice(start - begin, stop - begin))

    for run in (*runs(window, begin, 0), *runs(window, window.length, end)):
        values = padded[positions(run.start, run.stop)]
        if run.step == 0:
            values = values.sum(axis, keepdims=True)
        elif run.step < 0:
            values = framework.xp.flip(values, (axis,))
        padded = framework.add_at(padded, positions(run.lowest, run.lowest + values.shape[axis]), values)
    return padded[positions(0, window.length)]


def in_weights(framework: Framework, sums: Filter, x: Any, g: Any, wanted: Sequence[bool]) -> list[Any]:
    """The gradient of the weights, or of each of their factors; None where it is not wanted."""
    spec, factors, shape = sums.spec, sums.weights, sums.weight_shape
    # Beyond one axis, filtering along the others would turn cval into a value that only the device knows.
    by_factor = 1 < len(factors) == len(spec.axes) and spec.cval == 0 and prod(shape) > _MOST_TAPS_AT_ONCE
    if not by_factor:
        dense = _in_dense(framework, spec, shape, x, g)
        if len(factors) == 1:
            return [dense]
        return [_contracted(framework, dense, factors, i) if want else None for i, want in enumerate(wanted)]

    def in_factor(index: int) -> Any:
        axis = spec.weight_axes[index]
        others = spec.along({each: spec.windows[each] for each in spec.weight_axes if each != axis}, x.shape)
        filtered = framework.filter(Filter(others, (*factors[:index], *factors[index + 1 :])), x)
        own = spec.along({axis: spec.windows[axis]}, g.shape)
        return _in_dense(framework, own, factors[index].shape, filtered, g)

    return [in_factor(index) if want else None for index, want in enumerate(wanted)]


def _in_dense(framework: Framework, spec: Spec, shape: Sequence[int], x: Any, g: Any) -> Any:
    """The gradient of dense weights of this shape."""
    aligned = _gradient_spec(spec, tuple(shape))
    gradient = framework.weight_gradient(aligned, x, g)
    if spec.flip and not aligned.spec.flip:
        gradient = framework.xp.flip(gradient.conj(), spec.axes)
    if list(spec.weight_axes) != sorted(spec.weight_axes):
        gradient = framework.xp.moveaxis(gradient, spec.weight_axes, tuple(range(len(shape))))
    return gradient.reshape(tuple(shape))


@memoized
def _gradient_spec(spec: Spec, shape: tuple[int, ...]) -> GradientSpec:
    sizes, every = dict(zip(spec.weight_axes, shape, strict=True)), tuple(range(len(spec.windows)))
    # A complex convolution's gradient is conjugated too, which the operation's derivatives do not allow for.
    flip = spec.flip and not dtypes.is_complex(spec.dtype)
    aligned = spec._replace(axes=tuple(sorted(spec.axes)), weight_axes=every, flip=flip, conjugate=True)
    return GradientSpec(aligned, tuple([sizes.get(axis, 1) for axis in every]))


def _contracted(framework: Framework, dense: Any, factors: Sequence[Any], kept: int) -> Any:
    """The gradient of one factor, from that of the outer product."""
    for index, factor in enumerate(factors):
        if index != kept:
            factor = framework.cast(factor, dtype_of(dense), dense)
            dense = dense * factor.conj().reshape((-1,) + (1,) * (len(factors) - 1 - index))
    shape = [length if index == kept else 1 for index, length in enumerate(dense.shape)]
    return summed_to(dense, shape).reshape(-1)
