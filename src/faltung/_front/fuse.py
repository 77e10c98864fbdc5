"""`faltung.fuse`."""

import sys
from collections.abc import Callable
from functools import update_wrapper
from types import MethodType
from typing import Any

import numpy as np

from faltung._arrays import as_array, has_own_arithmetic, library_of
from faltung._call.operands import Meta, dtype_of, to_host
from faltung._core.cache import LRUCache
from faltung._front.entry import breaks_the_graph
from faltung._fuse.recording import Recording

# A call's arguments, by position or by name.
_Arguments = dict[int | str, Any]


def fuse(function: Callable[..., Any]) -> "Fused":
    """Run a function of filters and element-wise steps in as few passes over memory as it needs.

    Parameters
    ----------
    function : callable
        It takes arrays of one kind that broadcast together, and any Python values, and returns an array or a
        tuple. It may use `correlate`, `convolve` and the filters of `faltung.ndimage`; operators and `abs`;
        NumPy's element-wise functions; and ``.astype``, ``.real``, ``.imag``, ``.shape``, ``.ndim`` and
        ``.dtype``. Anything else raises a TypeError that names it.

    Returns
    -------
    fused : callable
        It gives what `function` gives on NumPy arrays, to rounding. It also takes ``out=``, an array or a
        tuple of them. ``fused.plan(...)`` freezes a call, and ``print`` shows that plan's stages.

    Notes
    -----
    Each call traces the function again, so what it closes over never goes stale. New numbers compile nothing,
    unless they change a filter's size. With gradients, under JAX and on Dask, the same steps run one by one
    in that library.

    Examples
    --------
    >>> @faltung.fuse
    ... def unsharp(x, amount):
    ...     return np.clip(x + amount * (x - faltung.ndimage.uniform_filter(x, 3)), 0, 255)
    >>> unsharp(np.array([30.0, 30.0, 90.0, 90.0]), 1.5)
    array([ 30.,   0., 120.,  90.])
    """
    if not callable(function):
        raise TypeError(f"function is {function!r}; fuse takes a function")
    return Fused(function)


class Fused:
    """What `fuse` makes of a function."""

    def __init__(self, function: Callable[..., Any]) -> None:
        update_wrapper(self, function)
        self._function = function

    @breaks_the_graph
    def __call__(self, *arguments: Any, out: Any = None, **keywords: Any) -> Any:
        given: _Arguments = dict([*enumerate(arguments), *keywords.items()])
        arrays = _arrays(given)
        if arrays and not any(library_of(each).name == "traced" for each in arrays.values()):
            return self._recording(given, arrays)(list(arrays.values()), out)
        if out is not None:
            raise TypeError("out is given, but no argument is an array, or the call is itself being traced")
        return self._function(*arguments, **keywords)

    @breaks_the_graph
    def plan(self, *arguments: Any, **keywords: Any) -> "FusedPlan":
        """Freeze a call: its numbers, its weights and what the function closes over.

        The plan takes new arrays of the same shapes and dtypes, alone or among the same other arguments.
        """
        return FusedPlan(self._function, dict(enumerate(arguments)) | keywords)

    def __get__(self, instance: object, owner: type) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> Any:
        """As a decorator, it has taken the name that its function would be pickled by."""
        name = getattr(self._function, "__qualname__", "")
        return (
            name
            if getattr(sys.modules.get(self.__module__), name, None) is self
            else (Fused, (self._function,))
        )

    def _recording(self, given: _Arguments, arrays: _Arguments) -> Recording:
        return _recorded(self._function, given, arrays)


