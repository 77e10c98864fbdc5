"""Arrays that an adapter can address: filtered where they lie, or sent from the host through a GPU."""

from typing import Any

from faltung._arrays import adapter_of
from faltung._call.filter import Filter
from faltung._execute.executor import execute


def apply(filter: Filter, x: Any, out: Any, dispatch: object = None) -> Any:
    if filter.spec.device is None or runs_where_it_lies(filter, x):
        return execute(filter, x, out)
    if device_of(x) != "cpu":
        raise ValueError(f"device is {filter.spec.device!r}, where x is not; it takes None or x's own device")
    from faltung._routes import pipeline  # which imports the GPU's back end

    return pipeline.run(filter, x, out)


def device_of(x: Any) -> str:
    adapter = adapter_of(x)
    return adapter.layout(x).device if adapter else "cpu"


def runs_where_it_lies(filter: Filter, x: Any) -> bool:
    home = device_of(x)
    return filter.spec.device in (None, home, home.partition(":")[0])
