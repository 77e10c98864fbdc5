"""The twin's "device" memory and arrays. Each buffer is flush with a guard page, at either end in turn."""

import ctypes
import itertools
import mmap

import numpy as np
from places import underlying

from faltung._arrays.adapter import strided
from faltung._arrays.numpy import NumPy, address, numpy_dtype
from faltung._core.method import Context
from faltung._core.problem import ALIGNMENT

_GUARD = 16 * mmap.PAGESIZE
_protect = ctypes.CDLL(None).mprotect
_at_the_end = itertools.cycle([True, False, True])


def guarded(size):
    """Aligned bytes, filled with a pattern that reads as a huge number."""
    inner = -(-max(size, 1) // mmap.PAGESIZE) * mmap.PAGESIZE
    whole = np.frombuffer(mmap.mmap(-1, inner + 2 * _GUARD), np.uint8)
    whole[_GUARD:-_GUARD] = 0x5A
    for start in (0, _GUARD + inner):
        _protect(ctypes.c_void_p(address(whole) + start), ctypes.c_size_t(_GUARD), 0)
    start = _GUARD + ((inner - size) // ALIGNMENT * ALIGNMENT if next(_at_the_end) else 0)
    return whole[start : start + size]


def scratch(size):
    memory = guarded(size)
    return address(memory), memory


class Array(np.ndarray):
    """An array on the twin. It computes as NumPy's do, which stands in for CuPy's own operations."""

    __array_priority__ = 1  # so that joining two of them gives another

    def __array_wrap__(self, array, context=None, return_scalar=False):
        return array.view(Array)


def empty(shape, dtype):
    return np.ndarray.__new__(Array, shape, dtype, guarded(int(np.prod(shape)) * np.dtype(dtype).itemsize))


def upload(array):
    """A copy with the same strides, and as misaligned as the original."""
    if array.size == 0:
        return empty(array.shape, array.dtype)
    flat, start = underlying(array)
    lead = flat.ctypes.data % ALIGNMENT // array.itemsize * array.itemsize
    memory = guarded(lead + flat.size)
    memory[lead:] = flat
    return np.ndarray.__new__(Array, array.shape, array.dtype, memory, lead + start, array.strides)


class Adapter(NumPy):
    name = "a twin array"
    array_type = Array

    def key(self, array):
        return Array, super().key(array)

    def layout(self, array):
        return super().layout(array)._replace(device="cuda:0")

    def allocator(self, shape, order, dtype, device):
        return strided(lambda stored: empty(stored, numpy_dtype(dtype)), shape, order)

    def context(self, device, workers):
        return lambda: Context(scratch)

    def copy(self, array, dtype=None):
        return upload(super().copy(array, dtype))

    def to_host(self, array):
        return np.array(array)

    def from_host(self, values, device):
        return upload(np.array(values))

    def on_host(self, array):
        return False
