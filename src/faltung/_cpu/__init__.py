"""The CPU back end: routines compiled by LLVM for this machine's vectors, run on threads."""

from collections.abc import Callable, Iterator
from typing import Any

from faltung._core.method import Bid, Device
from faltung._core.problem import AnyProblem, Elementwise, Problem, WeightGradient
from faltung._cpu import bank, device_weights, direct, dot_products, elementwise, fft, weight_gradient

METHODS: dict[type, list[Callable[[Any], Iterator[Bid]]]] = {
    Problem: [direct.bids, bank.bids, dot_products.bids, fft.bids],
    WeightGradient: [weight_gradient.bids],
    Elementwise: [elementwise.bids],
}


class _Cpu:
    name = "cpu"
    slab_bytes = 8 << 20  # an intermediate of this size is read back from the last-level cache

    def bids(self, problem: AnyProblem, shortlist: bool = False) -> Iterator[Bid]:
        if isinstance(problem, Problem) and problem.device_weights:
            return device_weights.bids(problem, self.bids)
        return (bid for method in METHODS.get(type(problem), ()) for bid in method(problem))


_CPU = _Cpu()


def device() -> Device:
    return _CPU
