"""What each filter of `extrema` does, given the input's rank, its type and the result's."""

from collections.abc import Sequence
from math import trunc
from typing import Any, NamedTuple

import numpy as np

from faltung._call.options import number
from faltung._call.resolve import Call
from faltung._call.separable import from_factors
from faltung._core import dtypes
from faltung._front.dropins.arguments import boundary, each, filter_size, one_axis, padding, several_axes
from faltung._front.dropins.common import remembered
from faltung._front.dropins.passes import Steps, options


class _Window(NamedTuple):
    axis: int
    size: int
    mode: str
    origin: int


@remembered("size")
def along_each(
    reduction: str, rank: int, x_dtype: str, result: str, size: Any, mode: Any, cval: Any, origin: Any,
    axes: Any,
) -> Steps:  # fmt: skip
    axes = several_axes(axes, rank)
    sizes, modes = each("size", size, len(axes)), each("mode", mode, len(axes))
    origins = each("origin", origin, len(axes))
    windows = [
        _Window(axis, int(sizes[i]), modes[i], origins[i]) for i, axis in enumerate(axes) if sizes[i] > 1
    ]
    return _steps(reduction, windows, cval, x_dtype, result)


@remembered("size")
def along_one(
    reduction: str, rank: int, x_dtype: str, result: str, size: Any, mode: Any, cval: Any, origin: Any,
    axis: Any,
) -> Steps:  # fmt: skip
    axis = one_axis(axis, rank)
    return _steps(reduction, [_Window(axis, filter_size(size), mode, origin)], cval, x_dtype, result)


def _steps(reduction: str, windows: Sequence[_Window], cval: Any, x_dtype: str, result: str) -> Steps:
    """SciPy stores each axis's pass in the result's type. One pass does the same if that keeps the order."""
    is_padded = any(boundary(window.mode) == "constant" for window in windows)
    if isinstance(cval := number("cval", cval if windows else 0), complex):
        raise TypeError(f"cval is {cval!r}; it takes a real number")

    def call(windows: Sequence[_Window], source: str, target: str) -> Call:
        pads = [padding("correlate", window.size, window.origin) for window in windows]
        outside = _as_sample(cval, reduction, source, target) if is_padded else 0
        placed = options(
            "correlate", [w.axis for w in windows], pads, [w.mode for w in windows], outside, target
        )
        ones = [np.ones(window.size, bool) for window in windows] or [np.ones((), bool)]
        return Call(placed._replace(dtype=target, reduction=reduction), from_factors(ones))

    one_pass = call(windows, x_dtype, result)
    if not (windows and dtypes.is_integer(result)):
        return (one_pass,)
    least, most = dtypes.limits(result)
    if dtypes.is_integer(x_dtype) and all(
        least <= v <= most for v in (*dtypes.limits(x_dtype), one_pass.options.cval)
    ):
        return (one_pass,)
    stored = "uint8" if result == "bool" else result
    calls = [call([window], stored if index else x_dtype, stored) for index, window in enumerate(windows)]
    return *calls, *[call([], stored, result)] * (result != stored)


def _as_sample(cval: float, reduction: str, x_dtype: str, result: str) -> float:
    """For integer x, an integer `cval` that gives the same results, if there is one."""
    if not dtypes.is_integer(x_dtype):
        return cval
    least, most = dtypes.limits(x_dtype)
    # Every window holds a sample, so a cval beyond the type's far end never shows.
    cval = max(cval, least) if reduction == "maximum" else min(cval, most)
    return trunc(cval) if least <= cval <= most and dtypes.is_integer(result) else cval
