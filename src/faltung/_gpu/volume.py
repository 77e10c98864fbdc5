"""Direct correlation of a volume with a small kernel, reading each plane once: see `cuda/volume.cuh`."""

from collections.abc import Iterator

from faltung._core.method import Bid
from faltung._core.problem import Problem
from faltung._gpu import cost, marching
from faltung._gpu.card import Card
from faltung._gpu.frame import Frame, frames
from faltung._gpu.launch import LaunchConfig, offer
from faltung._gpu.tile import OpCounts, Shape, Tile, travels_by_value

# The longest chain of float32 additions that is accurate enough, and the most unrolled multiply-adds.
_LONGEST_CHAIN = 125
_MOST_PRODUCTS = 3000


def bids(problem: Problem, card: Card) -> list[Bid]:
    if problem.separable:
        return []
    found = (launch(frame, shape, card) for frame in frames(problem) for shape in _shapes(frame))
    return offer(problem, [each for each in found if each], card, "direct")


def _shapes(frame: Frame) -> Iterator[Shape]:
    depth = frame.depth.taps
    if not marching.can_march(frame) or frame.problem.taps // depth + depth > _LONGEST_CHAIN:
        return
    for rows_per_thread in (2, 1):
        shape = marching.fitted(frame, rows_per_thread, cost.WARP, 128 if frame.rows.taps <= 5 else 256)
        products = shape.sums_per_thread * frame.problem.taps * cost.parts_per_tap(frame.problem)
        if products <= _MOST_PRODUCTS and rows_per_thread * depth <= marching.MOST_PENDING:
            yield shape


def launch(frame: Frame, shape: Shape, card: Card) -> LaunchConfig | None:
    problem = frame.problem
    tile = Tile(frame, shape, frame.rows.taps, frame.columns.taps)
    if not tile.is_possible:
        return None
    by_value = travels_by_value(problem, problem.taps)
    apart = problem.taps > _LONGEST_CHAIN
    lean = not apart and shape.rows_per_thread * frame.depth.taps <= 10
    config = {**tile.config(by_value, registers=112 if lean else 255), "sums_planes_apart": apart}
    slots = cost.slots_per_tap(problem, card.limits) * frame.depth.taps
    step = OpCounts.total(
        (1, tile.stencil(frame.rows.taps, frame.columns.taps, slots)), (1, OpCounts(problem.taps / 4, 0))
    )
    return marching.launch("volume", tile, config, tile.staged_bytes(problem.taps, by_value), step, card)
