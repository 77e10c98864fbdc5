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
    if spec.upsamples:
        used = used + _weight_on_zeros(framework, sums.replace(cval=0, dtype=real), x)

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


def _weight_on_zeros(framework: Framework, sums: Filter, beside: Any) -> Any:
    """For each sum. The zeros of `up` count as present, and a single period of them stands for all."""
    spec = sums.spec
    ups = {axis: spec.windows[axis].up for axis in spec.axes}
    one = framework.cast(1, spec.dtype, beside).reshape((1,) * len(spec.windows))
    impulse = spec.along({axis: Axis(1, up, up=up) for axis, up in ups.items()}, one.shape)
    is_zero = 1 - with_unit_weight(framework, impulse._replace(method="auto"), one)

    sizes = dict(zip(spec.weight_axes, sums.weight_shape, strict=True))
    windows = [
        window._replace(length=window.up, outputs=window.phases, boundary="wrap", up=1)
        if axis in ups
        else Axis(sizes.get(axis, 1), sizes.get(axis, 1))
        for axis, window in enumerate(spec.windows)
    ]
    by_phase = framework.filter(sums.replace(windows=tuple(windows)), is_zero)
    repeated = {a: Axis(windows[a].outputs, spec.windows[a].outputs, boundary="wrap") for a in spec.axes}
    return with_unit_weight(framework, spec.along(repeated, by_phase.shape)._replace(method="auto"), by_phase)
