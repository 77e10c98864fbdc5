"""Two long factors, in a march down strips of a plane: see `cuda/strips.cuh`."""

from collections.abc import Iterator

from faltung._core.method import Bid
from faltung._core.problem import Problem
from faltung._gpu import cost
from faltung._gpu.card import Card
from faltung._gpu.frame import Frame, frames
from faltung._gpu.launch import LaunchConfig, offer
from faltung._gpu.separable import MOST_TAPS, factor_weights
from faltung._gpu.source import Kernel
from faltung._gpu.tile import VECTOR_BYTES, OpCounts, Shape, Tile, chunk_of, travels_by_value

# A thread's registers for pending sums, and those that it needs besides. Under fewer, tiles do as well.
_FEWEST_PENDING, _MOST_PENDING, _OTHER_REGISTERS = 21, 72, 56
# More would spill, which costs more than they hide.
_MOST_RESIDENT_THREADS = 512
_ROWS_PER_THREAD = 4
_THREADS = 128, 256


def bids(problem: Problem, card: Card) -> list[Bid]:
    if not problem.separable:
        return []
    tiles = [tile for frame in frames(problem) for tile in _tiles(frame)]
    found = [launch for tile in tiles for launch in _launches(tile, card)]
    return offer(problem, found, card, "separable")


def _pending_registers(frame: Frame) -> int:
    return frame.rows.taps * VECTOR_BYTES // 4 // chunk_of(frame.problem)


def _tiles(frame: Frame) -> Iterator[Tile]:
    """Of one band, which has a column for each thread."""
    rows, columns, chunk = frame.rows, frame.columns, chunk_of(frame.problem)
    is_plain = frame.depth.taps == frame.depth.pool == rows.stride == rows.dilation == columns.stride == 1
    pending = _pending_registers(frame)
    fits = _FEWEST_PENDING <= pending <= _MOST_PENDING and rows.taps + columns.taps <= MOST_TAPS
    if not (is_plain and fits and travels_by_value(frame.problem, factor_weights(frame))):
        return
    for threads in _THREADS:
        tile = Tile(frame, Shape(threads // chunk, chunk, _ROWS_PER_THREAD, chunk), 1, columns.taps)
        tile.patch_columns |= chunk  # an odd number of chunks
        holds_whole_pools = (tile.rows, tile.columns) == (_ROWS_PER_THREAD * chunk, threads)
        if tile.is_possible and holds_whole_pools:
            yield tile


def _launches(tile: Tile, card: Card) -> Iterator[LaunchConfig]:
    """With strips so high that they fill the card a whole number of times."""
    frame, threads, chunk = tile.frame, tile.shape.threads, tile.chunk
    rows, columns = frame.rows, frame.columns
    taps = {"depth_taps": 1, "row_taps": rows.taps, "column_taps": columns.taps}
    blocks = tile.resident_blocks(_pending_registers(frame) + _OTHER_REGISTERS)
    blocks = min(blocks, _MOST_RESIDENT_THREADS // threads)
    config = {**tile.config(by_value=True), **taps, "blocks_per_multiprocessor": blocks, "has_wary_run": True}
    band_bytes = tile.rows * (threads + chunk) * VECTOR_BYTES // chunk
    kernel = Kernel("strips", config, (threads,), tile.patch_bytes + band_bytes + tile.store_buffer_bytes)

    loads = (tile.rows + columns.extent * frame.channels) / chunk
    products = (rows.taps + columns.taps) * tile.rows * cost.slots_per_tap(frame.problem, card.limits)
    filtering = OpCounts(
        products + loads + 3 * tile.rows + 60, loads * threads * VECTOR_BYTES + 4 * band_bytes
    )
    per_band, finishing = OpCounts.total((1, tile.staging()), (1, filtering)), tile.finishing()
    run_up = -(-(rows.taps - 1) // tile.rows)

    abreast = frame.tiling(1, rows.sums, tile.columns).tiles
    wave = card.limits.multiprocessors * blocks
    for count in sorted({max(waves * wave // abreast, 1) for waves in (1, 2, 4)}):
        bands = -(-rows.sums // (count * tile.rows))
        yield LaunchConfig(
            frame,
            kernel,
            frame.tiling(1, bands * tile.rows, tile.columns),
            OpCounts.total((bands + run_up, per_band), (bands, finishing)),
            cost.registers_for_blocks(blocks, threads),
            waits=(bands + run_up) / 4,
            summary=f"both factors fused, strips of {bands * tile.rows}x{tile.columns}",
        )
