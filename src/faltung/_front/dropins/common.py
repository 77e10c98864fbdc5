"""What every drop-in function needs: its arguments as arrays, their types, and a memory for translations."""

import inspect
from collections.abc import Callable, Sequence
from functools import lru_cache, wraps
from typing import Any, TypeVar

import numpy as np

from faltung._arrays import library_of
from faltung._call.options import Options, Spellings, constant
from faltung._call.resolve import Call
from faltung._core import dtypes
from faltung._front.entry import is_compiling, run
from faltung._fuse.tracer import concrete

T = TypeVar("T")

_TRANSLATIONS_KEPT = 128


def remembered(first_keyword: str) -> Callable[[Callable[..., T]], Callable[..., T]]:
    """Caches a translation. From this one on, its arguments are the caller's, as `constant` makes them."""

    def decorate(translate: Callable[..., T]) -> Callable[..., T]:
        names = list(inspect.signature(translate).parameters)
        first = names.index(first_keyword)

        def frozen(arguments: Sequence[Any]) -> tuple[Any, ...]:
            return *arguments[:first], *map(constant, names[first:], map(concrete, arguments[first:]))

        @lru_cache(_TRANSLATIONS_KEPT, typed=True)
        def known(*arguments: Any) -> tuple[T, Spellings]:
            plain = frozen(arguments)
            if hash(plain) != hash(arguments):
                raise TypeError("a tensor is hashed by its identity, while its values may change")
            tuples = (i for i in range(first, len(arguments)) if isinstance(arguments[i], tuple))
            return translate(*plain), Spellings(arguments, tuples)

        @wraps(translate)
        def recall(*arguments: Any) -> T:
            if is_compiling():
                from faltung._front.compiling import pinned

                return translate(*[constant(n, pinned(a)) for n, a in zip(names, arguments, strict=True)])
            try:
                result, spellings = known(*arguments)
            except TypeError:  # a list or an array; any other cause comes up again
                arguments = frozen(arguments)
                result, spellings = known(*arguments)
            if spellings and not spellings.include(arguments):
                translate(*frozen(arguments))  # raises, unless this spelling is as good
                spellings.add(arguments)
            return result

        return recall

    return decorate


def as_array(value: Any) -> Any:
    """An array of a known library, or with a NumPy dtype, as it is; anything else as NumPy reads it."""
    dtype = getattr(value, "dtype", None)
    if isinstance(dtype, np.dtype) or (
        dtype is not None and (is_compiling() or library_of(value).name != "other")
    ):
        return value
    return np.asarray(value)


def as_arrays(first: Any, second: Any) -> tuple[Any, Any]:
    """Data and weights, in either order."""
    if type(first) is type(second) is np.ndarray:
        return first, second
    if is_compiling():  # which can read the type of a tensor, but not of a NumPy array
        import torch

        if isinstance(first, torch.Tensor) or isinstance(second, torch.Tensor):
            first, second = (
                v if isinstance(v, torch.Tensor) else torch.from_numpy(np.asarray(v)) for v in (first, second)
            )
    return as_array(first), as_array(second)


def may_be_differentiated(array: Any) -> bool:
    if is_compiling():
        return getattr(array, "requires_grad", False)
    if library_of(array).name == "torch":
        from faltung._arrays.torch import carries_derivative

        return carries_derivative(array)
    return library_of(array).name == "jax"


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


def copying(dtype: str) -> Call:
    """The call that only converts, as a C cast does."""
    return Call(Options(axes=(), dtype=dtype, rounding="wrap"), 1)


def converted(x: Any, dtype: str, out: Any = None) -> Any:
    """A copy of any kind of array in another type."""
    return run(x, out, *copying(dtype))
