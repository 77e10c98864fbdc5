"""A case as a call of a drop-in function, written once for Faltung and for the library that it replaces."""

from importlib import import_module
from typing import Any

import numpy as np

from faltung._bench.case import Call, Case

_TRUNCATE = 4  # sigmas that SciPy's Gaussians reach


def dropin_call(case: Case, package: str, xp: Any) -> Call:
    """`case.dropin` from "faltung", "scipy" or "cupyx.scipy", with the weights in an array of `xp`."""
    module, name = case.dropin.split(".")
    is_xp = module == "numpy" and package != "faltung"
    function = getattr(xp if is_xp else import_module(f"{package}.{module}"), name)
    if makes_its_weights(name):
        arguments: list[Any] = [*sizes(name, max(case.weights.shape))]
    else:
        weights = np.flip(case.weights) if "convolve" in name else case.weights
        arguments = [xp.asarray(weights.copy()), *[case.mode] * (module != "ndimage")]
    keywords = {"axis": case.filtered[0]} if name.endswith("1d") else {}
    return lambda x: function(x, *arguments, **keywords)


def makes_its_weights(name: str) -> bool:
    return "convolve" not in name and "correlate" not in name


def sizes(name: str, taps: int) -> tuple[float, ...]:
    """The arguments with which a filter of `ndimage` makes that many taps along each axis."""
    if name.startswith("gaussian"):
        return (taps // 2 / _TRUNCATE,)
    return (taps,) if name.startswith("uniform") else ()
