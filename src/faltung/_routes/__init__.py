"""Calls that take more than one pass through the planner's side: lazy, traced, masked or remote arrays.

A route is a function of (filter, x, out) that ends in calls of `Filter.execute`.
"""

import sys
from collections.abc import Callable
from importlib import import_module
from typing import Any, TypeAlias

from faltung._arrays import kind_of, library_of
from faltung._call.filter import Filter
from faltung._core import devices
from faltung._routes import stored

Route: TypeAlias = Callable[[Filter, Any, Any], Any]

# The package that defines x's class -> the module whose `apply` is its route.
_ROUTES = {
    "dask": "faltung._routes.lazy",
    "numpy.ma": "faltung._routes.masked",
    "torch": "faltung._routes.torch",
    "jax": "faltung._routes.jax",
    "jaxlib": "faltung._routes.jax",
}

# By the class of x, or by those of x and out.
_by_class: dict[type | tuple[type, type], Route] = {}


def apply(filter: Filter, x: Any, out: Any = None) -> Any:
    """The one way in for every front end."""
    if is_compiling():
        import faltung._routes.torch.compiling as compiling

        return compiling.apply(filter, x, out)
    classes = type(x) if out is None else (type(x), type(out))
    route = _by_class.get(classes) or _by_class.setdefault(classes, route_for(x, out))
    return route(filter, x, out)


def is_compiling() -> bool:
    """Whether torch.compile is tracing: it cannot read values, and would guard on every cache it saw."""
    try:
        return "torch" in sys.modules and sys.modules["torch"].compiler.is_dynamo_compiling()
    except AttributeError:  # an old PyTorch must not get in the way of other arrays
        return False


def route_for(x: Any, out: Any) -> Route:
    module = library_of(type(x), _ROUTES)
    if module is None and (stored.library(x) or stored.library(out)):
        module = "faltung._routes.slabs"
    return import_module(module).apply if module else in_memory


def runs_where_it_lies(filter: Filter, x: Any) -> bool:
    """Whether `device` names the place where x is, as it does by default."""
    if filter.options.device is None:
        return True
    kind = kind_of(x)
    home = kind.layout(x).device if kind else "cpu"
    return devices.checked(filter.options.device) in (home, home.partition(":")[0])


def in_memory(filter: Filter, x: Any, out: Any) -> Any:
    """The route of arrays that an adapter can address."""
    if filter.options.device is None or runs_where_it_lies(filter, x):
        return filter.execute(x, out)
    kind = kind_of(x)
    if kind is None or kind.on_host(x):
        return import_module("faltung._routes.pipeline").apply(filter, x, out)
    raise ValueError(f"device is {filter.options.device!r}, where x is not; it takes None or x's own device")
