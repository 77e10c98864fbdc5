"""The type that sums run in: the narrowest that keeps the promises on accuracy."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from faltung._call.given import Given, Resident
from faltung._call.spec import Spec
from faltung._core import dtypes

# Every integer up to this size is a value of the type.
_WHOLE_UP_TO = {"float32": 2**24, "float64": 2**53}


def sum_type(
    spec: Spec, x_type: str, weights: Sequence[Given], scale: Given, bias: Given
) -> tuple[str, bool]:
    """The real type of the sums, and whether they are whole numbers that it holds exactly."""
    largest_sum = np.inf
    if dtypes.is_integer(x_type) and all(map(_is_integer, weights)) and not spec.is_complex:
        largest_sample = max(*map(abs, dtypes.limits(x_type)), abs(spec.cval))
        if spec.cval.real % 1 == 0:
            largest_sum = largest_sample * _gain(spec, weights)

    # Integers are summed as floats where that is exact: float32 multiplies several times as fast as int64.
    if spec.integral and dtypes.is_integer(spec.dtype):
        largest = largest_sum * max(_largest(scale), 1) + _largest(bias)
        return next((name for name, most in _WHOLE_UP_TO.items() if largest <= most), "int64"), True

    values = (*weights, *_extreme_products(weights), scale, bias, np.asarray(spec.cval * 1.0))
    narrow = dtypes.float_for(x_type, spec.dtype) == "float32"
    real = "float32" if narrow and all(map(survives_float32, values)) else "float64"
    return real, largest_sum <= _WHOLE_UP_TO[real]


def survives_float32(values: Given) -> bool:
    """Whether rounding to float32 would lose no value to overflow or underflow."""
    if isinstance(values, Resident) or values.dtype.name not in ("float64", "complex128"):
        return True
    size, limits = np.abs(values), np.finfo(np.float32)
    return not (((size > 0) & (size < limits.tiny)) | ((size > limits.max) & (size < np.inf))).any()


def _extreme_products(factors: Sequence[Given]) -> list[Given]:
    """The least and the greatest size among an outer product's finite weights other than zero."""
    if len(factors) == 1:
        return []
    sizes = [np.abs(f.astype(np.complex128)) for f in factors if not isinstance(f, Resident)]
    sizes = [usable for size in sizes if (usable := size[(size > 0) & (size < np.inf)]).size]
    return [np.array(prod(float(pick(size)) for size in sizes), float) for pick in (np.min, np.max)]


def _is_integer(values: Given) -> bool:
    return dtypes.is_integer(values.layout.dtype if isinstance(values, Resident) else values.dtype.name)


def _sizes(values: NDArray[Any]) -> NDArray[np.float64]:
    return np.abs(values.astype(np.float64))


def _largest(values: Given) -> float:
    if isinstance(values, Resident):
        return max(map(abs, dtypes.limits(values.layout.dtype)))
    return float(_sizes(values).max(initial=0))


def _gain(spec: Spec, weights: Sequence[Given]) -> float:
    """An upper bound on the sum of |weights| of any one kernel."""
    if len(weights) > 1:
        gains = (_largest(w) * w.shape[0] if isinstance(w, Resident) else _sizes(w).sum() for w in weights)
        return prod(max(float(gain), 1) for gain in gains)
    (dense,) = weights
    if isinstance(dense, Resident):
        return _largest(dense) * prod(window.taps for window in spec.windows)
    taps = tuple(index for index, axis in enumerate(spec.weight_axes) if axis in spec.axes)
    return float(_sizes(dense).sum(taps).max())
