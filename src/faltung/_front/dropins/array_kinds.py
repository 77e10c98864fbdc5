"""Which kind of array a drop-in gives, where SciPy would turn its arguments into NumPy's."""

import os
from importlib import import_module
from typing import Any

import numpy as np

from faltung._arrays import adapter_of, as_array, library_of
from faltung._call.operands import on_device
from faltung._front.dropins.common import may_be_differentiated

_EVERYDAY = frozenset({np.ndarray, int, float, str, list, tuple, type(None)})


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
        each if each is None or library_of(each) is kind or scipy_refuses(each) else np.asarray(each)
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


def uses_array_api() -> bool:
    return bool(os.environ.get("SCIPY_ARRAY_API"))


def keeps_its_kind(value: Any) -> bool:
    """Whether it is an array that SciPy would not turn into NumPy's."""
    if type(value) in _EVERYDAY:
        return False
    return scipy_refuses(value) or (library_of(value).name in ("torch", "jax", "dask") and uses_array_api())


def scipy_refuses(value: Any) -> bool:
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
