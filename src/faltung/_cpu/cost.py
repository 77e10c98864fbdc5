"""What a tiling costs. The constants are nanoseconds on two Zen 3 cores, fitted over random problems."""

from math import prod

from faltung._core.dtypes import ITEMSIZE, is_integer
from faltung._cpu.sums import BLOCK_ROWS
from faltung._cpu.tiling import Sweep, Tiling

_CALL = 2000.0
_BYTE_MOVED = 0.03  # to or from memory
_PLANE = 10.0
# Loading and storing:
_ROW = 5.0
_RUN_OF_MEMORY = 20.0  # a stretch of x or out that does not continue the one before
_VECTOR_COPIED = 0.25
_VECTOR_CONVERTED = 0.5
_ELEMENT_GATHERED = 0.25
_ELEMENT_ALONE = 0.5
# Summing, for each vector of a block:
_SUM = 0.2
_TAP = 0.08
_COLUMN = 0.06
_INTEGER_TAP = 0.4
# A narrow block waits on its few sums, and takes as long as this many vectors would.
_LEAST_VECTORS = 8


def seconds(tiling: Tiling) -> float:
    problem = tiling.problem
    tiles = prod(side.axis.sums / side.sums for side in tiling.sides)
    tile = _load(tiling) + sum(_sum(tiling, sweep) for sweep in tiling.sweeps) + _store(tiling)
    moved = problem.samples * ITEMSIZE[problem.x_type] + problem.outputs * ITEMSIZE[problem.out_type]
    return (_CALL + tiles * tile + moved * _BYTE_MOVED) * 1e-9


def _row(tiling: Tiling, positions: int, is_packed: bool, is_converted: bool) -> float:
    vectors = positions * tiling.position_bytes / tiling.vector_bytes
    gathered = 0 if is_packed else positions * tiling.channels.outputs
    return (
        _ROW
        + vectors * (_VECTOR_CONVERTED if is_converted else _VECTOR_COPIED)
        + gathered * _ELEMENT_GATHERED
    )


def _load(tiling: Tiling) -> float:
    *outer, down, across = tiling.sides
    problem, axis, channels = tiling.problem, across.axis, tiling.channels.outputs
    planes = prod(side.positions for side in outer) * across.strands
    runs = planes * down.positions * _RUN_OF_MEMORY * (across.sums < axis.sums)
    if tiling.reads_in_place and all(side.is_mostly_inside for side in tiling.sides):
        return runs
    positions = across.sums + across.reach
    is_short = positions * tiling.position_bytes < tiling.vector_bytes
    is_scalar = is_short or (channels > 1 and not tiling.reads_packed)
    alone = positions if is_scalar else across.overhang / axis.stride * across.sums / axis.sums
    row = _row(tiling, positions, tiling.reads_packed, problem.x_type != problem.sum_type or tiling.turns)
    return runs + planes * (_PLANE + down.positions * (row + alone * channels * _ELEMENT_ALONE))


def _store(tiling: Tiling) -> float:
    *outer, down, across = tiling.sides
    if tiling.writes_in_place and all(side.sums >= side.least for side in tiling.sides):
        return 0
    problem = tiling.problem
    row = _row(
        tiling, across.sums, tiling.writes_packed, problem.out_type != problem.sum_type or problem.pool > 1
    )
    return prod(side.sums for side in outer) * (_PLANE + down.sums * row)


def _sum(tiling: Tiling, sweep: Sweep) -> float:
    block = sweep.block
    *counts, width = (
        side.positions if i in sweep.later else side.sums for i, side in enumerate(tiling.sides)
    )
    rows = counts.pop(sweep.down)
    blocks_down = rows if block.fold else -(-rows // BLOCK_ROWS)
    wide, rest = divmod(width * tiling.position_bytes, block.wide_bytes)
    in_wide = BLOCK_ROWS * len(block.offsets(block.wide_bytes))
    in_rest = -(-rest // block.narrow_bytes) * _LEAST_VECTORS
    vectors = wide * in_wide + (
        min(in_rest, in_wide) if wide or block.narrow_bytes == block.wide_bytes else in_rest
    )

    taps = prod(tiling.axes[index].taps for index in sweep.axes) * (2 if tiling.turns else 1)
    along, period = tiling.period(sweep)
    columns = taps * min(1, period / tiling.axes[along].taps) if period else taps
    per_vector = _SUM + taps * (_INTEGER_TAP if is_integer(tiling.lane_type) else _TAP) + columns * _COLUMN
    return prod(counts) * (_PLANE + blocks_down * vectors * per_vector)
