"""The rest of a SciPy module, under the name of the module that replaces part of it."""

from collections.abc import Callable
from importlib import import_module
from typing import Any


def forward(module: str, original: str) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """`__getattr__` and `__dir__` for `module`. They import `original` when first asked for its names."""

    def names() -> list[str]:
        return list(import_module(original).__all__)

    def attribute(name: str) -> Any:
        if name == "__all__":
            return names()
        if name.startswith("_") or not hasattr(import_module(original), name):
            raise AttributeError(f"module {module!r} has no attribute {name!r}")
        return getattr(import_module(original), name)

    return attribute, names
