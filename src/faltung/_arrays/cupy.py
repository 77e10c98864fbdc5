"""CuPy arrays."""

import ctypes
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from operator import attrgetter
from typing import Any

import cupy
import numpy as np
from cupy.cuda import driver, runtime
from numpy.typing import NDArray

from faltung._arrays.adapter import ArrayAdapter, Layout, contexts, strided
from faltung._arrays.numpy import numpy_dtype
from faltung._core.dtypes import name_of
from faltung._core.method import Context


@cache
def _primary_context(index: int) -> int | None:
    """The context that every library on CUDA's runtime uses for that GPU. CuPy has no call for it."""
    cuda, context = ctypes.CDLL("nvcuda" if sys.platform == "win32" else "libcuda.so.1"), ctypes.c_void_p()
    driver.check_status(cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), index))
    return context.value


@contextmanager
def current(index: int) -> Iterator[None]:
    """Makes a GPU and its context current, and touches no other GPU.

    A new thread is on GPU 0 without a context. `cupy.cuda.Device` goes back there by `cudaSetDevice`, which
    makes one, of some 500 MB. So this switches contexts instead.
    """
    device, context = runtime.getDevice(), driver.ctxGetCurrent()
    driver.ctxSetCurrent(_primary_context(index))
    try:
        yield
    finally:
        # CuPy counts on a context staying with a thread for as long as its GPU does.
        if device != index:
            driver.ctxSetCurrent(context)
            if runtime.getDevice() != device:  # without a context, it is the last that anyone set
                runtime.setDevice(device)


def _index(device: str) -> int:
    return int(device.removeprefix("cuda:"))


def _on(index: int, function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, called with GPU `index` current."""

    def call(*arguments: Any) -> Any:
        if runtime.getDevice() == index:
            return function(*arguments)
        with current(index):
            return function(*arguments)

    return call


class CuPy(ArrayAdapter):
    name = "a CuPy array"
    array_type = cupy.ndarray

    key = staticmethod(attrgetter("shape", "strides", "dtype", "data.device_id"))  # type: ignore[assignment]
    address = staticmethod(attrgetter("data.ptr"))  # type: ignore[assignment]

    def layout(self, array: Any) -> Layout:
        steps = tuple(stride // array.itemsize for stride in array.strides)
        return Layout(array.shape, steps, name_of(array.dtype), f"cuda:{array.data.device_id}")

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

        known = contexts(scratch)

        def context() -> Context:
            stream = current_stream(index)
            return known(stream.ptr, stream.ptr != 0 and stream.is_capturing())

        return context

    def copy(self, array: Any, dtype: str | None = None) -> Any:
        with current(array.data.device_id):
            return array.astype(numpy_dtype(dtype) if dtype else array.dtype)

    def to_host(self, array: Any) -> NDArray[Any]:
        # `array.get` would call `cudaSetDevice`.
        values = np.empty(array.shape, array.dtype)
        with current(array.data.device_id):
            packed, stream = cupy.ascontiguousarray(array), cupy.cuda.get_current_stream()
            packed.data.copy_to_host_async(values.ctypes.data, values.nbytes, stream)
            stream.synchronize()
        return values

    def from_host(self, values: NDArray[Any], device: str) -> Any:
        with current(_index(device)):
            return cupy.asarray(values)

    def on_host(self, array: Any) -> bool:
        return False

    @contextmanager
    def graph_memory(self) -> Iterator[object]:
        """Unlike PyTorch's, CuPy's pool does not know that a graph goes on using what was freed."""
        pool = cupy.cuda.MemoryPool(cupy.cuda.get_allocator())
        with cupy.cuda.using_allocator(pool.malloc):
            yield pool


ADAPTER = CuPy()
