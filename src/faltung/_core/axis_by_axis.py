"""A separable filter in several passes: the outermost factor first, then the rest as a problem of their own.

This takes the filters that are too wide for a fused kernel. Slabs are cut along the first factor's axis, so
no halo is computed twice.
"""

from collections.abc import Iterator
from functools import cache

import numpy as np

from faltung._core.axis import Axis
from faltung._core.chain import Chain
from faltung._core.method import Bid, Device, Solve
from faltung._core.problem import Problem, Values

_SMALLER_SLABS = 0.85, 0.7  # shares of a device's `slab_bytes`


def bids(problem: Problem, device: Device, solve: Solve) -> Iterator[Bid]:
    if not problem.separable:
        return
    # What the first pass makes of cval, or of the weight on the zeros, would differ from phase to phase.
    if problem.upsamples and (problem.omits_nan or not problem.zero_cval):
        return

    def best(part: Problem) -> Bid:
        # The fade exception bounds an FFT's noise by the groups of sizes in x, which the first pass blurs.
        return next(bid for bid in solve(part) if bid.family != "fft" or not problem.fade_exception)

    def seconds(chain: Chain) -> float:
        return (best(chain.typical.first).seconds + best(chain.typical.second).seconds) * chain.slab_count

    chain = Chain(*_split(problem), device.slab_bytes)
    # An FFT's tiles are nearly as large as a slab, so a smaller slab may waste less of its last one.
    if chain.slab_count > 1 and best(chain.typical.first).family == "fft":
        smaller = (Chain(*_split(problem), int(device.slab_bytes * share)) for share in _SMALLER_SLABS)
        chain = min(chain, *smaller, key=seconds)
    first, rest = best(chain.typical.first), best(chain.typical.second)
    by_slab = cache(lambda: [(best(slab.first), best(slab.second)) for slab in chain.slabs])
    yield Bid(
        seconds(chain),
        "separable",
        "axis_by_axis",
        f"axis by axis: {first.summary}; then {rest.summary}",
        lambda values: chain.bind(by_slab(), *_split_values(problem, values)),
        first.passes + rest.passes,
        is_unrivalled=first.is_unrivalled and rest.is_unrivalled and not problem.upsamples,
    )


def _split(problem: Problem) -> tuple[Problem, Problem]:
    filtered = [index for index, axis in enumerate(problem.axes) if axis.taps > 1]
    before, after = [], []
    for index, axis in enumerate(problem.axes):
        is_first = index == filtered[0]
        before.append(axis.unpooled if is_first else Axis(axis.length, axis.length, x_step=axis.x_step))
        after.append(axis.pooling if is_first else axis)
    first = problem._replace(
        axes=tuple(before), out_dtype=problem.acc_dtype, epilogue=None, pool_op="max", separable=False
    )
    rest = problem._replace(
        axes=tuple(after), x_dtype=problem.acc_dtype, prologue=None, separable=len(filtered) > 2
    )
    return first._replace(pooled_later=True), rest


def _split_values(problem: Problem, values: Values) -> tuple[Values, Values]:
    factor, *others = values.weights
    # Outside the other axes, the first pass would have seen nothing but cval. (Factors on a device come with
    # cval 0.)
    outside: complex = 0
    if problem.is_extremum:
        outside = values.cval
    elif not isinstance(factor, int):
        with np.errstate(all="ignore"):
            wide = np.result_type(factor, np.float64) if problem.acc_dtype != "int64" else np.int64
            taps, cval = factor[factor != 0].astype(wide), values.cval
            if isinstance(cval, complex) and wide == np.float64:
                # A complex product would let an infinite part spoil the other, such as the weight used.
                outside = complex((taps * cval.real).sum(), (taps * cval.imag).sum())
            else:
                outside = (taps * cval).sum().item()
    return Values((factor,), values.cval), values._replace(weights=tuple(others), cval=outside)
