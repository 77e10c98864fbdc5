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
from faltung._front.fuse import fuse
from faltung._front.native import convolve, correlate, plan
from faltung._front.plan import Plan
from faltung._front.stream import Stream
from faltung._patch.switch import patch, unpatch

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


def __getattr__(name: str) -> _typing.Any:
    """The drop-in modules and the ladder, each imported when it is first used."""
    if name not in ("ladder", "ndimage", "numpy", "signal", "skimage"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return _importlib.import_module(f"{__name__}.{name}")
