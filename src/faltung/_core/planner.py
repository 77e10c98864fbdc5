"""Collects bids for a problem and ranks them by modelled cost. It times nothing, so its choice repeats."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache, partial
from math import inf

from faltung._core import (
    axis_by_axis,
    box_as_stage,
    by_phase,
    gradient_by_correlation,
    gradient_by_phase,
    long_extremum,
    pool_after,
)
from faltung._core.method import Bid, Device, Solve
from faltung._core.problem import AnyProblem, Extremum, Problem, Upsampling, WeightGradient

# Methods that work on any device, by handing smaller problems back to the planner.
_COMPOSITES = (box_as_stage.bids, axis_by_axis.bids, pool_after.bids)
_UPSAMPLING_COMPOSITES = (axis_by_axis.bids, by_phase.bids, pool_after.bids)
# A call that takes longer than this is worth asking box sums about, even after an unrivalled bid.
_WORTH_A_BOX_SECONDS = 3e-4
# A method whose buffers grow with the array has to be so many times as quick as any other.
_WORTH_THE_MEMORY = 2


@dataclass(frozen=True)
class BidName:
    """As the `method` of a call, forces the cheapest bid of this name or under it. For tests and sweeps."""

    name: str

    def covers(self, bid: Bid) -> bool:
        return f"{bid.name}.".startswith(f"{self.name}.")


def bids(device: Device, problem: AnyProblem, shortlist: bool = False, hasty: bool = False) -> list[Bid]:
    """Every bid, cheapest first. If `hasty`, the search ends at an unrivalled bid, and gives only one."""
    found = []
    for bid in _own_bids(device, problem, shortlist):
        if hasty and bid.is_unrivalled:
            return [_or_box(bid, device, problem)]
        found.append(bid)
    for bid in _composite_bids(device, problem, hasty and device.hurries_parts):
        found.append(bid)
        if hasty and bid.is_unrivalled:
            return [_settled(found)]
    return sorted(found, key=lambda bid: bid.seconds)


def _own_bids(device: Device, problem: AnyProblem, shortlist: bool) -> Iterable[Bid]:
    """Devices take a weight gradient with `up` only phase by phase."""
    match problem:
        case WeightGradient(correlation=Problem(upsamples=True)):
            return ()
        case Problem(is_extremum=True):
            return device.bids(Extremum(problem), shortlist)
        case Problem(upsamples=True):
            return device.bids(Upsampling(problem), shortlist)
    return device.bids(problem, shortlist)


def _composite_bids(device: Device, problem: AnyProblem, hasty: bool) -> Iterable[Bid]:
    solve_here = partial(solve, device)
    if isinstance(problem, WeightGradient):
        composite = gradient_by_phase.bids if problem.correlation.upsamples else gradient_by_correlation.bids
        return composite(problem, solve_here)
    if not isinstance(problem, Problem) or problem.is_fused:
        return ()
    if problem.is_extremum:
        return _extremum_bids(problem, device, solve_here)
    if problem.upsamples:
        return (bid for each in _UPSAMPLING_COMPOSITES for bid in each(problem, device, solve_here))
    return (bid for each in _COMPOSITES for bid in each(problem, device, partial(solve_here, hasty=hasty)))


def _extremum_bids(problem: Problem, device: Device, solve: Solve) -> list[Bid]:
    arguments = problem, device, solve
    found = [*box_as_stage.bids(*arguments), *axis_by_axis.bids(*arguments)]
    best = min((bid.seconds for bid in found), default=inf)
    return found + [bid for bid in long_extremum.bids(*arguments) if bid.seconds * _WORTH_THE_MEMORY < best]


def _or_box(unrivalled: Bid, device: Device, problem: AnyProblem) -> Bid:
    """Box sums are quick to plan, and on a large array they may win under even a few equal weights."""
    if not isinstance(problem, Problem) or problem.is_fused or problem.upsamples:
        return unrivalled
    is_long = unrivalled.seconds > _WORTH_A_BOX_SECONDS
    rivals = box_as_stage.bids(problem, device, partial(solve, device)) if is_long else ()
    return _settled([unrivalled, *rivals])


def _settled(found: Iterable[Bid]) -> Bid:
    return min(found, key=lambda bid: bid.seconds)._replace(is_unrivalled=True)


@lru_cache(maxsize=1024)
def solve(device: Device, problem: AnyProblem, hasty: bool = False) -> tuple[Bid, ...]:
    """The cheapest bid of each family that has one, cheapest first."""
    cheapest: dict[str, Bid] = {}
    for bid in bids(device, problem, shortlist=True, hasty=hasty):
        cheapest.setdefault(bid.family, bid)
    return tuple(cheapest.values())
