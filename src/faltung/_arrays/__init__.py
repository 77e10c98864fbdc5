"""Array libraries. The table here is all that knows them by name, and none is imported until it is met."""

from collections.abc import Callable
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

from faltung._arrays.adapter import ArrayAdapter
from faltung._core import versions


class Library(NamedTuple):
    name: str
    adapter: str | None = None  # the module here whose `ADAPTER` addresses its arrays
    route: str = "memory"  # the module of `_routes` that filters them
    namespace: str = "numpy"  # the module that has their `concatenate`
    wrapper: str | None = (
        None  # the module here whose `unwrap` gives the array to filter, and `wrap` the result
    )
    labels: str | None = None  # the module here whose `Labels` serve a call that names its axes


# By the start of a class's full name.
_LIBRARIES = {
    "numpy.ma": Library("numpy.ma", "numpy", "masked", "numpy.ma"),
    "numpy.memmap": Library("memmap", "numpy", "slabs"),
    "numpy.ndarray": Library("numpy", "numpy"),
    "cupy": Library("cupy", "cupy", namespace="cupy"),
    "torch": Library("torch", "torch", "torch", "torch"),
    "jax": Library("jax", route="jax", namespace="jax.numpy"),
    "jaxlib": Library("jax", route="jax", namespace="jax.numpy"),
    "dask": Library("dask", route="lazy", wrapper="dask"),
    "zarr": Library("zarr", route="slabs"),
    "h5py": Library("h5py", route="slabs"),
    "faltung._fuse.tracer.Tracer": Library("traced", route="traced"),
    "astropy.utils.masked": Library("astropy", "numpy", wrapper="astropy"),
    "astropy.nddata": Library("astropy", wrapper="astropy"),
    # To a call that names no axis, it is just one more thing that NumPy can read.
    "xarray.core.dataarray": Library("other", labels="xarray"),
}
_OTHER = Library("other")

# By class, for warm calls.
libraries: dict[type, Library] = {}
plain_classes: set[type] = set()  # whose arrays `as_array` is known to leave as they are
adapters: dict[type, ArrayAdapter | None] = {}


def library_of(array: Any) -> Library:
    """That of the array's class, or of the nearest class it derives from."""
    cls = type(array)
    if cls not in libraries:
        names = (f"{base.__module__}.{base.__name__}." for base in cls.__mro__)
        found = (row for name in names for start, row in _LIBRARIES.items() if name.startswith(f"{start}."))
        library = next(found, _OTHER)
        if library.name in versions.LOWEST:
            versions.check(library.name)
        libraries[cls] = library
    return libraries[cls]


def adapter_of(array: Any) -> ArrayAdapter | None:
    """None for lists, numbers and whatever else NumPy has to convert."""
    cls = type(array)
    if cls not in adapters:
        name = library_of(array).adapter
        adapter = import_module(f"{__name__}.{name}").ADAPTER if name else None
        adapters[cls] = adapter if adapter and issubclass(cls, adapter.array_type) else None
    return adapters[cls]


def labels_of(array: Any) -> Callable[..., Any] | None:
    """The class that looks after the labels of such an array, if it has any."""
    name = library_of(array).labels
    return import_module(f"{__name__}.{name}").Labels if name else None


def has_own_arithmetic(value: Any) -> bool:
    """Whether its operators also mind units or labels, which kernels would ignore."""
    protocol = getattr(type(value), "__array_ufunc__", None)
    return protocol not in (None, np.ndarray.__array_ufunc__) and library_of(value).name in ("other", "numpy")


def as_array(argument: str, value: Any) -> Any:
    """What a route can take: an array of a known library, or with a NumPy dtype; else as NumPy reads it."""
    if type(value) in plain_classes:
        return value
    library, dtype = library_of(value), getattr(value, "dtype", None)
    if library.wrapper:
        return import_module(f"{__name__}.{library.wrapper}").unwrap(value)
    is_known = library.name != _OTHER.name
    is_array = isinstance(dtype, np.dtype | str) or (is_known and dtype is not None)
    if is_array and is_known:
        plain_classes.add(type(value))
    return value if is_array else as_numpy(argument, value)


def on_arrays(function: Callable[[Any, Any], Any], x: Any, out: Any) -> Any:
    """`function` of x and out as arrays, with its result wrapped as x was."""
    wrapper = library_of(x).wrapper
    result = function(as_array("x", x), as_array("out", out) if library_of(out).wrapper else out)
    if out is not None:
        return out
    return import_module(f"{__name__}.{wrapper}").wrap(result, x) if wrapper else result


def as_numpy(argument: str, value: Any) -> Any:
    try:
        return np.asarray(value)
    except ValueError as error:
        raise ValueError(f"{argument} is not an array of numbers: {error}") from None
