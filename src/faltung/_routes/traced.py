"""Inside a fused function, a filter is only noted."""

from typing import Any

from faltung._call.filter import Filter


def apply(filter: Filter, x: Any, out: Any, dispatch: object = None) -> Any:
    if out is not None:
        raise TypeError("fuse cannot trace a filter with out= or output=; give out= to the fused function")
    return x._filtered(filter)
