"""What differs between the arrays that live in files: Zarr arrays, HDF5 datasets and memory maps."""

import mmap
import os
from collections.abc import Hashable
from typing import Any

import numpy as np

from faltung._arrays import library_of

_LIBRARIES = {"zarr": "zarr", "h5py": "h5py"}


def library(array: Any) -> str | None:
    """Which of "zarr", "h5py" and "memmap" the array is; None for any other."""
    return "memmap" if isinstance(array, np.memmap) else library_of(type(array), _LIBRARIES)


def check_out(out: Any) -> None:
    """Raises unless boxes of host values can be assigned to `out`."""
    if isinstance(out, np.ndarray):
        writable = out.flags.writeable
    elif library(out) == "zarr":
        writable = not out.read_only
    elif library(out) == "h5py":
        writable = out.file.mode != "r"
    else:
        raise TypeError(f"out is a {type(out).__name__}; here it takes a NumPy, Zarr or HDF5 array")
    if not writable:
        raise ValueError("out is read-only; it takes an array that can be written")


def write_unit(array: Any) -> tuple[int, ...] | None:
    """The shape of the blocks that are rewritten whole when any part of them changes."""
    return getattr(array, "shards", None) or getattr(array, "chunks", None)


def read_into(target: Any, array: Any, box: tuple[slice, ...]) -> None:
    """Copies a box of `array` into a NumPy array; Zarr can, without an array in between."""
    if hasattr(array, "get_basic_selection"):
        from zarr.buffer import cpu

        array.get_basic_selection(box, out=cpu.NDBuffer.from_numpy_array(target))
    else:
        target[...] = array[box]


def write(array: Any, box: tuple[slice, ...], values: Any) -> None:
    """Assigns a box. Zarr stores no chunk of fill values, and looks for those very slowly."""
    if library(array) == "zarr" and _no_chunk_is_empty(array, box, values):
        array = array.with_config({"write_empty_chunks": True})
    array[box] = values


def _no_chunk_is_empty(array: Any, box: tuple[slice, ...], values: Any) -> bool:
    """Judges by one value of each chunk."""
    if any(each.start % chunk for each, chunk in zip(box, array.chunks, strict=True)):
        return False
    firsts = values[tuple(slice(None, None, chunk) for chunk in array.chunks)]
    return bool(((firsts != (array.fill_value or 0)) & (firsts == firsts)).all())


def location(array: Any) -> Hashable:
    """Equal for arrays in the same storage, however each was opened; None for those in memory."""
    match library(array):
        case "memmap" if array.filename:
            return os.path.realpath(array.filename)
        case "h5py":
            return array.id
        case "zarr":
            url = str(array.store_path)
            return os.path.realpath(url.removeprefix("file://")) if url.startswith("file://") else url
    return None


def may_overlap(a: Any, b: Any) -> bool:
    if isinstance(a, np.ndarray) and isinstance(b, np.ndarray) and np.may_share_memory(a, b):
        return True
    return location(a) is not None and location(a) == location(b)


def release_pages(array: Any) -> None:
    """Hands a memory map's pages back to the file cache, so that they stop counting as this process's."""
    # A copy-on-write map would lose its changes.
    if isinstance(array, np.memmap) and array.mode != "c" and hasattr(mmap, "MADV_DONTNEED"):
        owner: Any = array
        while isinstance(owner, np.ndarray):
            owner = owner.base
        if isinstance(owner, mmap.mmap):
            owner.madvise(mmap.MADV_DONTNEED)
