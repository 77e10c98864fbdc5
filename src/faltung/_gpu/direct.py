"""Direct correlation of lines and planes, and of anything large, plane by plane: see `cuda/direct.cuh`."""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from faltung._core.axis import round_up
from faltung._core.method import Bid
from faltung._core.problem import Problem
from faltung._gpu import cost
from faltung._gpu.card import Card
from faltung._gpu.frame import Frame, frames
from faltung._gpu.launch import LaunchConfig, best, offer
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

# A chain of n float32 additions of equal terms can be off by 1.6e-8 * n, and 2e-6 is promised. So a kernel
# in one tap block has at most 121 taps. Otherwise a tap block's taps and a panel's tap blocks add up to less.
_MOST_TAPS_UNBLOCKED = 121
_MOST_TAP_BLOCK_SIZE = 84
_MOST_TAP_BLOCKS = 32
# Unrolled multiply-adds; more would overflow the instruction cache.
_MOST_PRODUCTS = 4096
# Leaves room for a few blocks on a multiprocessor, so that some compute while others wait.
_PATCH_BYTES = 64 << 10
_THREADS = 256
# Beside so many taps, the edges cost nothing. So one compiled kernel serves any alignment and length.
_MANY_TAPS = 1024
_PANEL_SIDE = 64
# In a plane, a guard's marks follow the rims of blobs. A compact tile, of one warp, covers little beside
# those, and most of its small panels lie over zeros.
_COMPACT_THREADS_ACROSS, _COMPACT_PANEL_SIDE = 8, 32
# Along a line, they are often too few to fill the card. Shorter tiles share them among more multiprocessors.
_COMPACT_LINE_THREADS = 64
_REGISTERS = {
    "pooled line": 48,  # it is all reads, and needs the most blocks to keep enough of them in flight
    "few sums": 64,
    "colour": 72,
    "many sums": 80,
    # On top of those:
    "few weights": 16,
    "many weights": 32,
}


class Blocking(NamedTuple):
    """How a kernel is cut: the taps in a tap block, and the tap blocks in a panel."""

    tap_block_rows: int
    tap_block_columns: int
    tap_blocks_down: int = 1
    tap_blocks_across: int = 1

    @property
    def panel(self) -> tuple[int, int]:
        return self.tap_block_rows * self.tap_blocks_down, self.tap_block_columns * self.tap_blocks_across


def bids(problem: Problem, card: Card) -> list[Bid]:
    if problem.separable:
        return []
    found = [_best(frame, card, frame.problem.taps >= _MANY_TAPS) for frame in frames(problem)]
    return offer(problem, [each for each in found if each], card, "direct")


def for_marks(frame: Frame, card: Card) -> LaunchConfig | None:
    """The launch that filters the tiles which an FFT's guard has marked."""
    return _best(frame, card, takes_marks=True, is_compact=frame.rows.taps > 1 or _is_long_line(frame))


