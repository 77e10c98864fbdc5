"""Finds the factors of weights that are an outer product."""

from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from faltung._call.separable import outer
from faltung._core.problem import gain_exponent

# How far, in units of rounding, an element may lie from the product of its factors.
_ULPS = 4


def factorize(weights: NDArray[Any], precision: str) -> tuple[NDArray[Any], ...] | None:
    """Factors whose outer product is `weights`, element by element, to a few ulps of `precision`; else None.

    The factors are the lines through the largest weight. Zeros must match exactly, and integer weights get
    integer factors, so that what is exact when summed directly stays so.
    """
    if _has_a_minor(weights):
        return None
    with np.errstate(all="ignore"):
        wide = weights.astype(np.result_type(weights, np.float64))
        size = np.abs(wide)
        pivot = np.unravel_index(size.argmax(), wide.shape)
        if not 0 < size[pivot] < np.inf:
            return None
        lines = [wide[(*pivot[:axis], slice(None), *pivot[axis + 1 :])] for axis in range(wide.ndim)]
        integers = wide.dtype.kind == "f" and size[pivot] < 2**53 and bool((wide == np.rint(wide)).all())
        if weights.dtype.kind == "i" and not integers:
            return None
        last = lines.pop()
        for axis, line in enumerate(lines):
            lines[axis] = line / (np.gcd.reduce(line.astype(np.int64)) if integers else wide[pivot])
            last = last / lines[axis][pivot[axis]]
        lines.append(last)
        slack = 0 if integers else _ULPS * np.finfo(precision).eps
        if not (np.abs(outer(lines) - wide) <= slack * size).all():
            return None
        return tuple(line.astype(np.int64) if weights.dtype.kind == "i" else line for line in lines)


def _has_a_minor(weights: NDArray[Any]) -> bool:
    """Whether the middle 2x2 block is clearly of rank two, which rules most weights out at a glance."""
    *others, row, column = (length // 2 for length in weights.shape)
    (a, b), (c, d) = weights[(*others, slice(row - 1, row + 1), slice(column - 1, column + 1))].tolist()
    return 1e-4 * np.abs(a * d) + 1e-300 < np.abs(a * d - b * c) < np.inf


def balanced(factors: list[NDArray[Any]]) -> list[NDArray[Any]]:
    """Moves powers of two into the last factor, so that no earlier pass can overflow or underflow."""
    *others, last = (factor.astype(np.result_type(factor, np.float64)) for factor in factors)
    with np.errstate(all="ignore"):
        powers = [np.ldexp(1.0, gain_exponent(np.abs(factor).sum())) for factor in others]
        return [factor / power for factor, power in zip(others, powers, strict=True)] + [last * prod(powers)]
