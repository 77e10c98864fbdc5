"""Our version, and the lowest of the array libraries, which users install themselves, unchecked by pip."""

import re
from importlib import import_module

__version__ = "0.2.0"

# `pyproject.toml` declares the same.
LOWEST = {
    "cupy": ("CuPy", "14"),
    "jax": ("JAX", "0.10"),
    "torch": ("PyTorch", "2.8"),
    "zarr": ("Zarr", "3.1.6"),
}


def check(library: str) -> None:
    found, (name, lowest) = import_module(library).__version__, LOWEST[library]
    if _release(found) < _release(lowest):
        raise ImportError(f"{name} is version {found}; Faltung takes {lowest} or later")


def _release(version: str) -> list[int]:
    """2.8.0a0+5228986, as NVIDIA's containers have it, counts as 2.8.0."""
    return [int(number) for number in re.findall(r"\d+", version)[:3]]
