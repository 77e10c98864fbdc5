"""The maximum and minimum filters of `scipy.ndimage`, over rectangles."""

import operator
import warnings
from collections.abc import Sequence
from math import trunc
from typing import Any, NamedTuple

import numpy as np

from faltung._call.operands import on_device, to_host
from faltung._call.options import number
from faltung._call.resolve import Call
from faltung._call.separable import from_factors
from faltung._core import dtypes
from faltung._front import entry
from faltung._front.docstrings import NDIMAGE, completed_from
from faltung._front.dropins.arguments import arrays, boundary, each, one_axis, padding, several_axes
from faltung._front.dropins.common import remembered
from faltung._front.dropins.ndimage import Integers, Modes
from faltung._front.dropins.originals import Declined, falls_back_on, taken, type_of
from faltung._front.dropins.passes import Steps, options
from faltung._fuse.tracer import concrete

_EXTREMA = (
    NDIMAGE.partition("Returns\n")[0]
    + """size : int or sequence of int
    The window's length along each axis.
footprint : array_like of bool, optional
    The window's shape, in place of `size`. One that is not all true is left to SciPy.

Returns
-------
result : array
    Of the shape of `input`. It is a NumPy array wherever SciPy's is; arrays on a GPU and tensors with
    gradients keep their kind, and with ``SCIPY_ARRAY_API=1`` all tensors, JAX and Dask arrays do.

Notes
-----
The time hardly depends on the window's size. Unlike in SciPy, a NaN in the window always gives NaN, 64-bit
integers are exact, and float16 is taken.
"""
)


@completed_from(_EXTREMA)
@falls_back_on("scipy.ndimage")
def maximum_filter(
    input: Any,
    size: Integers | None = None,
    footprint: Any = None,
    output: Any = None,
    mode: Modes = "reflect",
    cval: float = 0.0,
    origin: Integers = 0,
    *,
    axes: Integers | None = None,
) -> Any:
    """Take the greatest sample in each window, as `scipy.ndimage.maximum_filter` does.

    Examples
    --------
    >>> faltung.ndimage.maximum_filter([[1, 5, 2, 0], [0, 3, 0, 1]], (2, 3)).tolist()
    [[5, 5, 5, 2], [5, 5, 5, 2]]
    """
    return _filter("maximum", input, size, footprint, output, mode, cval, origin, axes)


@completed_from(_EXTREMA)
@falls_back_on("scipy.ndimage")
def minimum_filter(
    input: Any,
    size: Integers | None = None,
    footprint: Any = None,
    output: Any = None,
    mode: Modes = "reflect",
    cval: float = 0.0,
    origin: Integers = 0,
    *,
    axes: Integers | None = None,
) -> Any:
    """Take the least sample in each window, as `scipy.ndimage.minimum_filter` does.

    Examples
    --------
    >>> faltung.ndimage.minimum_filter([True, True, True, False, True], 3)
    array([ True,  True, False, False, False])
    """
    return _filter("minimum", input, size, footprint, output, mode, cval, origin, axes)


@completed_from(_EXTREMA)
@falls_back_on("scipy.ndimage")
def maximum_filter1d(
    input: Any,
    size: int,
    axis: int = -1,
    output: Any = None,
    mode: str = "reflect",
    cval: float = 0.0,
    origin: int = 0,
) -> Any:
    """Take the moving maximum along one axis, as `scipy.ndimage.maximum_filter1d` does.

    Examples
    --------
    >>> faltung.ndimage.maximum_filter1d([np.nan, 0, 6, 0, 1], 3)
    array([nan, nan,  6.,  6.,  1.])
    """
    x, out, x_dtype, result = _arrays(input, output)
    return _run(_along_one("maximum", x.ndim, x_dtype, result, size, mode, cval, origin, axis), x, out)


