"""The dtypes that NumPy computes in. Python's own numbers have no dtype, so their classes stand in."""

from functools import lru_cache
from typing import TypeAlias

import numpy as np

OperandType: TypeAlias = str | type


@lru_cache(maxsize=4096)
def loop(ufunc: np.ufunc, types: tuple[OperandType, ...]) -> tuple[str, ...]:
    """The dtype of each argument, and then of the result."""
    types, half = _without_bfloat16(types)
    found = ufunc.resolve_dtypes(
        (*(np.dtype(each) if isinstance(each, str) else each for each in types), None)
    )
    names = [half if each.name == "float16" else each.name for each in found]
    # NumPy compares int64 with uint64 as they are, and some types have two names.
    return (*["float64"] * len(types), names[-1]) if len(set(names[:-1])) > 1 else tuple(names)


@lru_cache(maxsize=1024)
def common(types: tuple[OperandType, ...]) -> str:
    types, half = _without_bfloat16(types)
    name = np.result_type(*(each if isinstance(each, str) else each(0) for each in types)).name
    return half if name == "float16" else name


def _without_bfloat16(types: tuple[OperandType, ...]) -> tuple[tuple[OperandType, ...], str]:
    """The types with a stand-in for bfloat16, which NumPy lacks; and what float16 in a result then means.

    bfloat16 promotes as float16 does, except that the two together give float32.
    """
    if "bfloat16" not in types:
        return types, "float16"
    stand_in = "float32" if "float16" in types else "float16"
    return tuple([stand_in if each == "bfloat16" else each for each in types]), "bfloat16"
