"""The HDF5 file being written, which starts as a copy of another.

It is a copy of the bytes, since HDF5's own copying breaks references and dimension scales. HDF5 is never told
of a write that fails, nor interrupted in one: it could then not close the file, and would crash at exit.
"""

import errno
import io
from collections.abc import Iterator
from contextlib import contextmanager
from math import prod
from pathlib import Path
from typing import Any

import h5py

from faltung._files import signals
from faltung._routes import slabs
from faltung._routes.boxes import Box, boxes

_BLOCK_BYTES = 1 << 22
# Ctrl-C waits for one part of a slab to be compressed.
_PARTS_OF_A_SLAB = 16


class Draft(io.FileIO):
    _error: OSError | None = None

    def write(self, data: Any) -> int:
        rest = memoryview(data)
        try:
            while rest and not self._error:
                rest = rest[super().write(rest) :]
        except OSError as error:
            self._error = error.with_traceback(None)
        return len(data)

    def truncate(self, size: int | None = None) -> int:
        try:
            super().truncate(size)
        except OSError as error:
            self._error = error.with_traceback(None)
        return size or 0

    @contextmanager
    def editing(self) -> Iterator[None]:
        """Around every call to HDF5. Raises what it was not told."""
        try:
            with signals.postponed():
                yield
        except (KeyError, RuntimeError, OSError) as error:
            raise OSError(errno.EIO, f"the file that it is made from may be damaged: {error}") from error
        finally:
            if self._error:
                raise self._error

    def copy(self, path: Path, without: Any) -> None:
        """The samples of the dataset `without` become zeros, so that none survives its deletion."""
        size = path.stat().st_size
        with self.editing():
            extents = sorted(_extents(without))
        with path.open("rb") as file:
            for start, length in [*extents, (size, 0)]:
                while (count := min(start - file.tell(), _BLOCK_BYTES)) > 0 and (block := file.read(count)):
                    with self.editing():
                        self.write(block)
                self.seek(file.seek(start + length))
        with self.editing():
            self.truncate(size)

    @contextmanager
    def opened(self, is_new: bool) -> Iterator[Any]:
        file = None
        try:
            with self.editing():
                file = h5py.File(self, "w" if is_new else "r+")
            yield file
        finally:
            with self.editing():
                if file is not None:
                    file.close()


def _extents(dataset: Any) -> list[tuple[int, int]]:
    """The offset and length of each run of its bytes."""
    # Releases of HDF5 differ on whether an offset counts the user block.
    if dataset is None or dataset.external or dataset.file.userblock_size:
        return []
    if not dataset.chunks:
        offset = dataset.id.get_offset()
        return [] if offset is None else [(offset, dataset.id.get_storage_size())]
    found: list[tuple[int, int]] = []
    dataset.id.chunk_iter(lambda chunk: found.append((chunk.byte_offset, chunk.size)))
    return found


class Writable:
    """A dataset of a draft, to which boxes are assigned."""

    def __init__(self, draft: Draft, dataset: Any) -> None:
        self._draft, self._dataset = draft, dataset
        self.shape, self.dtype, self.chunks = dataset.shape, dataset.dtype, dataset.chunks

    def __setitem__(self, box: Box, values: Any) -> None:
        chunk = self.chunks or (1,) * len(box)
        counts = tuple(-(-length // side) for length, side in zip(values.shape, chunk, strict=True))
        group = slabs.slab_of(counts, _PARTS_OF_A_SLAB * prod(chunk) * self.dtype.itemsize)
        for part in boxes(values.shape, tuple(n * side for n, side in zip(group, chunk, strict=True))):
            place = (slice(b.start + p.start, b.start + p.stop) for b, p in zip(box, part, strict=True))
            with self._draft.editing():
                self._dataset[tuple(place)] = values[part]
