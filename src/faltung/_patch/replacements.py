"""What takes the place of each of SciPy's functions, and chooses between that function and its drop-in.

Importing this module imports SciPy, and notes its functions before any is replaced.
"""

import inspect
from collections.abc import Callable
from functools import update_wrapper
from typing import Any

from faltung import ndimage, signal
from faltung._front.dropins.array_kinds import keeps_its_kind
from faltung._front.dropins.originals import Declined, original
from faltung._front.entry import breaks_the_graph
from faltung._patch import numpy_calls

PACKAGES = {"scipy.ndimage": ndimage, "scipy.signal": signal}


class Replacement:
    """Outside a patch it calls SciPy, since `unpatch` cannot reach a reference in a closure or an object."""

    is_active = False

    def __init__(self, package: str, name: str) -> None:
        self.original, self._key = original(package, name), (package, name)
        self._dropin = getattr(PACKAGES[package], name)
        # Without `falls_back_on`, so that SciPy's own results are left as they are.
        self._declining = inspect.unwrap(self._dropin)
        self._positional = inspect.getfullargspec(self._declining).args
        # Libraries build their own docstrings and signatures from SciPy's.
        update_wrapper(self, self.original, ("__name__", "__qualname__", "__doc__"), ())
        self.__signature__ = inspect.signature(self.original)

    @breaks_the_graph  # as SciPy's functions do
    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        given = dict(zip(self._positional, arguments, strict=False), **keywords)
        if self.is_active and len(given) == len(arguments) + len(keywords):  # none is extra, or given twice
            if any(map(keeps_its_kind, given.values())):
                return self._dropin(*arguments, **keywords)
            try:
                return numpy_calls.call(self._declining, given)
            except (Declined, TypeError, ValueError):
                pass  # Nothing is written yet. SciPy answers, or refuses in the words that its callers know.
        return self.original(*arguments, **keywords)

    def __reduce__(self) -> tuple[Callable[..., Any], tuple[str, str]]:
        return _replacement, self._key

    def __repr__(self) -> str:
        return f"<Faltung's replacement for {'.'.join(self._key)}>"


def _replacement(package: str, name: str) -> Replacement:
    return REPLACEMENTS[package, name]


REPLACEMENTS = {
    (package, name): Replacement(package, name)
    for package, dropins in PACKAGES.items()
    for name in vars(dropins)
    if not name.startswith("_")
}
