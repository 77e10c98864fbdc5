"""`nan="omit"` on complex data. Kernels omit NaN from real data only, so each part is summed by itself."""

from typing import TYPE_CHECKING, Any

import numpy as np

from faltung._arrays.kind import Kind
from faltung._call.spec import Spec, meta
from faltung._core import dtypes

if TYPE_CHECKING:
    from faltung._call.filter import Filter


def applies(filter: "Filter", x_type: str) -> bool:
    omits = filter.options.nan == "omit" and dtypes.is_complex(x_type)
    return omits and not dtypes.is_complex(meta("weights", filter.weights).dtype)


def run(filter: "Filter", spec: Spec, kind: Kind, x: Any, out: Any) -> Any:
    """A sample with NaN in either part is a hole in both."""
    real = dtypes.float_for(kind.layout(x).dtype, spec.dtype)
    sum_only = filter.replace(scale=1, bias=0, activation=None, pool=None, dtype=real)
    holes = x != x

    def summed(part: Any, cval: float) -> Any:
        values = kind.copy(part)
        values[holes] = np.nan
        return sum_only.replace(cval=cval if spec.cval == spec.cval else np.nan).execute(values)

    sums = kind.copy(summed(x.real, spec.cval.real), dtypes.complex_of(real))
    sums.imag = summed(x.imag, spec.cval.imag)
    finish_only = filter.replace(
        weights=np.ones((1,) * len(spec.axes), bool),
        axes=spec.axes,
        mode="same",
        pad=None,
        cval=0,
        stride=1,
        nan="propagate",
        dtype=spec.dtype,
        method="auto",
    )
    return finish_only.execute(sums, out)
