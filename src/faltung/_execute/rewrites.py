"""Changes to weights and operands that have to be made with array operations before a call is lowered."""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from math import prod
from typing import Any, TypeAlias

import numpy as np

from faltung._arrays import library_of
from faltung._arrays.adapter import ArrayAdapter, Layout
from faltung._call.filter import Filter
from faltung._call.operands import common_dtype, device_adapter, dtype_of, on_device, to_host
from faltung._call.separable import outer
from faltung._core import dtypes
from faltung._execute import weight_sums
from faltung._execute.classify import Classified, Classifier
from faltung._execute.lowering import operand_dtype

Rewrite: TypeAlias = Callable[[Filter], Filter]
# Gives an array or a number in a dtype, on the device of x.
Upload: TypeAlias = Callable[[Any, str], Any]

# With NaN omitted, a GPU has an FFT for float64 sums only where one block holds several windows.
_WIDE_SPAN_ON_A_GPU = 1024


def needed(filter: Filter, adapter: ArrayAdapter, x: Layout) -> Rewrite | None:
    """The next change that `filter` needs, if any."""
    upload = partial(_uploaded, adapter, x.device)
    if not any(map(on_device, filter.arrays)):
        return _for_omission(filter, x, upload)
    return (
        _for_reading(filter, x.device)
        or _for_device_weights(filter, x, upload)
        or _for_omission(filter, x, upload)
        or _for_device_operands(filter, x, upload)
    )


def _for_reading(filter: Filter, device: str) -> Rewrite | None:
    """Arrays on another GPU come to the host, and those that kernels cannot address are copied."""

    def is_unreadable(value: Any) -> bool:
        adapter = device_adapter(value)
        return adapter is not None and (adapter.layout(value).device != device or not adapter.is_plain(value))

    def readable(value: Any) -> Any:
        adapter = device_adapter(value)
        if adapter is None or not is_unreadable(value):
            return value
        return adapter.copy(value) if adapter.layout(value).device == device else to_host("weights", value)

    return (
        (lambda f: f.with_arrays(map(readable, f.arrays))) if any(map(is_unreadable, filter.arrays)) else None
    )


def _for_device_weights(filter: Filter, x: Layout, upload: Upload) -> Rewrite | None:
    """Kernels take factors of one dtype, and conjugate nothing."""
    factors, spec = filter.weights, filter.spec
    if not any(map(on_device, factors)):
        return None
    if spec.omits_nan and spec.upsamples:  # the host adds up the weight on the zeros, phase by phase
        return lambda f: Filter(spec, tuple(to_host("weights", factor) for factor in f.weights), f.operands)
    common = common_dtype(map(dtype_of, factors))
    if any(not on_device(factor) or dtype_of(factor) != common for factor in factors):
        return lambda f: Filter(spec, tuple(upload(factor, common) for factor in f.weights), f.operands)
    # Factors cannot be folded into each other, nor cval into a later pass, without reading them.
    dense_only = spec.cval != 0 or spec.omits_nan or 1 in filter.weight_shape
    dense_only |= len(factors) > len(spec.axes)  # one lies along a bank
    if len(factors) > 1 and (dense_only or spec.method in ("direct", "fft")):
        dtype = _product_dtype(filter, common, x)
        dense = spec._replace(method="auto") if spec.method == "separable" else spec
        return lambda f: Filter(dense, (outer([upload(factor, dtype) for factor in f.weights]),), f.operands)
    if dtypes.is_complex(common) and spec.conjugate:
        done = spec._replace(conjugate=False)
        return lambda f: Filter(done, tuple(factor.conj() for factor in f.weights), f.operands)
    return None


def _for_omission(filter: Filter, x: Layout, upload: Upload) -> Rewrite | None:
    """Kernels divide by the sum of the weights they used; the sum of all weights goes into the scale."""
    spec = filter.spec
    if not spec.omits_nan or spec.is_mean:
        return None
    if spec.is_complex(filter.dtypes(x)):
        raise TypeError(
            f'nan is "{spec.nan}", with complex values; it takes real weights, and a real scale, bias and '
            "cval unless x is complex"
        )
    on_host = not on_device(filter.weights[0])
    may_cancel = not on_host or weight_sums.are_signed(filter)
    # A sum that nearly cancels keeps more digits in float64.
    means = spec._replace(is_mean=True, wide=spec.wide or (on_host and may_cancel and _may_widen(filter, x)))
    real = "float64" if means.wide else dtypes.float_for(x.dtype, spec.dtype)
    xp = np if on_host else import_module(library_of(filter.weights[0]).namespace)

    def factors(f: Filter, dtype: str) -> list[Any]:
        return weight_sums.host_factors(f) if on_host else [upload(each, dtype) for each in f.weights]

    def rescale(f: Filter) -> Filter:
        total = weight_sums.total(xp, f, factors(f, "float64"))
        added = {"scale": _product(total, f.operands["scale"], upload) if "scale" in f.operands else total}
        if may_cancel:
            added["cutoff"] = weight_sums.cutoff(xp, f, factors(f, real), real)
        return Filter(means, f.weights, {**f.operands, **added})

    return rescale


def _may_widen(filter: Filter, x: Layout) -> bool:
    """Whether sums in float64 leave the call its methods. Narrow weights factor only to their own digits."""
    spec = filter.spec
    must_factor = spec.method == "separable" and len(filter.weights) == 1
    fits = x.device == "cpu" or prod(window.extent for window in spec.windows) <= _WIDE_SPAN_ON_A_GPU
    return fits and not must_factor


def _product(a: Any, b: Any, upload: Upload) -> Any:
    if not (on_device(a) or on_device(b)):
        return to_host("scale", a) * to_host("scale", b)
    # A single number needs no copy to the device, which might wait for the stream.
    a, b = (upload(each, "float64") if on_device(each) or np.ndim(each) else float(each) for each in (a, b))
    return a * b


def _for_device_operands(filter: Filter, x: Layout, upload: Upload) -> Rewrite | None:
    """Kernels read them in the dtype of the sums that they apply to."""
    there = {name: dtype_of(each) for name, each in filter.operands.items() if on_device(each)}
    if not there:
        return None
    dtype = operand_dtype(filter.spec, Classified(Classifier(filter, x), filter).traits.acc_dtype)
    if not (off := [name for name, own in there.items() if own != dtype]):
        return None
    return lambda f: Filter(
        f.spec, f.weights, {**f.operands, **{n: upload(f.operands[n], dtype) for n in off}}
    )


def _uploaded(adapter: ArrayAdapter, device: str, value: Any, dtype: str) -> Any:
    own = device_adapter(value)
    if own is None:
        own, value = adapter, adapter.from_host(to_host("weights", value), device)
    return value if own.layout(value).dtype == dtype else own.copy(value, dtype)


def _product_dtype(filter: Filter, factor_dtype: str, x: Layout) -> str:
    """The dtype in which factors can be multiplied out with no loss that the result would show."""
    spec = filter.spec
    if dtypes.is_integer(spec.dtype) and spec.is_integral(filter.dtypes(x)):
        return "int64"
    real = dtypes.float_for(factor_dtype, x.dtype, spec.dtype)
    return dtypes.complex_of(real) if dtypes.is_complex(factor_dtype) else real
