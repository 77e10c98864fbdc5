"""The arguments that the functions of `scipy.ndimage` share, checked with its types of exception.

Messages hold the phrases that callers match in SciPy's.
"""

import operator
import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np

from faltung._call.options import dtype_name
from faltung._core import dtypes
from faltung._core.axis import BOUNDARIES
from faltung._front.dropins.common import PROMOTED, as_array, remembered

_BOUNDARIES = {name: name for name in BOUNDARIES} | {
    "grid-constant": "constant",
    "grid-mirror": "reflect",
    "grid-wrap": "wrap",
}
_COMPLEX = (complex, np.complexfloating)


def arrays(
    input: Any, output: Any, cval: Any, weight_dtype: Any = None, promotes: bool = False
) -> tuple[Any, Any, str, str]:
    """x, the array to fill or None, and the names of x's type and the result's.

    With `promotes`, a real type asked of a complex result is widened with a warning, rather than refused.
    """
    x, out = input if type(input) is np.ndarray else as_array(input), None
    if output is not None and not isinstance(output, (type, np.dtype)) and hasattr(output, "shape"):
        if output.shape != x.shape:
            raise RuntimeError(f"output shape not correct: it is {output.shape}, and input's is {x.shape}")
        out, output = output, output.dtype
    x_dtype, result, widened = _types(x.dtype, weight_dtype, output, isinstance(cval, _COMPLEX))
    if widened:
        if not promotes or out is not None or isinstance(output, str):
            raise RuntimeError(f"output must have complex dtype for a complex result; it has {output}")
        warnings.warn("promoting specified output dtype to complex", stacklevel=3)
    return x, out, x_dtype, result


@remembered("output")
def _types(x_dtype: Any, weight_dtype: Any, output: Any, complex_cval: bool) -> tuple[str, str, bool]:
    """x's type, the result's, and whether that had to be wider than `output`."""
    x_dtype = dtype_name(x_dtype, "input")
    result = x_dtype if output is None else dtype_name(output, "output")
    is_complex = dtypes.is_complex(x_dtype) or (
        weight_dtype is not None and dtypes.is_complex(dtype_name(weight_dtype, "weights"))
    )
    if complex_cval and not dtypes.is_complex(x_dtype):
        error = ValueError if is_complex else TypeError
        raise error("cval is complex; it takes a real number, as the input is real")
    if is_complex and not dtypes.is_complex(result):
        return x_dtype, PROMOTED[result, "complex64"], output is not None
    return x_dtype, result, False


def each(argument: str, value: Any, count: int) -> list[Any]:
    """A value for each of `count` axes."""
    if isinstance(value, str) or not isinstance(value, Iterable):
        return [value] * count
    values = list(value)
    if len(values) != count:
        raise RuntimeError(
            f"{argument} is {value!r}; a sequence argument must have length equal to input rank, or to the "
            f"number of axes: {count}"
        )
    return values


def one_axis(axis: Any, rank: int) -> int:
    if not -rank <= operator.index(axis) < rank:
        raise np.exceptions.AxisError(axis, rank)
    return operator.index(axis) % rank


def several_axes(axes: Any, rank: int) -> tuple[int, ...]:
    if axes is None:
        return tuple(range(rank))
    given = [operator.index(axis) for axis in (axes if isinstance(axes, Iterable) else (axes,))]
    if not all(-rank <= axis < rank for axis in given):
        raise ValueError(f"axes is {axes!r}, which is out of range for an input of rank {rank}")
    placed = tuple(axis % rank for axis in given)
    if len(set(placed)) < len(placed):
        raise ValueError(f"axes is {axes!r}; axes must be unique")
    return placed


def boundary(mode: Any) -> str:
    if not isinstance(mode, str) or mode not in _BOUNDARIES:
        raise RuntimeError(f"boundary mode not supported: {mode!r}; it takes one of {', '.join(_BOUNDARIES)}")
    return _BOUNDARIES[mode]


def filter_size(size: Any) -> int:
    """The `size` of a filter along one axis."""
    if size < 1:
        raise RuntimeError(f"incorrect filter size {size!r}; it takes an integer of at least 1")
    return operator.index(size)


def padding(op: str, taps: int, origin: Any) -> tuple[int, int]:
    """The samples that a window reaches before and after the one it replaces."""
    shift = operator.index(origin)
    before, after = taps // 2 + shift, (taps - 1) // 2 - shift
    if before < 0 or after < 0:
        raise ValueError(
            f"Invalid origin {origin}; with {taps} weights it takes {-(taps // 2)} to {(taps - 1) // 2}"
        )
    return (before, after) if op == "correlate" else (after, before)
