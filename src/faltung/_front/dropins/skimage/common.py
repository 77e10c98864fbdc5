"""What scikit-image's functions share."""

from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any

import numpy as np

from faltung._arrays import has_own_arithmetic, library_of
from faltung._call.operands import dtype_of
from faltung._call.options import Options
from faltung._core import dtypes
from faltung._front import entry
from faltung._front.dropins.common import as_array


def as_image(value: Any) -> Any:
    """Without units or labels, which a fused formula cannot carry."""
    return np.asarray(value) if has_own_arithmetic(value) else as_array(value)


def float_type(argument: str, image: Any) -> str:
    """The dtype that scikit-image computes in."""
    dtype = dtype_of(image, argument)
    if dtypes.is_complex(dtype):
        raise ValueError(f"{argument} has type {dtype}; complex valued input is not supported")
    return widest_float(image) if dtypes.is_integer(dtype) or dtype == "float64" else "float32"


def widest_float(image: Any) -> str:
    """float64; but float32 for a JAX array, unless JAX's 64-bit types are switched on."""
    if library_of(image).name != "jax":
        return "float64"
    return import_module("jax").dtypes.canonicalize_dtype(float).name


def with_float64(function: Callable[..., Any], *arrays: Any) -> Any:
    """Calls the function with JAX's 64-bit types switched on, and its gradient too."""
    if widest_float(arrays[0]) == "float64":
        return function(*arrays)
    jax = import_module("jax")

    def forward(*given: Any) -> Any:
        with jax.enable_x64(True):
            return function(*given)

    def backward(given: Any, gradient: Any) -> Any:
        with jax.enable_x64(True):
            return jax.vjp(function, *given)[1](gradient)

    widened = jax.custom_vjp(forward)
    widened.defvjp(lambda *given: (widened(*given), given), backward)
    return widened(*map(jax.numpy.asarray, arrays))


def as_by_fft(op: str, x: Any, weights: Any, pad: Sequence[tuple[int, int]]) -> Any:
    """A filter that stands in for a plain FFT, and so has the fade exception."""
    return entry.run(x, None, Options(op, pad=tuple(pad), fade_exception=True), weights)
