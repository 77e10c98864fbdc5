"""Changes to weights, scale and bias that have to be made with array operations before a call is lowered."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from faltung._arrays import kind_of
from faltung._arrays.kind import Kind, Layout
from faltung._call.given import given, hosted, is_resident, parts
from faltung._call.lowering import Lowering
from faltung._call.separable import Separable, outer
from faltung._call.spec import Spec, meta
from faltung._core import dtypes

if TYPE_CHECKING:
    from faltung._call.filter import Filter

Rewrite: TypeAlias = Callable[["Filter"], "Filter"]


def needed(filter: "Filter", spec: Spec, kind: Kind, x: Layout) -> Rewrite | None:
    """The next change that `filter` needs, if any."""
    factors = parts(filter.weights)
    if any(_is_elsewhere(value, x.device) for value in (*factors, filter.scale, filter.bias)):
        return lambda filter: _each(
            filter, lambda v: hosted("weights", v) if _is_elsewhere(v, x.device) else v
        )

    if any(map(_is_unreadable, filter.arrays)):
        return lambda filter: _each(filter, _readable)

    if any(map(is_resident, factors)):
        common = meta("weights", filter.weights).dtype
        if any(not is_resident(factor) or meta("weights", factor).dtype != common for factor in factors):
            return lambda filter: _each_factor(
                filter, lambda factor: _resident(factor, common, kind, x.device)
            )
        # Factors cannot be folded into each other, nor cval into a later pass, without reading them.
        dense_only = spec.cval != 0 or filter.options.nan == "omit" or 1 in filter.weights.shape
        dense_only |= len(factors) > len(spec.axes)  # one lies along a bank
        if len(factors) > 1 and (dense_only or filter.options.method in ("direct", "fft")):
            return lambda filter: _densified(filter, _product_type(common, x.dtype, spec), kind, x.device)
        if dtypes.is_complex(common) and filter.options.op == "correlate" and not filter.options.conjugated:
            return lambda filter: _each_factor(filter, lambda factor: factor.conj()).replace(conjugated=True)

    if filter.options.nan == "omit" and not filter.options.rescaled:
        return _for_omission(filter, spec, kind, x)

    if is_resident(filter.scale) or is_resident(filter.bias):
        operands = [given("weights", factor) for factor in factors]
        scale, bias = given("scale", filter.scale), given("bias", filter.bias)
        finished = Lowering(spec, filter.options, x, operands, scale, bias).finished_type

        def is_off(value: Any) -> bool:
            return is_resident(value) and meta("scale", value).dtype != finished

        def cast(value: Any) -> Any:
            return _resident(value, finished, kind, x.device) if is_off(value) else value

        if is_off(filter.scale) or is_off(filter.bias):
            return lambda f: f.replace(scale=cast(f.scale), bias=cast(f.bias), dtype=spec.dtype)
    return None


def _is_elsewhere(value: Any, device: str) -> bool:
    kind = kind_of(value)
    return kind is not None and not kind.on_host(value) and kind.layout(value).device != device


def _is_unreadable(value: Any) -> bool:
    kind = kind_of(value)
    return kind is not None and not kind.on_host(value) and not kind.is_plain(value)


def _readable(value: Any) -> Any:
    kind = kind_of(value)
    return kind.copy(value) if kind and _is_unreadable(value) else value


def _resident(value: Any, dtype: str, kind: Kind, device: str) -> Any:
    own = kind_of(value)
    if own is None or own.on_host(value):
        own, value = kind, kind.from_host(hosted("weights", value), device)
    return value if own.layout(value).dtype == dtype else own.copy(value, dtype)


def _each_factor(filter: "Filter", change: Callable[[Any], Any]) -> "Filter":
    if isinstance(filter.weights, Separable):
        return filter.replace(weights=Separable(*map(change, parts(filter.weights))))
    return filter.replace(weights=change(filter.weights))


def _each(filter: "Filter", change: Callable[[Any], Any]) -> "Filter":
    return _each_factor(filter, change).replace(scale=change(filter.scale), bias=change(filter.bias))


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


def _for_omission(filter: "Filter", spec: Spec, kind: Kind, x: Layout) -> Rewrite:
    """Kernels divide by the sum of the weights they used; the sum of all weights goes into the scale."""
    factors = parts(filter.weights)
    if spec.is_complex:
        raise TypeError(
            'nan is "omit", with complex values; it takes real weights, and a real scale, bias and cval '
            "unless x is complex"
        )
    if not is_resident(factors[0]):
        signs = [
            np.unique(np.sign(values[values != 0] * 1.0))
            for f in factors
            for values in [hosted("weights", f)]
        ]
        if any(len(found) > 1 for found in signs) or not np.prod([found.sum() for found in signs]) >= 0:
            raise ValueError('weights has negative values or NaN; nan="omit" takes weights of at least zero')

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

    def rescale(filter: "Filter") -> "Filter":
        scale = filter.scale if kind_of(filter.scale) else hosted("scale", filter.scale)
        for index, factor in enumerate(parts(filter.weights)):
            terms = [
                scale,
                total(factor, spec.weight_axes[index : index + 1] if len(factors) > 1 else spec.weight_axes),
            ]
            if any(map(is_resident, terms)):
                terms = [_resident(term, "float64", kind, x.device) for term in terms]
            else:
                terms = [hosted("scale", term) for term in terms]
            scale = terms[0] * terms[1]
        return filter.replace(scale=scale, dtype=spec.dtype, rescaled=True)

    return rescale
