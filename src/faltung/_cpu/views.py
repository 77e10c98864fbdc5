"""A problem's arrays as NumPy's, from their addresses."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from faltung._arrays import numpy


def view(at: int, dtype: str, shape: Sequence[int], steps: Sequence[int]) -> NDArray[Any]:
    """bfloat16, which NumPy lacks, is viewed as the upper halves of float32 values."""
    return numpy.view(at, np.dtype([("upper", np.uint16)] if dtype == "bfloat16" else dtype), shape, steps)


def numbers(values: NDArray[Any]) -> NDArray[Any]:
    """A `view`, or a part of one, in a type that NumPy can compute with."""
    return (values["upper"].astype(np.uint32) << 16).view(np.float32) if values.dtype.names else values
