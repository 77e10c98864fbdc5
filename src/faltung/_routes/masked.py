"""NumPy's masked arrays. A masked sample counts as NaN, and a result that comes out NaN is masked."""

from math import prod
from typing import Any

import numpy as np

from faltung import _routes
from faltung._arrays import numpy
from faltung._call.filter import Filter
from faltung._call.lowering import memory_order
from faltung._call.spec import Spec
from faltung._core import dtypes
from faltung._cpu import masks
from faltung._routes.boxes import Shape, box_shape, boxes, piece, samples_under

# For the samples and results of a slab. It stays in the cache from one step to the next, in the same pages.
_SLAB_BYTES = 12 << 20
_MOST_READ = 1.25  # times x


def apply(filter: Filter, x: Any, out: Any) -> Any:
    spec = filter.spec(x, out)
    if out is not None and not isinstance(out, np.ma.MaskedArray):
        raise TypeError(f"out is a {type(out).__name__}; it takes a masked array, as x is one")
    workers = filter.options.workers
    target = None if out is None else out.data
    if dtypes.is_integer(spec.dtype):
        # Integers hold no NaN, so a floating stand-in for x shows how far the holes reach.
        holes = np.where(np.ma.getmaskarray(x) | np.isnan(x.data), np.float32(np.nan), np.float32(0))
        mask = np.isnan(_routes.apply(filter.replace(dtype="float32"), holes))
        values = _routes.apply(filter, x.filled(0), target)
    elif out is None and (slab := _slab_shape(filter, spec, x)):
        values, mask = _in_slabs(filter, spec, x, slab)
    else:
        values = _routes.apply(filter.replace(dtype=spec.dtype), _with_nan(x.data, x.mask, workers), target)
        mask = np.empty_like(values, bool)
        masks.mark_nan(values, mask, workers)
    if out is None:
        return np.ma.MaskedArray(values, mask, fill_value=x.fill_value if values.dtype == x.dtype else None)
    out.mask = mask
    return out


def _slab_shape(filter: Filter, spec: Spec, x: Any) -> Shape | None:
    """None where x is small, or the slabs would be mostly halo."""
    if x.mask is np.ma.nomask or x.nbytes <= _SLAB_BYTES or filter.options.device or 0 in spec.shape:
        return None
    slab = box_shape(spec, x.data, _SLAB_BYTES)
    read = prod(samples_under(spec, x.shape, slab)) * prod(spec.shape) / prod(slab)
    return slab if read <= _MOST_READ * x.size else None


def _in_slabs(filter: Filter, spec: Spec, x: Any, slab: Shape) -> tuple[Any, Any]:
    order, workers = memory_order(spec, numpy.KIND.layout(x.data)), filter.options.workers
    values, mask = (numpy.KIND.allocator(spec.shape, order, dtype, "cpu")() for dtype in (spec.dtype, "bool"))
    for box in boxes(spec.shape, slab):
        part = piece(filter, spec, x.shape, box)
        part.filter.execute(_with_nan(part.read(x.data), part.read(x.mask), workers), values[box])
        masks.mark_nan(values[box], mask[box], workers)
    return values, mask


def _with_nan(data: Any, mask: Any, workers: int | None) -> Any:
    if mask is np.ma.nomask:
        return data
    name = data.dtype.name
    floats = data.astype(dtypes.float_for(name)) if dtypes.is_integer(name) else data
    return masks.with_nan(floats, mask, workers)
