"""Array adapters, one file for each library. None is imported until the caller hands us such an array."""

from importlib import import_module
from typing import Any

from faltung._arrays.kind import Kind

# The package that defines an array's class -> the module whose `KIND` adapts it.
_ADAPTERS = {
    "numpy": "faltung._arrays.numpy",
    "cupy": "faltung._arrays.cupy",
    "torch": "faltung._arrays.torch",
}

kinds: dict[type, Kind | None] = {}


def library_of(cls: type, libraries: dict[str, str]) -> str | None:
    """The entry of `libraries` for the package that defines `cls`, or a class it derives from."""
    modules = (f"{base.__module__}." for base in cls.__mro__)
    found = (
        entry for module in modules for name, entry in libraries.items() if module.startswith(f"{name}.")
    )
    return next(found, None)


def kind_of(array: Any) -> Kind | None:
    """The adapter for `array`; None for lists, numbers and whatever else NumPy has to convert."""
    cls = type(array)
    if cls not in kinds:
        adapter = library_of(cls, _ADAPTERS)
        kind = import_module(adapter).KIND if adapter else None
        kinds[cls] = kind if kind and issubclass(cls, kind.array_type) else None
    return kinds[cls]
