"""Rebinds the global names of every module, from SciPy's functions to their replacements and back."""

import sys
from types import ModuleType

from faltung._patch.replacements import PACKAGES, REPLACEMENTS, Replacement

# SciPy's functions go on calling each other, so a call that is left to SciPy is SciPy's to the end.
_INTERNALS = tuple(f"{package}." for package in PACKAGES)


def replace() -> None:
    Replacement.is_active = True
    _rebind({id(each.original): each for each in REPLACEMENTS.values()})


def restore() -> None:
    Replacement.is_active = False
    _rebind({id(each): each.original for each in REPLACEMENTS.values()})


def _rebind(by_id: dict[int, object]) -> None:
    """By identity, which finds a function under any name and runs none of the other values' code."""
    # SciPy comes first, since another thread may be importing from it.
    _rebind_in([sys.modules[package] for package in PACKAGES], by_id)
    _rebind_in([each for name, each in sys.modules.copy().items() if not name.startswith(_INTERNALS)], by_id)


def _rebind_in(modules: list[ModuleType], by_id: dict[int, object]) -> None:
    for module in modules:
        if issubclass(type(module), ModuleType):  # `sys.modules` can hold anything
            names = object.__getattribute__(module, "__dict__")  # `vars` would make a lazy module load
            for name, value in names.copy().items():
                if id(value) in by_id:
                    names[name] = by_id[id(value)]
