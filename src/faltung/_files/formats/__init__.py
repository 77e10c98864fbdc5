"""File formats, one module each. A module has two context managers:

    read(path) gives Contents
    write(path, Wanted) gives a Sink, and the file is complete when the block ends

A reader says in Contents what its samples stand for (`scaling`, `missing`) and names what else the file holds
(`metadata`). A writer says in its Sink what it declared of the first, and which of the second it `kept`.
One whose files are also described in other files has `records(Wanted, draft)`: see `atomic.Records`.
One whose files have members writes a whole file, with `Wanted.member` in it. It has `holds(file, member)`,
and `name_of(file, member)`, which is the same for all the ways to choose one image.

A module, and so its library, is imported when a file of its format is first met.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import ModuleType

from faltung._call.options import dtype_name
from faltung._files import limits
from faltung._files.contents import Contents
from faltung._files.formats.names import ENDINGS, format_of, located
from faltung._files.formats.reading import library, reading


def module_for(path: Path) -> ModuleType:
    format = format_of(path)
    if format is None:
        raise ValueError(f"{path} has no known format; its name takes one of the endings {ENDINGS}")
    return library(f"{__name__}.{format.module}", str(path))


def check_input(path: Path) -> None:
    if not (file := located(path).file).exists():
        raise FileNotFoundError(f"{file} does not exist")
    module_for(path)


@contextmanager
def opened(path: Path) -> Iterator[Contents]:
    check_input(path)
    with ExitStack() as stack:
        with reading(path):
            contents = stack.enter_context(module_for(path).read(path))
        dtype_name(contents.samples.dtype, str(path))
        limits.check_samples(str(path), contents.shape)
        if not contents.shape or 0 in contents.shape:
            raise ValueError(f"{path} has shape {contents.shape}; it takes an array of at least one sample")
        yield contents
