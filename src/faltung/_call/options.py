"""A call's keywords, and the checks that need no more than the keyword itself."""

import numbers
import operator
import sys
from collections.abc import Callable, Collection
from typing import Any, NamedTuple, TypeVar

import numpy as np

from faltung._core import dtypes

T = TypeVar("T")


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
    # For other front ends only:
    rounding: str = "saturate"  # see `Problem.rounding`
    crop: bool = False  # `pad` may be negative, and may leave no results
    # Marks that `rewrites` leaves, so as not to make a change twice:
    conjugated: bool = False
    rescaled: bool = False

    def frozen(self) -> "Options":
        """The same options with tuples for lists and arrays, so that they can be hashed."""
        if getattr(self.cval, "requires_grad", False):
            raise TypeError("cval requires a gradient, which it cannot have; it takes a number")
        return Options(*map(hashable, self))


def hashable(value: Any) -> Any:
    if hasattr(value, "tolist") and not isinstance(value, type):
        value = value.tolist()
    return tuple(map(hashable, value)) if isinstance(value, list | tuple | range) else value


def choice(argument: str, value: Any, allowed: Collection[str | None]) -> Any:
    if not (value is None or isinstance(value, str)) or value not in allowed:
        raise ValueError(f"{argument} is {value!r}; it takes one of {', '.join(map(repr, allowed))}")
    return value


def integer(argument: str, value: Any, least: int | None = None) -> int:
    if isinstance(value, bool) or not (isinstance(value, int) or hasattr(value, "__index__")):
        raise TypeError(f"{argument} is {value!r}; it takes integers")
    if least is not None and value < least:
        raise ValueError(f"{argument} is {value!r}; it takes integers of at least {least}")
    return operator.index(value)


def number(argument: str, value: Any) -> complex:
    """`value` as one of Python's own numbers."""
    plain = value.item() if getattr(value, "ndim", None) == 0 else value
    if not isinstance(plain, numbers.Complex):
        raise TypeError(f"{argument} is {value!r}; it takes a number")
    if isinstance(plain, int) and abs(plain) > sys.float_info.max:
        raise ValueError(f"{argument} is an integer of {plain.bit_length()} bits; it takes a float64's range")
    return plain if isinstance(plain, int | complex) else float(plain)  # type: ignore[arg-type]


def per_axis(argument: str, value: Any, count: int, check: Callable[[str, Any], T]) -> list[T]:
    """One checked value for each of `count` filtered axes."""
    values = value if isinstance(value, tuple) else (value,) * count
    if len(values) != count:
        raise ValueError(
            f"{argument} is {value!r}; it takes one value, or one for each of the {count} filtered axes"
        )
    return [check(argument, each) for each in values]


def pad_pairs(pad: Any, count: int, crop: bool) -> list[tuple[int, int]]:
    """`numpy.pad`'s spellings, as (left, right) for each of `count` filtered axes."""
    try:
        pairs = np.broadcast_to(np.array(pad, object), (count, 2)).tolist()
    except ValueError:
        raise ValueError(
            f"pad is {pad!r}; it takes a count, (left, right), or a pair for each of {count} filtered axes"
        ) from None
    least = None if crop else 0
    return [(integer("pad", left, least), integer("pad", right, least)) for left, right in pairs]


def type_name(dtype: Any, argument: str = "dtype") -> str:
    """The name of a type in NumPy's spellings, or PyTorch's."""
    name = str(dtype).removeprefix("torch.")
    if name not in dtypes.ITEMSIZE:
        try:
            name = np.dtype(dtype).name
        except (TypeError, ValueError):
            raise TypeError(f"{argument} is {dtype!r}; it takes a type such as numpy.float32") from None
    return dtypes.checked(name, argument)
