"""A stand-in for CuPy on a machine with two GPUs. It computes nothing, and notes which GPUs get a context.

As in CUDA 12, a thread starts on GPU 0 without a context. `cudaSetDevice` gives it one, and so does any call
of the runtime that needs one; the driver's calls fail without.
"""

import contextlib
import ctypes
import sys
import threading
from collections import defaultdict
from types import SimpleNamespace
from unittest import mock

import numpy as np

touched = set()
launches = []  # the GPU of each


class _Thread(threading.local):
    last_set = 0
    context = 0  # 0 for none, else one more than its GPU's index


_thread = _Thread()


def get_device():
    return _thread.context - 1 if _thread.context else _thread.last_set


def set_device(index):
    _thread.last_set, _thread.context = index, index + 1
    touched.add(index)


def _runtime_call(result=None):
    def call(*arguments, **keywords):
        if not _thread.context:
            set_device(get_device())
        return result

    return call


def _retain(context, index):
    context._obj.value = index + 1
    touched.add(index)
    return 0


def _launch(*arguments):
    assert _thread.context
    launches.append(get_device())


class Device:
    def __init__(self, index):
        self._index, self.attributes = index, defaultdict(lambda: 65536)

    def use(self):
        set_device(self._index)

    def __enter__(self):
        self._before = get_device()
        set_device(self._index)

    def __exit__(self, *error):
        set_device(self._before)


class Stream(contextlib.nullcontext):
    ptr = 0
    synchronize = begin_capture = _runtime_call()
    end_capture = _runtime_call(SimpleNamespace(graphExec=0))

    from_external = contextlib.nullcontext

    def __init__(self, non_blocking):
        super().__init__()
        _runtime_call()()


class Array(np.ndarray):
    __module__ = "cupy"

    def __array_finalize__(self, source):
        if not isinstance(source, Array):
            _runtime_call()()
        self._index = getattr(source, "_index", get_device())

    @property
    def data(self):
        return SimpleNamespace(
            ptr=self.ctypes.data, device_id=self._index, copy_to_host_async=_runtime_call()
        )


def install():
    cupy = mock.Mock(ndarray=Array, __version__="14")
    cupy.asarray = cupy.ascontiguousarray = lambda values: np.ascontiguousarray(values).view(Array)
    cuda, runtime, driver = cupy.cuda, cupy.cuda.runtime, cupy.cuda.driver
    cuda.Device, cuda.Stream = Device, Stream
    cuda.alloc = _runtime_call(SimpleNamespace(ptr=256))
    cuda.alloc_pinned_memory = lambda size: _runtime_call(bytearray(size))()
    cuda.get_current_stream = lambda index=None: Stream.__new__(Stream)
    cuda.compiler.compile_using_nvrtc.return_value = b"", None
    cuda.nvrtc.getVersion.return_value = 12, 0
    cuda.nvrtc.getSupportedArchs.return_value = 70, 72, 75, 80, 86, 87, 89, 90
    cuda.Module.return_value.load = _runtime_call()
    runtime.getDevice, runtime.setDevice = get_device, set_device
    runtime.getDeviceCount.return_value, runtime.driverGetVersion.return_value = 2, 12000
    runtime.getDeviceProperties.return_value = {"name": b"stand-in", "major": 7, "minor": 5, "l2CacheSize": 0}
    for name in ("memcpyAsync", "memsetAsync", "streamSynchronize", "streamCreateWithFlags"):
        setattr(runtime, name, _runtime_call(0))
    driver.ctxGetCurrent = lambda: _thread.context
    driver.ctxSetCurrent = lambda context: setattr(_thread, "context", context)
    driver.funcGetAttribute.return_value = driver.occupancyMaxActiveBlocksPerMultiprocessor.return_value = 1
    driver.launchKernel = _launch
    sys.modules.update({"cupy": cupy, "cupy.cuda": cuda})
    ctypes.CDLL = mock.Mock(return_value=SimpleNamespace(cuDevicePrimaryCtxRetain=_retain))
    return cupy
