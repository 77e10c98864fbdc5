"""`Driver`, on CuPy."""

import ctypes
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache, partial
from math import prod
from typing import Any

import cupy
import numpy as np
from cupy.cuda import compiler, driver, nvrtc, runtime
from numpy.typing import DTypeLike, NDArray

from faltung._arrays.adapter import ArrayAdapter
from faltung._arrays.cupy import ADAPTER, current
from faltung._arrays.numpy import address
from faltung._core import disk_cache, versions
from faltung._core.cache import cached_property
from faltung._gpu import conditional_nodes, source
from faltung._gpu.driver import Driver, Launcher, Limits, Queue

_OLDEST_ARCHITECTURE = 75


def open_driver(index: int | None) -> Driver:
    try:
        versions.check("cupy")
        count = runtime.getDeviceCount()
    except ImportError as error:
        raise ValueError(f'device is "cuda", but {error}') from None
    except runtime.CUDARuntimeError as error:
        raise ValueError(
            f'device is "cuda", but CUDA finds no GPU ({error}); it needs NVIDIA\'s driver'
        ) from None
    if index is not None and index >= count:
        raise ValueError(f'device is "cuda:{index}"; it takes one of the {count} GPUs that CUDA finds')
    return _driver(runtime.getDevice() if index is None else index)


class _Stream(int):
    """A raw handle, as CUDA's stream protocol presents it."""

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, int(self)


def _limits(index: int) -> Limits:
    attribute, properties = cupy.cuda.Device(index).attributes, runtime.getDeviceProperties(index)
    return Limits(
        model=properties["name"].decode(),
        architecture=10 * properties["major"] + properties["minor"],
        multiprocessors=attribute["MultiProcessorCount"],
        threads_per_multiprocessor=attribute["MaxThreadsPerMultiProcessor"],
        shared_per_block=attribute["MaxSharedMemoryPerBlockOptin"],
        shared_per_multiprocessor=attribute["MaxSharedMemoryPerMultiprocessor"],
        clock=attribute["ClockRate"] * 1e3,
        bandwidth=2 * attribute["MemoryClockRate"] * 1e3 * attribute["GlobalMemoryBusWidth"] / 8,
        float64_slowdown=attribute["SingleToDoublePrecisionPerfRatio"],
    )


def _driver_version() -> tuple[int, int]:
    number = runtime.driverGetVersion()
    return number // 1000, number % 1000 // 10


def _versions() -> dict[str, str]:
    return {
        "CuPy": cupy.__version__,
        "NVRTC": "{}.{}".format(*nvrtc.getVersion()),
        "CUDA driver": "{}.{}".format(*_driver_version()),
    }


