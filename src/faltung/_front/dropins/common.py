"""What every drop-in function needs: its arguments as arrays, their types, and a memory for translations."""

from collections.abc import Callable
from functools import lru_cache, wraps
from typing import Any, TypeVar

import numpy as np

from faltung._call.filter import Filter
from faltung._call.options import Options, hashable
from faltung._core import dtypes
from faltung._routes import apply, is_compiling

T = TypeVar("T")

_TRANSLATIONS_KEPT = 128


def remembered(translate: Callable[..., T]) -> Callable[..., T]:
    """Caches a function of small arguments. It gets tuples and numbers in place of lists and arrays."""

    @lru_cache(_TRANSLATIONS_KEPT, typed=True)
    def known(*arguments: Any) -> T:
        plain = tuple(map(_constant, arguments))
        if hash(plain) != hash(arguments):
            raise TypeError("a tensor is hashed by its identity, while its values may change")
        return translate(*plain)

    @wraps(translate)
    def recall(*arguments: Any) -> T:
        if is_compiling():
            from faltung._routes.torch.compiling import pinned

            return translate(*(_constant(pinned(argument)) for argument in arguments))
        try:
            return known(*arguments)
        except TypeError:  # a list or an array; any other cause comes up again
            pass
        return known(*map(_constant, arguments))

    return recall


def _constant(argument: Any) -> Any:
    if argument is None or isinstance(argument, (str, type)) or type(argument) in (int, float):
        return argument
    if isinstance(argument, (list, tuple)):
        return tuple(map(_constant, argument))
    if getattr(argument, "requires_grad", False):
        raise TypeError(
            "a parameter of the filter requires a gradient, which only data and weights can have; it takes a "
            "number, or build the weights from the parameter and pass them to correlate"
        )
    return hashable(argument)


def as_array(value: Any) -> Any:
    """An array of any library as it is; anything else as NumPy reads it."""
    return value if hasattr(value, "dtype") else np.asarray(value)


def as_arrays(first: Any, second: Any) -> tuple[Any, Any]:
    """Data and weights, in either order."""
    if is_compiling():  # which can read the type of a tensor, but not of a NumPy array
        import torch

        if isinstance(first, torch.Tensor) or isinstance(second, torch.Tensor):
            first, second = (
                v if isinstance(v, torch.Tensor) else torch.from_numpy(np.asarray(v)) for v in (first, second)
            )
    return as_array(first), as_array(second)


def _promoted(first: str, second: str) -> str:
    if "bfloat16" not in (first, second):
        return np.promote_types(first, second).name
    # NumPy has no bfloat16. It holds what float16 holds of the integers, but neither holds the other.
    result = _promoted(first.replace("bfloat", "float"), second.replace("bfloat", "float"))
    if result != "float16":
        return result
    return "float32" if "float16" in (first, second) else "bfloat16"


# A table, because torch.compile can trace a look-up but not NumPy's functions on types.
PROMOTED = {(a, b): _promoted(a, b) for a in dtypes.ITEMSIZE for b in dtypes.ITEMSIZE}


def copying(dtype: str) -> Filter:
    """The filter that only converts, as a C cast does."""
    return Filter(1, 1, 0, Options(axes=(), dtype=dtype, rounding="wrap"))


def converted(x: Any, dtype: str, out: Any = None) -> Any:
    """A copy of any kind of array in another type."""
    return apply(copying(dtype), x, out)
