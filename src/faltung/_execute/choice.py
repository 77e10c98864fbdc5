"""The choice of problem and method, cached by structure. New values of the same traits skip the planner."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from faltung._core import planner
from faltung._core.method import Bid, Device
from faltung._core.problem import Problem
from faltung._execute import kept_nan
from faltung._execute.lowering import Structure, problems

_NEEDS = {
    "separable": "a Separable, or one kernel on the host that is an outer product",
    "fft": "at most three filtered axes, and a stride, pool and weights that one transform can hold",
}
# Dense weights cannot beat an unrivalled pass of their factors with so many times the taps.
_TAPS_BEYOND_HOPE = 3


class Choice(NamedTuple):
    device: Device
    structure: Structure
    problem: Problem
    winner: Bid

    @property
    def ranking(self) -> tuple[Bid, ...]:
        """The winner, then the best bid of each other family."""
        offers = _offers(self.device, self.structure, hasty=False)
        return self.winner, *(b for b, form in offers if (b.name, form) != (self.winner.name, self.problem))

    def every_bid(self) -> list[Bid]:
        return [bid for problem in problems(self.structure) for bid in planner.bids(self.device, problem)]


@lru_cache(maxsize=1024)
def choose(device: Device, structure: Structure) -> Choice:
    method = structure.spec.method
    family = "auto" if isinstance(method, planner.BidName) else method
    # Weights along a single axis are their own factor.
    if family == "separable" and sum(window.taps > 1 for window in structure.spec.windows) < 2:
        family = "direct"
    for winner, problem in _offers(device, structure, hasty=method == "auto"):
        if family in ("auto", winner.family):
            return Choice(device, structure, problem, winner)
    needs = _NEEDS.get(family, "the name of a bid")
    raise ValueError(f'method is "{method}", which cannot do this job; it takes {needs}')


def _offers(device: Device, structure: Structure, hasty: bool) -> list[tuple[Bid, Problem]]:
    """Cheapest first. For a new shape, asking every method about every form can take longer than the call."""
    method = structure.spec.method

    def find(problem: Problem) -> Sequence[Bid]:
        if isinstance(method, planner.BidName):
            return [bid for bid in planner.bids(device, problem) if method.covers(bid)]
        return planner.solve(device, problem, hasty)

    offers: list[tuple[Bid, Problem]] = []
    for form in reversed(list(problems(structure))):
        found = kept_nan.bids(device, structure, form, find) if kept_nan.applies(structure) else find(form)
        offers[:0] = [(bid, form) for bid in found]
        is_settled = hasty and found and found[0].is_unrivalled
        if is_settled and form.taps > _TAPS_BEYOND_HOPE * sum(axis.taps for axis in form.axes):
            break
    return sorted(offers, key=lambda offer: offer[0].seconds)
