"""The maximum or minimum of floats over a small box of a volume: see `cuda/volume_extremum.cuh`."""

from faltung._core.method import Bid
from faltung._core.problem import Extremum
from faltung._gpu import cost, marching
from faltung._gpu.card import Card
from faltung._gpu.frame import Frame, frames
from faltung._gpu.launch import LaunchConfig, offer
from faltung._gpu.tile import OpCounts, Tile

# A larger box goes by `box.py`, whose kernels serve many sizes.
_MOST_TAPS = 5
# Issue slots for one comparison.
_SLOTS = {"float32": 2, "float64": 8}


def bids(extremum: Extremum, card: Card) -> list[Bid]:
    problem = extremum.window
    keeps_its_type = problem.x_dtype == problem.acc_dtype == problem.out_dtype
    is_small = max(axis.taps for axis in problem.axes) <= _MOST_TAPS
    if problem.is_fused or not (keeps_its_type and problem.acc_dtype in _SLOTS and is_small):
        return []
    found = (_launch(frame, card) for frame in frames(problem) if marching.can_march(frame))
    return offer(problem, [each for each in found if each], card, "direct")


def _launch(frame: Frame, card: Card) -> LaunchConfig | None:
    shape = marching.fitted(frame, 2, cost.WARP, 256)
    tile = Tile(frame, shape, frame.rows.taps, frame.columns.taps)
    if not tile.is_possible:
        return None
    config = {
        **tile.config(by_value=False, registers=128),
        "is_maximum": frame.problem.reduction == "maximum",
    }
    rows = shape.rows_per_thread + frame.rows.taps - 1
    comparisons = rows * shape.columns_per_thread * (frame.columns.taps - 1)
    comparisons += shape.sums_per_thread * (frame.rows.taps + frame.depth.taps - 2)
    reading = tile.stencil(frame.rows.taps, frame.columns.taps, slots_per_tap=0)
    step = OpCounts.total((1, reading), (_SLOTS[frame.problem.acc_dtype], OpCounts(comparisons, 0)))
    return marching.launch("volume_extremum", tile, config, 0, step, card)
