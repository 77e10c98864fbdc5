"""SciPy's separable filters, which it defines pass by pass, in as few passes as give the same result.

Each of its passes pads with the raw `cval` and stores the result's type, truncating and wrapping integers.
"""

from collections.abc import Sequence
from math import prod
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from faltung._call.operands import fingerprint
from faltung._call.options import Options
from faltung._call.resolve import Call
from faltung._call.separable import from_factors
from faltung._core import dtypes
from faltung._core.cache import LRUCache
from faltung._front import entry
from faltung._front.dropins import arguments
from faltung._front.dropins.common import converted, copying

# Calls to make one after another. There is at least one.
Steps: TypeAlias = tuple[Call, ...]

# Beyond this, a kernel's ratios are integers only because float64 has run out of fractions.
_LARGEST_MULTIPLE = 2**24
_multiples: LRUCache[tuple[Any, float]] = LRUCache(1 << 24)
_BYTES_PER_ENTRY = 1 << 10


class Pass(NamedTuple):
    axis: int
    weights: Any
    mode: str
    origin: int = 0
    averages: bool = False  # the weights are not negative, and sum to 1
    is_integer: bool = False  # the weights are integers


def stored_as(result: str) -> str:
    """The type that passes store. SciPy truncates a sum to an integer before it reads it as a bool."""
    return "int32" if result == "bool" else result


def options(
    op: str, axes: Sequence[int], pads: Sequence[Any], modes: Sequence[str], cval: Any, result: str
) -> Options:
    return Options(
        op,
        tuple(axes),
        pad=tuple(pads) or None,
        boundary=tuple(arguments.boundary(mode) for mode in modes),
        cval=cval,
        dtype=stored_as(result),
        rounding="wrap",
    )


def steps(passes: Sequence[Pass], cval: Any, x_dtype: str, result: str) -> Steps:
    if not passes:
        return (copying(stored_as(result)),)
    if _pads_alike(passes, cval) and _rounds_alike(passes, cval, x_dtype, stored_as(result)):
        return (_fused(passes, cval, x_dtype, result),)
    # Each pass truncates to an integer, and a later derivative would magnify a level lost to float32.
    wide = dtypes.is_integer(result)
    calls = (_fused([one], cval, result if index else x_dtype, result) for index, one in enumerate(passes))
    return tuple([call._replace(options=call.options._replace(wide=wide)) for call in calls])


def _pads_alike(passes: Sequence[Pass], cval: Any) -> bool:
    """Whether the passes before each would turn a border of `cval` into `cval` again."""
    padded = [index for index, one in enumerate(passes) if arguments.boundary(one.mode) == "constant"]
    return cval == 0 or not padded or all(one.averages for one in passes[: padded[-1]])


def _rounds_alike(passes: Sequence[Pass], cval: Any, x_dtype: str, result: str) -> bool:
    """Whether storing each pass would change the result by at most a rounding each."""
    if not dtypes.is_integer(result):
        return True
    if not dtypes.is_integer(x_dtype):
        return False
    if all(one.is_integer for one in passes):  # wrapping early or late comes to the same
        return cval % 1 == 0
    least, most = dtypes.limits(result)
    fits = all(least <= value <= most for value in (*dtypes.limits(x_dtype), cval))
    return fits and all(one.averages for one in passes)


def _fused(passes: Sequence[Pass], cval: Any, x_dtype: str, result: str) -> Call:
    factors, units = [np.asarray(one.weights) for one in passes], [1.0]
    pads = [arguments.padding("correlate", len(one.weights), one.origin) for one in passes]
    if dtypes.is_integer(x_dtype) and dtypes.is_integer(result):
        pairs = [as_multiples(factor) for factor in factors]
        factors, units = [pair[0] for pair in pairs], [pair[1] for pair in pairs]
    axes, modes = [one.axis for one in passes], [one.mode for one in passes]
    scale = 1 if prod(units) == 1 else prod(units)
    return Call(options("correlate", axes, pads, modes, cval, result), from_factors(factors), scale)


def as_multiples(weights: Any) -> tuple[Any, float]:
    """Floating host weights as integers and their unit, where they are such; else as they are, and 1.

    Integer data then sums exactly by any method, so an integer result cannot truncate to the level below.
    """
    if entry.is_compiling() or type(weights) is not np.ndarray or weights.dtype.kind != "f":
        return weights, 1
    key = fingerprint("weights", weights)
    multiples, unit = _multiples[key] or _multiples.put(
        key, _find_multiples(weights.astype(np.float64)), _BYTES_PER_ENTRY + 16 * weights.size
    )
    return weights if multiples is None else multiples, unit


def _find_multiples(weights: Any) -> tuple[Any, float]:
    sizes = np.abs(weights)
    if (weights == np.rint(weights)).all() and sizes.max() < 2**63:
        return weights.astype(np.int64), 1
    unit = float(sizes.min(where=sizes > 0, initial=np.inf))
    if np.isfinite(sizes).all() and sizes.max() <= _LARGEST_MULTIPLE * unit:
        ratios = weights / unit
        if (ratios == np.rint(ratios)).all():
            return ratios.astype(np.int64), unit
    return None, 1


def run(calls: Steps, x: Any, result: str, out: Any = None) -> Any:
    """Only the last step writes to `out`, so it may be x, and an error leaves it as it was."""
    for call in calls[:-1]:
        x = entry.run(x, None, *call)
    last = calls[-1]
    if result == "bool":
        return converted(entry.run(x, None, *last), result, out)
    return entry.run(x, out, last.options, last.weights, last.scale, last.bias)
