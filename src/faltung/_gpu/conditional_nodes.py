"""Conditional nodes of CUDA graphs, which CuPy does not wrap: work that a replay may skip."""

import ctypes
import os
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import POINTER, byref, c_int, c_size_t, c_uint, c_uint64, c_void_p
from functools import cache

# Of the driver and of NVRTC.
OLDEST_VERSION = 12, 4
SOURCE = '#include "graph_condition.cuh"\n'

_CONDITIONAL_NODE, _IF, _SET_DEPENDENCIES, _RELAXED_CAPTURE = 13, 0, 1, 2


class _NodeParameters(ctypes.Structure):
    """`CUgraphNodeParams`, as a conditional node uses it."""

    _fields_ = (
        ("node_type", c_int),
        ("reserved", c_int * 3),
        ("handle", c_uint64),
        ("condition_type", c_int),
        ("body_count", c_uint),
        ("bodies", POINTER(c_void_p)),
        ("context", c_void_p),
        ("unused", c_uint64 * 26),
    )


@cache
def _cuda() -> ctypes.CDLL:
    return ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")


def _call(name: str, *arguments: object) -> None:
    if status := getattr(_cuda(), name)(*arguments):
        raise RuntimeError(f"{name} failed with CUDA error {status}")


def _captured_so_far(stream: int) -> tuple[c_void_p, c_void_p, c_size_t]:
    """The graph, and the nodes that the stream's next one would wait for, with their number."""
    found = c_void_p(), c_void_p(), c_size_t()
    _call("cuStreamGetCaptureInfo_v2", c_void_p(stream), byref(c_int()), None, *map(byref, found))
    return found


def new_handle(stream: int, context: int) -> int | None:
    """In the graph that the stream is capturing. None where CUDA has no such nodes, as under MPS."""
    handle, graph = c_uint64(), _captured_so_far(stream)[0]
    failed = _cuda().cuGraphConditionalHandleCreate(byref(handle), graph, c_void_p(context), 0, 0)
    return None if failed else handle.value


@contextmanager
def body(stream: int, context: int, handle: int, body_stream: int) -> Iterator[None]:
    """Adds a node to the stream's capture. `body_stream` captures what that runs if `handle` is set."""
    graph, nodes, count = _captured_so_far(stream)
    node = c_void_p()
    parameters = _NodeParameters(
        node_type=_CONDITIONAL_NODE, handle=handle, condition_type=_IF, body_count=1, context=context
    )
    _call("cuGraphAddNode", byref(node), graph, nodes, count, byref(parameters))
    _call("cuStreamUpdateCaptureDependencies", c_void_p(stream), byref(node), c_size_t(1), _SET_DEPENDENCIES)
    inner, own = c_void_p(parameters.bodies[0]), c_void_p(body_stream)
    _call("cuStreamBeginCaptureToGraph", own, inner, None, None, c_size_t(0), _RELAXED_CAPTURE)
    try:
        yield
    finally:
        _call("cuStreamEndCapture", own, byref(inner))
