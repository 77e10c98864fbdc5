"""The sizes that the command takes. Each is checked against a header, before any memory is taken."""

import os
import shutil
import tempfile
from collections.abc import Sequence
from math import prod
from pathlib import Path
from typing import IO, Any

import numpy as np

MOST_SAMPLES = 2**40
MOST_WEIGHTS = 2**26
#: For what is decoded or encoded in one piece: a picture, a NIfTI image, a chunk.
MOST_BYTES_AT_ONCE = 2**32
MOST_TEXT_BYTES = 2**24
HIGHEST_RATE = 2**31 - 1  # in hertz, as libsndfile holds it
_MOST_SCRATCH_IN_MEMORY = 2**25


def size_in_bytes(shape: Sequence[int], dtype: Any) -> int:
    return prod(map(int, shape)) * np.dtype(dtype).itemsize


def check_samples(what: str, shape: Sequence[int], most: int = MOST_SAMPLES) -> None:
    if prod(map(int, shape)) > most:
        raise ValueError(f"{what} has shape {tuple(shape)}; the limit is 2**{most.bit_length() - 1} values")


def check_at_once(what: str, shape: Sequence[int], dtype: Any) -> None:
    if (size := size_in_bytes(shape, dtype)) > MOST_BYTES_AT_ONCE:
        raise ValueError(
            f"{what} has shape {tuple(shape)}, which is {size / 2**30:,.1f} GiB; it has to be in memory at "
            f"once, and the limit for that is {MOST_BYTES_AT_ONCE >> 30} GiB"
        )


def check_room(folder: Path | str, shape: Sequence[int], dtype: Any) -> None:
    """A memory map on a full disk kills the process, where a write would raise."""
    size, free = size_in_bytes(shape, dtype), shutil.disk_usage(folder).free
    if size > free:
        raise OSError(
            f"shape {tuple(shape)} needs {size / 2**30:,.1f} GiB of disk, and {free / 2**30:,.1f} are free"
        )


def reserve(file: IO[bytes], size: int) -> None:
    """Takes the disk for a file that is to be mapped, so that no other program can fill it meanwhile."""
    if hasattr(os, "posix_fallocate"):
        os.posix_fallocate(file.fileno(), 0, size)


def scratch(folder: Path | str, shape: Sequence[int], dtype: Any) -> Any:
    """Zeros. Many of them are a memory map of a nameless file, which goes when the array does."""
    if size_in_bytes(shape, dtype) <= _MOST_SCRATCH_IN_MEMORY:
        return np.zeros(shape, dtype)
    check_room(folder, shape, dtype)
    with tempfile.TemporaryFile(dir=folder) as file:
        reserve(file, size_in_bytes(shape, dtype))
        return np.memmap(file, dtype, "r+", shape=tuple(shape))


def check_present(claimed: int, present: int) -> None:
    if claimed > present:
        raise ValueError(
            f"it is truncated: its header claims {claimed:,} bytes, and it holds at most {present:,}"
        )