class TracedOnce(Fused):
    """For a function of nothing but its arguments: arrays that are not weights, and hashable values."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._recordings: LRUCache[Recording] = LRUCache(32)

    def _recording(self, given: _Arguments, arrays: _Arguments) -> Recording:
        key = tuple([(each.shape, each.dtype) if name in arrays else each for name, each in given.items()])
        return self._recordings[key] or self._recordings.put(key, super()._recording(given, arrays).keep(), 1)


class FusedPlan:
    """A fused call, prepared for arrays of the same shapes and dtypes. ``print(p)`` shows its stages."""

    def __init__(self, function: Callable[..., Any], given: _Arguments) -> None:
        arrays = _arrays(given)
        if not arrays:
            raise TypeError("no argument is an array; a plan takes at least one")
        recording = self._recording = _recorded(function, given, arrays)
        trace, self._keys, every = recording.trace, list(arrays), list(recording.trace.arrays)
        if trace.in_filters.intersection(recording.data).intersection(range(len(arrays))):
            raise ValueError("an argument serves both as data and as weights; a plan freezes its weights")
        self._data = {
            key: _meta(arrays[key]) for place, key in enumerate(arrays) if place not in trace.in_filters
        }
        self._frozen = {key: _frozen(value) for key, value in given.items() if key not in self._data}
        recording.freeze()
        results = ", ".join(f"{trace.steps[step][1]} {trace.shapes[step]}" for step in recording.results)
        taken = ", ".join(f"{meta.dtype} {meta.shape}" for meta in self._data.values())
        self._text = (
            f"{getattr(function, '__name__', 'function')}({taken}) -> {results}{recording.explained(every)}"
        )

    @breaks_the_graph
    def __call__(self, *arguments: Any, out: Any = None, **keywords: Any) -> Any:
        positions = sorted(key for key in (*self._data, *self._frozen) if isinstance(key, int))
        spellings = (
            positions,
            [key for key in positions if key in self._keys],
            [key for key in positions if key in self._data],
        )
        keys = next((each for each in spellings if len(each) == len(arguments)), None)
        given: _Arguments = dict([*zip(keys or (), arguments, strict=False), *keywords.items()])
        if keys is None or not self._data.keys() <= given.keys() <= {*self._data, *self._frozen}:
            raise TypeError(
                f"the call has {len(arguments)} arguments by position and {len(keywords)} by name; "
                f"this plan takes its {len(self._data)} arrays, each as it was given when the plan was made"
            )
        for key, value in given.items():
            if key in self._data:
                given[key] = as_array("x", value)
                _check(key, _meta(given[key]), self._data[key])
            elif not _is_same(_frozen(value), self._frozen[key]):
                raise ValueError(
                    f"argument {key} is {value!r}; this plan has frozen it as {self._frozen[key]!r}"
                )
        return self._recording([given.get(key) for key in self._keys], out)

    def __repr__(self) -> str:
        return self._text


def _is_array(value: Any) -> bool:
    is_known = library_of(value).name != "other" and not has_own_arithmetic(value)
    return is_known and hasattr(value, "shape") and hasattr(value, "dtype")


def _arrays(given: _Arguments) -> _Arguments:
    return {key: as_array("x", value) for key, value in given.items() if _is_array(value)}


def _recorded(function: Callable[..., Any], given: _Arguments, arrays: _Arguments) -> Recording:
    def call(*tracers: Any) -> Any:
        every = given | dict(zip(arrays, tracers, strict=True))
        named = {key: every.pop(key) for key in given if isinstance(key, str)}
        return function(*every.values(), **named)

    return Recording(call, list(arrays.values()))


def _meta(array: Any) -> Meta:
    return Meta(tuple(array.shape), dtype_of(array))


def _check(key: int | str, given: Meta, wanted: Meta) -> None:
    if given != wanted:
        raise (ValueError if given.shape != wanted.shape else TypeError)(
            f"argument {key} has shape {given.shape} and type {given.dtype}; "
            f"this plan takes {wanted.shape} and {wanted.dtype}"
        )


def _frozen(value: Any) -> Any:
    return to_host("weights", value).copy() if _is_array(value) else _unshared(value)


def _unshared(value: Any) -> Any:
    return list(map(_unshared, value)) if type(value) is list else value


def _is_same(first: Any, second: Any) -> bool:
    return first is second or np.array_equal(first, second) or repr(first) == repr(second) == "nan"
