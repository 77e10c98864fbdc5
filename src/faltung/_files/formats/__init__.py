"""File formats, one module each. A module has two context managers:

    read(path) gives Contents
    write(path, Wanted) gives a Sink, and the file is complete when the block ends

A reader says in Contents what its samples stand for (`scaling`, `missing`) and names what else the file holds
(`metadata`). A writer says in its Sink what it declared of the first, and which of the second it `kept`.
One whose files are also described in other files has `records(Wanted, draft)`: see `atomic.Records`.

A module, and so its library, is imported when a file of its format is first met.
"""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from faltung._call.options import type_name
from faltung._files import limits
from faltung._files.contents import Contents
from faltung._routes import stored
from faltung._routes.boxes import Box


class Format(NamedTuple):
    name: str
    module: str
    suffixes: tuple[str, ...]


_FORMATS = (
    Format("WAV", "sound", (".wav",)),
    Format("FLAC", "sound", (".flac",)),
    Format("PNG", "picture", (".png",)),
    Format("JPEG", "picture", (".jpg", ".jpeg")),
    Format("TIFF", "tiff", (".tif", ".tiff")),
    Format("NIfTI", "nifti", (".nii", ".nii.gz")),
    Format("a NumPy array", "npy", (".npy",)),
    Format("Zarr", "zarr", (".zarr",)),
)
_WORLD_FILES = {".tif": ".tfw", ".tiff": ".tfw", ".png": ".pgw", ".jpg": ".jgw", ".jpeg": ".jgw"}
_PACKAGE_OF = {"PIL": "pillow"}


def format_of(path: Path) -> Format | None:
    """By the suffix. An array inside a Zarr group has none of its own."""
    for format in _FORMATS:
        if path.name.lower().endswith(format.suffixes):
            return format
    is_in_group = any(parent.suffix == ".zarr" for parent in path.parents)
    return _FORMATS[-1] if is_in_group and not path.is_file() else None


def sidecars(path: Path) -> list[Path]:
    """The files in which map programs keep a picture's statistics, overviews, mask and place."""
    names = [path.name + ending for ending in (".aux.xml", ".ovr", ".msk")]
    if world := _WORLD_FILES.get(path.suffix.lower()):
        names += [path.stem + ending for ending in (world, path.suffix + "w", ".wld")]
    return [path.parent / name for name in names if os.path.isfile(path.parent / name)]


def module_for(path: Path) -> ModuleType:
    format = format_of(path)
    if format is None:
        suffixes = ", ".join(suffix for format in _FORMATS for suffix in format.suffixes)
        raise ValueError(f"{path} has no known format; its name takes one of the endings {suffixes}")
    return library(f"{__name__}.{format.module}", str(path))


def library(module: str, purpose: str) -> ModuleType:
    """Imports `module`, or says how to install what it lacks."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        missing = (error.name or module).partition(".")[0]
        package = _PACKAGE_OF.get(missing, missing)
        raise ImportError(
            f'{purpose} needs {package}: pip install {package}, or pip install ".[all]" in a clone of Faltung'
        ) from None


@contextmanager
def opened(path: Path) -> Iterator[Contents]:
    if not path.exists():
        raise FileNotFoundError(f"{path} does not exist")
    module = module_for(path)
    with ExitStack() as stack:
        with reading(path):
            contents = stack.enter_context(module.read(path))
        type_name(contents.samples.dtype, str(path))
        limits.check_samples(str(path), contents.shape)
        if not contents.shape or 0 in contents.shape:
            raise ValueError(f"{path} has shape {contents.shape}; it takes an array of at least one sample")
        yield contents


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Names the file in whatever a library raises on it. For a damaged file that can be any exception."""
    try:
        yield
    except ImportError:
        raise
    except Exception as error:
        format = format_of(path)
        name = format.name if format else "text"
        raise ValueError(f"cannot read {path} as {name}: {str(error) or type(error).__name__}") from error


class Lazy:
    """Samples that are decoded as they are sliced, long after the file was opened."""

    def __init__(self, path: Path, array: Any) -> None:
        self._path, self._array = path, array
        self.shape, self.dtype, self.ndim = array.shape, array.dtype, len(array.shape)
        self.chunks = getattr(array, "chunks", None)

    def __getitem__(self, index: Any) -> Any:
        with reading(self._path):
            return self._array[index]

    def read_into(self, target: Any, box: Box) -> None:
        with reading(self._path):
            stored.read_into(target, self._array, box)
