"""Omitting NaN as a quotient of plain sums, which a framework can then differentiate step by step."""

from typing import Any

import numpy as np

from faltung._arrays import library_of
from faltung._call.filter import Filter
from faltung._call.operands import dtype_of, on_device
from faltung._core import dtypes
from faltung._core.axis import Axis
from faltung._execute import weight_sums
from faltung._gradients.framework import Framework, of_rank, operands_of_rank, sums_of, with_unit_weight


def in_steps(framework: Framework, filter: Filter, x: Any) -> Any:
    """What the call gives. A result that is NaN for want of weight, or kept so, passes no gradient on."""
    spec, where = filter.spec, framework.xp.where
    if 0 in spec.shape:
        return framework.filter(filter.replace(nan="propagate"), x)
    rank, cval, sums = len(spec.windows), spec.cval, sums_of(filter, x)
    sums, cutoff = _with_cutoff(framework, filter, sums, x)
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

    def finished(values: Any) -> Any:
        return with_unit_weight(framework, spec.after_sums(), values, **operands_of_rank(filter))

    stands = used > 0 if cutoff is None else abs(used) > cutoff
    rescaled = weighted * (total / where(stands, used, 1))
    if spec.nan == "keep":  # NaN goes in last, or the gradient of the scale would never be without it
        return where(stands & known, finished(rescaled), np.nan)
    return finished(where(stands, rescaled, np.nan))


def _with_cutoff(framework: Framework, filter: Filter, sums: Filter, x: Any) -> tuple[Filter, Any]:
    """The sums, as wide as their weights call for; and the cutoff, or None if no weight is negative."""
    real = dtypes.real_of(sums.spec.dtype)
    if any(dtypes.is_complex(dtype_of(factor)) for factor in filter.weights):
        raise TypeError(f'nan is "{filter.spec.nan}", with complex values; it takes real weights')
    own = [factor for factor in filter.weights if library_of(factor) == library_of(x)]
    if own or any(map(on_device, filter.weights)):  # their values may not be there to be read
        factors = [framework.cast(factor, real, own[0] if own else x) for factor in filter.weights]
        cutoff = weight_sums.cutoff(framework.xp, filter, factors, real)
        return sums, framework.cast(cutoff, real, x) if cutoff.ndim else cutoff
    if not weight_sums.are_signed(filter):
        return sums, None
    cutoff = weight_sums.cutoff(np, filter, weight_sums.host_factors(filter), "float64")
    return sums.replace(wide=True), framework.cast(cutoff, real, x) if cutoff.ndim else float(cutoff)


def _weight_on_zeros(framework: Framework, sums: Filter, beside: Any) -> Any:
    """The weight that each sum puts on the zeros of `up`, which count as present. One period gives all."""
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
