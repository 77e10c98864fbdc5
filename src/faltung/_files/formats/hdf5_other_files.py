"""The other files that an HDF5 file leads to. A virtual dataset reads as its fill value without them."""

import os
from pathlib import Path
from typing import Any

import h5py

from faltung._files.formats import hdf5_links, members


def check_sources(dataset: Any) -> None:
    folder = Path(dataset.file.filename).parent
    if absent := [name for name in _sources(dataset) if not _is_found(name, folder)]:
        raise ValueError(
            f"it is a virtual dataset, and its samples lie in absent files: {members.listed(absent)}"
        )


def out_of_reach(file: Any, old: Path, new: Path) -> list[str]:
    """A warning of those that the file finds from the folder `old`, but not from `new`."""
    names: dict[str, None] = {}
    for name in () if old.samefile(new) else hdf5_links.names_in(file):
        link = file.get(name, getlink=True)
        if isinstance(link, h5py.ExternalLink):
            names[link.filename] = None
        elif isinstance(link, h5py.HardLink):
            names |= dict.fromkeys(_sources(hdf5_links.followed(file, name)))
    lost = [name for name in names if os.path.exists(old / name) and not os.path.exists(new / name)]
    return (
        [f"its links and virtual datasets need these files beside it: {members.listed(lost)}"] if lost else []
    )


def _sources(node: Any) -> list[str]:
    """Without the dataset's own file, which is ".", and patterns for a row of files of any length."""
    is_virtual = isinstance(node, h5py.Dataset) and node.is_virtual
    names = dict.fromkeys(each.file_name for each in node.virtual_sources()) if is_virtual else ()
    return [name for name in names if name != "." and "%" not in name]


def _is_found(name: str, folder: Path) -> bool:
    """Wherever HDF5 would look. It has no call that tells."""
    prefixes = os.environ.get("HDF5_VDS_PREFIX", "").replace("${ORIGIN}", f"{folder}/").split(os.pathsep)
    relative = os.path.basename(name) if os.path.isabs(name) else name
    places = (name, *(os.path.join(each, relative) for each in (*prefixes, str(folder), "")))
    return any(map(os.path.exists, places))
