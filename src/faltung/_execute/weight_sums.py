"""What omitting NaN needs to know of each kernel: the sum of its weights, and when a sum of some is zero.

The factors are floating arrays of one library, `xp`, so this also serves weights that the host cannot read.
"""

from collections.abc import Callable, Iterable
from functools import reduce
from math import inf
from operator import mul
from typing import Any

import numpy as np

from faltung._call.filter import Filter
from faltung._call.operands import dtype_of, to_host

# By the type of the sums: what rounding may leave of weights that cancel, as a share of all the sizes.
_RESIDUE = {"float32": 2e-6, "float64": 1e-14}


def total(xp: Any, filter: Filter, factors: Iterable[Any]) -> Any:
    return _by_kernel(xp.sum, filter, factors)


def cutoff(xp: Any, filter: Filter, factors: Iterable[Any], real: str) -> Any:
    """The weights that a window used sum to zero if their sum is no larger than this.

    It is under the smallest weight, so a window that used weights of one sign stands, however faint they are.
    """
    sizes = [abs(factor) for factor in factors]
    smallest = _by_kernel(xp.amin, filter, (xp.where(each == 0, inf, each) for each in sizes))
    return xp.minimum(total(xp, filter, sizes) * _RESIDUE[real], smallest / 2)


def host_factors(filter: Filter) -> list[Any]:
    return [to_host("weights", factor).astype(float) for factor in filter.weights]


def are_signed(filter: Filter) -> bool:
    """Whether any of a filter's weights on the host is negative. Raises unless there is a sum to make up."""
    factors = host_factors(filter)
    signs = [np.unique(np.sign(factor[factor != 0])) for factor in factors]
    if all(len(found) < 2 for found in signs) and np.prod([found.sum() for found in signs]) >= 0:
        return False
    # Narrow weights that were meant to cancel keep the rounding of each.
    is_narrow = any(dtype_of(factor) in ("float16", "bfloat16", "float32") for factor in filter.weights)
    residue = np.finfo(np.float32).eps / 2 if is_narrow else _RESIDUE["float64"]
    with np.errstate(all="ignore"):
        sums = np.ravel(total(np, filter, factors))
        refused = sums[~(abs(sums) > residue * np.ravel(total(np, filter, map(abs, factors))))]
    if refused.size:
        found = "zero, but for rounding" if 0 < abs(refused[0]) < inf else f"{refused[0]:g}"
        raise ValueError(
            f'weights has a kernel that sums to {found}; nan="{filter.spec.nan}" rescales by that sum, and '
            "takes one that is finite and not zero"
        )
    return True


def check_now(filter: Filter) -> None:
    """For a call that runs later, or in parts: refuses the weights on the host that it would refuse then."""
    if filter.spec.omits_nan and all(type(w) is np.ndarray and w.dtype.kind != "c" for w in filter.weights):
        are_signed(filter)


def _by_kernel(reduction: Callable[..., Any], filter: Filter, factors: Iterable[Any]) -> Any:
    """The product of each factor's reduction over its taps: a scalar, or an array of the result's rank."""
    spec = filter.spec

    def reduced(values: Any, axes: tuple[int, ...]) -> Any:
        kernels = {axis: n for axis, n in zip(axes, values.shape, strict=True) if axis not in spec.axes}
        if not kernels:
            return reduction(values)
        taps = tuple(index for index, axis in enumerate(axes) if axis in spec.axes)
        values = reduction(values, taps) if taps else values
        return values.reshape([kernels.get(axis, 1) for axis in range(len(spec.windows))])

    return reduce(mul, map(reduced, factors, filter.factor_axes))
