"""`nan="omit"` as a quotient of plain sums, which a framework can then differentiate step by step."""

from typing import Any

import numpy as np

from faltung._call.filter import Filter
from faltung._core import dtypes
from faltung._core.axis import Axis
from faltung._gradients.framework import Framework, of_rank, operands_of_rank, sums_of, with_unit_weight


def in_steps(framework: Framework, filter: Filter, x: Any) -> Any:
    """What the call gives. A window with no sample left is NaN, and passes no gradient on."""
    spec, where = filter.spec, framework.xp.where
    if 0 in spec.shape:
        return framework.filter(filter.replace(nan="propagate"), x)
    rank, cval, sums = len(spec.windows), spec.cval, sums_of(filter, x)
    x = of_rank(x, rank)
    known, real = x == x, dtypes.real_of(sums.spec.dtype)
    weighted = framework.filter(sums.replace(cval=cval if cval == cval else 0), where(known, x, 0))
    used = framework.filter(sums.replace(cval=int(cval == cval), dtype=real), known)

    # The sum of each kernel, as its one result on a single sample.
    sizes = dict(zip(spec.weight_axes, filter.weight_shape, strict=True))
    windows = [
        Axis(1, 1, size, boundary="nearest") if axis in spec.axes else Axis(size, size)
        for axis, size in enumerate(sizes.get(axis, 1) for axis in range(rank))
    ]
    one = framework.cast(1, real, x).reshape((1,) * rank)
    total = framework.filter(sums.replace(windows=tuple(windows), cval=0, dtype=real), one)

    rescaled = where(used > 0, weighted * (total / where(used > 0, used, 1)), np.nan)
    return with_unit_weight(framework, spec.after_sums(), rescaled, **operands_of_rank(filter))
