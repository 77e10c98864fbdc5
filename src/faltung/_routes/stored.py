"""What differs between the arrays that live in files: Zarr arrays, HDF5 datasets and memory maps."""

import mmap
import os
from collections.abc import Callable
from itertools import pairwise, product
from math import prod
from typing import Any

import numpy as np

from faltung._arrays import library_of
from faltung._core.threads import run_on, worker_count
from faltung._routes.boxes import Box, Shape

# File systems of fsspec in which an array has one path. Others, such as caches, stand in front of another.
_OBJECT_STORES = {"s3", "gs", "abfs"}

# Below this, a call to Zarr for each chunk costs more than it saves.
_LARGE_CHUNK_BYTES = 1 << 20
# As many as Zarr itself takes.
_MOST_CHUNKS_AT_ONCE = 10


def library(array: Any) -> str | None:
    """Which of "zarr", "h5py" and "memmap" the array is; None for any other."""
    found = library_of(array)
    return found.name if found.route == "slabs" else None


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


def write_unit(array: Any) -> Shape | None:
    """The shape of the blocks that are rewritten whole when any part of them changes."""
    return getattr(array, "shards", None) or getattr(array, "chunks", None)


def read_into(target: Any, array: Any, box: Box) -> None:
    """Copies a box of `array` into a NumPy array; Zarr can, without an array in between."""
    if library(array) == "zarr":
        from zarr.buffer import cpu

        def read(part: Box, place: Any) -> None:
            array.get_basic_selection(part, out=cpu.NDBuffer.from_numpy_array(place))

        _in_parts(read, array, box, target)
    elif hasattr(array, "read_into"):  # a wrapper around an array of the kinds here
        array.read_into(target, box)
    else:
        target[...] = array[box]


def write(array: Any, box: Box, values: Any) -> None:
    """Assigns a box. The caller may then use the memory of `values` again."""
    if library(array) != "zarr":
        array[box] = values
        return
    # Zarr stores no chunk of fill values, and looks for those very slowly.
    unchecked = array.with_config({"write_empty_chunks": True})

    def assign(part: Box, values: Any) -> None:
        target = unchecked if _no_chunk_is_empty(array, part, values) else array
        # Zarr passes a single chunk on as it is, and a store in memory would keep that very memory.
        target[part] = values.copy() if values.shape == array.chunks else values

    _in_parts(assign, array, box, values)


def _in_parts(transfer: Callable[[Box, Any], None], array: Any, box: Box, values: Any) -> None:
    """Calls `transfer` with parts of a box of a Zarr array, and the views of `values` that go with them.

    Given many chunks, Zarr allocates for ten at once, and malloc keeps handing that much back to the system.
    About one for each core stays in pages that are already mapped. A remote store needs all ten.
    """
    unit = array.shards or array.chunks
    on_disk = str(array.store_path).startswith("file://")
    if not on_disk or prod(unit) * array.dtype.itemsize < _LARGE_CHUNK_BYTES:
        transfer(box, values)
        return

    parts = product(*map(_cut_at_multiples, box, unit))

    def transfer_next() -> bool:
        if (part := next(parts, None)) is not None:
            within = (slice(p.start - b.start, p.stop - b.start) for p, b in zip(part, box, strict=True))
            transfer(part, values[tuple(within)])
        return part is not None

    run_on(min(worker_count(None) + 1, _MOST_CHUNKS_AT_ONCE), transfer_next)


def _cut_at_multiples(run: slice, unit: int) -> list[slice]:
    edges = range(run.start - run.start % unit + unit, run.stop, unit)
    return [slice(*ends) for ends in pairwise([run.start, *edges, run.stop])]


def _no_chunk_is_empty(array: Any, box: Box, values: Any) -> bool:
    """Judges by one value of each chunk."""
    if any(each.start % chunk for each, chunk in zip(box, array.chunks, strict=True)):
        return False
    firsts = values[tuple(slice(None, None, chunk) for chunk in array.chunks)]
    return bool(((firsts != (array.fill_value or 0)) & (firsts == firsts)).all())


def url(array: Any) -> str | None:
    """The local folder or the URL of a Zarr array; None if its store is of a kind that does not tell."""
    from zarr.storage import FsspecStore, LocalStore

    store = array.store
    if type(store) is LocalStore:
        return os.path.join(store.root, array.path)
    if type(store) is FsspecStore:
        protocols = {store.fs.protocol} if isinstance(store.fs.protocol, str) else set(store.fs.protocol)
        path = f"{store.path}/{array.path}".rstrip("/")
        if "file" in protocols:
            return path
        return next((f"{protocol}://{path}" for protocol in protocols & _OBJECT_STORES), None)
    return None


def release_pages(array: Any) -> None:
    """Hands a memory map's pages back to the file cache, so that they stop counting as this process's."""
    # A copy-on-write map would lose its changes.
    if isinstance(array, np.memmap) and array.mode != "c" and hasattr(mmap, "MADV_DONTNEED"):
        owner: Any = array
        while isinstance(owner, np.ndarray):
            owner = owner.base
        if isinstance(owner, mmap.mmap):
            owner.madvise(mmap.MADV_DONTNEED)
