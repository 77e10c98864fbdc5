"""Replacing an HDF5 dataset so that the links and references to it lead to the new one."""

import posixpath
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from uuid import uuid4

import h5py
import numpy as np
from numpy.typing import NDArray

#: The attributes that join datasets and their dimension scales. HDF5 keeps them up itself.
OF_SCALES = ("DIMENSION_LIST", "REFERENCE_LIST")


def followed(file: Any, link: Any) -> Any:
    """What a name or a reference leads to; None if it dangles."""
    try:
        return file[link]
    except (KeyError, ValueError, OSError, RuntimeError):
        return None


def names_in(group: Any) -> list[str]:
    """Of all the links below it."""
    names: list[str] = []
    group.visit_links(names.append)
    return names


def is_scale(node: Any) -> bool:
    """HDF5's own test crashes on any other CLASS of the same length."""
    return isinstance(node, h5py.Dataset) and np.array_equal(node.attrs.get("CLASS"), b"DIMENSION_SCALE")


def has_references(stored: Any) -> bool:
    """Of the identifier of a dataset or an attribute."""
    return stored.get_type().detect_class(h5py.h5t.REFERENCE)


@contextmanager
def replacing(file: Any, name: str) -> Iterator[str]:
    """Deletes the dataset first, so that its space is used again. Gives the name to create the new one by."""
    old = file[name]
    hard = [each for each in names_in(file) if isinstance(file.get(each, getlink=True), h5py.HardLink)]
    names, shape = [each for each in hard if file[each] == old], old.shape
    holders = [
        (holder, attribute, values, found)
        for holder in ("/", *hard)
        for attribute, values in _arrays_of_references(file[holder])
        if (found := [(*cell, _region(*cell, old)) for cell in _cells(values) if _leads_to(*cell, old)])
    ]
    orders = {parent: list(file[parent]) for parent in (posixpath.dirname(each) or "/" for each in names)}
    del old
    for each in names:
        del file[each]
    yield names[0]
    new = file[names[0]]
    for each in names[1:]:
        file[each] = new
    for parent, order in orders.items():
        _reorder(file[parent], order)
    for holder, attribute, values, found in holders:
        for array, index, region in found:
            if region is not None and new.shape != shape:
                raise ValueError(
                    f"{holder} refers to a region of {name}, which cannot follow a new grid; "
                    "give the result another name"
                )
            kind = h5py.h5r.OBJECT if region is None else h5py.h5r.DATASET_REGION
            array[index] = h5py.h5r.create(new.id, b".", kind, region)
        if attribute is None:
            file[holder][...] = values
        elif attribute in file[holder].attrs:
            file[holder].attrs.modify(attribute, values)


def _reorder(group: Any, order: list[str]) -> None:
    """A group may list its links as they were made. One that is moved counts as new."""
    aside = uuid4().hex
    for name in order if list(group) != order else ():
        group.move(name, aside)
        group.move(aside, name)


def _arrays_of_references(node: Any) -> Iterator[tuple[str | None, NDArray[Any]]]:
    """With the name of the attribute, or None for a dataset's own values."""
    for name in node.attrs:
        if (
            name not in OF_SCALES
            and has_references(attribute := node.attrs.get_id(name))
            and attribute.shape is not None
        ):
            yield name, np.asarray(node.attrs[name])
    if isinstance(node, h5py.Dataset) and has_references(node.id) and node.size:
        yield None, node[...]


def _cells(values: NDArray[Any]) -> Iterator[tuple[NDArray[Any], tuple[int, ...]]]:
    """Where the references are, also within records and sequences."""
    for field in values.dtype.names or ():
        yield from _cells(values[field])
    for index in np.ndindex(values.shape) if values.dtype == object else ():
        if isinstance(values[index], h5py.Reference):
            yield values, index
        elif isinstance(values[index], np.ndarray):
            yield from _cells(values[index])


def _leads_to(array: NDArray[Any], index: tuple[int, ...], dataset: Any) -> bool:
    return bool(followed(dataset.file, array[index]) == dataset)


def _region(array: NDArray[Any], index: tuple[int, ...], dataset: Any) -> Any:
    reference = array[index]
    return h5py.h5r.get_region(reference, dataset.id) if isinstance(reference, h5py.RegionReference) else None
