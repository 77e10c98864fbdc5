"""What a tiling costs, in seconds on two cores of a 3 GHz processor."""

from math import prod

from faltung._core.dtypes import ITEMSIZE, is_integer
from faltung._cpu.sums import BLOCK_ROWS
from faltung._cpu.tiling import Sweep, Tiling

_CYCLES_PER_SECOND = 5e9
_SECONDS_PER_CALL = 2e-6
_CYCLES_PER_BYTE = 0.25
_CYCLES_PER_ROW = 40
_CYCLES_PER_GATHERED = 1.5


def seconds(tiling: Tiling) -> float:
    problem = tiling.problem
    tiles = prod(axis.sums / sums for axis, sums in zip(tiling.axes, tiling.tile, strict=True))
    per_tile = (
        _load(tiling) + sum(_sum(tiling, number) for number in range(len(tiling.sweeps))) + _store(tiling)
    )
    moved = problem.samples * ITEMSIZE[problem.x_type] + problem.outputs * ITEMSIZE[problem.out_type]
    return _SECONDS_PER_CALL + (tiles * per_tile + moved * _CYCLES_PER_BYTE) / _CYCLES_PER_SECOND


def _row(tiling: Tiling, positions: int, is_packed: bool) -> float:
    if is_packed:
        return _CYCLES_PER_ROW + positions * tiling.position_bytes / tiling.vector_bytes
    return _CYCLES_PER_ROW + positions * tiling.channels.outputs * _CYCLES_PER_GATHERED


def _load(tiling: Tiling) -> float:
    across, strands = tiling.axes[-1], tiling.strands[-1]
    rows = prod(sums + tiling.halo(index) for index, sums in enumerate(tiling.tile[:-1])) * strands.number
    is_packed = across.x_step * across.stride == tiling.channels.outputs
    return rows * _row(tiling, tiling.tile[-1] + strands.reach, is_packed)


def _store(tiling: Tiling) -> float:
    is_packed = tiling.axes[-1].out_step == tiling.channels.outputs
    return 0 if tiling.writes_in_place else prod(tiling.tile[:-1]) * _row(tiling, tiling.tile[-1], is_packed)


def _sum(tiling: Tiling, number: int) -> float:
    sweep = tiling.sweeps[number]
    later = {index for each in tiling.sweeps[number + 1 :] for index in each.axes}
    sides = [sums + tiling.halo(index) * (index in later) for index, sums in enumerate(tiling.tile)]
    narrow = tiling.vector_bytes * (BLOCK_ROWS if sweep.folded else 1)
    wide, rest = divmod(-(-sides.pop() * tiling.position_bytes // narrow), 3)
    if not sweep.folded:
        sides[sweep.down] = -(-sides[sweep.down] // BLOCK_ROWS)
    taps = prod(tiling.axes[index].taps for index in sweep.axes) * (2 if tiling.turns else 1)
    per_tap = (6 + 5 / _height(tiling, sweep)) * (6 if is_integer(tiling.lane_type) else 1)
    return prod(sides) * (wide + rest * 2 / 3) * (20 + taps * per_tap)


def _height(tiling: Tiling, sweep: Sweep) -> float:
    """The mean number of taps in a column."""
    index = tiling.across if sweep.folded else sweep.down
    axis, strands = tiling.axes[index], tiling.strands[index]
    if index not in sweep.axes or not strands.reach:
        return 1
    row = tiling.vector_bytes if sweep.folded else 1
    tap = axis.dilation // strands.spacing * (tiling.position_bytes if sweep.folded else 1)
    return 1 if row % tap else max(1, axis.taps / strands.number / (row // tap))
