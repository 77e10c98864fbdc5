"""A trace's steps one by one, in the arrays' own library. They are as lazy or differentiable as it is."""

from collections.abc import Sequence
from importlib import import_module
from typing import Any

import numpy as np

from faltung._arrays import library_of
from faltung._arrays.numpy import numpy_dtype
from faltung._fuse.trace import Trace
from faltung._routes.dispatch import dispatch


class _Operations:
    """The steps in a library that spells them as NumPy does, or that NumPy's functions pass calls to."""

    def __init__(self, namespace: str, example: Any) -> None:
        self._xp, self._example = import_module(namespace), example

    def function(self, name: str) -> Any:
        return getattr(self._xp, name)

    def constant(self, values: Any) -> Any:
        is_foreign = self._xp is not np and isinstance(values, np.ndarray)
        return self._xp.asarray(values) if is_foreign else values

    def astype(self, values: Any, dtype: str) -> Any:
        return values.astype(numpy_dtype(dtype))

    def complex(self, real: Any, imaginary: Any) -> Any:
        return real + 1j * imaginary


class _Jax(_Operations):
    def astype(self, values: Any, dtype: str) -> Any:
        return values.astype(import_module("jax").dtypes.canonicalize_dtype(numpy_dtype(dtype)))


class _Torch(_Operations):
    _NAMES = (("power", "pow"), ("rint", "round"), ("equal", "eq"), ("invert", "bitwise_not"))

    def function(self, name: str) -> Any:
        if name == "cbrt":
            return lambda values: values.sign() * values.abs() ** (1 / 3)
        return getattr(
            self._xp, f"bitwise_{name}" if name.endswith("shift") else dict(self._NAMES).get(name, name)
        )

    def constant(self, values: Any) -> Any:
        if isinstance(values, np.generic):  # which `full` takes without a copy from the host
            return self._xp.full(
                (), values.item(), dtype=getattr(self._xp, values.dtype.name), device=self._example.device
            )
        return self._xp.as_tensor(values, device=self._example.device)

    def astype(self, values: Any, dtype: str) -> Any:
        return values.to(getattr(self._xp, dtype))

    def complex(self, real: Any, imaginary: Any) -> Any:
        return self._xp.complex(real, imaginary)


def kind_of(array: Any) -> str:
    """Arrays of one kind can be used together."""
    name = library_of(array).name
    return name if name in ("cupy", "torch", "jax", "dask") else "numpy"


def evaluate(trace: Trace, results: Sequence[int], arrays: Sequence[Any]) -> list[Any]:
    steps = trace.needed_for(results)
    used = [arrays[place] for place in trace.places("array", steps)]
    example = max(used, key=lambda array: kind_of(array) != "numpy", default=None)
    namespace = "numpy" if kind_of(example) == "numpy" else library_of(example).namespace
    library = {"torch": _Torch, "jax": _Jax}.get(kind_of(example), _Operations)(namespace, example)
    last_use = {each: number for number in steps for each in trace.steps[number][3:] if each not in results}
    values: dict[int, Any] = {}
    for number in steps:
        operation, dtype, place, *taken = trace.steps[number]
        arguments = [values[each] for each in taken]
        if operation in ("array", "number"):
            value = library.constant((arrays if operation == "array" else trace.numbers)[place])
        elif operation == "filter":
            (source,) = arguments
            value = dispatch(
                trace.filters[place], np.asarray(source) if np.isscalar(source) else source, None
            )
        elif operation == "part":
            value = arguments[0].imag if place else arguments[0].real
        elif operation == "astype":
            value = library.astype(arguments[0], dtype)
        else:
            value = (library.complex if operation == "complex" else library.function(operation))(*arguments)
        values[number] = value
        for each in set(taken):
            if last_use.get(each) == number:
                del values[each]
    return [values[each] for each in results]
