"""Separable filters in one pass over memory: see `cuda/separable.cuh` and `cuda/separable_volume.cuh`."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from faltung._core.axis import round_up
from faltung._core.method import Bid, Program
from faltung._core.problem import Problem, Values
from faltung._gpu import cost, marching
from faltung._gpu.card import Card
from faltung._gpu.frame import Frame, frames
from faltung._gpu.launch import LaunchConfig, offer
from faltung._gpu.source import Kernel
from faltung._gpu.tile import (
    VECTOR_BYTES,
    OpCounts,
    Shape,
    Tile,
    chunk_of,
    threads_for,
    travels_by_value,
    weight_size,
)

# Each factor is one chain of float32 additions, and their errors add up.
MOST_TAPS = 132

# A compile takes longer than ten thousand calls that are this small and quick. So those have their factors
# filled up with zeros to one of a few lengths, unless they are so short that there are few anyway.
_MOST_PADDED_SUMS, _MOST_PADDED_SECONDS = 1 << 23, 8e-5
_PADDED_TAPS = 24, 48, 80
_MOST_UNPADDED_TAPS = 5


def bids(problem: Problem, card: Card) -> Iterator[Bid]:
    if not problem.separable:
        return
    yield from _padded_bids(problem, card)
    if sum(axis.taps for axis in problem.axes if axis.taps > 1) <= MOST_TAPS:
        found = [launch for frame in frames(problem) for launch in _launches(frame, card)]
        yield from offer(problem, [each for each in found if each], card, "separable")


def _padded_bids(problem: Problem, card: Card) -> list[Bid]:
    filtered, chunk = [axis for axis in problem.axes if axis.taps > 1], chunk_of(problem)
    is_plain = len(filtered) == 2 and all(axis.stride == axis.dilation == 1 for axis in filtered)
    is_known = not problem.device_weights and problem.finite_weights
    if not (is_plain and is_known and problem.sums <= _MOST_PADDED_SUMS):
        return []
    # Zeros in front start every window on a whole chunk.
    leads = [-axis.left % chunk for axis in filtered]
    needed = max(lead + axis.taps for lead, axis in zip(leads, filtered, strict=True))
    if needed > _PADDED_TAPS[-1] or max(axis.taps for axis in filtered) <= _MOST_UNPADDED_TAPS:
        return []
    taps = next(each for each in _PADDED_TAPS if each >= needed)
    axes = [a._replace(taps=taps, left=a.left + -a.left % chunk) if a.taps > 1 else a for a in problem.axes]
    padded = problem._replace(axes=tuple(axes))
    planes = [frame for frame in frames(padded) if frame.depth.taps == frame.depth.pool == 1]
    found = [launch for frame in planes for launch in _launches(frame, card, pads_factors=True)]

    def bind(bid: Bid, values: Values) -> Program:
        factors = zip(values.weights, leads, filtered, strict=True)
        weights = [np.pad(factor, (lead, taps - lead - axis.taps)) for factor, lead, axis in factors]
        return bid.bind(values._replace(weights=tuple(weights)))

    return [
        bid._replace(name="padded_separable", bind=partial(bind, bid), is_unrivalled=True)
        for bid in offer(padded, [each for each in found if each], card, "separable")
        if bid.seconds <= _MOST_PADDED_SECONDS
    ]


def _launches(frame: Frame, card: Card, pads_factors: bool = False) -> Iterator[LaunchConfig | None]:
    if frame.depth.taps == frame.depth.pool == 1:
        chunk = chunk_of(frame.problem)
        halo = frame.columns.extent * frame.channels
        # The widest tile has the fewest rows, and pays only under a halo that fills much of the next.
        for across in (8, 16, 32, 64, 128) if 3 * halo > 64 * chunk else (8, 16, 32, 64):
            down = threads_for(frame.rows.sums, 8, frame.rows.extent / 2, frame.rows.pool, 256 // across)
            yield plane_launch(
                frame, Shape(across, max(down, cost.WARP // across), 8, chunk), card, pads_factors
            )
    elif marching.can_march(frame):
        for rows_per_thread in (2, 1):
            if rows_per_thread * frame.depth.taps <= marching.MOST_PENDING:
                for across in (8, 32):
                    yield volume_launch(frame, marching.fitted(frame, rows_per_thread, across, 256), card)


def factor_weights(frame: Frame) -> int:
    per_vector = VECTOR_BYTES // weight_size(frame.problem)
    return sum(round_up(axis.taps, per_vector) for axis in (frame.depth, frame.rows, frame.columns))


def plane_launch(frame: Frame, shape: Shape, card: Card, pads_factors: bool) -> LaunchConfig | None:
    problem, rows, columns = frame.problem, frame.rows.taps, frame.columns.taps
    tile = Tile(frame, shape, rows, columns, narrow=True)
    if not tile.is_possible:
        return None
    weights = factor_weights(frame)
    by_value = travels_by_value(problem, weights)
    config = {
        **tile.config(by_value, 48 + 8 * tile.chunk + 48 * (not by_value or pads_factors)),
        "pads_factors": pads_factors,
        "has_wary_run": True,
        "depth_taps": 1,
        "row_taps": rows,
        "column_taps": columns,
    }
    shared_bytes = max(tile.patch_bytes, tile.store_buffer_bytes) + tile.staged_bytes(weights, by_value)
    slots = cost.slots_per_tap(problem, card.limits)
    between = OpCounts(shape.rows_per_thread, shape.threads * shape.rows_per_thread * VECTOR_BYTES)
    passes = (
        tile.staging(),
        tile.stencil(rows, 1, slots),
        between,
        tile.stencil(1, columns, slots),
        tile.finishing(),
    )
    return LaunchConfig(
        frame,
        Kernel("separable", config, (shape.threads,), shared_bytes),
        frame.tiling(1, tile.rows, tile.columns),
        OpCounts.total(*((1, counts) for counts in passes)),
        registers=32 + 4 * shape.rows_per_thread,
        waits=1,
        summary=f"both factors fused, tiles of {tile.rows}x{tile.columns}",
    )


def volume_launch(frame: Frame, shape: Shape, card: Card) -> LaunchConfig | None:
    problem, rows, columns = frame.problem, frame.rows.taps, frame.columns.taps
    tile = Tile(frame, shape, rows, columns)
    if not tile.is_possible:
        return None
    weights = factor_weights(frame)
    by_value = travels_by_value(problem, weights)
    strip_bytes = tile.patch_rows * shape.threads_across * VECTOR_BYTES
    slots = cost.slots_per_tap(problem, card.limits)
    step = OpCounts.total(
        (-(-tile.patch_rows // shape.threads_down), tile.stencil(1, columns, slots, rows=1)),
        (1, tile.stencil(rows, 1, slots)),
        (1, OpCounts(shape.sums_per_thread * frame.depth.taps * slots, strip_bytes)),
    )
    own_bytes = strip_bytes + tile.staged_bytes(weights, by_value)
    return marching.launch("separable_volume", tile, tile.config(by_value), own_bytes, step, card)
