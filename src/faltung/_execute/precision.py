"""The accumulator's dtype: the narrowest that keeps the promises on accuracy."""

from collections.abc import Mapping, Sequence
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from faltung._call.operands import DeviceArray, Operand, dtype_of
from faltung._call.spec import Spec
from faltung._core import dtypes

# Every integer up to this size is a value of the dtype.
_EXACT_UP_TO = {"float32": 2**24, "float64": 2**53}
_FLOAT32_RANGE = float(np.finfo(np.float32).tiny), float(np.finfo(np.float32).max)


def accumulator(
    spec: Spec, x_dtype: str, weights: Sequence[Operand], operands: Mapping[str, Operand]
) -> tuple[str, bool]:
    """The real dtype of the sums, and whether they are integers that it holds exactly."""
    summed = [x_dtype, *map(dtype_of, weights)]
    inputs = [*summed, *map(dtype_of, operands.values())]
    largest_sum = np.inf
    if all(map(dtypes.is_integer, summed)) and not spec.is_complex(inputs) and spec.cval.real % 1 == 0:
        largest_sum = max(*map(abs, dtypes.limits(x_dtype)), abs(spec.cval)) * _gain(spec, weights)

    # Integers are summed as floats where that is exact: float32 multiplies several times as fast as int64.
    if dtypes.is_integer(spec.dtype) and spec.is_integral(inputs):
        sizes = {name: _largest(each) for name, each in operands.items()}
        largest = largest_sum * max(sizes.get("scale", 1), 1) + sizes.get("bias", 0)
        return next((name for name, most in _EXACT_UP_TO.items() if largest <= most), "int64"), True

    values = [*weights, *map(np.asarray, extreme_products(weights)), *operands.values()]
    values += [np.asarray(spec.cval * 1.0)] if spec.cval else []
    narrow = dtypes.float_for(x_dtype, spec.dtype) == "float32" and not spec.wide
    real = "float32" if narrow and all(map(survives_float32, values)) else "float64"
    return real, largest_sum <= _EXACT_UP_TO[real]


def survives_float32(values: Operand) -> bool:
    """Whether rounding to float32 would lose no value to overflow or underflow."""
    if isinstance(values, DeviceArray) or dtype_of(values) not in ("float64", "complex128"):
        return True
    size, (least, most) = np.abs(values), _FLOAT32_RANGE
    return not (((size > 0) & (size < least)) | ((size > most) & (size < np.inf))).any()


def extreme_products(factors: Sequence[Operand]) -> list[float]:
    """The least and the greatest size among the products of finite factors other than zero."""
    if len(factors) == 1:
        return []
    sizes = [np.abs(f.astype(np.complex128)) for f in factors if not isinstance(f, DeviceArray)]
    sizes = [usable for size in sizes if (usable := size[(size > 0) & (size < np.inf)]).size]
    return [prod((float(pick(size)) for size in sizes), start=1.0) for pick in (np.min, np.max)]


def _sizes(values: NDArray[Any]) -> NDArray[np.float64]:
    return np.abs(values.astype(np.float64))


def _largest(values: Operand) -> float:
    if isinstance(values, DeviceArray):
        return max(map(abs, dtypes.limits(values.dtype)))
    return float(_sizes(values).max(initial=0))


def _gain(spec: Spec, weights: Sequence[Operand]) -> float:
    """An upper bound on the sum of |weights| of any one kernel."""
    if len(weights) > 1:
        gains = (_largest(w) * w.shape[0] if isinstance(w, DeviceArray) else _sizes(w).sum() for w in weights)
        return prod(max(float(gain), 1) for gain in gains)
    (dense,) = weights
    if isinstance(dense, DeviceArray):
        return _largest(dense) * prod(window.taps for window in spec.windows)
    taps = tuple(index for index, axis in enumerate(spec.weight_axes) if axis in spec.axes)
    return float(_sizes(dense).sum(taps).max())
