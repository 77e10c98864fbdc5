"""Small steps along one axis of any kind of array, which keep its gradient. Axes count from the first."""

from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import NDArray

from faltung._arrays import adapter_of, library_of
from faltung._call.operands import dtype_of
from faltung._call.options import Options
from faltung._core import dtypes
from faltung._core.axis import cut, index_along
from faltung._front.dropins.common import converted
from faltung._front.entry import run


def namespace(x: Any) -> Any:
    return np if type(x) is np.ndarray else import_module(library_of(x).namespace)


def as_type(x: Any, dtype: str) -> Any:
    if dtype_of(x) == dtype:
        return x
    return x.astype(dtype) if type(x) is np.ndarray else converted(x, dtype)


def in_precision_of(dtype: str, x: Any) -> Any:
    """As that floating type, but real if x is."""
    return as_type(x, dtype if dtypes.is_complex(dtype_of(x)) else dtypes.real_of(dtype))


def flipped(x: Any, axis: int) -> Any:
    if hasattr(x, "requires_grad"):  # PyTorch, which has no negative steps
        return x.flip(axis)
    return x[index_along(axis, slice(None, None, -1))]


def joined(parts: list[Any], axis: int) -> Any:
    return namespace(parts[0]).concatenate(parts, axis)


def matmul(matrix: NDArray[Any], x: Any, axis: int, dtype: str) -> Any:
    """`matrix @ line` for each line of x. Its rows are a bank of kernels, so they stay on x's device."""
    # A correlation conjugates its weights.
    bank = matrix.conj().reshape(matrix.shape + (1,) * (len(x.shape) - axis - 1))
    products = run(x[index_along(axis, None)], None, Options(axes=axis + 1, mode="valid", dtype=dtype), bank)
    return products[index_along(axis + 1, 0)]


def with_ends(y: Any, axis: int, head: Any, tail: Any) -> Any:
    """y with its first and last results replaced, in place where it can be written. Either may be None."""
    length = y.shape[axis]
    start = 0 if head is None else head.shape[axis]
    stop = length - (0 if tail is None else tail.shape[axis])
    if adapter_of(y) is None:  # lazy or immutable
        return joined([each for each in (head, cut(y, axis, start, stop), tail) if each is not None], axis)
    for part, place in ((head, slice(start)), (tail, slice(stop, length))):
        if part is not None:
            y[index_along(axis, place)] = part
    return y
