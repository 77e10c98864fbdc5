"""Output that appears whole or not at all."""

import os
import re
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from itertools import islice, repeat
from pathlib import Path

from faltung._files import permissions, signals

if sys.platform != "win32":
    import fcntl

#: Given the finished draft, gives the new contents of the other files that describe it.
Records = Callable[[Path], AbstractContextManager[Mapping[Path, bytes]]]

_ZARR_HEADERS = ("zarr.json", ".zarray")
# A file system serves those that wait together with one flush of the disk.
_SYNCS_AT_ONCE = 32


def check_free(path: Path, force: bool) -> None:
    """Raises unless `path` may be written."""
    for folder in (path.parent, path.resolve().parent):
        if not folder.is_dir():
            raise FileNotFoundError(f"cannot write {path}: there is no folder {folder}")
    if path.exists() and not (path.is_file() or path.is_dir()):
        raise OSError(f"{path} is a device, a pipe or a socket; it takes the name of a file")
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
def replacing(path: Path, force: bool, records: Records | None = None) -> Iterator[Path]:
    """A path to write. If the block ends well, it moves to where `path` leads."""
    final = path.resolve()
    try:
        with _draft_beside(final, path.name) as draft:
            yield draft
            _finish(draft, final)
            with records(draft) if records else nullcontext({}) as others, signals.postponed():
                check_free(path, force)
                _commit(draft, final, others)
    except OSError as error:
        if not error.strerror:
            raise
        raise OSError(f"cannot write {path}: {error.strerror}") from error


def unchanged(path: Path) -> Records:
    """For a draft that starts as a copy of `path`, and would undo what others write there meanwhile."""
    earlier = _version(path)

    @contextmanager
    def check(draft: Path) -> Iterator[Mapping[Path, bytes]]:
        with locked(path.resolve().parent):
            if _version(path) != earlier:
                raise OSError(f"cannot write {path}: another program changed it meanwhile; run this again")
            yield {}

    return check


def _version(path: Path) -> tuple[int, ...] | None:
    status = path.stat() if path.exists() else None
    return status and (status.st_ino, status.st_size, status.st_mtime_ns)


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Commands take turns, where the file system has locks for folders."""
    if sys.platform == "win32":
        yield
        return
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


@contextmanager
def _draft_beside(final: Path, name: str) -> Iterator[Path]:
    """A path in a hidden folder that only this user can enter."""
    with ExitStack() as stack:
        with signals.postponed():
            folder = tempfile.TemporaryDirectory(
                ".partial", ".faltung-", final.parent, ignore_cleanup_errors=True
            )
            stack.callback(_discard, folder, Path(folder.name, name))
        yield Path(folder.name, name)


def _discard(folder: "tempfile.TemporaryDirectory[str]", draft: Path) -> None:
    """Threads and workers may still be writing chunks. Once the draft has moved they can start no more."""
    with signals.postponed():
        with suppress(OSError):
            draft.rename(f"{draft}~")
        folder.cleanup()
        folder.cleanup()  # for a chunk that was begun just before


def _finish(draft: Path, final: Path) -> None:
    """Puts the draft on the disk, and gives it the permissions of what it replaces."""
    if draft.is_file():
        _sync(draft)
        if final.is_file():
            permissions.copy(final, draft)
    elif final.exists():  # to wait for each chunk is slow, and worth it only where there is something to lose
        header = next((final / name for name in _ZARR_HEADERS if (final / name).is_file()), final)
        files = (path for path in draft.rglob("*") if path.is_file())
        with ThreadPoolExecutor(_SYNCS_AT_ONCE) as pool:
            while batch := list(islice(files, 16 * _SYNCS_AT_ONCE)):
                list(pool.map(_finish, batch, repeat(header)))
        for folder, _, _ in os.walk(draft, topdown=False) if final.is_dir() else ():
            permissions.copy(final, Path(folder))


def _sync(path: Path) -> None:
    with path.open("rb+") as file:
        os.fsync(file.fileno())


def _commit(draft: Path, final: Path, records: Mapping[Path, bytes]) -> None:
    """Everything is written before the first rename, and a rename that fails undoes the earlier ones."""
    with ExitStack() as drafts, ExitStack() as undo:
        versions = [
            (record, _drafted(drafts, record, text), _drafted(drafts, record, record.read_bytes()))
            for record, text in records.items()
        ]
        for record, new, old in versions:
            new.replace(record)
            undo.callback(old.replace, record)
        if draft.is_dir() and final.exists():
            _swap(draft, final)
        else:
            draft.replace(final)
        undo.pop_all()


def _drafted(drafts: ExitStack, final: Path, text: bytes) -> Path:
    draft = drafts.enter_context(_draft_beside(final, final.name))
    draft.write_bytes(text)
    _finish(draft, final)
    return draft


def _swap(draft: Path, final: Path) -> None:
    """No portable call replaces a folder that has files in it."""
    aside = draft.parent.with_suffix(".earlier")  # not in the draft's folder, which goes whatever happens
    final.rename(aside)
    try:
        draft.rename(final)
    except OSError as error:
        try:
            aside.rename(final)
        except OSError:
            raise OSError(
                f"cannot write {final}: {error.strerror}; the earlier one is now {aside}"
            ) from error
        raise
    if aside.is_dir():
        shutil.rmtree(aside, ignore_errors=True)
    else:
        aside.unlink()
