"""HDF5 datasets, through h5py. Their chunks, filters and attributes are kept, and the rest of the file."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import h5py
import numpy as np
from h5py import h5d, h5p

from faltung._files import limits
from faltung._files.contents import Contents, Wanted
from faltung._files.formats import (
    cf,
    hdf5_attributes,
    hdf5_filters,
    hdf5_images,
    hdf5_links,
    hdf5_other_files,
    hdf5_scales,
)
from faltung._files.formats.hdf5_draft import Draft, Writable
from faltung._files.formats.names import located
from faltung._files.formats.reading import Lazy, reading
from faltung._files.formats.zarr_groups import NAMES
from faltung._files.sink import Sink, sink_for

_DEFAULT_NAME = "data"
_REST = "the file's other parts"
# netCDF takes this for missing in floats that declare no marker, and tells HDF5 so as their fill value.
_NETCDF_FILL = 9.969209968386869e36
# The size of a voxel along Z, Y and X, as Fiji and ilastik write it.
_VOXEL = "element_size_um"


class _Place(NamedTuple):
    """Of the result, in the file to write."""

    file: Any  # which it starts as a copy of, or None
    name: str
    earlier: Any = None  # the dataset that it replaces


@contextmanager
def read(path: Path) -> Iterator[Contents]:
    name, member = located(path)
    with h5py.File(name, "r") as file:
        chosen = hdf5_images.chosen(file, name, member)
        dataset = file[chosen]
        hdf5_filters.check(dataset)
        hdf5_other_files.check_sources(dataset)
        limits.check_at_once("a chunk", dataset.chunks or (), dataset.dtype)
        attributes, names = hdf5_attributes.plain(dataset), hdf5_scales.axis_names(dataset)
        metadata = [f"attribute {each}" for each in hdf5_attributes.own(dataset) if each not in cf.CODING]
        scales = hdf5_scales.of(dataset)
        found = {
            "axis names": names,
            "dimension scales": scales,
            _REST: not member and _has_more(file, [dataset, *(scale for _, scale in scales)]),
            **dict.fromkeys(hdf5_filters.others(dataset), True),
        }
        details = {
            "hdf5": dataset,
            "hdf5 place": (file, chosen),
            "attributes": attributes,
            "axis names": names,
        }
        implied = {"_FillValue": _NETCDF_FILL} if _fill_value(dataset) == _NETCDF_FILL else {}
        yield Contents(
            letters=hdf5_scales.letters(dataset),
            details=details,
            metadata=metadata + [what for what, is_there in found.items() if is_there],
            **cf.declared(Lazy(path, dataset), implied | attributes),
        )


def _fill_value(dataset: Any) -> Any:
    """None unless its maker set one."""
    is_set = dataset.id.get_create_plist().fill_value_defined() == h5d.FILL_VALUE_USER_DEFINED
    return dataset.fillvalue.item() if is_set else None


def _has_more(file: Any, known: list[Any]) -> bool:
    nodes = (hdf5_links.followed(file, name) for name in ("/", *hdf5_links.names_in(file)))
    return any(len(node.attrs) if isinstance(node, h5py.Group) else node not in known for node in nodes)


def name_of(path: Path, member: str) -> str:
    with h5py.File(path, "r") as file:
        name = hdf5_images.chosen(file, path, member)
        return hdf5_images.first_names(file).get(file[name], name)


def holds(path: Path, member: str) -> bool:
    with reading(path), h5py.File(path, "r") as file:
        return member in file


@contextmanager
def write(path: Path, wanted: Wanted) -> Iterator[Sink]:
    dtype, scaling, marker = cf.storage(wanted)
    source = wanted.source.details.get("hdf5")
    if source is None or not hdf5_filters.lossless(source):
        limits.check_room(path.parent, wanted.shape, dtype)
    with ExitStack() as stack:
        place = _place(wanted.folder / path.name, wanted, stack)
        is_same_file = source is not None and place.file is not None and _lies_in(source, place.file)
        draft = stack.enter_context(Draft(path, "w+"))
        if place.file is not None:
            draft.copy(Path(place.file.filename), without=place.earlier)
        file = stack.enter_context(draft.opened(is_new=place.file is None))
        with draft.editing():
            is_replacing = place.earlier is not None
            detached = hdf5_scales.detach(file[place.name]) if is_replacing else []
            if not is_replacing and place.name in file:  # a link that dangles, or leads to another file
                del file[place.name]
            with hdf5_links.replacing(file, place.name) if is_replacing else nullcontext(place.name) as name:
                result = _created(file, name, wanted, dtype, marker)
                kept = _describe(result, wanted, is_same_file)
            _declare(result, wanted, scaling, marker)
            warnings = [] if source is None else hdf5_scales.attach(result, wanted, detached, is_same_file)
            if place.file is not None and not wanted.member:
                warnings += hdf5_other_files.out_of_reach(
                    file, Path(place.file.filename).parent, wanted.folder
                )
            array = Writable(draft, result)
        if is_same_file or not wanted.member:
            kept.append(_REST)
        alike = []
        if source is not None and not wanted.member and wanted.has_new_grid:
            others = hdf5_images.within(place.file).items()
            alike = [name for name, other in others if other != source and other.shape == source.shape]
        yield sink_for(
            array, scaling=scaling, missing=marker, kept=kept, warnings=warnings, left_behind=alike
        )


def _place(target: Path, wanted: Wanted, stack: ExitStack) -> _Place:
    """Without a name it takes the source's place in the source's file."""
    file, name = wanted.source.details.get("hdf5 place", (None, _DEFAULT_NAME))
    if wanted.member:
        with reading(target):
            file, name = (
                stack.enter_context(h5py.File(target, "r")) if target.exists() else None,
                wanted.member,
            )
    if file is None:
        return _Place(None, name)
    for parent in filter(file.__contains__, map(str, PurePosixPath(name).parents)):
        group = hdf5_links.followed(file, parent)
        if not (isinstance(group, h5py.Group) and _lies_in(group, file)):
            raise ValueError(f"cannot write {target / name}: {parent} is no group of that file")
    earlier = hdf5_links.followed(file, name)
    if earlier is not None and (not isinstance(earlier, h5py.Dataset) or hdf5_links.is_scale(earlier)):
        raise ValueError(f"{target / name} is a group or a dimension scale; --force does not replace those")
    return _Place(file, name, earlier if earlier is not None and _lies_in(earlier, file) else None)


def _lies_in(node: Any, file: Any) -> bool:
    """An external link leads out of the file."""
    return node.id.fileno == file.id.fileno


def _created(file: Any, name: str, wanted: Wanted, dtype: str, marker: float | None) -> Any:
    """With the layout of the source, but with samples of its own if that is virtual or external."""
    like, properties = wanted.source.details.get("hdf5"), h5p.create(h5p.DATASET_CREATE)
    if like is None or not like.chunks:
        properties.set_fill_time(h5d.FILL_TIME_NEVER)  # or it would all be written twice
    # Only a dataset that tracks the order of its attributes can have one of over 64 KiB.
    create = partial(file.create_dataset, name, wanted.shape, track_order=True, dcpl=properties)
    if like is None:
        return create(dtype, fillvalue=marker)
    layout = {}
    if like.chunks:
        ends = zip(like.maxshape, like.shape, wanted.shape, strict=True)
        most = [None if end is None else new if end == old else max(end, new) for end, old, new in ends]
        chunks = (min(side, end or side) for side, end in zip(like.chunks, most, strict=True))
        layout = {"maxshape": tuple(most), "chunks": tuple(chunks)}
    for each in hdf5_filters.lossless(like):
        properties.set_filter(*each)
    fill = _fill_value(like) if marker is None and like.dtype.name == dtype else marker
    return create(np.dtype(dtype).newbyteorder(like.dtype.byteorder), fillvalue=fill, **layout)


def _describe(result: Any, wanted: Wanted, is_same_file: bool) -> list[str]:
    """Gives it the source's attributes that are still true, and its axis names. Returns what is kept."""
    like = wanted.source.details.get("hdf5")
    if like is None:
        names = hdf5_attributes.put(result, {k: v for k, v in cf.still_true(wanted).items() if k != NAMES})
        labels = wanted.source.details.get("axis names") or ()
    else:
        still_true = [name for name in hdf5_attributes.own(like) if name not in cf.stale(wanted)]
        names = hdf5_attributes.copy(like, result, still_true, is_same_file)
        labels = [dimension.label for dimension in like.dims]
    _resize_voxel(result, wanted)
    for dimension, label in zip(result.dims, labels, strict=False):
        if label:
            dimension.label = label
    return ["axis names", "dimension scales", *(f"attribute {name}" for name in names)]


def _resize_voxel(result: Any, wanted: Wanted) -> None:
    """Its last number goes with the last axis of space."""
    sizes = np.asarray(result.attrs.get(_VOXEL))
    steps = [1] * sizes.size + [wanted.steps[axis] for axis in wanted.source.natural_axes]
    if sizes.ndim == 1 and sizes.dtype.kind in "iuf" and set(steps) != {1}:
        result.attrs[_VOXEL] = sizes * np.array(steps[-sizes.size :], np.promote_types(sizes.dtype, "f4"))


def _declare(result: Any, wanted: Wanted, scaling: Any, marker: float | None) -> None:
    like, had = wanted.source.details.get("hdf5"), wanted.source.details.get("attributes", {})
    if like is None:
        result.attrs.update(cf.packing(scaling))
    else:  # their type tells a reader what to unpack to
        hdf5_attributes.copy(like, result, cf.packing(scaling), is_same_file=False)
    for name in ("_FillValue", "missing_value") if marker is not None else ():
        if name == "_FillValue" or name in had:
            result.attrs.create(
                name, [marker] if isinstance(had.get(name), list) else marker, dtype=result.dtype
            )
