"""The maximum and minimum filters of `scipy.ndimage`, over rectangles: its signatures."""

import warnings
from typing import Any

import numpy as np

from faltung._call.operands import on_device, to_host
from faltung._core import dtypes
from faltung._front import entry
from faltung._front.docstrings import NDIMAGE, completed_from
from faltung._front.dropins.arguments import arrays
from faltung._front.dropins.array_kinds import taken
from faltung._front.dropins.extremum_steps import along_each, along_one
from faltung._front.dropins.ndimage import Integers, Modes
from faltung._front.dropins.originals import Declined, falls_back_on, type_of
from faltung._front.dropins.passes import Steps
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


@falls_back_on("scipy.ndimage")
@completed_from(_EXTREMA)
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


@falls_back_on("scipy.ndimage")
@completed_from(_EXTREMA)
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


@falls_back_on("scipy.ndimage")
@completed_from(_EXTREMA)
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
    return _run(along_one("maximum", x.ndim, x_dtype, result, size, mode, cval, origin, axis), x, out)


@falls_back_on("scipy.ndimage")
@completed_from(_EXTREMA)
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
    return _run(along_one("minimum", x.ndim, x_dtype, result, size, mode, cval, origin, axis), x, out)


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
            warnings.warn("ignoring size because footprint is set", stacklevel=5)
        size = footprint.shape
    return _run(along_each(reduction, x.ndim, x_dtype, result, size, mode, cval, origin, axes), x, out)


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
