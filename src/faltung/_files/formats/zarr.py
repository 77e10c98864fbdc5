"""Zarr arrays. The result keeps their chunks, shards, compression, axis names and attributes."""

# ruff: noqa: E402
from faltung._core import versions

versions.check("zarr")  # first, since older ones fail in the imports below

import asyncio
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from uuid import uuid4

import zarr
from zarr.core.sync import sync
from zarr.storage import LocalStore

from faltung._files import limits, signals
from faltung._files.contents import Contents, Wanted
from faltung._files.formats import cf, zarr_groups, zarr_ome
from faltung._files.formats.reading import Lazy
from faltung._files.formats.zarr_groups import NAMES
from faltung._files.sink import Sink, sink_for


class _Draft(LocalStore):
    """Zarr's threads and a cluster's workers write on after a failure. They do not make the folder again."""

    async def set(self, key: str, value: Any) -> None:
        await asyncio.to_thread(self._write, Path(key), value)

    def _write(self, key: Path, value: Any) -> None:
        for folder in reversed(key.parents[:-1]):
            (self.root / folder).mkdir(exist_ok=True)
        # A worker that was given up for lost may be writing the same chunk.
        unfinished = self.root / key.with_name(uuid4().hex)
        unfinished.write_bytes(value.as_buffer_like())
        unfinished.replace(self.root / key)


@contextmanager
def _cancelling_on_failure() -> Iterator[None]:
    """Zarr would go on with the other chunks, and print a complaint for each one left at exit."""

    async def cancel() -> None:
        while tasks := asyncio.all_tasks() - {asyncio.current_task()}:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    try:
        yield
    except BaseException:
        sync(cancel())
        raise


@contextmanager
def read(path: Path) -> Iterator[Contents]:
    # A cluster's workers open the same path, from working directories of their own.
    place = path.resolve()
    array = zarr.open(place, mode="r")
    if isinstance(array, zarr.Group):
        members = ", ".join(str(path / name) for name in sorted(array.keys())) or "it has none"
        raise ValueError(f"it is a group; name one of its arrays: {members}")
    limits.check_at_once("a chunk", array.shards or array.chunks, array.dtype)
    attributes: dict[str, Any] = array.attrs.asdict()
    names, image = zarr_groups.axis_names(place), zarr_ome.image_of(place)
    metadata = [f"attribute {name}" for name in attributes if name not in (NAMES, *cf.CODING)]
    if (level := zarr_ome.level(place)) and level.dataset.keys() - {"path"}:
        metadata.append("OME-Zarr scale and position")
    if (
        array.metadata.zarr_format == 2
        and names
        and array.dtype.kind in "iufc"
        and _fill_is_marker(place, array.fill_value)
    ):
        attributes["_FillValue"] = array.fill_value.real.item()
    details = {"zarr": array, "zarr path": place, "attributes": attributes, "axis names": names}
    with _cancelling_on_failure():
        yield Contents(
            letters=cf.letters(names or (zarr_ome.axis_names(image) if image else []), array.ndim),
            details=details,
            metadata=metadata,
            **cf.declared(Lazy(path, array), attributes),
        )


def _fill_is_marker(place: Path, fill: Any) -> bool:
    """In version 2 xarray takes it so. But 0 is also Zarr's default, and xarray writes only groups."""
    return fill is not None and not zarr_ome.image_of(place) and bool(fill != 0 or zarr_groups.around(place))


@contextmanager
def write(path: Path, wanted: Wanted) -> Iterator[Sink]:
    target, like = (wanted.folder / path.name).resolve(), wanted.source.details.get("zarr")
    level = zarr_ome.level(target)
    zarr_ome.moved(target, wanted)
    # A group lists only arrays of its own version.
    version = zarr_groups.version(target.parent) or (3 if like is None else like.metadata.zarr_format)
    dtype, scaling, marker = cf.storage(wanted)
    names, warnings = _axis_names(target, wanted)
    attributes = cf.still_true(wanted) | cf.zarr_attributes(dtype, scaling, marker, version)
    if marker is not None and "missing_value" in wanted.source.details.get("attributes", ()):
        attributes["missing_value"] = marker
    layout = {} if like is None else _layout(like, dtype, version)
    if names and (version == 2 or NAMES in attributes):
        attributes[NAMES] = names
    if marker is not None or (
        version == 2 and names and _fill_is_marker(target, layout.get("fill_value", 0))
    ):
        layout["fill_value"] = marker
    if version == 3:
        layout["dimension_names"] = names
    kept = [f"attribute {name}" for name in attributes] + ["axis names"]
    if level:
        kept.append("OME-Zarr scale and position")
        if level.others:
            warnings.append(f"the other levels of {level.group} are as they were: {', '.join(level.others)}")
    layout |= {"shape": wanted.shape, "dtype": dtype, "zarr_format": version, "attributes": attributes}
    with signals.postponed():  # another thread makes the folder
        array = zarr.create_array(_Draft(path), **layout)
    with _cancelling_on_failure():
        yield sink_for(array, scaling=scaling, missing=marker, kept=kept, warnings=warnings)


@contextmanager
def records(wanted: Wanted, draft: Path) -> Iterator[dict[Path, bytes]]:
    named = wanted.folder.resolve() / draft.name
    target = named.resolve()
    with zarr_groups.locked(target):
        changed = zarr_ome.moved(target, wanted)
        for place in {target, named}:  # a link is a member of its own group too
            changed = zarr_groups.consolidated(place, draft, changed)
        yield {path: json.dumps(content, indent=2).encode() for path, content in changed.items()}


def _layout(like: Any, dtype: str, version: int) -> dict[str, Any]:
    layout = {"chunks": like.chunks} | ({"fill_value": like.fill_value} if like.dtype.name == dtype else {})
    if version != like.metadata.zarr_format:  # the two share no compressors, and only the third has shards
        return layout
    keys = {"name": "v2", "separator": like.metadata.dimension_separator} if version == 2 else None
    return layout | {
        "shards": like.shards,
        "compressors": like.compressors or None,
        "chunk_key_encoding": keys,
    }


def _axis_names(target: Path, wanted: Wanted) -> tuple[list[Any] | None, list[str]]:
    """With warnings. xarray opens a group only if all its axes have names, and each name one length."""
    names = wanted.source.details.get("axis names")
    earlier = zarr_groups.axis_names(target)
    if zarr_ome.level(target):  # all levels have the image's names
        return earlier or names, []
    lengths, warnings = zarr_groups.axis_lengths(target), []
    if not lengths:
        return names, []
    if not names and zarr_groups.shape(target) == wanted.shape:
        names = earlier
    if not names and (image := zarr_ome.image_of(target)):
        names = zarr_ome.axis_names(image)
    names = list(names) if names and len(names) == len(wanted.shape) else [None] * len(wanted.shape)
    for axis, (own, length) in enumerate(zip(list(names), wanted.shape, strict=True)):
        name = own or f"dim_{axis}"
        while length not in lengths.get(name, {length}):
            name += f"_{length}"
        if own and name != own:
            warnings.append(
                f"named axis {axis} {name}, with no coordinates: the group's {own} has another length"
            )
        names[axis] = name
    return names, warnings
