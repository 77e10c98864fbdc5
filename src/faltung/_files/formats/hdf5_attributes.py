"""HDF5's attributes: as the plain values that Zarr has, and copied with their own types."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

import h5py
import numpy as np

from faltung._files.formats import hdf5_links

#: netCDF's number for a dimension, which no other in the file may have.
DIMENSION_ID = "_Netcdf4Dimid"
# Without its list of those numbers, netCDF goes by a dataset's dimension scales.
_OF_AXES = (*hdf5_links.OF_SCALES, "DIMENSION_LABELS", DIMENSION_ID, "_Netcdf4Coordinates")


def own(dataset: Any) -> list[str]:
    """The names of those that are not part of its dimension scales, or of being one."""
    others = _OF_AXES + ("CLASS", "NAME") * hdf5_links.is_scale(dataset)
    return [name for name in dataset.attrs if name not in others]


def plain(dataset: Any, among: Collection[str] | None = None) -> dict[str, Any]:
    """Those that are text, numbers, or lists of them."""
    found = {}
    for name in own(dataset) if among is None else filter(dataset.attrs.__contains__, among):
        with suppress(TypeError, OSError, UnicodeError):  # h5py lacks some of HDF5's types
            found[name] = _plain(np.asarray(dataset.attrs[name]).tolist())
    return found


def _plain(value: Any) -> Any:
    if isinstance(value, list):
        return [_plain(each) for each in value]
    if not isinstance(value, bytes | str | int | float):
        raise TypeError(type(value))
    return value.decode() if isinstance(value, bytes) else value


def put(dataset: Any, attributes: Mapping[str, Any]) -> list[str]:
    """Of plain values. Returns the names of those that HDF5 can hold."""
    for name, value in attributes.items():
        with suppress(TypeError, ValueError, OSError, RuntimeError):  # such as a mapping, or a very long list
            dataset.attrs[name] = value
    return [name for name in attributes if name in dataset.attrs]


def copy(source: Any, target: Any, names: Collection[str], is_same_file: bool) -> list[str]:
    """Returns the names of those copied. A reference means nothing in another file."""
    copied = []
    for name in filter(source.attrs.__contains__, names):
        old = source.attrs.get_id(name)
        kind, space = old.get_type(), old.get_space()
        if hdf5_links.has_references(old) and not is_same_file:
            continue
        new = h5py.h5a.create(target.id, old.name, kind.copy(), space)
        if old.shape is not None:
            # Bytes go unconverted, since HDF5 would cut the last letter from text that fills its type.
            as_stored = None if old.dtype.hasobject else kind
            values = np.zeros(old.shape, old.dtype if as_stored is None else f"V{kind.get_size()}")
            old.read(values, as_stored)
            new.write(values, as_stored)
        copied.append(name)
    return copied
