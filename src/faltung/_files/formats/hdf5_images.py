"""Which datasets of an HDF5 file are images, and which one a name chooses."""

import posixpath
from pathlib import Path
from typing import Any

import h5py

from faltung._files.formats import hdf5_attributes, hdf5_links, members

# By the CF conventions, these name the datasets that say where another's samples lie.
_OF_THE_GRID = ("bounds", "climatology", "coordinates", "cell_measures")


def chosen(file: Any, path: Path, member: str) -> str:
    node = hdf5_links.followed(file, member or "/")
    if isinstance(node, h5py.Group):
        return members.only(path, [posixpath.join(member, name) for name in within(node)])
    if node is None and isinstance(link := file.get(member, getlink=True), h5py.ExternalLink):
        raise ValueError(f"{member} is a link to {link.path} in {link.filename}, which cannot be opened")
    if not _is_numeric(node):
        cause = f"it has no dataset {member}" if node is None else f"{member} is no array of numbers"
        raise members.no_choice(cause, path, list(within(file)))
    return member


def first_names(group: Any) -> dict[Any, str]:
    """Of the arrays of numbers below it. Links may give one several names."""
    firsts: dict[Any, str] = {}
    for name in hdf5_links.names_in(group):
        if _is_numeric(node := hdf5_links.followed(group, name)):
            firsts.setdefault(node, name)
    return firsts


def within(group: Any) -> dict[str, Any]:
    """By name. Datasets of one axis count only where there are no others, and coordinates never."""
    firsts = first_names(group)
    coordinates = {each for node in firsts for each in _coordinates(node)}
    found = {
        name: node for node, name in firsts.items() if not (hdf5_links.is_scale(node) or node in coordinates)
    }
    return {name: node for name, node in found.items() if node.ndim > 1} or found


def _coordinates(dataset: Any) -> list[Any]:
    texts = hdf5_attributes.plain(dataset, _OF_THE_GRID).values()
    nodes = (hdf5_links.followed(dataset.parent, name) for text in texts for name in str(text).split())
    return [node for node in nodes if node != dataset]


def _is_numeric(node: Any) -> bool:
    """The members of an enumeration are names, and their sums would mean nothing."""
    try:
        is_array = isinstance(node, h5py.Dataset) and bool(node.shape)
        return is_array and node.dtype.kind in "biufc" and not h5py.check_enum_dtype(node.dtype)
    except TypeError:  # h5py lacks some of HDF5's types
        return False
