"""Changes to weights, scale and bias that have to be made with array operations before a call is lowered."""

from collections.abc import Callable
from functools import reduce
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from faltung._arrays.kind import Kind, Layout
from faltung._call.given import given, hosted, is_resident, parts, resident_kind
from faltung._call.lowering import Lowering
from faltung._call.separable import Separable, outer
from faltung._call.spec import Spec, meta
from faltung._core import dtypes

if TYPE_CHECKING:
    from faltung._call.filter import Filter

Rewrite: TypeAlias = Callable[["Filter"], "Filter"]


def needed(filter: "Filter", spec: Spec, kind: Kind, x: Layout) -> Rewrite | None:
    """The next change that `filter` needs, if any."""
    return (
        _for_reading(filter, x.device)
        or _for_resident_weights(filter, spec, kind, x)
        or _for_omission(filter, spec, kind, x)
        or _for_resident_scale_and_bias(filter, spec, kind, x)
    )


def _for_reading(filter: "Filter", device: str) -> Rewrite | None:
    """Arrays on another GPU come to the host, and those that kernels cannot address are copied."""

    def is_unreadable(value: Any) -> bool:
        kind = resident_kind(value)
        return kind is not None and (kind.layout(value).device != device or not kind.is_plain(value))

    def readable(value: Any) -> Any:
        kind = resident_kind(value)
        if kind is None or not is_unreadable(value):
            return value
        return kind.copy(value) if kind.layout(value).device == device else hosted("weights", value)

    if not any(map(is_unreadable, filter.arrays)):
        return None
    return lambda f: _each_factor(f, readable).replace(scale=readable(f.scale), bias=readable(f.bias))


def _for_resident_weights(filter: "Filter", spec: Spec, kind: Kind, x: Layout) -> Rewrite | None:
    """Kernels take factors of one type, and conjugate nothing."""
    factors, options = parts(filter.weights), filter.options
    if not any(map(is_resident, factors)):
        return None
    common = meta("weights", filter.weights).dtype
    if any(not is_resident(factor) or meta("weights", factor).dtype != common for factor in factors):
        return lambda f: _each_factor(f, lambda factor: _resident(factor, common, kind, x.device))
    # Factors cannot be folded into each other, nor cval into a later pass, without reading them.
    dense_only = spec.cval != 0 or options.nan == "omit" or 1 in filter.weights.shape
    dense_only |= len(factors) > len(spec.axes)  # one lies along a bank
    if len(factors) > 1 and (dense_only or options.method in ("direct", "fft")):
        return lambda f: _densified(f, _product_type(common, x.dtype, spec), kind, x.device)
    if dtypes.is_complex(common) and options.op == "correlate" and not options.conjugated:
        return lambda f: _each_factor(f, lambda factor: factor.conj()).replace(conjugated=True)
    return None


def _for_omission(filter: "Filter", spec: Spec, kind: Kind, x: Layout) -> Rewrite | None:
    """Kernels divide by the sum of the weights they used; the sum of all weights goes into the scale."""
    if filter.options.nan != "omit" or filter.options.rescaled:
        return None
    if spec.is_complex:
        raise TypeError(
            'nan is "omit", with complex values; it takes real weights, and a real scale, bias and cval '
            "unless x is complex"
        )
    factors = parts(filter.weights)
    if not is_resident(factors[0]) and _has_negative_product([hosted("weights", f) for f in factors]):
        raise ValueError('weights has negative values or NaN; nan="omit" takes weights of at least zero')
    factor_axes = [(axis,) for axis in spec.weight_axes] if len(factors) > 1 else [spec.weight_axes]

    def total(weights: Any, axes: tuple[int, ...]) -> Any:
        """The sum of each kernel's weights, where their dimensions lie along `axes`."""
        if is_resident(weights):
            weights = _resident(weights, "float64", kind, x.device)
        else:
            weights = hosted("weights", weights).astype(np.float64)
        kernels = {axis: n for axis, n in zip(axes, weights.shape, strict=True) if axis not in spec.axes}
        if not kernels:
            return weights.sum()
        taps = tuple(index for index, axis in enumerate(axes) if axis in spec.axes)
        return weights.sum(taps).reshape([kernels.get(axis, 1) for axis in range(len(spec.windows))])

    def times(a: Any, b: Any) -> Any:
        if is_resident(a) or is_resident(b):
            return _resident(a, "float64", kind, x.device) * _resident(b, "float64", kind, x.device)
        return hosted("scale", a) * hosted("scale", b)

    def rescale(filter: "Filter") -> "Filter":
        scale = reduce(times, map(total, parts(filter.weights), factor_axes), filter.scale)
        return filter.replace(scale=scale, dtype=spec.dtype, rescaled=True)

    return rescale


def _for_resident_scale_and_bias(filter: "Filter", spec: Spec, kind: Kind, x: Layout) -> Rewrite | None:
    """Kernels read them in the type of the sums that they apply to."""
    if not (is_resident(filter.scale) or is_resident(filter.bias)):
        return None
    weights = [given("weights", factor) for factor in parts(filter.weights)]
    scale, bias = given("scale", filter.scale), given("bias", filter.bias)
    finished = Lowering(spec, filter.options, x, weights, scale, bias).finished_type

    def is_off(value: Any) -> bool:
        return is_resident(value) and meta("scale", value).dtype != finished

    def cast(value: Any) -> Any:
        return _resident(value, finished, kind, x.device) if is_off(value) else value

    if not (is_off(filter.scale) or is_off(filter.bias)):
        return None
    return lambda f: f.replace(scale=cast(f.scale), bias=cast(f.bias), dtype=spec.dtype)


def _has_negative_product(factors: list[NDArray[Any]]) -> bool:
    """Whether a factor has both signs or a NaN, or an odd number of them are negative."""
    signs = [np.unique(np.sign(factor[factor != 0] * 1.0)) for factor in factors]
    return any(len(found) > 1 for found in signs) or not np.prod([found.sum() for found in signs]) >= 0


def _resident(value: Any, dtype: str, kind: Kind, device: str) -> Any:
    own = resident_kind(value)
    if own is None:
        own, value = kind, kind.from_host(hosted("weights", value), device)
    return value if own.layout(value).dtype == dtype else own.copy(value, dtype)


def _each_factor(filter: "Filter", change: Callable[[Any], Any]) -> "Filter":
    if isinstance(filter.weights, Separable):
        return filter.replace(weights=Separable(*map(change, parts(filter.weights))))
    return filter.replace(weights=change(filter.weights))


def _product_type(factor_type: str, x_type: str, spec: Spec) -> str:
    """The type in which factors can be multiplied out with no loss that the result would show."""
    if spec.integral and dtypes.is_integer(spec.dtype):
        return "int64"
    real = dtypes.float_for(factor_type, x_type, spec.dtype)
    return dtypes.complex_of(real) if dtypes.is_complex(factor_type) else real


def _densified(filter: "Filter", dtype: str, kind: Kind, device: str) -> "Filter":
    factors = [_resident(factor, dtype, kind, device) for factor in parts(filter.weights)]
    method = "auto" if filter.options.method == "separable" else filter.options.method
    return filter.replace(weights=outer(factors), method=method)
