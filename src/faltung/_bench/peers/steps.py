"""What a peer's user has to add after its correlation, in any library with NumPy's functions."""

from collections.abc import Iterator, Sequence
from functools import reduce
from typing import Any

import numpy as np

from faltung._bench.case import Call, Case

# Libraries reduce slowly along an axis as short as this; the maximum of its slices is faster.
_SHORT_POOL = 4


def finisher(xp: Any, case: Case, lefts: Sequence[int]) -> Call:
    """From sums whose first window starts `lefts` samples before x, to the case's result."""
    crop = tuple(
        slice(left - window.left, left - window.left + window.positions, window.stride)
        for left, window in zip(lefts, case.windows, strict=True)
    )
    if case.pool or case.dtype != case.float_dtype:
        return lambda sums: rounded(xp, case, pooled(xp, case, sums[crop]))
    shape = case.result_shape
    return lambda sums: sums if sums.shape == shape else sums[crop]


def centres(case: Case) -> list[int]:
    """The `lefts` of a library that gives one sum for each sample."""
    return [window.taps // 2 for window in case.windows]


def pooled(xp: Any, case: Case, sums: Any) -> Any:
    for axis, window in enumerate(case.windows):
        before, end = (slice(None),) * axis, window.outputs * window.pool
        if window.pool > _SHORT_POOL:
            split = (*sums.shape[:axis], window.outputs, window.pool, *sums.shape[axis + 1 :])
            sums = sums[(*before, slice(end))].reshape(split).max(axis + 1)
        elif window.pool > 1:
            sums = reduce(
                xp.maximum, (sums[(*before, slice(i, end, window.pool))] for i in range(window.pool))
            )
    return sums


def rounded(xp: Any, case: Case, sums: Any) -> Any:
    if sums.dtype == case.dtype:
        return sums
    return (xp.rint(sums) if case.is_integer else sums).astype(case.dtype)


def channels(case: Case) -> Iterator[tuple[tuple[slice, ...], tuple[slice, ...]]]:
    """For each kernel: its index in the weights and the result, and the index of its part of x."""
    counts = [case.kernel.shape[axis] if axis in case.batch else 1 for axis in range(len(case.shape))]
    for position in np.ndindex(*counts):
        own = tuple(slice(i, i + 1) if n > 1 else slice(None) for i, n in zip(position, counts, strict=True))
        yield own, tuple(part if n > 1 else slice(None) for part, n in zip(own, case.shape, strict=True))


def sums_shape(case: Case) -> list[int]:
    """x's shape, but for the axes that a bank of kernels lengthens."""
    return [w.positions if axis in case.batch else w.length for axis, w in enumerate(case.windows)]
