"""Calls that take more than one pass through the planner's side: lazy, traced, masked or remote arrays.

A route is a function of (filter, x, out) that ends in calls of `Filter.execute`.
"""

from collections.abc import Callable
from importlib import import_module
from typing import Any, TypeAlias

from faltung._arrays import kind_of, library_of
from faltung._call.filter import Filter
from faltung._core import devices

Route: TypeAlias = Callable[[Filter, Any, Any], Any]

# The package that defines x's class -> the module whose `apply` is its route.
_ROUTES: dict[str, str] = {}

_by_class: dict[type, Route] = {}


def apply(filter: Filter, x: Any, out: Any = None) -> Any:
    """The one way in for every front end."""
    return (_by_class.get(type(x)) or _route_for(type(x)))(filter, x, out)


def _route_for(cls: type) -> Route:
    module = library_of(cls, _ROUTES)
    return _by_class.setdefault(cls, import_module(module).apply if module else in_memory)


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
    raise ValueError(f"device is {filter.options.device!r}, where x is not; it takes None or x's own device")
