"""What takes the place of each of SciPy's functions: its drop-in, for callers who count on SciPy's arrays.

Importing this module imports SciPy, and notes its functions before any is replaced.
"""

import inspect
from collections.abc import Callable
from contextlib import suppress
from functools import update_wrapper
from typing import Any

import numpy as np

from faltung import ndimage, signal
from faltung._front.dropins.originals import Declined, keeps_its_kind, original
from faltung._front.entry import is_compiling

PACKAGES = {"scipy.ndimage": ndimage, "scipy.signal": signal}

# The parameters whose kind of array a drop-in would keep. The FIR filters convert theirs as SciPy does.
_ARRAYS = frozenset({"input", "weights", "output", "in1", "in2"})
# SciPy filters a line at a time in these, and stores the lines one after another.
_BY_LINES = ("lfilter", "filtfilt")


class Replacement:
    """Outside a patch it calls SciPy, since `unpatch` cannot reach a reference in a closure or an object."""

    is_active = False

    def __init__(self, package: str, name: str) -> None:
        self.original, self._key = original(package, name), (package, name)
        self._dropin = getattr(PACKAGES[package], name)
        # Without `falls_back_on`, so that SciPy's own results are left as they are.
        self._declining = inspect.unwrap(self._dropin)
        self._is_by_lines = name in _BY_LINES
        # Libraries build their own docstrings and signatures from SciPy's.
        update_wrapper(self, self.original, ("__name__", "__qualname__", "__doc__"), ())
        self.__signature__ = inspect.signature(self.original)
        self._places = {name: place for place, name in enumerate(self.__signature__.parameters)}
        self._array_places = {place for name, place in self._places.items() if name in _ARRAYS}

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        if is_compiling():  # under which SciPy's functions break the graph too
            from faltung._front.compiling import outside_the_graph

            return outside_the_graph(lambda: self(*arguments, **keywords))
        if self.is_active:
            if any(map(keeps_its_kind, (*arguments, *keywords.values()))):
                return self._dropin(*arguments, **keywords)
            # A drop-in refuses before it writes. SciPy then answers, or refuses in the words callers know.
            with suppress(Declined, TypeError, ValueError):
                return self._on_numpy_arrays(arguments, keywords)
        return self.original(*arguments, **keywords)

    def _on_numpy_arrays(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        result = self._declining(
            *[_plain(each) if place in self._array_places else each for place, each in enumerate(arguments)],
            **{name: _plain(each) if name in _ARRAYS else each for name, each in keywords.items()},
        )
        if self._is_by_lines:
            return _by_lines(result, self._given("axis", arguments, keywords, -1))
        if np.isscalar(result) or _is_array(self._given("output", arguments, keywords, None)):
            return result
        return np.asarray(result, order="C")

    def _given(self, name: str, arguments: tuple[Any, ...], keywords: dict[str, Any], default: Any) -> Any:
        place = self._places.get(name, len(arguments))
        return arguments[place] if place < len(arguments) else keywords.get(name, default)

    def __reduce__(self) -> tuple[Callable[..., Any], tuple[str, str]]:
        return _replacement, self._key

    def __repr__(self) -> str:
        return f"<Faltung's replacement for {'.'.join(self._key)}>"


def _is_array(value: Any) -> bool:
    """`output` may also name a type."""
    return value is not None and not isinstance(value, (type, np.dtype, str))


def _plain(value: Any) -> Any:
    return np.asarray(value) if type(value) is not np.ndarray and _is_array(value) else value


def _by_lines(result: Any, axis: int) -> Any:
    """With `axis` innermost in memory, and the others in C order."""
    if isinstance(result, tuple):
        return tuple(_by_lines(each, axis) for each in result)
    if result.ndim == 1:
        return result
    return np.moveaxis(np.ascontiguousarray(np.moveaxis(result, axis, -1)), -1, axis)


def _replacement(package: str, name: str) -> Replacement:
    return REPLACEMENTS[package, name]


REPLACEMENTS = {
    (package, name): Replacement(package, name)
    for package, dropins in PACKAGES.items()
    for name in vars(dropins)
    if not name.startswith("_")
}
