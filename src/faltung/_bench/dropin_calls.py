"""A case as a call of a drop-in function, written once for Faltung and for the library that it replaces."""

from importlib import import_module
from typing import Any

from faltung._bench.case import Call, Case
from faltung._bench.harness import Harness

_TRUNCATE = 4  # sigmas that SciPy's Gaussians reach


def dropin_call(case: Case, package: str, xp: Any) -> Call:
    """`case.dropin` from "faltung", "scipy" or "cupyx.scipy", with the weights in an array of `xp`."""
    module, name = case.dropin.split(".")
    is_xp = module == "numpy" and package != "faltung"
    function = getattr(xp if is_xp else import_module(f"{package}.{module}"), name)
    keywords: dict[str, Any] = {"mode": case.boundary if module == "ndimage" else case.mode}
    if case.axes:
        keywords |= {"axis": case.axes[0]} if name.endswith("1d") else {"axes": case.axes}
    if case.changing:
        return lambda pair: function(*pair, **keywords)
    arguments = (
        sizes(name, max(case.weights.shape)) if makes_its_weights(name) else [xp.asarray(case.argument)]
    )
    return lambda x: function(x, *arguments, **keywords)


def by_dropin(harness: Harness, case: Case, x: Any) -> Call:
    return dropin_call(case, "faltung", harness.xp)


def makes_its_weights(name: str) -> bool:
    return "convolve" not in name and "correlate" not in name


def sizes(name: str, taps: int) -> tuple[float, ...]:
    """The arguments with which a filter of `ndimage` makes that many taps along each axis."""
    if name.startswith("gaussian"):
        return (taps // 2 / _TRUNCATE,)
    return (taps,) if name.startswith("uniform") else ()
