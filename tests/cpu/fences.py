"""Buffers that lie flush against a page that cannot be touched."""

import ctypes
import mmap

import numpy as np

_libc = ctypes.CDLL(None)


def fenced(size, at_the_end):
    """Bytes that read as NaN, beside a page that cannot be touched."""
    page = mmap.PAGESIZE
    inner = -(-size // page) * page
    whole = np.frombuffer(mmap.mmap(-1, inner + 2 * page), np.uint8)
    whole[:] = 0xFF
    for start in (0, page + inner):
        _libc.mprotect(ctypes.c_void_p(whole.ctypes.data + start), ctypes.c_size_t(page), 0)
    return whole[page + (inner - size) * at_the_end :][:size]


def fenced_copy(array, at_the_end):
    copy = fenced(array.nbytes, at_the_end).view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy
