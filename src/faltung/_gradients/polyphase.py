"""The adjoint of a strided filter, as a bank of short filters over g: one for each phase of the stride.

    weights, stride 3    a b c d e f    ->    phase 0: d a    phase 1: e b    phase 2: f c

Phase p gives the gradient of every third sample, from p on. It is an axis of the result that follows the
strided one, so the phases come out interleaved. A bank over one signal is summed over in the same call.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from faltung._call.filter import Filter
from faltung._core.axis import Axis
from faltung._gradients.framework import Framework

# By filtered axis, where the positions whose gradient is wanted begin and end.
Reaches: TypeAlias = Mapping[int, tuple[int, int]]


class _Phases(NamedTuple):
    """One filtered axis of the adjoint."""

    window: Axis  # over g, the same for every phase
    before: int  # zeros that fill the weights up to a whole number of strides
    after: int
    wanted: slice  # of the interleaved results


def applies(sums: Filter) -> bool:
    """Under a stride with a dilation or `up`, the phases would each need a window of their own."""
    strided = [window for window in sums.spec.windows if window.stride > 1]
    is_plain = len(sums.weights) == 1 and not sums.spec.upsamples
    return is_plain and bool(strided) and all(window.dilation == 1 for window in strided)


def adjoint(framework: Framework, sums: Filter, g: Any, reaches: Reaches, x_shape: Sequence[int]) -> Any:
    spec, xp = sums.spec, framework.xp
    # With the axes as g stores them, the result is packed, and its phases merge without a copy.
    order, every = framework.memory_order(g), tuple(range(g.ndim))
    weights, g = (_moved(framework, each, order, every) for each in (_multipliers(framework, sums), g))
    windows: list[Axis] = []
    filtered, reversed_taps, bank_shape, g_index, merged, wanted = [], [], [], [], [], []
    for place, axis in enumerate(order):
        window, taps, part = spec.windows[axis], weights.shape[place], slice(None)
        own = window
        if axis in reaches:
            own, before, after, part = _phases(window, *reaches[axis])
            weights, taps = _padded(framework, weights, place, before, after), own.taps
            reversed_taps.append(len(windows))
        elif x_shape[axis] < taps:
            own = Axis(taps, 1, taps)  # one window over the whole bank
        if own is not window:
            filtered.append(len(windows))
        phases = [window.stride] if window.stride > 1 else []
        windows += [own, *(Axis(count, count) for count in phases)]
        bank_shape += [taps, *phases]
        g_index += [slice(None), *[None] * len(phases)]
        merged.append(own.outputs * window.stride)
        wanted.append(part)
    bank = xp.flip(weights.reshape(tuple(bank_shape)), tuple(reversed_taps))
    correlation = spec._replace(
        windows=tuple(windows),
        axes=tuple(filtered),
        weight_axes=tuple(range(len(windows))),
        flip=False,
        conjugate=True,
        cval=0,
    )
    interleaved = framework.filter(Filter(correlation, (bank,)), g[tuple(g_index)])
    return _moved(framework, interleaved.reshape(tuple(merged))[tuple(wanted)], every, order)


def _moved(framework: Framework, array: Any, sources: Sequence[int], targets: Sequence[int]) -> Any:
    return array if sources == targets else framework.xp.moveaxis(array, sources, targets)


def _multipliers(framework: Framework, sums: Filter) -> Any:
    """What multiplies each sample of a window, with a dimension for every axis."""
    spec, (weights,) = sums.spec, sums.weights
    rank, count = len(spec.windows), len(spec.weight_axes)
    aligned = weights.reshape((*weights.shape, *[1] * (rank - count)))
    aligned = _moved(framework, aligned, tuple(range(count)), spec.weight_axes)
    aligned = framework.xp.flip(aligned, spec.axes) if spec.flip else aligned
    return aligned.conj() if spec.conjugate else aligned


def _phases(window: Axis, begin: int, end: int) -> _Phases:
    stride = window.stride
    taps = -(-window.taps // stride)
    spare = taps * stride - window.taps
    # Zeros in front, where there are enough to spare, let the first result be the first that is wanted.
    before = -(begin + window.left) % stride
    before = before if before <= spare else 0
    position = begin + window.left + before
    first, skipped = position // stride, position % stride
    left, outputs = (taps - 1) * window.dilation - first, -(-(skipped + end - begin) // stride)
    own = Axis(window.outputs, outputs, taps, left, dilation=window.dilation)
    return _Phases(own, before, spare - before, slice(skipped, skipped + end - begin))


def _padded(framework: Framework, weights: Any, axis: int, before: int, after: int) -> Any:
    if not before and not after:
        return weights
    xp, shape = framework.xp, weights.shape
    zero = xp.zeros_like(weights[(slice(1),) * weights.ndim])
    ends = [xp.broadcast_to(zero, (*shape[:axis], count, *shape[axis + 1 :])) for count in (before, after)]
    return xp.concatenate([ends[0], weights, ends[1]], axis)