def _target(index: int, limits: Limits) -> int:
    """The architecture to compile for. Machine code also runs on the later ones of its major version."""
    if limits.architecture < _OLDEST_ARCHITECTURE:
        raise ValueError(f"cuda:{index} is a {limits.model}; Faltung takes compute capability 7.5 or later")
    runnable = range(limits.architecture // 10 * 10, limits.architecture + 1)
    if targets := set(runnable).intersection(nvrtc.getSupportedArchs()):
        return max(targets)
    raise ValueError(f"cuda:{index} is a {limits.model}; it takes a later NVRTC than {_versions()['NVRTC']}")


def compile_for(architecture: int, text: str) -> bytes:
    # CuPy's RawModule would do, but that it always flushes denormals to zero, and so drops tiny weights.
    return compiler.compile_using_nvrtc(text, (*source.OPTIONS, f"-I{source.FOLDER}"), str(architecture))[0]


class _Module:
    def __init__(self, cubin: bytes, index: int) -> None:
        self._module, self._index = cupy.cuda.Module(), index
        self._functions: dict[tuple[str, int], Any] = {}
        with current(index):
            self._module.load(cubin)
            self._context = driver.ctxGetCurrent()

    def launcher(self, name: str, shared_bytes: int) -> Launcher:
        return lambda grid, block, arguments, stream: self.prepared(
            name, shared_bytes, grid, block, arguments
        )(stream)

    def prepared(
        self,
        name: str,
        shared_bytes: int,
        grid: tuple[int, ...],
        block: tuple[int, ...],
        arguments: tuple[Any, ...],
    ) -> Queue:
        # CuPy's own launcher inspects every argument on every call, which takes longer than the launch.
        count = sum(argument is ... for argument in arguments)
        slots = (ctypes.c_uint64 * count)()
        open_slots = iter(range(ctypes.addressof(slots), ctypes.addressof(slots) + 8 * count, 8))
        values = [np.array(a, np.int64) if isinstance(a, int) else np.asarray(a) for a in arguments]
        pointers = [
            next(open_slots) if a is ... else address(v) for a, v in zip(arguments, values, strict=True)
        ]
        table = (ctypes.c_uint64 * len(pointers))(*pointers)
        function = self._function(name, shared_bytes).ptr
        launch = partial(driver.launchKernel, function, *(*grid, 1, 1)[:3], *(*block, 1, 1)[:3], shared_bytes)
        parameters, lock, context = ctypes.addressof(table), threading.Lock(), self._context

        def queue(stream: int, _memory: object = (values, table)) -> None:
            if driver.ctxGetCurrent() == context:
                launch(stream, parameters, 0)
            else:
                with current(self._index):
                    launch(stream, parameters, 0)

        def fill_and_queue(stream: int, *open_arguments: int) -> None:
            with lock:
                slots[:] = open_arguments  # type: ignore[call-overload]
                queue(stream)

        return fill_and_queue if count else queue

    def resident_blocks(self, name: str, threads: int, shared_bytes: int) -> int:
        function = self._function(name, shared_bytes)
        with current(self._index):
            return driver.occupancyMaxActiveBlocksPerMultiprocessor(function.ptr, threads, shared_bytes)

    def symbol(self, name: str) -> int:
        with current(self._index):
            return self._module.get_global_var(name)

    def _function(self, name: str, shared_bytes: int) -> Any:
        if (name, shared_bytes) not in self._functions:
            with current(self._index):
                function = self._module.get_function(name)
                limit = driver.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
                if shared_bytes > driver.funcGetAttribute(limit, function.ptr):
                    driver.funcSetAttribute(function.ptr, limit, shared_bytes)
            self._functions[name, shared_bytes] = function
        return self._functions[name, shared_bytes]


class _Driver:
    arrays: ArrayAdapter = ADAPTER

    def __init__(self, index: int) -> None:
        self.index, self.limits = index, _limits(index)
        self._target = _target(index, self.limits)
        with current(index):
            self._stream = cupy.cuda.Stream(non_blocking=True)
        self.own_stream: int = self._stream.ptr
        self.attributes: Mapping[str, int] = cupy.cuda.Device(index).attributes
        self.versions: Mapping[str, str] = _versions()
        self._recorders: set[int] = set()  # the streams that `graph_of` is capturing

    def load(self, text: str) -> _Module:
        build = partial(compile_for, self._target, text)
        key = f"{nvrtc.getVersion()} {self._target} {source.OPTIONS} {source.digest(text)}"
        return _Module(disk_cache.fetch("cuda", key, build), self.index)

    def allocate(self, size: int) -> tuple[int, object]:
        with current(self.index), self._stream:
            memory = cupy.cuda.alloc(size)
        return memory.ptr, memory

    def write(self, address: int, values: NDArray[Any], stream: int) -> None:
        kind = runtime.memcpyHostToDevice
        self._call(runtime.memcpyAsync, address, values.ctypes.data, values.nbytes, kind, stream)

    def copy(self, target: int, source: int, size: int, stream: int) -> None:
        self._call(runtime.memcpyAsync, target, source, size, runtime.memcpyDeviceToDevice, stream)

    def read(self, address: int, values: NDArray[Any], stream: int) -> None:
        kind = runtime.memcpyDeviceToHost
        self._call(runtime.memcpyAsync, values.ctypes.data, address, values.nbytes, kind, stream)

    def clear(self, address: int, size: int, stream: int) -> None:
        self._call(runtime.memsetAsync, address, 0, size, stream)

    def graph_of(self, queue: Queue) -> Queue:
        with current(self.index), self._recorder() as recorder:
            recorder.begin_capture(runtime.streamCaptureModeRelaxed)
            try:
                queue(recorder.ptr)
            finally:
                graph = recorder.end_capture()
        return lambda stream: self._call(runtime.graphLaunch, graph.graphExec, stream)

    def conditional(self, queue: Queue) -> Queue:
        set_condition = self._set_condition

        def queue_or_record(stream: int, address: int) -> None:
            if stream not in self._recorders or not set_condition:
                return queue(stream)
            context = driver.ctxGetCurrent()
            if (handle := conditional_nodes.new_handle(stream, context)) is None:
                return queue(stream)
            set_condition(stream, handle, address)
            with self._recorder() as inner, conditional_nodes.body(stream, context, handle, inner.ptr):
                return queue(inner.ptr)

        return queue_or_record

    @cached_property
    def _set_condition(self) -> Queue | None:
        if min(nvrtc.getVersion(), _driver_version()) < conditional_nodes.OLDEST_VERSION:
            return None
        return self.load(conditional_nodes.SOURCE).prepared("graph_condition", 0, (1,), (1,), (..., ...))

    @contextmanager
    def _recorder(self) -> Iterator[Any]:
        stream = cupy.cuda.Stream(non_blocking=True)
        self._recorders.add(stream.ptr)
        try:
            yield stream
        finally:
            self._recorders.remove(stream.ptr)

    def synchronize(self, stream: int | None = None) -> None:
        if stream is None:
            self._call(runtime.deviceSynchronize)
        else:
            self._call(runtime.streamSynchronize, stream)

    def record_event(self, stream: int) -> Any:
        with current(self.index):
            event = cupy.cuda.Event()
            runtime.eventRecord(event.ptr, stream)
        return event

    def seconds_between(self, first: Any, second: Any) -> float:
        with current(self.index):
            second.synchronize()
            return cupy.cuda.get_elapsed_time(first, second) / 1e3

    def new_stream(self) -> int:
        with current(self.index):
            return runtime.streamCreateWithFlags(runtime.streamNonBlocking)

    @contextmanager
    def using(self, stream: int) -> Iterator[None]:
        with current(self.index), cupy.cuda.Stream.from_external(_Stream(stream)):
            yield

    def array(self, address: int, shape: Sequence[int], dtype: DTypeLike) -> Any:
        memory = cupy.cuda.UnownedMemory(address, prod(shape) * np.dtype(dtype).itemsize, None, self.index)
        return cupy.ndarray(shape, dtype, cupy.cuda.MemoryPointer(memory, 0))

    def pinned(self, size: int) -> NDArray[Any]:
        with current(self.index):
            return np.frombuffer(cupy.cuda.alloc_pinned_memory(size), np.uint8, size)

    def _call(self, function: Callable[..., None], *arguments: int) -> None:
        if runtime.getDevice() == self.index:
            function(*arguments)
        else:
            with current(self.index):
                function(*arguments)


_driver = cache(_Driver)
