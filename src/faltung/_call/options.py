"""A call's keywords, and the checks that need no more than the keyword itself."""

import numbers
import operator
import re
import sys
from collections.abc import Callable, Collection, Iterable, Sequence
from decimal import Decimal
from fractions import Fraction
from math import nan
from typing import Any, NamedTuple, TypeVar

import numpy as np

from faltung._core import dtypes

T = TypeVar("T")

_CONSTANT = frozenset({type(None), bool, int, str})


class Options(NamedTuple):
    """The keywords of `correlate` that are not arrays, as the caller gave them."""

    op: str = "correlate"
    axes: Any = None
    mode: Any = "same"
    pad: Any = None
    boundary: Any = "constant"
    cval: Any = 0
    stride: Any = 1
    dilation: Any = 1
    nan: str = "propagate"
    activation: str | None = None
    pool: Any = None
    pool_op: str = "max"
    dtype: Any = None
    method: str = "auto"
    device: Any = None
    workers: int | None = None
    up: Any = 1
    # The conventions of the libraries that the drop-ins stand in for:
    rounding: str = "saturate"  # see `Problem.rounding`
    crop: bool = False  # `pad` may be negative, and may leave no results
    wide: bool = False  # sum in double precision
    fade_exception: bool = False  # see `Problem.fade_exception`
    reduction: str = "add"  # see `Problem.reduction`

    def frozen(self) -> "Options":
        pairs: Iterable[tuple[str, Any]] = zip(self._fields, self, strict=True)
        return Options(
            *[value if type(value) in _CONSTANT else constant(name, value) for name, value in pairs]
        )


def constant(argument: str, value: Any) -> Any:
    """A keyword as Python's own numbers and tuples, which can be hashed and cannot change."""
    if value is None or isinstance(value, (str, type)) or type(value) in (int, bool):
        return value
    if isinstance(value, (list, tuple, range)):
        return tuple([each if type(each) is int else constant(argument, each) for each in value])
    if getattr(value, "requires_grad", False):
        raise TypeError(
            f"{argument} requires a gradient, which only data, weights, scale and bias can have; it takes a "
            "number, or build the weights from it and pass them to correlate"
        )
    # A quantity's own `float` applies the scale of a dimensionless unit, and refuses any other.
    if isinstance(value, (float, Fraction, Decimal)) or hasattr(value, "unit") or hasattr(value, "units"):
        if getattr(value, "ndim", 0):
            return constant(argument, list(value))
        return float(value) if value == value else nan  # one object, as NaN is hashed by identity
    if hasattr(value, "tolist"):
        plain = value.tolist()
        return plain if type(plain) is type(value) else constant(argument, plain)
    return value


class Spellings(list[tuple[int, Any, list[Any]]]):
    """For keywords that a cache has found by equality: 2.0 and True equal 2 and 1, but are no integers.

    For each keyword that matters, it has the index, the value first seen, and the types accepted so far.
    """

    def __init__(self, keywords: Sequence[Any], indices: Iterable[int]) -> None:
        self += [(i, keywords[i], [_types(keywords[i])]) for i in indices if keywords[i] is not None]

    def include(self, keywords: Sequence[Any]) -> bool:
        for index, first, accepted in self:
            if keywords[index] is not first and _types(keywords[index]) not in accepted:
                return False
        return True

    def add(self, keywords: Sequence[Any]) -> None:
        for index, _, accepted in self:
            accepted.append(_types(keywords[index]))


def _types(value: Any) -> Any:
    return list(map(_types, value)) if isinstance(value, tuple) else type(value)


def choice(argument: str, value: Any, allowed: Collection[str | None]) -> Any:
    if not (value is None or isinstance(value, str)) or value not in allowed:
        raise ValueError(f"{argument} is {value!r}; it takes one of {', '.join(map(repr, allowed))}")
    return value


def integer(argument: str, value: Any, least: int | None = None) -> int:
    if type(value) is not int and (isinstance(value, bool) or not hasattr(value, "__index__")):
        raise TypeError(f"{argument} is {value!r}; it takes integers")
    if least is not None and value < least:
        raise ValueError(f"{argument} is {value!r}; it takes integers of at least {least}")
    return operator.index(value)


def number(argument: str, value: Any) -> complex:
    """`value` as one of Python's own numbers."""
    plain = value.item() if getattr(value, "ndim", None) == 0 else value
    if not isinstance(plain, (int, float, numbers.Complex)):  # the last is slow to ask
        raise TypeError(f"{argument} is {value!r}; it takes a number")
    if isinstance(plain, int) and abs(plain) > sys.float_info.max:
        raise ValueError(f"{argument} is an integer of {plain.bit_length()} bits; it takes a float64's range")
    return plain if isinstance(plain, (int, complex)) else float(plain)  # type: ignore[arg-type]


def per_axis(argument: str, value: Any, count: int, check: Callable[[str, Any], T]) -> list[T]:
    """One checked value for each of `count` filtered axes."""
    if not isinstance(value, tuple):
        return [check(argument, value)] * count if count else []
    if len(value) != count:
        raise ValueError(
            f"{argument} is {value!r}; it takes one value, or one for each of the {count} filtered axes"
        )
    return [check(argument, each) for each in value]


def pad_pairs(pad: Any, count: int, crop: bool) -> list[tuple[int, int]]:
    """`numpy.pad`'s spellings, as (left, right) for each of `count` filtered axes."""
    is_spelled_out = type(pad) is tuple and [type(p) is tuple and len(p) for p in pad] == [2] * count
    try:
        pairs = pad if is_spelled_out else np.broadcast_to(np.array(pad, object), (count, 2)).tolist()
    except ValueError:
        raise ValueError(
            f"pad is {pad!r}; it takes a count, (left, right), or a pair for each of {count} filtered axes"
        ) from None
    least = None if crop else 0
    return [(integer("pad", left, least), integer("pad", right, least)) for left, right in pairs]


def device_name(device: object) -> str:
    """The `device` argument as "cpu", "cuda" or "cuda:N"."""
    name = str(device)
    if not re.fullmatch(r"cpu|cuda(:\d+)?", name):
        raise ValueError(f'device is {device!r}; it takes None, "cpu", "cuda" or "cuda:N"')
    return name


def dtype_name(dtype: Any, argument: str = "dtype") -> str:
    """The name of a type in NumPy's spellings, or PyTorch's."""
    name = dtypes.name_of(dtype) if isinstance(dtype, np.dtype) else str(dtype).removeprefix("torch.")
    if name in dtypes.ITEMSIZE:
        return name
    try:
        name = np.dtype(dtype).name
    except (TypeError, ValueError):
        raise TypeError(f"{argument} is {dtype!r}; it takes a type such as numpy.float32") from None
    return dtypes.checked(name, argument)
