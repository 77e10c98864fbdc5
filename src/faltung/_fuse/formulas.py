"""NumPy's functions that are made of others. They take tracers, already of the dtype that NumPy picks."""

from collections.abc import Callable
from math import inf, pi
from typing import Any

import numpy as np


def _as_bool(value: Any) -> Any:
    return value.astype(bool)


def _is_float(value: Any) -> bool:
    return "float" in str(value.dtype)


def _logaddexp(a: Any, b: Any) -> Any:
    return np.maximum(a, b) + np.log1p(np.exp(np.where(a == b, 0, -abs(a - b))))


REAL: dict[str, Callable[..., Any]] = {
    "positive": lambda a: a,
    "conjugate": lambda a: a,
    "fabs": abs,
    "square": lambda a: a * a,
    "reciprocal": lambda a: np.where(abs(a) == 1, a, 0) if "int" in str(a.dtype) else 1 / a,
    "float_power": lambda a, b: a**b,
    "greater": lambda a, b: b < a,
    "greater_equal": lambda a, b: b <= a,
    "logical_and": lambda a, b: _as_bool(a) & _as_bool(b),
    "logical_or": lambda a, b: _as_bool(a) | _as_bool(b),
    "logical_xor": lambda a, b: _as_bool(a) ^ _as_bool(b),
    "logical_not": lambda a: ~_as_bool(a),
    "isinf": lambda a: abs(a) == inf if _is_float(a) else a != a,
    "isfinite": lambda a: abs(a) < inf if _is_float(a) else a == a,
    "signbit": lambda a: np.copysign(1, a) < 0,
    **dict.fromkeys(("deg2rad", "radians"), lambda a: a * (pi / 180)),
    **dict.fromkeys(("rad2deg", "degrees"), lambda a: a * (180 / pi)),
    "heaviside": lambda a, at_zero: np.where(a == 0, at_zero, np.maximum(np.sign(a), 0)),
    "logaddexp": _logaddexp,
}
# Of integers, these are the identity.
ROUNDINGS = "floor", "ceil", "trunc"


def _quotient(a: Any, b: Any) -> tuple[Any, Any]:
    """The divisor is scaled down first, so that its square cannot overflow."""
    size = np.maximum(abs(b.real), abs(b.imag))
    c, d = np.where(size == 0, 1, b.real / size), np.where(size == 0, 0, b.imag / size)
    norm = b.real * c + b.imag * d
    return (a.real * c + a.imag * d) / norm, (a.imag * c - a.real * d) / norm


def _root(a: Any) -> tuple[Any, Any]:
    large = np.sqrt((abs(a) + abs(a.real)) / 2)
    small = np.where(large == 0, 0, abs(a.imag) / large / 2)
    return np.where(a.real < 0, small, large), np.copysign(np.where(a.real < 0, large, small), a.imag)


# Each gives a tracer, or the two parts of one.
COMPLEX: dict[str, Callable[..., Any]] = {
    **{
        name: REAL[name]
        for name in REAL
        if name.startswith("logical") or name in ("positive", "square", "reciprocal")
    },
    "add": lambda a, b: (a.real + b.real, a.imag + b.imag),
    "subtract": lambda a, b: (a.real - b.real, a.imag - b.imag),
    "multiply": lambda a, b: (a.real * b.real - a.imag * b.imag, a.real * b.imag + a.imag * b.real),
    "divide": _quotient,
    "negative": lambda a: (-a.real, -a.imag),
    "conjugate": lambda a: (a.real, -a.imag),
    "absolute": lambda a: np.hypot(a.real, a.imag),
    "sqrt": _root,
    "exp": lambda a: (np.exp(a.real) * np.cos(a.imag), np.exp(a.real) * np.sin(a.imag)),
    "log": lambda a: (np.log(abs(a)), np.angle(a)),
    "power": lambda a, b: np.where(a == 0, (b == 0).astype(a.dtype), np.exp(b * np.log(a))),
    "rint": lambda a: (np.rint(a.real), np.rint(a.imag)),
    "equal": lambda a, b: (a.real == b.real) & (a.imag == b.imag),
    "not_equal": lambda a, b: ~(a == b),
    "isnan": lambda a: np.isnan(a.real) | np.isnan(a.imag),
    "isinf": lambda a: np.isinf(a.real) | np.isinf(a.imag),
    "isfinite": lambda a: np.isfinite(a.real) & np.isfinite(a.imag),
}


def _clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    low, high = a_min if min is None else min, a_max if max is None else max
    if "int" in str(getattr(a, "dtype", "")):  # Python's integers may lie beyond the dtype
        limits = np.iinfo(a.dtype)
        low, high = (
            sorted([limits.min, each, limits.max])[1] if type(each) is int else each for each in (low, high)
        )
    a = a if low is None else np.maximum(a, low)
    return a if high is None else np.minimum(a, high)


def _round(a: Any, decimals: int = 0) -> Any:
    if decimals >= 0 and np.result_type(a).kind in "biu":
        return a
    unit = 10.0 ** abs(decimals)
    return (np.rint(a * unit) / unit if decimals >= 0 else np.rint(a / unit) * unit).astype(a.dtype)


def _nan_to_num(x: Any, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    if not copy or np.iscomplexobj(x):
        raise TypeError("fuse cannot trace numpy.nan_to_num in place, or of complex values")
    if not _is_float(x):
        return x
    most = float(np.finfo(x.dtype).max)
    above, below = most if posinf is None else posinf, -most if neginf is None else neginf
    return np.where(np.isnan(x), nan, np.where(np.isinf(x), np.where(x > 0, above, below), x)).astype(x.dtype)


def _full_like(a: Any, fill_value: Any, dtype: Any = None) -> Any:
    filled = np.where(a != a, fill_value, fill_value)  # which has the array's shape, whatever its values
    return filled.astype(a.dtype if dtype is None else dtype)


def _angle(z: Any, deg: bool = False) -> Any:
    angle = np.arctan2(z.imag if np.iscomplexobj(z) else 0, z.real)
    return np.rad2deg(angle) if deg else angle


# These are not ufuncs, so their arguments come unconverted.
FUNCTIONS: dict[str, Callable[..., Any]] = {
    "clip": _clip,
    "round": _round,
    "around": _round,
    "nan_to_num": _nan_to_num,
    "angle": _angle,
    "full_like": _full_like,
    "zeros_like": lambda a, dtype=None: _full_like(a, 0, dtype),
    "ones_like": lambda a, dtype=None: _full_like(a, 1, dtype),
    "real": lambda val: val.real,
    "imag": lambda val: val.imag,
    "astype": lambda x, dtype, copy=True: x.astype(dtype, copy=copy),
    "shape": lambda a: a.shape,
    "ndim": lambda a: a.ndim,
    "iscomplexobj": lambda x: "complex" in str(x.dtype),
    "result_type": lambda *given: np.result_type(*(getattr(each, "dtype", each) for each in given)),
}
