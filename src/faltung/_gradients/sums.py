"""The adjoints of the window sums: in x, in dense weights, and in the factors of separable ones.

`g` is the gradient of the sums, before any pooling. Gradients of complex values are those of steepest ascent.
"""

from collections.abc import Sequence
from math import prod
from typing import Any

from faltung._call.filter import Filter
from faltung._call.given import parts
from faltung._call.options import Options
from faltung._call.spec import Spec, meta
from faltung._core.problem import Axis
from faltung._core.runs import runs
from faltung._gradients import long_lags
from faltung._gradients.framework import Framework, along, assembled, reach, summed_to
from faltung._gradients.lags import Lags

# Up to here, one pass for every tap is faster than two passes for each factor.
_MOST_TAPS_AT_ONCE = 64


def in_x(framework: Framework, plain: Filter, spec: Spec, g: Any) -> Any:
    """`g` slides back under the weights, and what lands beyond x folds onto the samples that stood there."""
    windows = spec.windows
    strides = [window.stride for window in windows]
    if any(stride > 1 for stride in strides):
        g = framework.spread(g, strides)
    spans = {axis: _span(windows[axis]) for axis in spec.axes}
    backwards = list(windows)
    for axis, (begin, end) in spans.items():
        window = windows[axis]
        left = window.extent - 1 - window.left - begin
        backwards[axis] = Axis(g.shape[axis], end - begin, window.taps, left, dilation=window.dilation)
    options = plain.options._replace(
        op="convolve" if plain.options.op == "correlate" else "correlate", cval=0
    )
    if any(span != (0, windows[axis].length) for axis, span in spans.items()):
        options = options._replace(dtype=_at_least_float32(options.dtype))
    gradient = framework.filter(
        Filter(plain.weights, plain.scale, 0, along(options, backwards, spec.axes)), g
    )
    for axis, span in spans.items():
        gradient = _folded(framework, gradient, axis, windows[axis], *span)
    return gradient


def _at_least_float32(dtype: str) -> str:
    return "float32" if dtype in ("float16", "bfloat16") else dtype


def _span(window: Axis) -> tuple[int, int]:
    """The positions whose gradient reaches x."""
    if window.boundary == "constant":
        return 0, window.length
    return -max(window.left, 0), window.length + max(reach(window) - window.length, 0)


def _folded(framework: Framework, padded: Any, axis: int, window: Axis, begin: int, end: int) -> Any:
    def positions(start: int, stop: int) -> tuple[slice, ...]:
        return *[slice(None)] * axis, slice(start - begin, stop - begin)

    if (begin, end) == (0, window.length):
        return padded
    for run in (*runs(window, begin, 0), *runs(window, window.length, end)):
        values = padded[positions(run.start, run.stop)]
        if run.step == 0:
            values = values.sum(axis, keepdims=True)
        elif run.step < 0:
            values = framework.xp.flip(values, (axis,))
        padded = framework.add_at(padded, positions(run.lowest, run.lowest + values.shape[axis]), values)
    return padded[positions(0, window.length)]


def in_weights(
    framework: Framework, plain: Filter, spec: Spec, x: Any, g: Any, wanted: Sequence[bool]
) -> list[Any]:
    """For the weights, or for each of their factors; None where it is not wanted."""
    factors, options, shape = parts(plain.weights), plain.options, plain.weights.shape
    # Beyond one axis, filtering along the others would turn cval into a value that only the device knows.
    by_factor = 1 < len(factors) == len(spec.axes) and spec.cval == 0 and prod(shape) > _MOST_TAPS_AT_ONCE
    if not by_factor:
        dense = _in_dense(framework, options, spec.windows, spec.axes, spec.weight_axes, shape, x, g)
        if len(factors) == 1:
            return [dense]
        return [_contracted(framework, dense, factors, i) if want else None for i, want in enumerate(wanted)]

    def in_factor(index: int) -> Any:
        axis = spec.weight_axes[index]
        other_axes = [other for other in spec.weight_axes if other != axis]
        others = [*factors[:index], *factors[index + 1 :], 1, 0]
        filtered = framework.filter(assembled(others, along(options, spec.windows, other_axes)), x)
        return _in_dense(framework, options, spec.windows, [axis], [axis], factors[index].shape, filtered, g)

    return [in_factor(index) if want else None for index, want in enumerate(wanted)]


def _in_dense(
    framework: Framework,
    options: Options,
    windows: Sequence[Axis],
    axes: Sequence[int],
    weight_axes: Sequence[int],
    shape: Sequence[int],
    x: Any,
    g: Any,
) -> Any:
    """For weights of this shape, whose dimensions lie along `weight_axes`."""
    sizes = dict(zip(weight_axes, shape, strict=True))
    aligned = tuple(sizes.get(axis, 1) for axis in range(len(windows)))
    lags = Lags(aligned, along(options._replace(op="correlate"), windows, sorted(axes)))
    if long_lags.pays(lags, g):
        gradient = long_lags.by_correlation(framework, lags, x, g)
    else:
        gradient = framework.lags(lags, x, g)
    if options.op == "convolve":
        gradient = framework.xp.flip(gradient.conj(), tuple(axes))
    return framework.xp.moveaxis(gradient, tuple(weight_axes), tuple(range(len(shape)))).reshape(tuple(shape))


def _contracted(framework: Framework, dense: Any, factors: Sequence[Any], kept: int) -> Any:
    """The gradient of one factor, from that of the outer product."""
    for index, factor in enumerate(factors):
        if index != kept:
            factor = framework.cast(factor, meta("x", dense).dtype, dense)
            dense = dense * factor.conj().reshape((-1,) + (1,) * (len(factors) - 1 - index))
    shape = [length if index == kept else 1 for index, length in enumerate(dense.shape)]
    return summed_to(dense, shape).reshape(-1)
