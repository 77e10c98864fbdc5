"""How a filter reaches each kind of array: in memory, masked, lazy, stored or traced.

A route is a module whose `apply(filter, x, out, dispatch)` ends in calls of the executor. One that takes x
apart hands each part to `dispatch`, as the parts may be arrays of any other kind.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

from faltung._call.filter import Filter

Dispatch: TypeAlias = Callable[[Filter, Any, Any], Any]
