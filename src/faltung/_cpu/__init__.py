"""The CPU back end: routines compiled by LLVM for this machine's vectors, run on threads."""

from collections.abc import Callable, Iterator
from itertools import chain
from typing import Any

from faltung._core.method import Bid, Device
from faltung._core.problem import AnyProblem, BoxSums, Problem, Upsampling, WeightGradient
from faltung._core.stage import Stage
from faltung._cpu import bank, device_weights, direct, dot_products, fft, polyphase, stage, weight_gradient

METHODS: dict[type, list[Callable[[Any], Iterator[Bid]]]] = {
    Problem: [direct.bids, bank.bids, dot_products.bids, fft.bids],
    Upsampling: [polyphase.bids],
    BoxSums: [stage.box_bids],
    WeightGradient: [weight_gradient.bids],
    Stage: [stage.bids],
}


class _Cpu:
    name = "cpu"
    slab_bytes = 8 << 20  # an intermediate of this size is read back from the last-level cache
    hurries_parts = True

    def bids(self, problem: AnyProblem, shortlist: bool = False) -> Iterator[Bid]:
        if isinstance(problem, Problem) and problem.device_weights:
            return device_weights.bids(problem, self.bids)
        if isinstance(problem, Problem) and problem.is_fused:
            merges_in_place = not problem.merge or problem.out_dtype == problem.epilogue_dtype
            return chain(direct.bids(problem), fft.bids(problem)) if merges_in_place else iter(())
        return (bid for method in METHODS.get(type(problem), ()) for bid in method(problem))


_CPU = _Cpu()


def device() -> Device:
    return _CPU
