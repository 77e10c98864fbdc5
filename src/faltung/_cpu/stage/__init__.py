"""Stages on the CPU. Each method loads and stores by `rows.py`, and differs in how it sums."""

from collections.abc import Iterator

from faltung._core.method import Bid
from faltung._core.problem import BoxSums
from faltung._core.stage import Stage
from faltung._cpu.stage import boxes, tiles
from faltung._cpu.stage.frame import frames


def bids(stage: Stage) -> Iterator[Bid]:
    for frame in frames(stage):
        yield from tiles.bids(frame)
        yield from boxes.bids(frame)


def box_bids(sums: BoxSums) -> Iterator[Bid]:
    return (bid for frame in frames(sums.stage) for bid in boxes.bids(frame))
