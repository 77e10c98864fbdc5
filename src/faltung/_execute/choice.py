"""The choice of problem and method, cached by structure. New values of the same traits skip the planner."""

from functools import lru_cache
from typing import NamedTuple

from faltung._core import planner
from faltung._core.method import Bid, Device
from faltung._core.problem import Problem
from faltung._execute.lowering import Structure, problems

_NEEDS = {
    "separable": "a Separable, or one kernel on the host that is an outer product",
    "fft": "at most three filtered axes, and a stride, pool and weights that one transform can hold",
}


class Choice(NamedTuple):
    device: Device
    structure: Structure
    problem: Problem
    ranking: tuple[Bid, ...]  # the winner, then the best bid of each other family

    def every_bid(self) -> list[Bid]:
        return [bid for problem in problems(self.structure) for bid in planner.bids(self.device, problem)]


@lru_cache(maxsize=1024)
def choose(device: Device, structure: Structure) -> Choice:
    forms, method = list(problems(structure)), structure.spec.method
    if isinstance(method, planner.BidName):
        offers = [(bid, form) for form in forms for bid in planner.bids(device, form) if method.covers(bid)]
        family = "auto"
    else:
        offers = [(bid, form) for form in forms for bid in planner.solve(device, form)]
        # Weights along a single axis are their own factor.
        is_line = sum(axis.taps > 1 for axis in forms[0].axes) < 2
        family = "direct" if method == "separable" and is_line else method
    offers.sort(key=lambda offer: offer[0].seconds)
    for winner, problem in offers:
        if family in ("auto", winner.family):
            return Choice(device, structure, problem, (winner, *(b for b, _ in offers if b is not winner)))
    needs = _NEEDS.get(family, "the name of a bid")
    raise ValueError(f'method is "{method}", which cannot do this job; it takes {needs}')
