"""Convolution at close to the cost of a copy, on NVIDIA GPUs and CPUs.

`correlate` and `convolve` filter arrays of any rank, `plan` prepares one such call, and `Stream` takes a
signal in blocks. `kernels` has ready-made weights. `ndimage`, `signal` and `numpy` stand in for SciPy's and
NumPy's functions. The examples in docstrings assume ``import faltung`` and ``import numpy as np``.
"""

import importlib as _importlib
import typing as _typing

from faltung import kernels
from faltung._call.separable import Separable
from faltung._core.versions import __version__ as __version__
from faltung._front.native import convolve, correlate, plan
from faltung._front.plan import Plan
from faltung._front.stream import Stream

__all__ = ["Plan", "Separable", "Stream", "convolve", "correlate", "kernels", "plan"]


def __getattr__(name: str) -> _typing.Any:
    """The drop-in modules and the ladder, each imported when it is first used."""
    if name not in ("ladder", "ndimage", "numpy", "signal"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return _importlib.import_module(f"{__name__}.{name}")
