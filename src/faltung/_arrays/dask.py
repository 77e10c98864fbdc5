"""Dask's collections. Only an array of known lengths can be filtered, and it needs no wrapping."""

from math import isnan
from typing import Any

import dask.array as da


def unwrap(array: Any) -> Any:
    if not isinstance(array, da.Array):
        raise TypeError(f"x is a Dask {type(array).__name__}; it takes a Dask array")
    if any(map(isnan, array.shape)):
        raise ValueError(
            f"x has shape {array.shape}; it takes known lengths: call x.compute_chunk_sizes() first"
        )
    return array


def wrap(result: Any, x: Any) -> Any:
    return result
