"""Convolution at close to the cost of a copy, on NVIDIA GPUs and CPUs.

`correlate` and `convolve` filter arrays of any rank, `plan` prepares one such call, and `Stream` takes a
signal in blocks. `fuse` runs a formula of filters in one pass. `kernels` has ready-made weights. `ndimage`,
`signal`, `numpy` and `skimage` stand in for those libraries' functions. `patch` puts them in SciPy's place.
The examples in docstrings assume ``import faltung`` and ``import numpy as np``.
"""

import importlib as _importlib
import typing as _typing

from faltung import kernels
from faltung._call.separable import Separable
from faltung._core.versions import __version__ as __version__
from faltung._front.native import convolve, correlate, plan
from faltung._front.plan import Plan
from faltung._patch.switch import patch, unpatch

if _typing.TYPE_CHECKING:
    from faltung._front.fuse import fuse
    from faltung._front.stream import Stream

__all__ = [
    "Plan",
    "Separable",
    "Stream",
    "convolve",
    "correlate",
    "fuse",
    "kernels",
    "patch",
    "plan",
    "unpatch",
]

# Each is imported when it is first used, which keeps `import faltung` quick.
_MODULES = "ladder", "ndimage", "numpy", "signal", "skimage"
_HOMES = {"fuse": "faltung._front.fuse", "Stream": "faltung._front.stream"}


def __getattr__(name: str) -> _typing.Any:
    if name in _MODULES:
        return _importlib.import_module(f"{__name__}.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return globals().setdefault(name, getattr(_importlib.import_module(_HOMES[name]), name))


def __dir__() -> list[str]:
    return sorted({*globals(), *_MODULES, *_HOMES})
