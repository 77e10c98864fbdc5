"""The accumulator's dtype: the narrowest that keeps the promises on accuracy."""

from collections.abc import Iterable, Mapping, Sequence
from math import inf, prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from faltung._call.operands import DeviceArray, Operand
from faltung._call.spec import Spec
from faltung._core import dtypes

# Every integer up to this size is a value of the dtype.
_EXACT_UP_TO = {"float32": 2**24, "float64": 2**53}
_FLOAT32_RANGE = float(np.finfo(np.float32).tiny), float(np.finfo(np.float32).max)


class Accumulator:
    """For calls of one spec on arrays of the same dtypes."""

    def __init__(self, spec: Spec, x_dtype: str, weights: Sequence[str], operands: Iterable[str]) -> None:
        self._spec, summed = spec, [x_dtype, *weights]
        self._compared_as = _compared_as(spec, x_dtype) if spec.is_extremum else None
        inputs = [*summed, *operands]
        has_integer_sums = all(map(dtypes.is_integer, summed)) and not spec.is_complex(inputs)
        self._largest_sample = 0.0  # unless the sums are integers
        if has_integer_sums and spec.cval.real % 1 == 0:
            self._largest_sample = max(*map(abs, dtypes.limits(x_dtype)), abs(spec.cval))
        self._is_integral = dtypes.is_integer(spec.dtype) and spec.is_integral(inputs)
        self._may_be_narrow = dtypes.float_for(x_dtype, spec.dtype) == "float32" and not spec.wide
        if spec.cval and self._may_be_narrow:
            self._may_be_narrow = survives_float32(np.asarray(spec.cval * 1.0))

    def choose(self, weights: Sequence[Operand], operands: Mapping[str, Operand]) -> tuple[str, bool]:
        """The real dtype of the sums, and whether they are integers that it holds exactly."""
        if self._compared_as:
            return self._compared_as, True
        largest_sum = self._largest_sample * _gain(self._spec, weights) if self._largest_sample else inf

        # Integers are summed as floats where that is exact: float32 is several times as fast as int64.
        if self._is_integral:
            sizes = {name: _largest(each) for name, each in operands.items()}
            largest = largest_sum * max(sizes.get("scale", 1), 1) + sizes.get("bias", 0)
            return next((name for name, most in _EXACT_UP_TO.items() if largest <= most), "int64"), True

        values = [*weights, *operands.values()]
        if len(weights) > 1:
            values.append(np.array(extreme_products(weights)))
        real = "float32" if self._may_be_narrow and all(map(survives_float32, values)) else "float64"
        return real, largest_sum <= _EXACT_UP_TO[real]


def _compared_as(spec: Spec, x_dtype: str) -> str:
    """For an extremum: a dtype that holds every sample, and cval as nearly as the result can."""
    cval = spec.cval.real
    if dtypes.is_integer(x_dtype):
        least, most = dtypes.limits(own := "uint8" if x_dtype == "bool" else x_dtype)
        return own if least <= cval <= most and cval % 1 == 0 else "float64"
    shows_more = cval != 0 and (spec.dtype == "float64" or dtypes.is_integer(spec.dtype))
    return "float64" if x_dtype == "float64" or shows_more else "float32"


def survives_float32(values: Operand) -> bool:
    """Whether rounding to float32 would lose no value to overflow or underflow."""
    if isinstance(values, DeviceArray) or values.dtype.char not in "dD":
        return True
    size, (least, most) = np.abs(values), _FLOAT32_RANGE
    # On a few values, `argmin` takes a fifth of the time of `min`.
    if size.item(size.argmin()) >= least and size.item(size.argmax()) <= most:
        return True
    return not (((size > 0) & (size < least)) | ((size > most) & (size < inf))).any()


def is_finite(factors: Sequence[NDArray[Any]]) -> bool:
    """Whether every element of their outer product is."""
    for factor in factors:
        if 0 in np.isfinite(factor).tobytes():  # on a few values, `all` takes four times as long
            return False
    return len(factors) < 2 or inf not in extreme_products(factors)


def extreme_products(factors: Sequence[Operand]) -> list[float]:
    """The least and the greatest size among the products of finite factors other than zero."""
    sizes = [np.abs(f.astype(np.complex128)) for f in factors if not isinstance(f, DeviceArray)]
    sizes = [usable for size in sizes if (usable := size[(size > 0) & (size < inf)]).size]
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
