"""Other libraries, each given its best case. A peer's module has `version` and `offers`.

A peer is spared what it lacks: it may use a boundary rule of its own, and need not pack a cropped result.
"""

from collections.abc import Callable, Iterable
from importlib import import_module
from typing import NamedTuple

from faltung._bench.case import Case
from faltung._bench.harness import Harness
from faltung._bench.peers.offer import Offer
from faltung._bench.race import raising


class Peer(NamedTuple):
    library: str
    version: str
    offers: Callable[[Case, Harness], Iterable[Offer]]


_MODULES = {
    "cupyx": "scipy_like",
    "JAX": "xla",
    "NPP": "npp",
    "NumPy": "numpy_correlate",
    "OpenCV": "opencv",
    "PyTorch": "pytorch",
    "SciPy": "scipy_like",
}
_ON_GPU = ("cupyx", "PyTorch", "JAX", "NPP")
_ON_CPU = ("OpenCV", "SciPy", "NumPy")
_ON_CPU_IF_NAMED = ("PyTorch", "JAX")


def chosen(harness: Harness, names: str | None) -> list[Peer]:
    """The peers in a list with commas, or "none"; for None, those of the device's that are installed."""
    usual = _ON_GPU if harness.is_gpu else _ON_CPU
    if names is None:
        return [peer for library in usual if (peer := _if_installed(library, harness))]
    known = {library.lower(): library for library in (usual if harness.is_gpu else usual + _ON_CPU_IF_NAMED)}
    wanted = [] if names == "none" else names.lower().split(",")
    if not set(wanted) <= set(known):
        raise ValueError(f"--peers is {names!r}; on this device it takes none, or some of {','.join(known)}")
    return [_load(known[name], harness) for name in dict.fromkeys(wanted)]


def originals(harness: Harness) -> str:
    """The libraries whose functions the drop-ins replace, as `chosen` takes them."""
    return "cupyx" if harness.is_gpu else "scipy,numpy"


def _load(library: str, harness: Harness) -> Peer:
    module = import_module(f"{__name__}.{_MODULES[library]}")
    return Peer(library, module.version(harness), module.offers)


def _if_installed(library: str, harness: Harness) -> Peer | None:
    try:
        return _load(library, harness)
    except ImportError:
        return None
    except Exception as error:  # a broken installation fails in its own cells
        return Peer(library, "broken", raising(error))
