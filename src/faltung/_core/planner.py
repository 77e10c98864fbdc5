"""Collects bids for a problem and ranks them by modelled cost. It times nothing, so its choice repeats."""

from dataclasses import dataclass
from functools import lru_cache, partial
from math import inf

from faltung._core import (
    axis_by_axis,
    box_as_stage,
    by_phase,
    gradient_by_correlation,
    long_extremum,
    pool_after,
)
from faltung._core.method import Bid, Device
from faltung._core.problem import AnyProblem, Problem, Upsampling, WeightGradient

# Methods that work on any device, by handing smaller problems back to the planner.
_COMPOSITES = (axis_by_axis.bids, box_as_stage.bids, pool_after.bids)
_UPSAMPLING_COMPOSITES = (axis_by_axis.bids, by_phase.bids, pool_after.bids)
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
    """Every bid, cheapest first. If `hasty`, an unrivalled one comes alone."""
    if isinstance(problem, WeightGradient) and problem.correlation.upsamples:
        return list(by_phase.gradient_bids(problem, partial(solve, device)))
    if isinstance(problem, Problem) and problem.reduction != "add":
        return sorted(_extremum_bids(device, problem), key=lambda bid: bid.seconds)
    found, upsampling = (
        [],
        Upsampling(problem) if isinstance(problem, Problem) and problem.upsamples else None,
    )
    for bid in device.bids(upsampling or problem, shortlist):
        if hasty and bid.is_unrivalled:
            return [_or_box(bid, device, problem)]
        found.append(bid)
    if isinstance(problem, Problem) and not problem.is_fused:
        for composite in _UPSAMPLING_COMPOSITES if upsampling else _COMPOSITES:
            found.extend(composite(problem, device, partial(solve, device)))
    if isinstance(problem, WeightGradient):
        found.extend(gradient_by_correlation.bids(problem, partial(solve, device)))
    return sorted(found, key=lambda bid: bid.seconds)


def _or_box(unrivalled: Bid, device: Device, problem: AnyProblem) -> Bid:
    """Box sums are quick to ask, and may beat a long call under even a few equal weights."""
    if not isinstance(problem, Problem) or problem.is_fused or problem.upsamples:
        return unrivalled
    is_long = unrivalled.seconds > _WORTH_A_BOX_SECONDS
    rivals = box_as_stage.bids(problem, device, partial(solve, device)) if is_long else ()
    return min([unrivalled, *rivals], key=lambda bid: bid.seconds)._replace(is_unrivalled=True)


def _extremum_bids(device: Device, problem: Problem) -> list[Bid]:
    """Devices take extrema only as stages."""
    if problem.is_fused:
        return []
    arguments = problem, device, partial(solve, device)
    found = [*box_as_stage.bids(*arguments), *axis_by_axis.bids(*arguments)]
    best = min((bid.seconds for bid in found), default=inf)
    return found + [bid for bid in long_extremum.bids(*arguments) if bid.seconds * _WORTH_THE_MEMORY < best]


@lru_cache(maxsize=1024)
def solve(device: Device, problem: AnyProblem, hasty: bool = False) -> tuple[Bid, ...]:
    """The cheapest bid of each family that has one, cheapest first."""
    cheapest: dict[str, Bid] = {}
    for bid in bids(device, problem, shortlist=True, hasty=hasty):
        cheapest.setdefault(bid.family, bid)
    return tuple(cheapest.values())
