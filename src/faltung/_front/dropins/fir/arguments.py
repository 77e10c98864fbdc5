"""The arguments that these functions share. Messages hold the phrases that callers match in SciPy's."""

from functools import reduce
from typing import Any

from faltung._core import dtypes
from faltung._front.dropins.arguments import one_axis
from faltung._front.dropins.common import PROMOTED
from faltung._front.dropins.originals import Declined

DOCSTRING = """
Parameters
----------
b, a : array_like
    The filter's numerator and denominator. If `a` is more than one number, the call goes to SciPy.
x : array_like
    The signal: a NumPy, CuPy, PyTorch, JAX or Dask array, of any rank.
up, down : int
    The factors by which the sample rate rises before the filter, and falls after it.
axis : int, optional
    The axis of time.
cval : scalar, optional
    What lies outside `x` where the padding is "constant".

Returns
-------
y : array
    With the dtype that SciPy gives.

Notes
-----
The result is a NumPy array, as SciPy's is. But GPU arrays, tensors with gradients and JAX's tracers keep
their kind, and with ``SCIPY_ARRAY_API=1`` so do all tensors and JAX and Dask arrays. Unlike in SciPy, a
weight of zero ignores a NaN, and float32 results are summed in float32.
"""


def time_axis(x: Any, axis: Any) -> int:
    if not x.shape or x.shape[placed := one_axis(axis, len(x.shape))] == 0:
        raise Declined("a signal without samples")
    return placed


def check_taps(argument: str, taps: Any) -> None:
    if len(taps.shape) != 1 or taps.shape[0] == 0:
        raise ValueError(
            f"Parameter {argument} is not a non-empty 1d array: it has shape {tuple(taps.shape)}, and must "
            "be 1-D with non-zero length"
        )


def promoted(*names: str) -> str:
    """As `numpy.result_type`, which does not promote two integer types against each other before a float."""
    return reduce(lambda a, b: PROMOTED[a, b], sorted(names, key=dtypes.is_integer))
