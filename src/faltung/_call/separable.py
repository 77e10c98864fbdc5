"""Weights that are an outer product, as users state them."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from faltung._arrays import adapter_of


class Separable:
    """Weights that are the outer product of 1-D factors, so that a filter can work axis by axis.

    `shape` is that of the product, and `numpy.asarray` expands it.

    Parameters
    ----------
    *factors : array_like
        One for each filtered axis. They may be on a GPU, and have gradients.

    Examples
    --------
    >>> np.asarray(faltung.Separable([1, 2], [-1, 0, 1]))
    array([[-1,  0,  1],
           [-2,  0,  2]])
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
        factors = [adapter.to_host(f) if (adapter := adapter_of(f)) else np.asarray(f) for f in self._factors]
        # Integers are widened so as not to wrap.
        wide = np.int64 if all(f.dtype.kind in "biu" for f in factors) else np.float64
        return np.array(outer([f.astype(wide) if f.dtype.kind in "biu" else f for f in factors]), dtype)

    def __repr__(self) -> str:
        return f"Separable({', '.join(map(repr, self._factors))})"


def factors_of(weights: Any) -> tuple[Any, ...]:
    """The arrays that `weights` is made of."""
    return weights._factors if isinstance(weights, Separable) else (weights,)


def from_factors(factors: Sequence[Any]) -> Any:
    return Separable(*factors) if len(factors) > 1 else factors[0]


def outer(factors: Any) -> Any:
    """The outer product, in the factors' own array library and types."""
    with np.errstate(all="ignore"):
        return reduce(lambda product, factor: product[..., None] * factor, factors)
