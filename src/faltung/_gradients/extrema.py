"""A maximum or minimum filter in a framework's own operations, which it can differentiate, batch and compile.

Each step doubles the windows. Samples that tie share a result's gradient, though not evenly.
"""

from typing import Any

import numpy as np

from faltung._call.operands import dtype_of
from faltung._call.spec import Spec
from faltung._core import dtypes
from faltung._core.axis import BOUNDARY_OF_PAD_MODE, Axis, cut, index_along
from faltung._gradients.framework import Framework

_PAD_MODES = {boundary: mode for mode, boundary in BOUNDARY_OF_PAD_MODE.items()}


def in_steps(framework: Framework, spec: Spec, x: Any) -> Any:
    if 0 in spec.shape:
        return framework.cast(x, spec.dtype, x)
    if spec.cval and dtype_of(x) != spec.dtype and not dtypes.is_integer(spec.dtype):
        x = framework.cast(x, spec.dtype, x)  # x's own type may not hold cval
    combine = getattr(framework.xp, spec.reduction)
    if not spec.axes:  # the result must still be a new array
        x = combine(x, x)
    for axis in spec.axes:
        window, covered = spec.windows[axis], 1
        x = _padded(framework, x, axis, window, spec.cval.real)
        while covered < window.taps:
            shift = min(covered, window.taps - covered)
            x = combine(cut(x, axis, None, -shift), cut(x, axis, shift, None))
            covered += shift
    return framework.cast(x, spec.dtype, x)


def _padded(framework: Framework, x: Any, axis: int, window: Axis, cval: float) -> Any:
    if window.boundary != "constant":
        indices = np.pad(np.arange(window.length), window.beyond, _PAD_MODES[window.boundary])  # type: ignore[call-overload]
        return x[index_along(axis, indices)]
    xp, outside = framework.xp, framework.cast(cval, dtype_of(x), x)
    left, right = (
        xp.broadcast_to(outside, (*x.shape[:axis], n, *x.shape[axis + 1 :])) for n in window.beyond
    )
    return xp.concatenate([left, x, right], axis)
