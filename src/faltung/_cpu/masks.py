"""Between a mask and NaN, on all threads: NumPy takes longer over it than a small filter does."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from faltung._arrays.numpy import address
from faltung._core.dtypes import ITEMSIZE
from faltung._core.threads import run_on, worker_count
from faltung._cpu import jit
from faltung._cpu.builder import Code

_LANES = 32
_VALUES_PER_STEP = 1 << 18


def with_nan(values: NDArray[Any], mask: NDArray[np.bool_], workers: int | None) -> NDArray[Any]:
    """A copy of floating or complex values, with NaN where the mask is set."""
    if not _suit(values, mask):
        return np.where(mask, np.array(np.nan, values.dtype), values)
    filled = np.empty_like(values)
    _run(_emit_with_nan, workers, values, mask, filled)
    return filled


def mark_nan(values: NDArray[Any], mask: NDArray[np.bool_], workers: int | None) -> None:
    if _suit(values, mask):
        _run(_emit_mark_nan, workers, values, mask)
    else:
        mask[...] = np.isnan(values)  # NumPy 2.4 gets `out=mask` wrong where that is strided


def _suit(values: NDArray[Any], mask: NDArray[np.bool_]) -> bool:
    """Whether both are packed in the same order, and worth a routine."""
    in_order = values.flags.forc and mask.strides == tuple(step // values.itemsize for step in values.strides)
    return in_order and values.size >= _VALUES_PER_STEP and values.dtype in (np.float32, np.float64)


def _run(emit: jit.Emitter, workers: int | None, *arrays: NDArray[Any]) -> None:
    routine, size = jit.routine(emit, arrays[0].dtype.name), arrays[0].size
    steps = size // _VALUES_PER_STEP
    numbers = iter(range(steps))

    def step() -> bool:
        if (number := next(numbers, None)) is not None:
            start, end = number * size // steps, (number + 1) * size // steps
            jit.call(routine, *(address(array) + start * array.itemsize for array in arrays), end - start)
        return number is not None

    run_on(min(worker_count(workers), steps), step)


def _emit_with_nan(code: Code, real: str) -> None:
    values, mask, filled, count = code.arguments(4)
    for start in code.covering(count, _LANES):
        given = (values + start * ITEMSIZE[real]).load(real, _LANES)
        is_masked = (mask + start).load("uint8", _LANES) != 0
        (filled + start * ITEMSIZE[real]).store(is_masked.select(np.nan, given))
    code.finish()


def _emit_mark_nan(code: Code, real: str) -> None:
    values, mask, count = code.arguments(3)
    for start in code.covering(count, _LANES):
        given = (values + start * ITEMSIZE[real]).load(real, _LANES)
        (mask + start).store((given != given).to("uint8"))
    code.finish()
