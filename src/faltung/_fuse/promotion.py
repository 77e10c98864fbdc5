"""The dtypes that NumPy computes in. Python's own numbers stand as their classes, as they have none."""

from functools import lru_cache
from typing import TypeAlias

import numpy as np

Kind: TypeAlias = str | type


@lru_cache(maxsize=4096)
def loop(ufunc: np.ufunc, kinds: tuple[Kind, ...]) -> tuple[str, ...]:
    """The dtype of each argument, and then of the result."""
    kinds, half = _without_bfloat16(kinds)
    found = ufunc.resolve_dtypes(
        (*(np.dtype(each) if isinstance(each, str) else each for each in kinds), None)
    )
    names = [half if each.name == "float16" else each.name for each in found]
    # NumPy compares int64 with uint64 as they are, and some types have two names.
    return (*["float64"] * len(kinds), names[-1]) if len(set(names[:-1])) > 1 else tuple(names)


@lru_cache(maxsize=1024)
def common(kinds: tuple[Kind, ...]) -> str:
    kinds, half = _without_bfloat16(kinds)
    name = np.result_type(*(each if isinstance(each, str) else each(0) for each in kinds)).name
    return half if name == "float16" else name


def _without_bfloat16(kinds: tuple[Kind, ...]) -> tuple[tuple[Kind, ...], str]:
    """It goes as float16 does, but neither holds the other. Also gives what float16 then stands for."""
    if "bfloat16" not in kinds:
        return kinds, "float16"
    stand_in = "float32" if "float16" in kinds else "float16"
    return tuple([stand_in if each == "bfloat16" else each for each in kinds]), "bfloat16"
