"""Weights that are an outer product: as users state them, and as we discover them."""

from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from faltung._arrays import kind_of

# How far, in units of rounding, an element may lie from the product of its factors.
_ULPS = 4


class Separable:
    """Weights that are the outer product of 1-D factors, one for each filtered axis.

    >>> sobel = Separable([1, 2, 1], [-1, 0, 1])
    >>> sobel.shape
    (3, 3)
    """

    __slots__ = ("_factors",)

    def __init__(self, *factors: Any) -> None:
        if not factors:
            raise ValueError("Separable got no factors; it takes one 1-D array for each filtered axis")
        self._factors = tuple(f if hasattr(f, "ndim") else np.asarray(f) for f in factors)
        for index, factor in enumerate(self._factors):
            if factor.ndim != 1 or factor.shape[0] == 0:
                raise ValueError(
                    f"factor {index} of Separable has shape {tuple(factor.shape)}; "
                    "it takes 1-D arrays that are not empty"
                )

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(factor.shape[0] for factor in self._factors)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError("a Separable cannot become an array without a copy")
        hosted = [kind.to_host(f) if (kind := kind_of(f)) else np.asarray(f) for f in self._factors]
        # Integers are widened so as not to wrap.
        wide = np.int64 if all(f.dtype.kind in "biu" for f in hosted) else np.float64
        return np.array(outer([f.astype(wide) if f.dtype.kind in "biu" else f for f in hosted]), dtype)

    def __repr__(self) -> str:
        return f"Separable({', '.join(map(repr, self._factors))})"


def factors_of(weights: Any) -> tuple[Any, ...] | None:
    """The factors of a `Separable`; None for other weights."""
    return weights._factors if isinstance(weights, Separable) else None


def outer(factors: Any) -> Any:
    """The outer product, in the factors' own array library and types."""
    with np.errstate(all="ignore"):
        return reduce(lambda product, factor: product[..., None] * factor, factors)


def factorize(weights: NDArray[Any], precision: str) -> tuple[NDArray[Any], ...] | None:
    """Factors whose outer product is `weights`, element by element, to a few ulps of `precision`; else None.

    The factors are the lines through the largest weight. Zeros must match exactly, and whole weights get
    whole factors, so that what is exact when summed directly stays so.
    """
    with np.errstate(all="ignore"):
        wide = weights.astype(np.result_type(weights, np.float64))
        size = np.abs(wide)
        pivot = np.unravel_index(size.argmax(), wide.shape)
        if not 0 < size[pivot] < np.inf:
            return None
        lines = [wide[(*pivot[:axis], slice(None), *pivot[axis + 1 :])] for axis in range(wide.ndim)]
        whole = wide.dtype.kind == "f" and size[pivot] < 2**53 and bool((wide == np.rint(wide)).all())
        if weights.dtype.kind == "i" and not whole:
            return None
        last = lines.pop()
        for axis, line in enumerate(lines):
            lines[axis] = line / (np.gcd.reduce(line.astype(np.int64)) if whole else wide[pivot])
            last = last / lines[axis][pivot[axis]]
        lines.append(last)
        slack = 0 if whole else _ULPS * np.finfo(precision).eps
        if not (np.abs(outer(lines) - wide) <= slack * size).all():
            return None
        return tuple(line.astype(np.int64) if weights.dtype.kind == "i" else line for line in lines)
