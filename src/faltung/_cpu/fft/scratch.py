"""Keeps buffers from one call to the next. Faulting one in again takes longer than transforming it."""

from contextlib import suppress
from functools import cache

import numpy as np

from faltung._cpu.fft.reductions import Array
from faltung._cpu.load_store import aligned

_MOST_KEPT_BYTES = 128 << 20
_kept: list[Array] = []


@cache
def keep_freed_memory() -> None:
    """glibc hands freed memory back to the system, beyond twice the largest block it has seen freed."""
    np.empty(31 << 20, np.uint8)


def take(size: int) -> Array:
    """For large tiles. NumPy asks for huge pages, which fault in sooner."""
    with suppress(IndexError):
        while len(block := _kept.pop()) < size:
            pass
        return block
    return aligned((size,), "uint8")


def give_back(blocks: list[Array]) -> None:
    """They are taken again in the same order."""
    for block in reversed(blocks):
        if sum(map(len, [block, *_kept])) <= _MOST_KEPT_BYTES:
            _kept.append(block)
