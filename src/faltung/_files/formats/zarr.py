"""Zarr arrays. The result keeps their chunks, shards, compression, axis names and attributes."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from uuid import uuid4

import zarr
from zarr.storage import LocalStore

from faltung._files import limits, signals
from faltung._files.contents import Contents, Wanted
from faltung._files.formats import Lazy
from faltung._files.sink import Sink, sink_for

_LETTERS = {
    **{letter.lower(): letter for letter in "ZYXTC"},
    **dict.fromkeys(("channel", "channels", "band", "bands", "color", "colour", "rgb"), "C"),
    "time": "T",
}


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
def read(path: Path) -> Iterator[Contents]:
    # A cluster's workers open the same path, from working directories of their own.
    array = zarr.open(path.resolve(), mode="r")
    if isinstance(array, zarr.Group):
        members = ", ".join(str(path / name) for name in sorted(array.keys())) or "it has none"
        raise ValueError(f"it is a group; name one of its arrays: {members}")
    limits.check_at_once("a chunk", array.shards or array.chunks, array.dtype)
    names: Any = (
        _axis_names(array) or array.attrs.get("_ARRAY_DIMENSIONS") or _ome_names(path) or [None] * array.ndim
    )
    letters = "".join(
        _LETTERS.get(str(name).lower(), "Q") for name, _ in zip(names, array.shape, strict=True)
    )
    yield Contents(Lazy(path, array), letters, details={"zarr": array})


@contextmanager
def write(path: Path, wanted: Wanted) -> Iterator[Sink]:
    like = wanted.source.details.get("zarr")
    layout = {} if like is None else _layout(like, like.dtype.name == wanted.dtype)
    version = _version_of_group(wanted.folder)
    if version not in (None, layout.get("zarr_format")):  # the group would not list the array
        layout = _for_version(version, layout)
    with signals.postponed():  # another thread makes the folder
        array = zarr.create_array(_Draft(path), shape=wanted.shape, dtype=wanted.dtype, **layout)
    yield sink_for(array)


def _axis_names(array: Any) -> Any:
    return getattr(array.metadata, "dimension_names", None)


def _ome_names(path: Path) -> list[str] | None:
    """An OME-Zarr image names the axes of its arrays in their group."""
    try:
        attributes: Any = zarr.open_group(path.resolve().parent, mode="r").attrs
        return [axis["name"] for axis in attributes["multiscales"][0]["axes"]]
    except (FileNotFoundError, LookupError, TypeError):
        return None


def _layout(like: Any, same_type: bool) -> dict[str, Any]:
    layout = {
        "chunks": like.chunks,
        "shards": like.shards,
        "compressors": like.compressors or None,
        "zarr_format": like.metadata.zarr_format,
        "dimension_names": _axis_names(like),
        "attributes": like.attrs.asdict(),
    }
    return layout | ({"fill_value": like.fill_value} if same_type else {})


def _version_of_group(folder: Path) -> int | None:
    return 3 if (folder / "zarr.json").is_file() else 2 if (folder / ".zgroup").is_file() else None


def _for_version(version: int | None, layout: dict[str, Any]) -> dict[str, Any]:
    """The two versions share no compressors, and only the third has shards and a field for axis names."""
    kept = {name: layout[name] for name in ("chunks", "attributes", "fill_value") if name in layout}
    if names := layout.get("dimension_names"):
        kept["attributes"] |= {"_ARRAY_DIMENSIONS": list(names)}
    return kept | {"zarr_format": version}
