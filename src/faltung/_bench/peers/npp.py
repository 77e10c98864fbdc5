"""NVIDIA's NPP, through ctypes: `nppiFilterBorder` on one image, whose border it replicates."""

import ctypes
from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np
from cuda.pathfinder import DynamicLibNotFoundError, load_nvidia_dynamic_lib

from faltung._bench.case import Case
from faltung._bench.harness import GpuHarness
from faltung._bench.peers.offer import Offer
from faltung._bench.peers.steps import centres, finisher

_BORDER_REPLICATE = 2
_FUNCTIONS = {"float32": "_32f", "uint8": "32f_8u", "uint16": "32f_16u", "int16": "32f_16s"}
_MOST_TAPS = 1000  # in one pass; an FFT peer is far ahead by then


class _Pair(ctypes.Structure):
    """NppiSize or NppiPoint."""

    _fields_ = (("x", ctypes.c_int), ("y", ctypes.c_int))


class _StreamContext(ctypes.Structure):
    _fields_ = (
        ("stream", ctypes.c_void_p),
        ("device", ctypes.c_int),
        ("multiProcessorCount", ctypes.c_int),
        ("maxThreadsPerMultiProcessor", ctypes.c_int),
        ("maxThreadsPerBlock", ctypes.c_int),
        ("sharedMemPerBlock", ctypes.c_size_t),
        ("major", ctypes.c_int),
        ("minor", ctypes.c_int),
        ("stream_flags", ctypes.c_uint),
        ("reserved", ctypes.c_int),
    )


@cache
def _library(name: str) -> ctypes.CDLL:
    try:
        return ctypes.CDLL(load_nvidia_dynamic_lib(name).abs_path)
    except DynamicLibNotFoundError:
        raise ImportError("NPP was not found; `pip install nvidia-npp` brings it") from None


def version(harness: GpuHarness) -> str:
    _library("nppif")
    numbers = _library("nppc").nppGetLibVersion
    numbers.restype = ctypes.POINTER(ctypes.c_int * 3)
    return ".".join(map(str, numbers().contents))


def offers(case: Case, harness: GpuHarness) -> Iterator[Offer]:
    is_image = case.filtered == (0, 1) and case.shape[2:] in ((), (3,), (4,)) and case.kernels == 1
    if (
        not is_image
        or case.dtype not in _FUNCTIONS
        or case.mode == "full"
        or case.passes[0].size > _MOST_TAPS
    ):
        return
    height, width, channels = (*case.shape, 1)[:3]
    function = getattr(_library("nppif"), f"nppiFilterBorder{_FUNCTIONS[case.dtype]}_C{channels}R_Ctx")
    facts = {
        name: harness.properties[name] for name, *_ in _StreamContext._fields_ if name in harness.properties
    }
    context, size = _StreamContext(device=harness.device.id, **facts), _Pair(width, height)
    passes = []
    for kernel in case.passes:
        rows, columns = kernel.shape[:2]
        reversed_weights = harness.xp.asarray(np.flip(kernel).copy())
        passes.append((reversed_weights, _Pair(columns, rows), _Pair((columns - 1) // 2, (rows - 1) // 2)))
    finish = finisher(harness.xp, case, centres(case))

    def call(x: Any) -> Any:
        x = harness.xp.ascontiguousarray(x)
        for weights, taps, anchor in passes:
            y = harness.xp.empty_like(x)
            source, target = ((ctypes.c_void_p(each.data.ptr), each.strides[0], size) for each in (x, y))
            kernel = ctypes.c_void_p(weights.data.ptr), taps, anchor
            if status := function(*source, _Pair(0, 0), *target, *kernel, _BORDER_REPLICATE, context):
                raise RuntimeError(f"NPP returned status {status}")
            x = y
        return finish(x)

    yield Offer("FilterBorder", call, "nearest", compiles=True)
