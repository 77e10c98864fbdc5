"""NumPy's .npy, through memory maps."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from numpy.lib import format as npy

from faltung._files import limits
from faltung._files.contents import Contents, Wanted
from faltung._files.sink import Sink, sink_for


@contextmanager
def read(path: Path) -> Iterator[Contents]:
    with path.open("rb") as file:
        old = npy.read_magic(file) == (1, 0)
        shape, _, dtype = npy.read_array_header_1_0(file) if old else npy.read_array_header_2_0(file)
        if not dtype.hasobject:
            limits.check_present(limits.size_in_bytes(shape, dtype), os.path.getsize(path) - file.tell())
    yield Contents(npy.open_memmap(path, "r"), "Q" * len(shape))


@contextmanager
def write(path: Path, wanted: Wanted) -> Iterator[Sink]:
    limits.check_room(path.parent, wanted.shape, wanted.dtype)
    samples = wanted.source.samples
    by_columns = hasattr(samples, "flags") and samples.flags.fnc
    array = npy.open_memmap(path, "w+", wanted.dtype, wanted.shape, by_columns)
    with path.open("rb+") as file:
        limits.reserve(file, path.stat().st_size)
    yield sink_for(array)
    array.flush()