def _is_long_line(frame: Frame) -> bool:
    is_plain = frame.rows.taps == 1 and frame.columns.stride == 1 and frame.window == 1
    return is_plain and min(frame.columns.taps, frame.width // 4) >= _MANY_TAPS


@lru_cache(maxsize=8)
def _best(frame: Frame, card: Card, takes_marks: bool, is_compact: bool = False) -> LaunchConfig | None:
    return best(list(_launches(frame, card, takes_marks, is_compact)), card)


def _launches(frame: Frame, card: Card, takes_marks: bool, is_compact: bool) -> Iterator[LaunchConfig]:
    if frame.depth.pool > 1:
        return
    for shape in _shapes(frame, takes_marks, is_compact):
        for blocking in _blockings(frame, shape, _COMPACT_PANEL_SIDE if is_compact else _PANEL_SIDE):
            tile = Tile(frame, shape, *blocking.panel, any_alignment=frame.problem.taps >= _MANY_TAPS)
            if not tile.is_possible:
                break
            if tile.patch_bytes <= min(_PATCH_BYTES, card.limits.shared_per_block * 3 // 4):
                yield launch(tile, blocking, card, takes_marks)
                break


def _shapes(frame: Frame, whole_warps: bool, is_compact: bool) -> Iterator[Shape]:
    rows, columns, chunk = frame.rows, frame.columns, chunk_of(frame.problem)
    is_small = frame.problem.taps <= _MOST_TAPS_UNBLOCKED

    def fitted(rows_per_thread: int, columns_per_thread: int, most_across: int, threads: int) -> Shape:
        halo = min((columns.extent - 1) * frame.channels, 64)
        across = threads_for(frame.width, columns_per_thread, halo / 4 + 2 * chunk, frame.window, most_across)
        down = threads_for(
            rows.sums, rows_per_thread, min(rows.extent, 64) / 4, rows.pool, max(threads // across, 1)
        )
        if whole_warps or not is_small:
            down = max(down, cost.WARP // across)
        return Shape(across, down, rows_per_thread, columns_per_thread)

    if _is_long_line(frame):
        yield Shape(_COMPACT_LINE_THREADS if is_compact else _THREADS, 1, 1, 3 * chunk)
        return
    if rows.taps == 1 and columns.stride == 1:
        # Threads an odd number of chunks apart read shared memory without conflict.
        threads = _THREADS // 2 if is_small else _THREADS
        yield fitted(1, (5 if is_small else 3) * chunk, threads, threads)
    if rows.sums > 1:
        if is_small and rows.taps >= 4 * max(columns.taps, 3):
            yield fitted(8, chunk, 8, _THREADS // 2)
        if is_small and (rows.taps >= 2 * max(columns.taps, 4) or frame.channels > 1):
            yield fitted(8, chunk, cost.WARP, _THREADS // 2)
        across, threads = (_COMPACT_THREADS_ACROSS, cost.WARP) if is_compact else (cost.WARP, _THREADS)
        yield fitted(4, chunk, across, threads)
    if rows.stride * columns.stride > 1 or rows.sums < 4:
        yield fitted(min(rows.sums, 2), chunk, cost.WARP if rows.taps > 1 else _THREADS // 2, _THREADS // 2)


def _blockings(frame: Frame, shape: Shape, panel_side: int) -> Iterator[Blocking]:
    """From the blocking that does least work, to one whose patch is as small as can be."""
    rows, columns, chunk = frame.rows.taps, frame.columns.taps, chunk_of(frame.problem)
    affordable = _MOST_PRODUCTS // (shape.sums_per_thread * cost.parts_per_tap(frame.problem))
    if rows * columns <= min(_MOST_TAPS_UNBLOCKED, affordable):
        yield Blocking(rows, columns)
    most = min(_MOST_TAP_BLOCK_SIZE, affordable)

    def work(tap_block: tuple[int, int]) -> float:
        down, across = tap_block
        loads = (shape.rows_per_thread + down - 1) * (shape.columns_per_thread + across * frame.channels)
        per_tap_block = shape.sums_per_thread * (down * across + 1) + loads / 2 + down * across / 4 + 10
        return -(-rows // down) * -(-columns // across) * per_tap_block

    widths = [width for width in (8, 12, 16, 32, 64) if width < columns] + [columns] * (columns <= 32)
    tap_blocks = [(down, across) for across in widths for down in range(1, min(rows, most // across, 64) + 1)]
    is_long = rows == 1 and columns >= _MANY_TAPS
    down, across = tap_blocks[-1] if is_long else min(tap_blocks, key=work)
    # Powers of two keep the set of compiled kernels small; the loops stop where the kernel does.
    tap_blocks_across = min(
        1 << (-(-columns // across) - 1).bit_length(),
        _MOST_TAP_BLOCKS if rows == 1 else max(panel_side // across, 1),
    )
    tap_blocks_across = _MOST_TAP_BLOCKS if is_long else tap_blocks_across
    tap_blocks_down = min(
        1 << (-(-rows // down) - 1).bit_length(),
        _MOST_TAP_BLOCKS // tap_blocks_across,
        max(panel_side // down, 1),
    )
    tap_blocks_down = min(tap_blocks_down, -(-rows // down)) if rows <= 64 else tap_blocks_down
    while tap_blocks_down * tap_blocks_across > 1:
        yield Blocking(down, across, tap_blocks_down, tap_blocks_across)
        if tap_blocks_down > 1:
            tap_blocks_down = -(-tap_blocks_down // 2)
        else:
            tap_blocks_across //= 2
    yield from (Blocking(down, across), Blocking(1, across), Blocking(1, min(across, chunk)), Blocking(1, 1))


def _registers(tile: Tile, blocking: Blocking, by_value: bool, tap_blocks: int, panels: int) -> int:
    """The fewest that do without spills. Left alone, the compiler takes more, and fewer blocks fit."""
    shape, problem = tile.shape, tile.frame.problem
    sums = shape.sums_per_thread * VECTOR_BYTES // 4 // tile.chunk
    if shape.rows_per_thread == 1 and problem.pool > 1 and problem.taps <= 16:
        base = _REGISTERS["pooled line"]
    elif sums <= 20:
        base = _REGISTERS["few sums"]
    else:
        base = _REGISTERS["colour" if tile.frame.channels > 1 else "many sums"]
    # Tap blocks add up in a second set of sums, and panels in a third with its compensation.
    totals = sums * ((tap_blocks > 1) + 2 * (panels > 1))
    # Staged weights take a register each for as long as a row of sums still needs them.
    are_few = (
        tap_blocks == 1
        and min(blocking.tap_block_rows, shape.rows_per_thread) * blocking.tap_block_columns <= 28
    )
    weights = 0 if by_value else _REGISTERS["few weights" if are_few else "many weights"]
    return min(base + totals + weights, 128) if sums <= 16 else base + totals + weights


def launch(tile: Tile, blocking: Blocking, card: Card, takes_marks: bool) -> LaunchConfig:
    frame, shape, problem = tile.frame, tile.shape, tile.frame.problem
    panels = (
        frame.depth.taps
        * -(-frame.rows.taps // blocking.panel[0])
        * -(-frame.columns.taps // blocking.panel[1])
    )
    tap_blocks = (
        frame.depth.taps
        * -(-frame.rows.taps // blocking.tap_block_rows)
        * -(-frame.columns.taps // blocking.tap_block_columns)
    )
    tap_block_size = blocking.tap_block_rows * blocking.tap_block_columns
    by_value = (
        tap_blocks == 1 and tap_block_size == problem.taps and travels_by_value(problem, tap_block_size)
    )
    staged = (
        blocking.tap_blocks_down
        * blocking.tap_blocks_across
        * round_up(tap_block_size, VECTOR_BYTES // weight_size(problem))
    )
    workspace = max(tile.patch_bytes, tile.store_buffer_bytes) + tile.staged_bytes(staged, by_value)
    tiles_per_block = max(2 * cost.WARP // shape.threads, 1) if shape.threads < cost.WARP else 1
    shared_bytes = workspace * tiles_per_block + VECTOR_BYTES * takes_marks

    has_many_taps = problem.taps >= _MANY_TAPS
    registers = _registers(tile, blocking, by_value, tap_blocks, panels + has_many_taps)

    config = {
        **tile.config(by_value, registers, shape.threads * tiles_per_block),
        **blocking._asdict(),
        "many_panels": panels > 1 or has_many_taps,
        "takes_marks": takes_marks,
        "tiles_per_block": tiles_per_block,
    }
    tap_block = tile.stencil(
        blocking.tap_block_rows, blocking.tap_block_columns, cost.slots_per_tap(problem, card.limits)
    )
    counts = OpCounts.total(
        (panels, tile.staging()),
        (tap_blocks, tap_block),
        (tap_blocks * (not by_value), OpCounts(shape.sums_per_thread + tap_block_size / 4, 0)),
        (
            panels * (panels > 1),
            OpCounts(10 * shape.sums_per_thread + 30 * staged / shape.threads, tile.patch_bytes),
        ),
        (1, tile.finishing()),
    )
    return LaunchConfig(
        frame,
        Kernel("direct", config, (shape.threads, tiles_per_block), shared_bytes),
        frame.tiling(1, tile.rows, tile.columns),
        counts,
        registers,
        waits=panels,
        summary=f"tiles of {tile.rows}x{tile.columns}"
        + f", the kernel in {tap_blocks} pieces" * (tap_blocks > 1),
        extra=(0,),
    )
