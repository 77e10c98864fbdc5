"""CuPy arrays."""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any

import cupy
from numpy.typing import NDArray

from faltung._arrays.kind import Kind, Layout, strided
from faltung._arrays.numpy import numpy_dtype
from faltung._core.method import Context

_current_device = cupy.cuda.runtime.getDevice


def _index(device: str) -> int:
    return int(device.removeprefix("cuda:"))


def _on(index: int, function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, called with GPU `index` current."""

    def call(*arguments: Any) -> Any:
        if _current_device() == index:
            return function(*arguments)
        with cupy.cuda.Device(index):
            return function(*arguments)

    return call


class CuPy(Kind):
    name = "a CuPy array"
    array_type = cupy.ndarray

    def key(self, array: Any) -> Hashable:
        return array.shape, array.strides, array.dtype, array.data.device_id

    def layout(self, array: Any) -> Layout:
        steps = tuple(stride // array.itemsize for stride in array.strides)
        return Layout(array.shape, steps, array.dtype.name, f"cuda:{array.data.device_id}")

    def address(self, array: Any) -> int:
        return array.data.ptr

    def allocator(
        self, shape: Sequence[int], order: Sequence[int], dtype: str, device: str
    ) -> Callable[[], Any]:
        element = numpy_dtype(dtype)
        return strided(_on(_index(device), partial(cupy.ndarray, dtype=element)), shape, order)

    def context(self, device: str, workers: int | None) -> Callable[[], Context]:
        index = _index(device)
        allocate, current_stream = _on(index, cupy.cuda.alloc), cupy.cuda.get_current_stream

        def scratch(size: int) -> tuple[int, object]:
            memory = allocate(size)
            return memory.ptr, memory

        return lambda: Context(scratch, current_stream(index).ptr)

    def copy(self, array: Any, dtype: str | None = None) -> Any:
        with array.device:
            return array.astype(numpy_dtype(dtype) if dtype else array.dtype)

    def to_host(self, array: Any) -> NDArray[Any]:
        return array.get()

    def from_host(self, values: NDArray[Any], device: str) -> Any:
        with cupy.cuda.Device(_index(device)):
            return cupy.asarray(values)

    def on_host(self, array: Any) -> bool:
        return False


KIND = CuPy()
