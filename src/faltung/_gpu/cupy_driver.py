"""`Driver`, on CuPy."""

from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, NamedTuple

import cupy
from cupy.cuda import compiler, driver, nvrtc, runtime
from numpy.typing import NDArray

from faltung._arrays.cupy import KIND
from faltung._arrays.kind import Kind
from faltung._core import disk_cache
from faltung._gpu import source
from faltung._gpu.driver import Driver, Launcher, Limits

_OLDEST_ARCHITECTURE = 75


def open_driver(index: int | None) -> Driver:
    try:
        count = runtime.getDeviceCount()
    except runtime.CUDARuntimeError as error:
        raise ValueError(
            f'device is "cuda", but CUDA finds no GPU ({error}); it needs NVIDIA\'s driver'
        ) from None
    if index is not None and index >= count:
        raise ValueError(f'device is "cuda:{index}"; it takes one of the {count} GPUs that CUDA finds')
    return _driver(runtime.getDevice() if index is None else index)


class _Stream(NamedTuple):
    """All that CuPy's launcher reads of a stream."""

    ptr: int


def _limits(index: int) -> Limits:
    device = cupy.cuda.Device(index)
    attribute = device.attributes
    return Limits(
        model=runtime.getDeviceProperties(index)["name"].decode(),
        architecture=int(device.compute_capability),
        multiprocessors=attribute["MultiProcessorCount"],
        threads_per_multiprocessor=attribute["MaxThreadsPerMultiProcessor"],
        shared_per_block=attribute["MaxSharedMemoryPerBlockOptin"],
        shared_per_multiprocessor=attribute["MaxSharedMemoryPerMultiprocessor"],
        clock=attribute["ClockRate"] * 1e3,
        bandwidth=2 * attribute["MemoryClockRate"] * 1e3 * attribute["GlobalMemoryBusWidth"] / 8,
        float64_slowdown=attribute["SingleToDoublePrecisionPerfRatio"],
    )


def _versions() -> dict[str, str]:
    cuda = runtime.driverGetVersion()
    return {
        "CuPy": cupy.__version__,
        "NVRTC": "{}.{}".format(*nvrtc.getVersion()),
        "CUDA driver": f"{cuda // 1000}.{cuda % 1000 // 10}",
    }


class _Module:
    def __init__(self, module: Any, index: int) -> None:
        self._module, self._index = module, index

    def launcher(self, name: str, shared_bytes: int) -> Launcher:
        function, index, current = self._function(name, shared_bytes), self._index, runtime.getDevice
        as_stream = tuple.__new__

        def launch(
            grid: tuple[int, ...], block: tuple[int, ...], arguments: tuple[Any, ...], stream: int
        ) -> None:
            if current() == index:
                function(grid, block, arguments, shared_bytes, as_stream(_Stream, (stream,)))
            else:
                with cupy.cuda.Device(index):
                    launch(grid, block, arguments, stream)

        return launch

    def resident_blocks(self, name: str, threads: int, shared_bytes: int) -> int:
        function = self._function(name, shared_bytes)
        with cupy.cuda.Device(self._index):
            return driver.occupancyMaxActiveBlocksPerMultiprocessor(function.ptr, threads, shared_bytes)

    def symbol(self, name: str) -> int:
        with cupy.cuda.Device(self._index):
            return self._module.get_global_var(name)

    def _function(self, name: str, shared_bytes: int) -> Any:
        with cupy.cuda.Device(self._index):
            function = self._module.get_function(name)
            limit = driver.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            if shared_bytes > driver.funcGetAttribute(limit, function.ptr):
                driver.funcSetAttribute(function.ptr, limit, shared_bytes)
        return function


class _Driver:
    arrays: Kind = KIND

    def __init__(self, index: int) -> None:
        self.index, self.limits = index, _limits(index)
        if self.limits.architecture < _OLDEST_ARCHITECTURE:
            raise ValueError(
                f"cuda:{index} is a {self.limits.model}; Faltung takes compute capability 7.5 or later"
            )
        with cupy.cuda.Device(index):
            self._stream = cupy.cuda.Stream(non_blocking=True)
        self.own_stream: int = self._stream.ptr
        self.attributes: Mapping[str, int] = cupy.cuda.Device(index).attributes
        self.versions: Mapping[str, str] = _versions()

    def load(self, text: str) -> _Module:
        # CuPy's RawModule would do, but that it always flushes denormals to zero, and so drops tiny weights.
        def build() -> bytes:
            return compiler.compile_using_nvrtc(text, (*source.OPTIONS, f"-I{source.FOLDER}"))[0]

        key = f"{nvrtc.getVersion()} {self.limits.architecture} {source.OPTIONS} {source.digest()} {text}"
        with cupy.cuda.Device(self.index):
            module = cupy.cuda.Module()
            module.load(disk_cache.fetch("cuda", key, build))
        return _Module(module, self.index)

    def allocate(self, size: int) -> tuple[int, object]:
        with cupy.cuda.Device(self.index), self._stream:
            memory = cupy.cuda.alloc(size)
        return memory.ptr, memory

    def write(self, address: int, values: NDArray[Any], stream: int) -> None:
        kind = runtime.memcpyHostToDevice
        self._call(runtime.memcpyAsync, address, values.ctypes.data, values.nbytes, kind, stream)

    def copy(self, target: int, source: int, size: int, stream: int) -> None:
        self._call(runtime.memcpyAsync, target, source, size, runtime.memcpyDeviceToDevice, stream)

    def clear(self, address: int, size: int, stream: int) -> None:
        self._call(runtime.memsetAsync, address, 0, size, stream)

    def synchronize(self, stream: int | None = None) -> None:
        if stream is None:
            self._call(runtime.deviceSynchronize)
        else:
            self._call(runtime.streamSynchronize, stream)

    def mark(self, stream: int) -> Any:
        with cupy.cuda.Device(self.index):
            event = cupy.cuda.Event()
            runtime.eventRecord(event.ptr, stream)
        return event

    def seconds_between(self, first: Any, second: Any) -> float:
        second.synchronize()
        return cupy.cuda.get_elapsed_time(first, second) / 1e3

    def _call(self, function: Callable[..., None], *arguments: int) -> None:
        if runtime.getDevice() == self.index:
            function(*arguments)
        else:
            with cupy.cuda.Device(self.index):
                function(*arguments)


_driver = cache(_Driver)
