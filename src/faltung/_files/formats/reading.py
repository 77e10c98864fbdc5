"""Errors that name their cause, from a format's library or for want of it."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from faltung._files.formats.names import format_of
from faltung._routes import stored
from faltung._routes.boxes import Box

_PACKAGE_OF = {"PIL": "pillow"}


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
        self.shape, self.dtype, self.ndim = array.shape, np.dtype(array.dtype), len(array.shape)
        self.chunks = getattr(array, "chunks", None)

    def __getitem__(self, index: Any) -> Any:
        with reading(self._path):
            return self._array[index]

    def read_into(self, target: Any, box: Box) -> None:
        with reading(self._path):
            stored.read_into(target, self._array, box)
