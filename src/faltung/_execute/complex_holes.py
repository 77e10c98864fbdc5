"""Omitting NaN from complex data. Kernels omit NaN from real data only, so each part is summed by itself."""

from collections.abc import Callable
from typing import Any

import numpy as np

from faltung._arrays.adapter import ArrayAdapter, Layout
from faltung._call.filter import Filter
from faltung._call.operands import dtype_of
from faltung._core import dtypes


def applies(filter: Filter, x: Layout) -> bool:
    omits = filter.spec.omits_nan and dtypes.is_complex(x.dtype)
    return omits and not any(dtypes.is_complex(dtype_of(factor)) for factor in filter.weights)


def run(execute: Callable[..., Any], filter: Filter, adapter: ArrayAdapter, x: Any, out: Any) -> Any:
    """A sample with NaN in either part is a hole in both."""
    spec, holes = filter.spec, x != x
    real = dtypes.float_for(dtype_of(x), spec.dtype)

    def summed(part: Any, cval: float) -> Any:
        values = adapter.copy(part)
        values[holes] = np.nan
        sums = spec.sums(real)._replace(cval=cval if spec.cval == spec.cval else np.nan)
        return execute(Filter(sums, filter.weights), values)

    sums = adapter.copy(summed(x.real, spec.cval.real), dtypes.complex_of(real))
    sums.imag = summed(x.imag, spec.cval.imag)
    return execute(
        Filter(spec.after_sums(), (np.ones((1,) * len(spec.axes), bool),), filter.operands), sums, out
    )