@completed_from(_EXTREMA)
@falls_back_on("scipy.ndimage")
def minimum_filter1d(
    input: Any,
    size: int,
    axis: int = -1,
    output: Any = None,
    mode: str = "reflect",
    cval: float = 0.0,
    origin: int = 0,
) -> Any:
    """Take the moving minimum along one axis, as `scipy.ndimage.minimum_filter1d` does.

    Examples
    --------
    >>> faltung.ndimage.minimum_filter1d([4, 2, 8, 9, 7], 2)
    array([4, 2, 2, 8, 7])
    """
    x, out, x_dtype, result = _arrays(input, output)
    return _run(_along_one("minimum", x.ndim, x_dtype, result, size, mode, cval, origin, axis), x, out)


def _filter(
    reduction: str, input: Any, size: Any, footprint: Any, output: Any, mode: Any, cval: Any, origin: Any,
    axes: Any,
) -> Any:  # fmt: skip
    if size is None and footprint is None:
        raise RuntimeError("no footprint provided: size and footprint are both None; it takes one of them")
    x, out, x_dtype, result = _arrays(input, output)
    if footprint is not None:
        footprint = to_host("footprint", concrete(footprint)).astype(bool)
        if not footprint.any():
            raise ValueError("All-zero footprint is not supported; it takes at least one true element")
        if not footprint.all():
            if not on_device(out):
                raise Declined("a footprint that is no rectangle")
            # SciPy would fill a copy on the host.
            function = maximum_filter if reduction == "maximum" else minimum_filter
            out[...] = function(x, size, footprint, result, mode, cval, origin, axes=axes)
            return out
        if size is not None:
            warnings.warn("ignoring size because footprint is set", stacklevel=4)
        size = footprint.shape
    return _run(_along_each(reduction, x.ndim, x_dtype, result, size, mode, cval, origin, axes), x, out)


def _arrays(input: Any, output: Any) -> tuple[Any, Any, str, str]:
    x = input if type(input) is np.ndarray else taken(input)[0]
    if dtypes.is_complex(type_of(x)):
        raise TypeError(f"Complex type not supported: input has type {x.dtype}; it takes real values")
    try:
        x, out, x_dtype, result = arrays(x, output, 0)
    except TypeError:
        raise Declined(f"the output {output!r}") from None
    if dtypes.is_complex(result):
        raise Declined("a complex output")
    return x, out, x_dtype, result


def _run(calls: Steps, x: Any, out: Any) -> Any:
    for call in calls[:-1]:
        x = entry.run(x, None, *call)
    return entry.run(x, out, *calls[-1])


class _Window(NamedTuple):
    axis: int
    size: int
    mode: str
    origin: int


@remembered("size")
def _along_each(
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
def _along_one(
    reduction: str, rank: int, x_dtype: str, result: str, size: Any, mode: Any, cval: Any, origin: Any,
    axis: Any,
) -> Steps:  # fmt: skip
    axis = one_axis(axis, rank)
    if size < 1:
        raise RuntimeError(f"incorrect filter size {size!r}; it takes an integer of at least 1")
    return _steps(reduction, [_Window(axis, operator.index(size), mode, origin)], cval, x_dtype, result)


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

    whole = call(windows, x_dtype, result)
    if not (windows and dtypes.is_integer(result)):
        return (whole,)
    least, most = dtypes.limits(result)
    if dtypes.is_integer(x_dtype) and all(
        least <= v <= most for v in (*dtypes.limits(x_dtype), whole.options.cval)
    ):
        return (whole,)
    stored = "uint8" if result == "bool" else result
    calls = [call([window], stored if index else x_dtype, stored) for index, window in enumerate(windows)]
    return *calls, *[call([], stored, result)] * (result != stored)


def _as_sample(cval: float, reduction: str, x_dtype: str, result: str) -> float:
    """An integer that gives the same results, if x is of integers and there is one."""
    if not dtypes.is_integer(x_dtype):
        return cval
    least, most = dtypes.limits(x_dtype)
    # Every window holds a sample, so a cval beyond the type's far end never shows.
    cval = max(cval, least) if reduction == "maximum" else min(cval, most)
    return trunc(cval) if least <= cval <= most and dtypes.is_integer(result) else cval
