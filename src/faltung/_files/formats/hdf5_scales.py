"""HDF5's dimension scales: the coordinates along an axis. They follow the results to their grid."""

import posixpath
from contextlib import nullcontext, suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from faltung._files.contents import Wanted
from faltung._files.formats import cf, hdf5_attributes, hdf5_links
from faltung._files.formats.hdf5_attributes import DIMENSION_ID


def of(dataset: Any) -> list[tuple[int, Any]]:
    """Each with its axis. A dataset that was copied from another file refers to scales that are not there."""
    found = (
        (axis, hdf5_links.followed(dataset.file, reference))
        for axis, references in enumerate(dataset.attrs.get("DIMENSION_LIST", ()))
        for reference in references
    )
    return [(axis, scale) for axis, scale in found if hdf5_links.is_scale(scale)]


def axis_names(dataset: Any) -> list[str | None] | None:
    """An axis has that of its label, or else of its first scale."""
    firsts = {axis: posixpath.basename(scale.name) for axis, scale in reversed(of(dataset))}
    names = [dimension.label or firsts.get(axis) for axis, dimension in enumerate(dataset.dims)]
    return names if any(names) else None


def letters(dataset: Any) -> str:
    """By the CF conventions a scale says that it holds times, whatever its name."""
    found = list(cf.letters(axis_names(dataset) or [], dataset.ndim))
    for axis, scale in of(dataset):
        says = hdf5_attributes.plain(scale, ("axis", "units"))
        if says.get("axis") == "T" or " since " in str(says.get("units")):
            found[axis] = "T"
    return "".join(found)


def detach(dataset: Any) -> list[str]:
    """Returns the names of the scales that it had."""
    scales = of(dataset)
    for axis, scale in scales:
        with suppress(RuntimeError):  # the scale does not know of it
            dataset.dims[axis].detach_scale(scale)
    return [scale.name for _, scale in scales]


def attach(result: Any, wanted: Wanted, detached: list[str], is_same_file: bool) -> list[str]:
    """Returns warnings. A scale that nothing else uses is replaced, if it is one of those `detached`."""
    file, warnings = result.file, []
    for axis, scale in sorted(of(wanted.source.details["hdf5"]), key=lambda each: wanted.moves(each[0])):
        values = _moved(scale, wanted, axis) if wanted.moves(axis) else scale[...]
        if values is None:
            warnings.append(f"dropped the dimension scale {scale.name}, which cannot follow a new grid")
            continue
        beside = posixpath.join(result.parent.name, posixpath.basename(scale.name))
        # The file may be a copy of the source's, or hold an earlier result from it.
        is_there = is_same_file or hdf5_links.is_scale(file.get(scale.name))
        own = scale.name if is_there else beside
        renamed = f"{own}_{wanted.shape[axis]}"
        name = renamed if _has(file.get(renamed), values) and not _has(file.get(own), values) else own
        while name in file and not _has(file.get(name), values):
            if name in detached and not len(file[name].attrs.get("REFERENCE_LIST", ())):
                break
            name += f"_{wanted.shape[axis]}"
        if not _has(file.get(name), values):
            stale = (*cf.RANGES, "_FillValue", "bounds") * wanted.moves(axis)
            names = [each for each in (*hdf5_attributes.own(scale), "CLASS", "NAME") if each not in stale]
            hdf5_attributes.copy(scale, _created(file, name, values, scale), names, is_same_file)
        if name != own:
            warnings.append(f"the scale of axis {axis} is {name}: the file's {own} has other values")
        result.dims[axis].attach_scale(file[name])
    return warnings


def _created(file: Any, name: str, values: NDArray[Any], like: Any) -> Any:
    """In a netCDF file it takes the number of the dimension that it replaces, or else the next."""
    nodes = (
        hdf5_links.followed(file, each) for each in ([name] if name in file else hdf5_links.names_in(file))
    )
    taken = [node.attrs[DIMENSION_ID] for node in nodes if node and DIMENSION_ID in node.attrs]
    number = np.int32(max(taken) + (name not in file)) if taken else None
    with hdf5_links.replacing(file, name) if name in file else nullcontext(name) as free:
        most = (None,) if like.maxshape == (None,) else None
        scale = file.create_dataset(free, data=values, maxshape=most, track_order=True)
    if number is not None:
        scale.attrs[DIMENSION_ID] = number
    return scale


def _has(scale: Any, values: NDArray[Any]) -> bool:
    return hdf5_links.is_scale(scale) and np.array_equal(
        scale[...], values, equal_nan=scale.dtype.kind == values.dtype.kind == "f"
    )


def _moved(scale: Any, wanted: Wanted, axis: int) -> NDArray[Any] | None:
    """Between two coordinates, and beyond the ends, they lie on a straight line. Labels are only picked."""
    length = wanted.source.shape[axis]
    if scale.shape != (length,):
        return None
    old, places = scale[...], wanted.origins[axis] + wanted.steps[axis] * np.arange(wanted.shape[axis])
    if np.isin(places, np.arange(length)).all():
        return old[places.astype(int)]
    if old.dtype.kind not in "iuf" or length < 2:
        return None
    below, numbers = np.floor(places).clip(0, length - 2).astype(int), old.astype(float)
    new = numbers[below] + (places - below) * (numbers[below + 1] - numbers[below])
    with np.errstate(invalid="ignore"):
        narrow = new.astype(old.dtype)
    return narrow if old.dtype.kind == "f" or (narrow == new).all() else new
