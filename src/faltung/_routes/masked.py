"""NumPy's masked arrays. A masked sample counts as NaN, and a result that comes out NaN is masked."""

from typing import Any

import numpy as np

from faltung import _routes
from faltung._call.filter import Filter
from faltung._core import dtypes


def apply(filter: Filter, x: Any, out: Any) -> Any:
    spec = filter.spec(x, out)
    if out is not None and not isinstance(out, np.ma.MaskedArray):
        raise TypeError(f"out is a {type(out).__name__}; it takes a masked array, as x is one")
    target = None if out is None else out.data
    if dtypes.is_integer(spec.dtype):
        # Integers hold no NaN, so a floating stand-in for x shows how far the holes reach.
        holes = np.where(np.ma.getmaskarray(x) | np.isnan(x.data), np.float32(np.nan), np.float32(0))
        mask = np.isnan(_routes.apply(filter.replace(dtype="float32"), holes))
        values = _routes.apply(filter, x.filled(0), target)
    else:
        values = _routes.apply(filter.replace(dtype=spec.dtype), _with_nan(x), target)
        mask = np.isnan(values)
    if out is None:
        return np.ma.MaskedArray(values, mask, fill_value=x.fill_value if values.dtype == x.dtype else None)
    out.mask = mask
    return out


def _with_nan(x: Any) -> Any:
    if x.mask is np.ma.nomask:
        return x.data
    name = x.dtype.name
    return np.where(
        x.mask, np.array(np.nan, dtypes.float_for(name) if dtypes.is_integer(name) else name), x.data
    )
