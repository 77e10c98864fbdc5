"""Weights that are given by their address, and may differ at each run, as they may on a GPU.

The CPU's methods make tables of their weights when they are bound, so here every run binds one again.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial

import numpy as np

from faltung._core.axis import weight_shape, with_packed_weights
from faltung._core.dtypes import is_complex, real_of
from faltung._core.method import Addresses, Bid, Context, Program
from faltung._core.problem import Problem, Values
from faltung._cpu.views import numbers, view

_SECONDS_PER_BINDING = 100e-6
# To pack a weight and put it in a table. An FFT's own bid counts its spectra.
_SECONDS_PER_WEIGHT = {"direct": 2e-9, "fft": 0.5e-9}


def bids(problem: Problem, host_bids: Callable[[Problem], Iterable[Bid]]) -> Iterator[Bid]:
    packed = _packed(problem)

    @cache
    def for_non_finite() -> Bid:
        return min(host_bids(packed._replace(finite_weights=False)), key=lambda bid: bid.seconds)

    def bind(bid: Bid, values: Values) -> Program:
        (address,) = values.weights
        assert isinstance(address, int)
        where = view(address, problem.weight_dtype, *_layout(problem))

        def run(arrays: Addresses, context: Context) -> None:
            weights = np.ascontiguousarray(numbers(where), packed.weight_dtype).ravel()
            with np.errstate(all="ignore"):
                is_finite = bid.family != "fft" or np.isfinite(np.einsum("i->", weights))
            program = (bid if is_finite else for_non_finite()).bind(values._replace(weights=(weights,)))
            program(arrays, context)

        return run

    for bid in host_bids(packed):
        binding = _SECONDS_PER_BINDING + problem.kernels * problem.taps * _SECONDS_PER_WEIGHT[bid.family]
        yield bid._replace(seconds=bid.seconds + binding, bind=partial(bind, bid))


def _layout(problem: Problem) -> tuple[list[int], list[int]]:
    """The weights' shape and steps: kernels, then taps."""
    axes = problem.axes
    return weight_shape(axes), [axis.kernel_step for axis in axes] + [axis.tap_step for axis in axes]


def _packed(problem: Problem) -> Problem:
    dtype = problem.acc_dtype if is_complex(problem.weight_dtype) else real_of(problem.acc_dtype)
    return problem._replace(axes=with_packed_weights(problem.axes), weight_dtype=dtype, device_weights=False)
