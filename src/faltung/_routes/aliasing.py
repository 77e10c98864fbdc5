"""Whether writing `out` could change what a call has yet to read. In doubt, the answer is yes."""

import io
import mmap
import os
import pickle
from collections.abc import Hashable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from faltung._arrays import adapter_of
from faltung._routes import stored

# Their functions read nothing but their arguments, and the files that those name.
_PURE_PACKAGES = {
    *("builtins", "collections", "functools", "operator", "_operator"),
    *("cytoolz", "dask", "faltung", "ml_dtypes", "numpy", "scipy", "toolz"),
}


class _Location(NamedTuple):
    container: Hashable  # a file or a folder under any of its names, a URL, or a dictionary
    member: Hashable = None  # None for all of it


def may_overlap(source: Any, out: Any) -> bool:
    if isinstance(source, np.ndarray) and isinstance(out, np.ndarray) and np.may_share_memory(source, out):
        return True
    if _is_in_memory(source) or _is_in_memory(out):
        return False
    try:
        first, second = _location(source), _location(out)
    except OSError:  # renamed or deleted since it was opened
        return True
    if first is None or second is None:
        return True
    members = {first.member, second.member}
    return first.container == second.container and (None in members or len(members) == 1)


def graph_may_read(graph: Any, out: Any) -> bool:
    """Whether a task of a Dask graph may read `out`."""
    try:
        _Inspector(out).dump(graph.layers)
    except Exception:  # an object that cannot be pickled may raise anything
        return True
    return False


class _Inspector(pickle.Pickler):
    """Pickling visits all that a graph holds, however its layers are laid out."""

    def __init__(self, out: Any) -> None:
        super().__init__(io.BytesIO())
        self._out, self._is_path = out, cache(os.path.exists)

    def persistent_id(self, value: Any) -> str | None:
        """Raises at anything that may lead to `out`, and stops at arrays."""
        if isinstance(value, int | tuple):  # most of a graph
            return None
        is_array = bool(adapter_of(value) or stored.library(value))
        if is_array:
            is_suspect = may_overlap(value, self._out)
        elif isinstance(value, str):
            is_suspect = self._is_path(value)
        else:
            module = getattr(value, "__module__", None) or type(value).__module__
            is_suspect = module.partition(".")[0] not in _PURE_PACKAGES
        if is_suspect:
            raise pickle.PicklingError
        return "array" if is_array else None


def _is_in_memory(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return not isinstance(_owners(value)[-1], mmap.mmap)
    return adapter_of(value) is not None or np.isscalar(value) or isinstance(value, list | tuple)


def _owners(array: Any) -> list[Any]:
    """The array, what it is a view of, and so on."""
    base = array.obj if isinstance(array, memoryview) else getattr(array, "base", None)
    return [array] if base is None else [array, *_owners(base)]


def _location(array: Any) -> _Location | None:
    """Where a stored array lies; None if that is not known."""
    if isinstance(array, np.ndarray):
        names = (owner.filename for owner in _owners(array) if isinstance(owner, np.memmap))
        return next((_Location(_inode(name)) for name in names if name), None)
    if stored.library(array) == "h5py":
        import h5py

        if array.is_virtual or array.external or array.file.driver != "sec2":
            return None
        return _Location(_inode(array.file.id.get_vfd_handle()), h5py.h5o.get_info(array.id).addr)
    if stored.library(array) == "zarr":
        from zarr.storage import MemoryStore

        if type(array.store) is MemoryStore:
            return _Location(str(array.store), array.path)
        if url := stored.url(array):
            return _Location(url if "://" in url else _inode(url))
    return None


def _inode(file: str | int) -> tuple[int, int]:
    status = os.stat(file)
    return status.st_dev, status.st_ino
