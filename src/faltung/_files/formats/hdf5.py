"""HDF5 datasets, through h5py. Their chunks, filters and attributes are kept, and the rest of the file."""

import posixpath
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import h5py
import numpy as np
from h5py import h5d, h5p, h5z

from faltung._files import limits
from faltung._files.contents import Contents, Wanted
from faltung._files.formats import cf, hdf5_attributes, hdf5_links, hdf5_scales, members
from faltung._files.formats.hdf5_draft import Draft, Writable
from faltung._files.formats.names import located
from faltung._files.formats.reading import Lazy, reading
from faltung._files.formats.zarr_groups import NAMES
from faltung._files.sink import Sink, sink_for

_DEFAULT_NAME = "data"
_REST = "the file's other parts"
# These round or cut samples to what the source needed.
_LOSSY_FILTERS = {h5z.FILTER_SCALEOFFSET: "scale-offset filter", h5z.FILTER_NBIT: "N-bit filter"}


class _Place(NamedTuple):
    """Of the result, in the file to write."""

    file: Any  # which it starts as a copy of, or None
    name: str
    earlier: Any = None  # the dataset that it replaces


@contextmanager
def read(path: Path) -> Iterator[Contents]:
    name, member = located(path)
    with h5py.File(name, "r") as file:
        chosen = _chosen(file, name, member)
        dataset = file[chosen]
        for code, _, _, label in _filters(dataset):
            if not h5z.filter_avail(code):
                raise ValueError(
                    f"it needs filter {code} ({label.decode(errors='replace')}); "
                    "HDF5_PLUGIN_PATH names the folder of HDF5's plugins"
                )
        limits.check_at_once("a chunk", dataset.chunks or (), dataset.dtype)
        attributes, names = hdf5_attributes.plain(dataset), hdf5_scales.axis_names(dataset)
        metadata = [f"attribute {each}" for each in hdf5_attributes.own(dataset) if each not in cf.CODING]
        scales = hdf5_scales.of(dataset)
        found = {
            "axis names": names,
            "dimension scales": scales,
            _REST: not member and _has_more(file, [dataset, *(scale for _, scale in scales)]),
            **{_LOSSY_FILTERS[code]: True for code, *_ in _filters(dataset) if code in _LOSSY_FILTERS},
        }
        details = {
            "hdf5": dataset,
            "hdf5 place": (file, chosen),
            "attributes": attributes,
            "axis names": names,
        }
        yield Contents(
            letters=cf.letters(names or [], dataset.ndim),
            details=details,
            metadata=metadata + [what for what, is_there in found.items() if is_there],
            **cf.declared(Lazy(path, dataset), attributes),
        )


def _chosen(file: Any, path: Path, member: str) -> str:
    node = hdf5_links.followed(file, member or "/")
    if isinstance(node, h5py.Group):
        return members.only(path, [posixpath.join(member, name) for name in _images(node)])
    if not _is_numeric(node):
        cause = f"it has no dataset {member}" if node is None else f"{member} is no array of numbers"
        raise members.no_choice(cause, path, list(_images(file)))
    return member


def _images(group: Any) -> dict[str, Any]:
    """Each under one of its names. Datasets of one axis count only where there are no others."""
    nodes = ((name, hdf5_links.followed(group, name)) for name in hdf5_links.names_in(group))
    firsts: dict[Any, str] = {}
    for name, node in nodes:
        if _is_numeric(node) and not hdf5_links.is_scale(node):
            firsts.setdefault(node, name)
    found = {name: node for node, name in firsts.items()}
    return {name: node for name, node in found.items() if node.ndim > 1} or found


def _is_numeric(node: Any) -> bool:
    """The members of an enumeration are names, and their sums would mean nothing."""
    try:
        is_array = isinstance(node, h5py.Dataset) and bool(node.shape)
        return is_array and node.dtype.kind in "biufc" and not h5py.check_enum_dtype(node.dtype)
    except TypeError:  # h5py lacks some of HDF5's types
        return False


def _has_more(file: Any, known: list[Any]) -> bool:
    nodes = (hdf5_links.followed(file, name) for name in ("/", *hdf5_links.names_in(file)))
    return any(len(node.attrs) if isinstance(node, h5py.Group) else node not in known for node in nodes)


def _filters(dataset: Any) -> list[Any]:
    properties = dataset.id.get_create_plist()
    return [properties.get_filter(n) for n in range(properties.get_nfilters())]


def holds(path: Path, member: str) -> bool:
    with reading(path), h5py.File(path, "r") as file:
        return member in file


@contextmanager
def write(path: Path, wanted: Wanted) -> Iterator[Sink]:
    dtype, scaling, marker = cf.storage(wanted)
    source = wanted.source.details.get("hdf5")
    if source is None or not _filters(source):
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
            array = Writable(draft, result)
        if is_same_file or not wanted.member:
            kept.append(_REST)
        if source is not None and not wanted.member:
            others = _images(place.file).items() if wanted.has_new_grid else ()
            alike = [name for name, other in others if other != source and other.shape == source.shape]
            warnings += members.left_on_the_old_grid(alike)
        yield sink_for(array, scaling=scaling, missing=marker, kept=kept, warnings=warnings)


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
    if like is None:
        return file.create_dataset(name, wanted.shape, dtype, fillvalue=marker, dcpl=properties)
    layout = {}
    if like.chunks:
        ends = zip(like.maxshape, like.shape, wanted.shape, strict=True)
        most = [None if end is None else new if end == old else max(end, new) for end, old, new in ends]
        chunks = (min(side, end or side) for side, end in zip(like.chunks, most, strict=True))
        layout = {"maxshape": tuple(most), "chunks": tuple(chunks)}
    for code, flags, values, _ in _filters(like):
        if code not in _LOSSY_FILTERS:
            properties.set_filter(code, flags, values)
    own = like.id.get_create_plist()
    if (
        marker is None
        and like.dtype.name == dtype
        and own.fill_value_defined() == h5d.FILL_VALUE_USER_DEFINED
    ):
        marker = like.fillvalue
    return file.create_dataset(
        name,
        wanted.shape,
        np.dtype(dtype).newbyteorder(like.dtype.byteorder),
        fillvalue=marker,
        track_order=bool(own.get_attr_creation_order()),
        dcpl=properties,
        **layout,
    )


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
    for dimension, label in zip(result.dims, labels, strict=False):
        if label:
            dimension.label = label
    return ["axis names", "dimension scales", *(f"attribute {name}" for name in names)]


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
