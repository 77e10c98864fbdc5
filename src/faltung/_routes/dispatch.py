"""Chooses the route of a call, from the table of array libraries."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

from faltung._arrays import library_of
from faltung._call.filter import Filter
from faltung._execute.executor import execute
from faltung._routes import memory

# By the class of x, or by those of x and out.
_routes: dict[type | tuple[type, type], Callable[..., Any]] = {}


def dispatch(filter: Filter, x: Any, out: Any = None) -> Any:
    classes = type(x) if out is None else (type(x), type(out))
    route = _routes.get(classes) or _routes.setdefault(classes, import_module(_route(x, out)).apply)
    if route is memory.apply and filter.spec.device is None:  # saves a small call one Python frame
        return execute(filter, x, out)
    return route(filter, x, out, dispatch)


def _route(x: Any, out: Any) -> str:
    own, other = library_of(x).route, library_of(out).route
    # A masked out has a mask to set, and a stored one is written a box at a time.
    out_decides = other == "masked" or (own, other) == ("memory", "slabs")
    return f"{__package__}.{other if out_decides else own}"
