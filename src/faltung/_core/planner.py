"""Collects bids for a problem and ranks them by modelled cost. It times nothing, so its choice repeats."""

from functools import lru_cache, partial

from faltung._core import axis_by_axis, pool_after
from faltung._core.method import Bid, Device
from faltung._core.problem import Problem

# Methods that work on any device, by handing smaller problems back to the planner.
COMPOSITES = (axis_by_axis.bids, pool_after.bids)


@lru_cache(maxsize=1024)
def solve(device: Device, problem: Problem) -> tuple[Bid, ...]:
    """The cheapest bid of each family that has one, cheapest first."""
    bids = list(device.bids(problem))
    for composite in COMPOSITES:
        bids.extend(composite(problem, device, partial(solve, device)))
    cheapest: dict[str, Bid] = {}
    for bid in sorted(bids, key=lambda bid: bid.seconds):
        cheapest.setdefault(bid.family, bid)
    return tuple(cheapest.values())
