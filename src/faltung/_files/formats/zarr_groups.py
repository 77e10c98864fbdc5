"""The groups round a Zarr array, which also describe it.

Their JSON is edited here, since Zarr would write it in place, before or after the array is there.
"""

import json
from collections import defaultdict
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext, suppress
from itertools import takewhile
from pathlib import Path
from typing import Any

from faltung._files import atomic

#: The attribute in which xarray, in version 2, names an array's axes.
NAMES = "_ARRAY_DIMENSIONS"


def document(path: Path) -> dict[str, Any]:
    try:
        return json.loads(path.read_bytes()) if path.is_file() else {}
    except ValueError as error:
        raise ValueError(f"{path} is damaged: {error}") from None


def version(folder: Path) -> int | None:
    """Of the format, if the folder is a group."""
    if document(folder / "zarr.json").get("node_type") == "group":
        return 3
    return 2 if (folder / ".zgroup").is_file() else None


def empty(like: Path) -> tuple[str, dict[str, Any]]:
    """The name and the document that make a folder a group, of the same version as another."""
    if version(like) == 2:
        return ".zgroup", {"zarr_format": 2}
    return "zarr.json", {"zarr_format": 3, "node_type": "group"}


def around(path: Path) -> list[Path]:
    """The groups that hold `path`, from the inside out."""
    return list(takewhile(version, path.parents))


def attributes(node: Path) -> dict[str, Any]:
    return document(node / "zarr.json").get("attributes") or document(node / ".zattrs")


def with_attributes(group: Path, new: Mapping[str, Any]) -> dict[Path, Any]:
    """The document that would give a group these attributes."""
    if version(group) == 2:
        return {group / ".zattrs": new}
    return {group / "zarr.json": document(group / "zarr.json") | {"attributes": new}}


def shape(node: Path) -> tuple[int, ...] | None:
    header = document(node / "zarr.json") or document(node / ".zarray")
    return tuple(header["shape"]) if "shape" in header else None


def axis_names(node: Path) -> list[str | None] | None:
    return document(node / "zarr.json").get("dimension_names") or attributes(node).get(NAMES)


def axis_lengths(path: Path) -> dict[str | None, set[int]]:
    """By name, those of the other arrays in the group of `path`, or else in the nearest group round it."""
    found: dict[str | None, set[int]] = {}
    for group in around(path):
        lengths = defaultdict(set)
        for member in set(group.iterdir()) - {path}:
            with suppress(OSError, ValueError):  # it is no reason to refuse this array
                for name, length in zip(axis_names(member) or (), shape(member) or (), strict=False):
                    lengths[name].add(length)
        found = lengths | found
    return found


def consolidated(array: Path, draft: Path, changed: dict[Path, Any]) -> dict[Path, Any]:
    """`changed`, which are documents of groups, and the groups' copies of those and of the array's."""
    own = {array / name: document(draft / name) for name in ("zarr.json", ".zarray", ".zattrs")}
    changed = dict(changed)
    for group in around(array):
        is_old = version(group) == 2
        path = group / (".zmetadata" if is_old else "zarr.json")
        whole = changed.get(path) or document(path)
        index = whole if is_old else whole.get("consolidated_metadata")
        parent = (array.parent / ".zgroup" if is_old else array.parent).relative_to(group).as_posix()
        if not index or (group != array.parent and parent not in index["metadata"]):
            continue
        copies, headers = index["metadata"], (".zarray", ".zattrs") if is_old else ("zarr.json",)
        for file, content in (changed | own).items():
            if not file.is_relative_to(group) or file.name not in headers:
                continue
            key = (file if is_old else file.parent).relative_to(group).as_posix()
            if is_old or file in own:
                copies[key] = content
            elif key in copies:
                copies[key]["attributes"] = content.get("attributes", {})
        index["metadata"] = dict(sorted(copies.items()))  # Zarr needs a group's members side by side
        changed[path] = whole
    return changed


def locked(path: Path) -> AbstractContextManager[None]:
    """Commands that write into the same groups take turns."""
    return atomic.locked(groups[-1]) if (groups := around(path)) else nullcontext()
