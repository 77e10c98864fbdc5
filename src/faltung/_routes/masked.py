"""NumPy's masked arrays. A masked sample counts as NaN, and a result that comes out NaN is masked."""

from math import prod
from typing import Any

import numpy as np

from faltung._arrays import numpy
from faltung._call.filter import Filter
from faltung._call.operands import dtype_of
from faltung._call.spec import Spec
from faltung._core import dtypes
from faltung._core.expression import Expression, applied
from faltung._execute import auxiliary
from faltung._execute.lowering import memory_order
from faltung._routes import Dispatch
from faltung._routes.boxes import Shape, box_shape, boxes, samples_under, subproblem

# For the samples and results of a slab. It stays in the cache from one step to the next, in the same pages.
_SLAB_BYTES = 12 << 20
_MOST_READ = 1.25  # times x


def apply(filter: Filter, x: Any, out: Any, dispatch: Dispatch) -> Any:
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
    elif out is None and (slab := _slab_shape(spec, x)):
        order = memory_order(spec, numpy.ADAPTER.layout(x.data))
        values, mask = (
            numpy.ADAPTER.allocator(spec.shape, order, each, "cpu")() for each in (spec.dtype, "bool")
        )
        for box in boxes(spec.shape, slab):
            part = subproblem(filter, x.shape, box)
            dispatch(part.filter, _with_nan(part.read(x.data), part.read(x.mask), spec.workers), values[box])
            _mark_nan(values[box], mask[box], spec.workers)
    else:
        values = dispatch(filter, _with_nan(x.data, x.mask, spec.workers), target)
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


def _slab_shape(spec: Spec, x: Any) -> Shape | None:
    """None where x is small, or the slabs would be mostly halo."""
    if x.mask is np.ma.nomask or x.nbytes <= _SLAB_BYTES or spec.device or 0 in spec.shape:
        return None
    slab = box_shape(spec, x.data, _SLAB_BYTES)
    read = prod(samples_under(spec, x.shape, slab)) * prod(spec.shape) / prod(slab)
    return slab if read <= _MOST_READ * x.size else None


def _with_nan(data: Any, mask: Any, workers: int | None) -> Any:
    if mask is np.ma.nomask:
        return data
    name = dtype_of(data)
    x = data.astype(dtypes.float_for(name)) if dtypes.is_integer(name) else data
    expression = applied("nan_where", Expression("mask", "bool"), Expression("x", dtype_of(x)))
    out = np.empty_like(x)
    if _alike(x, mask) and auxiliary.elementwise(expression, {"x": x, "mask": mask, "out": out}, workers):
        return out
    return np.where(mask, np.array(np.nan, x.dtype), x)


def _mark_nan(x: Any, mask: Any, workers: int | None) -> None:
    expression = applied("isnan", Expression("x", dtype_of(x)))
    if not (_alike(x, mask) and auxiliary.elementwise(expression, {"x": x, "out": mask}, workers)):
        mask[...] = np.isnan(x)  # NumPy 2.4 gets `out=mask` wrong where that is strided


def _alike(values: Any, mask: Any) -> bool:
    """Whether both are packed in the same order, where a kernel can read them."""
    in_order = values.flags.forc and mask.strides == tuple(step // values.itemsize for step in values.strides)
    return in_order and numpy.ADAPTER.is_plain(values)
