"""Element types, by name: NumPy has no bfloat16, and each array library has type objects of its own."""

from functools import lru_cache
from typing import Any

ITEMSIZE = {
    "bool": 1,
    **{f"{sign}int{bits}": bits // 8 for sign in ("", "u") for bits in (8, 16, 32, 64)},
    "float16": 2,
    "bfloat16": 2,
    "float32": 4,
    "float64": 8,
    "complex64": 8,
    "complex128": 16,
}
INTEGERS = frozenset(name for name in ITEMSIZE if name == "bool" or "int" in name)
_REAL_PARTS = {"complex64": "float32", "complex128": "float64"}


@lru_cache(maxsize=256)
def name_of(dtype: Any) -> str:
    """The name of a NumPy dtype. NumPy takes microseconds to work it out, each time."""
    return dtype.name


def checked(name: str, argument: str) -> str:
    """`name`, if there are kernels for that type."""
    if name not in ITEMSIZE:
        raise TypeError(
            f"{argument} has type {name}, for which there is no kernel; it takes bool, an integer type, "
            "float16, bfloat16, float32, float64, complex64 or complex128"
        )
    return name


def is_integer(name: str) -> bool:
    """Whether the type holds integers only. bool does."""
    return name in INTEGERS


def is_complex(name: str) -> bool:
    return name.startswith("complex")


def real_of(name: str) -> str:
    return _REAL_PARTS.get(name, name)


def complex_of(name: str) -> str:
    return "complex128" if real_of(name) == "float64" else "complex64"


def float_for(*names: str) -> str:
    """The narrower of float32 and float64 that does justice to the values of all these types."""
    fits_float32 = all(ITEMSIZE[real_of(name)] <= (2 if is_integer(name) else 4) for name in names)
    return "float32" if fits_float32 else "float64"


def limits(name: str) -> tuple[int, int]:
    """The least and greatest value of an integer type."""
    bits = 1 if name == "bool" else 8 * ITEMSIZE[name]
    return (-(1 << bits - 1), (1 << bits - 1) - 1) if name.startswith("int") else (0, (1 << bits) - 1)
