"""For drop-ins that compute only some of the calls that SciPy takes, such as `lfilter`.

Such a function raises `Declined` for the rest, and SciPy's own then answers the call.
"""

from collections.abc import Callable
from functools import cache, wraps
from importlib import import_module
from typing import Any, cast

from faltung._arrays import adapter_of
from faltung._call.operands import to_host
from faltung._call.options import dtype_name
from faltung._front.dropins.array_kinds import beside, scipy_refuses, uses_array_api
from faltung._front.dropins.common import may_be_differentiated
from faltung._front.entry import Function, breaks_the_graph


class Declined(Exception):
    """Its argument names the case, as in "an IIR filter"."""


@cache
def original(module: str, name: str) -> Callable[..., Any]:
    """Whatever puts a drop-in in its original's place must call this first."""
    return getattr(import_module(module), name)


def falls_back_on(module: str) -> Callable[[Function], Function]:
    """Hands the calls that a function declines to its namesake in `module`."""

    def decorate(function: Function) -> Function:
        @breaks_the_graph  # the compiler can trace neither SciPy nor the design of a filter
        @wraps(function)
        def call(*arguments: Any, **keywords: Any) -> Any:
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
    refused = [each for each in (*arguments, *keywords.values()) if scipy_refuses(each)]
    if not refused or uses_array_api():
        return function(*arguments, **keywords)
    if any(adapter_of(each) is None or may_be_differentiated(each) for each in refused):
        raise TypeError(
            f"{function.__name__} leaves {case} to SciPy, which cannot be differentiated or traced; "
            "for that it takes arrays without gradients"
        )

    def fetched(value: Any) -> Any:
        return to_host("x", value) if scipy_refuses(value) else value

    result = function(*map(fetched, arguments), **{name: fetched(each) for name, each in keywords.items()})
    if isinstance(result, tuple):
        return tuple(beside(each, refused[0]) for each in result)
    return beside(result, refused[0])


def type_of(array: Any) -> str:
    """The name of an array's dtype. Declines one that has no kernels."""
    try:
        return dtype_name(array.dtype)
    except TypeError:
        raise Declined(f"the type {array.dtype}") from None
