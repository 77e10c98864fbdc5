"""NumPy's masked arrays. A masked sample counts as NaN, and a result that comes out NaN is masked."""

from typing import Any

import numpy as np

from faltung._arrays import numpy
from faltung._call.filter import Filter
from faltung._call.operands import dtype_of, on_device
from faltung._core import dtypes
from faltung._core.expression import Expression, applied, literal
from faltung._execute import auxiliary
from faltung._execute.executor import execute_masked
from faltung._routes import Dispatch

# On fewer samples, NumPy takes less time than a kernel would to compile or to load.
_LEAST_FOR_A_KERNEL = 1 << 18


def apply(filter: Filter, x: Any, out: Any, dispatch: Dispatch) -> Any:
    if isinstance(x, np.ma.MaskedArray) and filter.spec.is_extremum:  # SciPy's extrema see no mask
        return dispatch(filter, x.data, out)
    if not isinstance(x, np.ma.MaskedArray):
        dispatch(filter, x, out.data)
        return _with_mask(out, False)
    if out is not None and not isinstance(out, np.ma.MaskedArray):
        raise TypeError(f"out is a {type(out).__name__}; it takes a masked array, as x is one")
    spec, target = filter.spec, None if out is None else out.data
    if dtypes.is_integer(spec.dtype):
        # Integers hold no NaN, so a floating stand-in for x shows how far the holes reach.
        holes = np.where(np.ma.getmaskarray(x) | np.isnan(x.data), np.float32(np.nan), np.float32(0))
        mask = np.isnan(dispatch(filter.replace(dtype="float32"), holes, None))
        values = dispatch(filter, x.filled(0), target)
    else:
        data = x.data
        if x.mask is not np.ma.nomask and dtypes.is_integer(name := dtype_of(data)):
            data = data.astype(dtypes.float_for(name))
        on_the_cpu = spec.device is None and not any(map(on_device, filter.arrays))
        is_usual = out is None and spec.dtype in ("float32", "float64") and 0 not in spec.shape
        is_usual &= spec.nan != "keep"  # which looks for NaN in the samples themselves
        if is_usual and on_the_cpu and not np.iscomplexobj(data) and _in_step(data, x.mask):
            values, mask = execute_masked(filter, np.ma.MaskedArray(data, x.mask))
        else:
            values = dispatch(filter, _with_nan(data, x.mask, spec.workers), target)
            mask = np.empty_like(values, bool)
            _mark_nan(values, mask, spec.workers)
    if out is None:
        return np.ma.MaskedArray(values, mask, fill_value=x.fill_value if values.dtype == x.dtype else None)
    return _with_mask(out, mask)


def _with_mask(out: Any, mask: Any) -> Any:
    """Even a hard mask is replaced, as every value under it has been."""
    was_hard = out.hardmask
    out.soften_mask().mask = mask
    return out.harden_mask() if was_hard else out


def _with_nan(x: Any, mask: Any, workers: int | None) -> Any:
    if mask is np.ma.nomask:
        return x
    if not _is_worth_a_kernel(x, mask):
        return np.where(mask, np.array(np.nan, x.dtype), x)
    dtype, out = dtype_of(x), np.empty_like(x)
    expression = applied("where", Expression("mask", "bool"), literal(np.nan, dtype), Expression("x", dtype))
    auxiliary.elementwise(expression, {"x": x, "mask": mask, "out": out}, workers)
    return out


def _mark_nan(x: Any, mask: Any, workers: int | None) -> None:
    if _is_worth_a_kernel(x, mask):
        auxiliary.elementwise(applied("isnan", Expression("x", dtype_of(x))), {"x": x, "out": mask}, workers)
    else:
        mask[...] = np.isnan(x)  # NumPy 2.4 gets `out=mask` wrong where that is strided


def _in_step(values: Any, mask: Any) -> bool:
    """Whether a kernel can read both, by the same steps."""
    steps = tuple(stride // values.itemsize for stride in values.strides)
    return mask is not np.ma.nomask and mask.strides == steps and numpy.ADAPTER.is_plain(values)


def _is_worth_a_kernel(values: Any, mask: Any) -> bool:
    """Whether they are many real floats, and both are packed in the same order."""
    is_usual = values.size >= _LEAST_FOR_A_KERNEL and dtype_of(values) in ("float32", "float64")
    return is_usual and bool(values.flags.forc) and _in_step(values, mask)
