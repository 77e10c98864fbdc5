"""NumPy arrays."""

import ctypes
from collections.abc import Callable, Sequence
from functools import partial
from itertools import repeat
from operator import attrgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from faltung._arrays.adapter import ArrayAdapter, Layout, strided
from faltung._core.dtypes import name_of
from faltung._core.method import Context

# In NumPy's C ABI the data pointer follows the object header. Reading it there is ten times as fast as
# `array.ctypes.data`, which shows in a call of a few microseconds.
_data_fields = ctypes.cast(object.__basicsize__, ctypes.POINTER(ctypes.c_size_t))
_WORD = ctypes.sizeof(ctypes.c_size_t)


def address(array: NDArray[Any]) -> int:
    return _data_fields[id(array) // _WORD]


def numpy_dtype(name: str) -> np.dtype[Any]:
    if name != "bfloat16":
        return np.dtype(name)
    try:
        import ml_dtypes
    except ImportError:
        raise TypeError("bfloat16 in a NumPy or CuPy array needs: pip install ml-dtypes") from None
    return np.dtype(ml_dtypes.bfloat16)


def view(at: int, dtype: np.dtype[Any], shape: Sequence[int], steps: Sequence[int]) -> NDArray[Any]:
    """An array over memory that something else keeps alive."""
    memory: Any = (ctypes.c_char * dtype.itemsize).from_address(at)
    first = np.frombuffer(memory, f"V{dtype.itemsize}")
    return np.lib.stride_tricks.as_strided(first, shape, [step * first.itemsize for step in steps]).view(
        dtype
    )


def scratch(size: int) -> tuple[int, object]:
    memory = np.empty(size, np.uint8)
    return address(memory), memory


class NumPy(ArrayAdapter):
    name = "a NumPy array"
    array_type = np.ndarray

    key = staticmethod(attrgetter("shape", "strides", "dtype"))  # type: ignore[assignment]

    def layout(self, array: NDArray[Any]) -> Layout:
        steps = tuple(stride // max(array.itemsize, 1) for stride in array.strides)
        return Layout(array.shape, steps, name_of(array.dtype), "cpu")

    address = staticmethod(address)

    def allocator(
        self, shape: Sequence[int], order: Sequence[int], dtype: str, device: str
    ) -> Callable[[], Any]:
        return strided(partial(np.empty, dtype=numpy_dtype(dtype)), shape, order)

    def context(self, device: str, workers: int | None) -> Callable[[], Context]:
        context = Context(scratch, workers=workers)
        return repeat(context).__next__  # which, unlike a lambda, makes no Python call

    def copy(self, array: NDArray[Any], dtype: str | None = None) -> NDArray[Any]:
        return np.array(array, numpy_dtype(dtype or array.dtype.name))

    def to_host(self, array: NDArray[Any]) -> NDArray[Any]:
        return np.asarray(array)

    def from_host(self, values: NDArray[Any], device: str) -> NDArray[Any]:
        return values

    def on_host(self, array: NDArray[Any]) -> bool:
        return True

    def is_plain(self, array: NDArray[Any]) -> bool:
        whole_steps = all(stride % array.itemsize == 0 for stride in array.strides)
        return array.dtype.isnative and array.flags.aligned and whole_steps

    def is_writable(self, array: NDArray[Any]) -> bool:
        return array.flags.writeable


class _Masked(NumPy):
    """Plain masked arrays of real floats, whose mask has the steps of their data."""

    key = staticmethod(attrgetter("shape", "strides", "dtype", "__class__"))  # type: ignore[assignment]


ADAPTER, MASKED = NumPy(), _Masked()
