"""What a tiling costs. The constants are nanoseconds on two Zen 3 cores, fitted over random problems."""

from math import ceil, prod

from faltung._core.dtypes import ITEMSIZE, is_integer
from faltung._core.problem import Problem
from faltung._core.stage import Stage
from faltung._cpu.sums import BLOCK_ROWS, Block
from faltung._cpu.tiling import Sweep, Tiling

CALL = 2000.0
WAKING = 40000.0  # a second thread
_PLANE = 17.0

_BYTE_MOVED = 0.012
_BYTE_UNCACHED = 0.016  # beyond the last cache, where a result's pages are fresh too
_LAST_CACHE_BYTES = 16 << 20
_CACHED_BUFFER_BYTES = 2 << 20  # each sweep moves the rest of a tile through memory

# Loading and storing:
_ROW = 2.3
_RUN_OF_MEMORY = 9.0  # a stretch of x that does not continue the one before
_VECTOR_COPIED = 0.8
_VECTOR_POOLED = 1.4
_ELEMENT_GATHERED = 0.15
_ELEMENT_ALONE = 0.4

# Summing, for each vector of a block:
_SUM = 0.19
_TAP = 0.086
_INTEGER_TAP = 0.38
_COLUMN = 0.08
_LEAST_VECTORS = 8  # a narrow block waits on its few sums, and takes as long as this many would

# The least that another method costs, and for each byte of results.
_OTHER_CALL = 8000.0
_OTHER_BYTE = 0.27
# Planning a stage in other ways takes milliseconds for each filter, which hardly shows in a longer call.
_LONG_CALL = 2e6


def seconds(tiling: Tiling) -> float:
    problem = tiling.problem
    tiles, tile = [dim.axis.sums / dim.sums for dim in tiling.dims], _tile(tiling)
    shared = prod(tiles) * tile + through_memory(problem)
    # While the second core wakes, or has no tile, the first works at half the rate.
    alone = min(shared, WAKING + prod(map(ceil, tiles)) % 2 * tile)
    return (CALL + shared + alone) * 1e-9


def in_cache(tiling: Tiling) -> float:
    """Nanoseconds for a problem that is a small part of another's work."""
    return prod(dim.axis.sums / dim.sums for dim in tiling.dims) * _tile(tiling)


def _tile(tiling: Tiling) -> float:
    summing = sum(_sum(tiling, sweep) for sweep in tiling.sweeps)
    spilled = max(0, tiling.buffer_bytes - _CACHED_BUFFER_BYTES) * len(tiling.sweeps) * _BYTE_MOVED
    return _load(tiling) + summing + _store(tiling) + spilled


def is_unrivalled(problem: Problem, seconds: float) -> bool:
    """Whether that is less than any FFT would cost, and too little for two passes to gain much."""
    least = _OTHER_CALL + problem.outputs * ITEMSIZE[problem.acc_dtype] * _OTHER_BYTE
    return seconds * 1e9 < least and not any(axis.is_bank for axis in problem.axes)


def is_unrivalled_stage(stage: Stage, seconds: float) -> bool:
    """Whether that is too little for its filters to gain much apart, or in several passes."""
    # Boxes of several sizes can have their box sums only apart.
    if stage.has_extrema or (any(own.is_box for own in stage.sums) and not stage.is_boxes):
        return False
    each = WAKING + stage.size * ITEMSIZE[stage.acc_dtype] * _OTHER_BYTE
    return seconds * 1e9 < min(len(stage.sums) * each, _LONG_CALL)


def moving(size: int) -> float:
    """Nanoseconds to read or write so many bytes of memory."""
    return size * _BYTE_MOVED + max(0, size - _LAST_CACHE_BYTES) * _BYTE_UNCACHED


def through_memory(problem: Problem) -> float:
    """A slab of a larger problem reads only a part of x, but finds that cached no more than the whole."""
    read = prod(min(axis.length, axis.span(axis.sums)) for axis in problem.axes if axis.x_step)
    size, written = ITEMSIZE[problem.x_dtype], problem.outputs * ITEMSIZE[problem.out_dtype]
    whole = problem.samples * size + written
    return moving(whole) * (read * size + written) / whole


def _row(tiling: Tiling, positions: int, is_packed: bool) -> float:
    gathered = 0 if is_packed else positions * tiling.channels.outputs
    return _ROW + _vectors(tiling, positions) * _VECTOR_COPIED + gathered * _ELEMENT_GATHERED


def _vectors(tiling: Tiling, positions: int) -> int:
    return ceil(positions * tiling.position_bytes / tiling.vector_bytes)


def _load(tiling: Tiling) -> float:
    *outer, down, across = tiling.dims
    axis, channels = across.axis, tiling.channels.outputs
    planes = prod(dim.positions for dim in outer) * across.components
    runs = planes * down.positions * _RUN_OF_MEMORY * (across.sums < axis.sums)
    if tiling.reads_in_place and all(dim.is_mostly_inside for dim in tiling.dims):
        return runs
    positions = across.sums + across.halo
    is_short = axis.length // axis.stride * tiling.position_bytes < tiling.vector_bytes
    has_no_vectors = is_short or (channels > 1 and not tiling.reads_packed)
    alone = positions if has_no_vectors else axis.overhang / axis.stride * across.sums / axis.sums
    row = _row(tiling, positions, tiling.reads_packed or has_no_vectors) + alone * channels * _ELEMENT_ALONE
    return runs + planes * (_PLANE + down.positions * row)


def _store(tiling: Tiling) -> float:
    *outer, down, across = tiling.dims
    if tiling.writes_in_place and all(dim.sums >= dim.least for dim in tiling.dims):
        return 0
    pooling = _vectors(tiling, across.sums) * _VECTOR_POOLED * (tiling.problem.pool > 1)
    row = _row(tiling, across.sums // across.axis.pool, tiling.writes_packed) / down.axis.pool + pooling
    return prod(dim.sums for dim in outer) * (_PLANE + down.sums * row)


def _sum(tiling: Tiling, sweep: Sweep) -> float:
    *counts, width = (dim.positions if i in sweep.later else dim.sums for i, dim in enumerate(tiling.dims))
    rows = counts.pop(sweep.down)
    blocks_down = rows if sweep.block.fold else ceil(rows / BLOCK_ROWS)
    taps, (along, period) = tiling.taps(sweep), tiling.period(sweep)
    columns = taps * min(1, period / tiling.axes[along].taps) if period else taps
    per_vector = _SUM + taps * (_INTEGER_TAP if is_integer(tiling.lane_dtype) else _TAP) + columns * _COLUMN
    vectors = blocks_down * _vectors_in_blocks(sweep.block, width * tiling.position_bytes)
    return prod(counts) * (_PLANE + vectors * per_vector)


def _vectors_in_blocks(block: Block, width: int) -> int:
    """What one row of blocks computes to cover `width` bytes."""
    wide, rest = divmod(width, block.wide_bytes)
    in_wide = BLOCK_ROWS * len(block.offsets(block.wide_bytes))
    in_narrow = max(_LEAST_VECTORS, BLOCK_ROWS * block.fold)
    in_rest = ceil(rest / block.narrow_bytes) * in_narrow
    return wide * in_wide + (min(in_rest, in_wide) if wide else in_rest)
