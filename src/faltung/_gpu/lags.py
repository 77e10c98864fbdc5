"""The gradient in the weights: the host's half of `cuda/lags.cuh` and the kernels that include it."""

from collections.abc import Iterator, Sequence
from functools import partial
from math import prod
from typing import Any, NamedTuple

import numpy as np

from faltung._core import dtypes
from faltung._core.method import Addresses, Bid, Context, Program
from faltung._core.problem import Problem, Values, WeightGradient
from faltung._gpu import cost
from faltung._gpu.arguments import Arguments, Tiling, problem_config, struct
from faltung._gpu.card import Card
from faltung._gpu.frame import Frame, frames
from faltung._gpu.source import Config, Kernel
from faltung._gpu.tile import VECTOR_BYTES, Effort, Shape, Tile, chunk_of, round_up, threads_for

_THREADS = 128
_WARPS = _THREADS // cost.WARP
# Registers for a thread's taps, and for its block of g.
_PIECE_WORDS, _BLOCK_WORDS = 64, 32
# Those, a row of samples and the addresses. Three blocks then fit a multiprocessor.
_REGISTERS = 168
_PATCH_BYTES = 56 << 10
_TERMS_PER_CHAIN = 128
# Several waves, so that the last one, partly empty, counts for little.
_BLOCKS_PER_MULTIPROCESSOR = 32


class _Launch(NamedTuple):
    problem: Problem
    kernel: Kernel
    targets: Tiling
    slices: int
    last_argument: Any
    seconds: float = np.inf


def bids(gradient: WeightGradient, card: Card) -> Iterator[Bid]:
    problem = gradient.correlation
    tiled = (launch for frame in frames(problem) if frame.channels == 1 for launch in _tiled(frame, card))
    launch = min(tiled, key=lambda launch: launch.seconds, default=None) or _general(problem, card)
    yield Bid(
        launch.seconds, "direct", launch.kernel.name, "shares, then their total", partial(_bind, launch, card)
    )


def _bind(launch: _Launch, card: Card, values: Values) -> Program:
    problem = launch.problem
    lags, slices = problem.kernels * problem.taps, launch.slices
    lanes = cost.WARP if slices >= cost.WARP // 2 else 1
    config: Config = {"Sum": problem.acc_dtype, "threads": _THREADS, "lanes_per_lag": lanes}
    first, second = card.compile(launch.kernel, Kernel("lags_total", config, (_THREADS,)))
    packed = Arguments(launch.problem, values, card).problem
    slicing = struct(launch.targets.packed().view(np.uint32), np.array([slices], np.uint32))
    share = first.prepared(
        launch.targets.tiles * slices, ..., ..., ..., packed, slicing, launch.last_argument
    )
    total = second.prepared(-(-lags * lanes // _THREADS), ..., ..., lags, slices)
    scratch_bytes = lags * slices * _wide_size(problem)

    def run(arrays: Addresses, context: Context) -> None:
        shares, _owner = context.scratch(scratch_bytes)
        share(context.stream, arrays["x"], arrays["g"], shares)
        total(context.stream, shares, arrays["out"])

    return run


def _wide_size(problem: Problem) -> int:
    return dtypes.ITEMSIZE["complex128" if dtypes.is_complex(problem.acc_dtype) else "float64"]


def _targets(problem: Problem, piece: Sequence[int] = ()) -> Tiling:
    """Every kernel, cut into pieces that have these taps along the last axes."""
    extents = [axis.outputs if axis.kernel_step else axis.taps for axis in problem.axes]
    return Tiling.over(problem.axes, extents, [1] * (len(extents) - len(piece)) + list(piece))


def _slices(targets: Tiling, most: int, card: Card) -> int:
    return min(-(-card.limits.multiprocessors * _BLOCKS_PER_MULTIPROCESSOR // targets.tiles), most)


def _general(problem: Problem, card: Card) -> _Launch:
    targets, sums = _targets(problem), problem.sums // problem.kernels
    config = {**problem_config(problem), "threads": _THREADS}
    kernel = Kernel("lags_general", config, (_THREADS,), _WARPS * _wide_size(problem))
    return _Launch(problem, kernel, targets, _slices(targets, -(-sums // _THREADS), card), sums)


def _tiled(frame: Frame, card: Card) -> Iterator[_Launch]:
    piece = _piece(frame)
    for shape in _shapes(frame):
        tile = Tile(frame, shape, *piece)
        fills_threads = tile.columns == shape.threads_across * shape.columns_per_thread
        if fills_threads and tile.patch_bytes <= _PATCH_BYTES:
            yield _launch(tile, piece, card)


def _piece(frame: Frame) -> tuple[int, int]:
    """The rows and columns of taps that a thread sums. Pieces side by side start on whole vectors."""
    rows, columns = frame.rows.taps, frame.columns.taps
    most = _PIECE_WORDS * 4 // dtypes.ITEMSIZE[frame.problem.acc_dtype]
    widest = most // 2 if rows == 1 else min(most // 2, 16)
    if columns > widest:
        columns = widest if rows == 1 else 8
    pieces_down = -(-rows // (most // columns))
    return -(-rows // pieces_down), columns


def _shapes(frame: Frame) -> Iterator[Shape]:
    chunk = chunk_of(frame.problem)
    blocks = [(rows, chunk) for rows in (_BLOCK_WORDS // 4, 4, 2, 1)] + [(1, 3 * chunk)]
    for rows, columns in blocks:
        widest = cost.WARP if frame.rows.taps > 1 else _THREADS
        for across in {
            threads_for(frame.width, columns, frame.columns.taps, 1, n) for n in (8, cost.WARP, widest)
        }:
            yield Shape(across, _THREADS // across, rows, columns)


def _launch(tile: Tile, piece: tuple[int, int], card: Card) -> _Launch:
    frame, shape, problem = tile.frame, tile.shape, tile.frame.problem
    targets = _targets(problem, piece)
    extents = [1 if axis.kernel_step else axis.sums for axis in problem.axes]
    tiling = Tiling.over(problem.axes, extents, [1] * (len(extents) - 2) + [tile.rows, tile.columns])
    slices = _slices(targets, tiling.tiles, card)
    tiles_per_chain = _TERMS_PER_CHAIN // shape.sums_per_thread
    config = {
        **tile.config(by_value=False, registers=_REGISTERS),
        "piece_rows": piece[0],
        "piece_columns": piece[1],
        "tiles_per_chain": tiles_per_chain,
    }
    shared_bytes = tile.patch_bytes + round_up(_WARPS * prod(piece) * _wide_size(problem), VECTOR_BYTES)

    tiles = -(-tiling.tiles // slices)
    g_traffic = tile.rows * tile.columns * cost.moved(problem.out_dtype, frame.out_step)
    effort = Effort.total(
        (tiles, tile.staging()),
        (tiles, tile.stencil(*piece, cost.slots_per_tap(problem, card.limits))),
        (tiles, Effort(100 + 2 * shape.sums_per_thread, tile.patch_bytes, g_traffic)),
        (-(-tiles // tiles_per_chain), Effort(14 * prod(piece), 0)),
    )
    work = cost.Work(
        targets.tiles * slices,
        _THREADS,
        effort.instructions,
        shared_bytes,
        effort.shared_traffic,
        effort.cache_traffic,
        cost.compulsory_traffic(problem),
        registers=48 + (prod(piece) + shape.sums_per_thread) * 4 // tile.chunk,
        waits=tiles,
    )
    kernel = Kernel("lags_tiled", config, (_THREADS,), shared_bytes)
    return _Launch(problem, kernel, targets, slices, tiling.packed(), cost.seconds(work, card.limits))
