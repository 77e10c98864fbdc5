"""`nan="omit"` as a quotient of plain sums, which a framework can then differentiate step by step."""

from typing import Any

import numpy as np

from faltung._call.filter import Filter
from faltung._call.options import Options
from faltung._core import dtypes
from faltung._gradients.framework import Framework, is_number, of_rank, plain_options, unit_weight


def in_steps(framework: Framework, filter: Filter, x: Any) -> Any:
    """What the call gives. A window with no sample left is NaN, and passes no gradient on."""
    spec, where = filter.spec(x), framework.xp.where
    if 0 in spec.shape:
        return framework.filter(filter.replace(nan="propagate", dtype=spec.dtype), x)
    rank, cval = len(spec.shape), spec.cval
    plain = Filter(filter.weights, 1, 0, plain_options(filter, spec, x))
    x = of_rank(x, rank)
    known = x == x
    sums = framework.filter(plain.replace(cval=cval if cval == cval else 0), where(known, x, 0))
    real = dtypes.real_of(plain.options.dtype)
    used = framework.filter(plain.replace(cval=int(cval == cval), dtype=real), known)
    one_window = plain.replace(pad=None, boundary="nearest", cval=0, dtype=real)
    total = framework.filter(one_window, framework.cast(1, real, x).reshape((1,) * rank))
    rescaled = where(used > 0, sums * (total / where(used > 0, used, 1)), np.nan)

    scale, bias = (each if is_number(each) else of_rank(each, rank) for each in (filter.scale, filter.bias))
    options = filter.options
    rest = Options(axes=spec.axes, dtype=spec.dtype, workers=options.workers)._replace(
        activation=options.activation, pool=options.pool, pool_op=options.pool_op
    )
    return framework.filter(
        Filter(unit_weight(framework, len(spec.axes), rescaled), scale, bias, rest), rescaled
    )
