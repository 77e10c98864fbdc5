"""Output that appears whole or not at all."""

import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_ZARR_HEADERS = ("zarr.json", ".zarray")


def check_free(path: Path, force: bool) -> None:
    """Raises unless `path` may be written."""
    if not path.parent.is_dir():
        raise FileNotFoundError(f"cannot write {path}: there is no folder {path.parent}")
    if path.exists() and not force:
        raise FileExistsError(f"{path} exists; --force replaces it")
    if path.is_dir() and not _holds_one_array(path):
        raise IsADirectoryError(f"{path} is a folder, and not a Zarr array; --force does not replace those")


def _holds_one_array(folder: Path) -> bool:
    has_members = any(next(folder.glob(f"*/{name}"), None) for name in _ZARR_HEADERS)
    headers = [(folder / name).read_bytes() for name in _ZARR_HEADERS if (folder / name).is_file()]
    is_group = any(re.search(rb'"node_type"\s*:\s*"group"', header) for header in headers)
    return bool(headers) and not (has_members or is_group)


@contextmanager
def replacing(path: Path, force: bool) -> Iterator[Path]:
    """A path to write, in a hidden folder beside `path`. It moves to `path` if the block ends well."""
    final = path.resolve()
    with tempfile.TemporaryDirectory(
        ".partial", ".faltung-", final.parent, ignore_cleanup_errors=True
    ) as folder:
        draft = Path(folder, path.name)
        yield draft
        if draft.is_file():
            with draft.open("rb+") as file:
                os.fsync(file.fileno())
        check_free(path, force)
        if draft.is_dir() and final.exists():
            _swap(draft, final, Path(folder, "earlier"))
        else:
            draft.replace(final)


def _swap(draft: Path, final: Path, aside: Path) -> None:
    """No portable call replaces a folder that has files in it."""
    try:
        final.rename(aside)
        draft.rename(final)
    finally:
        if not final.exists():
            aside.rename(final)
