"""Changes to weights and operands that have to be made with array operations before a call is lowered."""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from faltung._arrays.adapter import ArrayAdapter, Layout
from faltung._call.filter import Filter
from faltung._call.operands import common_dtype, device_adapter, dtype_of, on_device, to_host
from faltung._call.separable import outer
from faltung._core import dtypes
from faltung._execute.classify import Classified, Classifier
from faltung._execute.lowering import operand_dtype

Rewrite: TypeAlias = Callable[[Filter], Filter]
# Gives an array or a number in a dtype, on the device of x.
Upload: TypeAlias = Callable[[Any, str], Any]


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
    if spec.nan == "omit" and spec.upsamples:  # the host adds up the weight on the zeros, phase by phase
        return lambda f: Filter(spec, tuple(to_host("weights", factor) for factor in f.weights), f.operands)
    common = common_dtype(map(dtype_of, factors))
    if any(not on_device(factor) or dtype_of(factor) != common for factor in factors):
        return lambda f: Filter(spec, tuple(upload(factor, common) for factor in f.weights), f.operands)
    # Factors cannot be folded into each other, nor cval into a later pass, without reading them.
    dense_only = spec.cval != 0 or spec.nan != "propagate" or 1 in filter.weight_shape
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
    if spec.nan != "omit":
        return None
    if spec.is_complex(filter.dtypes(x)):
        raise TypeError(
            'nan is "omit", with complex values; it takes real weights, and a real scale, bias and cval '
            "unless x is complex"
        )
    factors = filter.weights
    if not on_device(factors[0]) and _has_negative_product([to_host("weights", f) for f in factors]):
        raise ValueError('weights has negative values or NaN; nan="omit" takes weights of at least zero')

    def total(weights: Any, axes: tuple[int, ...]) -> Any:
        """The sum of each kernel's weights, where their dimensions lie along `axes`."""
        weights = (
            upload(weights, "float64") if on_device(weights) else to_host("weights", weights).astype(float)
        )
        kernels = {axis: n for axis, n in zip(axes, weights.shape, strict=True) if axis not in spec.axes}
        if not kernels:
            return weights.sum()
        taps = tuple(index for index, axis in enumerate(axes) if axis in spec.axes)
        return weights.sum(taps).reshape([kernels.get(axis, 1) for axis in range(len(spec.windows))])

    def times(a: Any, b: Any) -> Any:
        if on_device(a) or on_device(b):
            return upload(a, "float64") * upload(b, "float64")
        return to_host("scale", a) * to_host("scale", b)

    def rescale(f: Filter) -> Filter:
        scale = reduce(times, map(total, f.weights, f.factor_axes), f.operands.get("scale", 1))
        return Filter(spec._replace(nan="mean"), f.weights, {**f.operands, "scale": scale})

    return rescale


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


def _has_negative_product(factors: list[NDArray[Any]]) -> bool:
    """Whether a factor has both signs or a NaN, or an odd number of them are negative."""
    signs = [np.unique(np.sign(factor[factor != 0] * 1.0)) for factor in factors]
    return any(len(found) > 1 for found in signs) or not np.prod([found.sum() for found in signs]) >= 0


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
