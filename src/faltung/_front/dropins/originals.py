"""For drop-ins whose names once were SciPy's own objects: they take all it takes, and give its kind of array.

Such a function raises `Declined` where a call is no convolution, and SciPy's then answers the call.
"""

import os
from collections.abc import Callable
from functools import cache, wraps
from importlib import import_module
from typing import Any, TypeVar, cast

import numpy as np

from faltung._arrays import adapter_of, as_array, library_of
from faltung._call.operands import on_device, to_host
from faltung._call.options import dtype_name
from faltung._front.dropins.common import may_be_differentiated
from faltung._front.entry import is_compiling

Function = TypeVar("Function", bound=Callable[..., Any])

_EVERYDAY = frozenset({np.ndarray, int, float, str, list, tuple, type(None)})


class Declined(Exception):
    """Its argument names the case, as in "an IIR filter"."""


@cache
def original(module: str, name: str) -> Callable[..., Any]:
    """Whatever puts a drop-in in its original's place must call this first."""
    return getattr(import_module(module), name)


def falls_back_on(module: str) -> Callable[[Function], Function]:
    """Hands the calls that a function declines to its namesake in `module`."""

    def decorate(function: Function) -> Function:
        @wraps(function)
        def call(*arguments: Any, **keywords: Any) -> Any:
            if is_compiling():  # which can trace neither SciPy nor the design of a filter
                from faltung._front.compiling import outside_the_graph

                return outside_the_graph(lambda: call(*arguments, **keywords))
            try:
                return function(*arguments, **keywords)
            except Declined as declined:
                (case,) = declined.args
            return _on_the_host(original(module, function.__name__), case, arguments, keywords)

        return cast(Function, call)

    return decorate


def _on_the_host(
    function: Callable[..., Any], case: str, arguments: tuple[Any, ...], keywords: dict[str, Any]
) -> Any:
    refused = [each for each in (*arguments, *keywords.values()) if _scipy_refuses(each)]
    if not refused or _uses_array_api():
        return function(*arguments, **keywords)
    if any(adapter_of(each) is None or may_be_differentiated(each) for each in refused):
        raise TypeError(
            f"{function.__name__} leaves {case} to SciPy, which cannot be differentiated or traced; "
            "for that it takes arrays without gradients"
        )

    def fetched(value: Any) -> Any:
        return to_host("x", value) if _scipy_refuses(value) else value

    result = function(*map(fetched, arguments), **{name: fetched(each) for name, each in keywords.items()})
    if isinstance(result, tuple):
        return tuple(beside(each, refused[0]) for each in result)
    return beside(result, refused[0])


def taken(x: Any, *others: Any) -> list[Any]:
    """The arguments as arrays, with x in the kind that the result is to have. None stays None."""
    if x is None:
        raise TypeError("x is None; it takes an array")
    given = x, *others
    leader = next((each for each in given if keeps_its_kind(each)), None)
    if leader is None:
        return [each if each is None else np.asarray(each) for each in given]
    kind = library_of(leader)
    x, *rest = (
        each if each is None or library_of(each) is kind or _scipy_refuses(each) else np.asarray(each)
        for each in given
    )
    return [beside(as_array("x", x), leader), *rest]


def beside(values: Any, array: Any) -> Any:
    """NumPy values in the library of `array`, and on its device. Any others stay as they are."""
    if type(values) is not np.ndarray or type(array) is np.ndarray:
        return values
    if adapter := adapter_of(array):
        return adapter.from_host(values, adapter.layout(array).device)
    return import_module(library_of(array).namespace).asarray(values)


def type_of(array: Any) -> str:
    """The name of an array's dtype. Declines one that has no kernels."""
    try:
        return dtype_name(array.dtype)
    except TypeError:
        raise Declined(f"the type {array.dtype}") from None


def _uses_array_api() -> bool:
    return bool(os.environ.get("SCIPY_ARRAY_API"))


def keeps_its_kind(value: Any) -> bool:
    """Whether it is an array that SciPy would not turn into NumPy's."""
    if type(value) in _EVERYDAY:
        return False
    return _scipy_refuses(value) or (library_of(value).name in ("torch", "jax", "dask") and _uses_array_api())


def _scipy_refuses(value: Any) -> bool:
    """Whether it is an array that NumPy cannot read, or only by dropping a derivative."""
    if type(value) is np.ndarray:
        return False
    library = library_of(value).name
    if on_device(value) or library == "traced" or (library == "torch" and may_be_differentiated(value)):
        return True
    if library == "jax":
        return isinstance(value, import_module("jax").core.Tracer)
    if library == "torch":
        try:
            value.numpy()
        except (TypeError, RuntimeError):  # bfloat16, or a tensor under `vmap`
            return True
    return False
