"""The weight gradient: the host's half of `cuda/weight_gradient.cuh` and the kernels that include it."""

from collections.abc import Iterator, Sequence
from functools import partial
from math import prod
from typing import Any, NamedTuple

import numpy as np

from faltung._core import dtypes
from faltung._core.axis import round_up
from faltung._core.method import Addresses, Bid, Context, Program
from faltung._core.problem import Problem, Values, WeightGradient
from faltung._gpu import cost
from faltung._gpu.arguments import Arguments, Tiling, problem_config, struct
from faltung._gpu.card import Card
from faltung._gpu.frame import Frame, frames
from faltung._gpu.source import Config, Kernel
from faltung._gpu.tile import VECTOR_BYTES, OpCounts, Shape, Tile, chunk_of, threads_for

_THREADS = 128
_WARPS = _THREADS // cost.WARP
# Registers for a thread's taps, and for its block of g.
_TAP_BLOCK_WORDS, _BLOCK_WORDS = 64, 32
# Those, a row of samples and the addresses. Three blocks then fit a multiprocessor.
_REGISTERS = 168
_PATCH_BYTES = 56 << 10
_TERMS_PER_CHAIN = 128
# Several waves, so that the last one, partly empty, counts for little.
_BLOCKS_PER_MULTIPROCESSOR = 32


class _LaunchConfig(NamedTuple):
    problem: Problem
    kernel: Kernel
    targets: Tiling
    slices: int
    last_argument: Any
    seconds: float


def bids(gradient: WeightGradient, card: Card) -> Iterator[Bid]:
    problem = gradient.correlation
    tiled = (launch for frame in frames(problem) if frame.channels == 1 for launch in _tiled(frame, card))
    launch = min(tiled, key=lambda launch: launch.seconds, default=None) or _general(problem, card)
    yield Bid(
        launch.seconds,
        "direct",
        launch.kernel.name,
        "partial sums, then their total",
        partial(_bind, launch, card),
    )


def _bind(launch: _LaunchConfig, card: Card, values: Values) -> Program:
    problem = launch.problem
    weights, slices = problem.kernels * problem.taps, launch.slices
    lanes = cost.WARP if slices >= cost.WARP // 2 else 1
    config: Config = {"Accumulator": problem.acc_dtype, "threads": _THREADS, "lanes_per_weight": lanes}
    first, second = card.compile(launch.kernel, Kernel("weight_gradient_total", config, (_THREADS,)))
    packed = Arguments(launch.problem, values, card).problem
    slicing = struct(launch.targets.packed().view(np.uint32), np.array([slices], np.uint32))
    sum_slices = first.prepared(
        launch.targets.tiles * slices, ..., ..., ..., packed, slicing, launch.last_argument
    )
    total = second.prepared(-(-weights * lanes // _THREADS), ..., ..., weights, slices)
    scratch_bytes = weights * slices * _wide_size(problem)
    # Where the taps are reversed, the first does not lie lowest.
    first_tap = sum((axis.taps - 1) * max(-axis.tap_step, 0) for axis in problem.axes)
    partials_offset = first_tap * slices * _wide_size(problem)
    out_offset = first_tap * dtypes.ITEMSIZE[problem.acc_dtype]

    def run(arrays: Addresses, context: Context) -> None:
        partials, _owner = context.scratch(scratch_bytes)
        sum_slices(context.stream, arrays["x"], arrays["g"], partials + partials_offset)
        total(context.stream, partials, arrays["out"] - out_offset)

    return run


def _wide_size(problem: Problem) -> int:
    return dtypes.ITEMSIZE["complex128" if dtypes.is_complex(problem.acc_dtype) else "float64"]


def _targets(problem: Problem, tap_block: Sequence[int] = ()) -> Tiling:
    """Every kernel, cut into tap blocks of this shape along the last axes."""
    extents = [axis.outputs if axis.kernel_step else axis.taps for axis in problem.axes]
    return Tiling.over(problem.axes, extents, [1] * (len(extents) - len(tap_block)) + list(tap_block))


def _slices(targets: Tiling, most: int, card: Card) -> int:
    return min(-(-card.limits.multiprocessors * _BLOCKS_PER_MULTIPROCESSOR // targets.tiles), most)


def _general(problem: Problem, card: Card) -> _LaunchConfig:
    targets, sums = _targets(problem), problem.sums // problem.kernels
    config = {**problem_config(problem), "threads": _THREADS}
    kernel = Kernel("weight_gradient_general", config, (_THREADS,), _WARPS * _wide_size(problem))
    slices = _slices(targets, -(-sums // _THREADS), card)
    products = sums / (slices * _THREADS)
    per_product = 40 * len(problem.axes) + 8 * cost.parts_per_tap(problem) * card.limits.float64_slowdown
    traffic = cost.moved(problem.x_dtype, problem.axes[-1].x_step) + dtypes.ITEMSIZE[problem.out_dtype]
    work = cost.Work(
        targets.tiles * slices,
        _THREADS,
        instructions=100 + products * per_product,
        cache_traffic=_THREADS * products * traffic,
        memory_traffic=cost.compulsory_traffic(problem),
        waits=1 + products,
    )
    return _LaunchConfig(problem, kernel, targets, slices, sums, cost.seconds(work, card.limits))


def _tiled(frame: Frame, card: Card) -> Iterator[_LaunchConfig]:
    tap_block = _tap_block(frame)
    for shape in _shapes(frame):
        tile = Tile(frame, shape, *tap_block)
        fills_threads = tile.columns == shape.threads_across * shape.columns_per_thread
        if fills_threads and tile.patch_bytes <= _PATCH_BYTES:
            yield _launch(tile, tap_block, card)


def _tap_block(frame: Frame) -> tuple[int, int]:
    """The rows and columns of taps that a thread sums. Adjacent tap blocks start on whole vectors."""
    rows, columns = frame.rows.taps, frame.columns.taps
    most = _TAP_BLOCK_WORDS * 4 // dtypes.ITEMSIZE[frame.problem.acc_dtype]
    widest = most // 2 if rows == 1 else min(most // 2, 16)
    if columns > widest:
        columns = widest if rows == 1 else 8
    tap_blocks_down = -(-rows // (most // columns))
    return -(-rows // tap_blocks_down), columns


def _shapes(frame: Frame) -> Iterator[Shape]:
    chunk = chunk_of(frame.problem)
    blocks = [(rows, chunk) for rows in (_BLOCK_WORDS // 4, 4, 2, 1)] + [(1, 3 * chunk)]
    for rows, columns in blocks:
        widest = cost.WARP if frame.rows.taps > 1 else _THREADS
        for across in {
            threads_for(frame.width, columns, frame.columns.taps, 1, n) for n in (8, cost.WARP, widest)
        }:
            yield Shape(across, _THREADS // across, rows, columns)


def _launch(tile: Tile, tap_block: tuple[int, int], card: Card) -> _LaunchConfig:
    frame, shape, problem = tile.frame, tile.shape, tile.frame.problem
    targets = _targets(problem, tap_block)
    extents = [1 if axis.kernel_step else axis.sums for axis in problem.axes]
    tiling = Tiling.over(problem.axes, extents, [1] * (len(extents) - 2) + [tile.rows, tile.columns])
    slices = _slices(targets, tiling.tiles, card)
    tiles_per_chain = _TERMS_PER_CHAIN // shape.sums_per_thread
    config = {
        **tile.config(by_value=False, registers=_REGISTERS),
        "tap_block_rows": tap_block[0],
        "tap_block_columns": tap_block[1],
        "tiles_per_chain": tiles_per_chain,
    }
    shared_bytes = tile.patch_bytes + round_up(_WARPS * prod(tap_block) * _wide_size(problem), VECTOR_BYTES)

    tiles = -(-tiling.tiles // slices)
    g_traffic = tile.rows * tile.columns * cost.moved(problem.out_dtype, frame.out_step)
    counts = OpCounts.total(
        (tiles, tile.staging()),
        (tiles, tile.stencil(*tap_block, cost.slots_per_tap(problem, card.limits))),
        (tiles, OpCounts(100 + 2 * shape.sums_per_thread, tile.patch_bytes, g_traffic)),
        (-(-tiles // tiles_per_chain), OpCounts(14 * prod(tap_block), 0)),
    )
    work = cost.Work(
        targets.tiles * slices,
        _THREADS,
        counts.instructions,
        shared_bytes,
        counts.shared_traffic,
        counts.cache_traffic,
        cost.compulsory_traffic(problem),
        registers=48 + (prod(tap_block) + shape.sums_per_thread) * 4 // tile.chunk,
        waits=tiles,
    )
    kernel = Kernel("weight_gradient_tiled", config, (_THREADS,), shared_bytes)
    return _LaunchConfig(problem, kernel, targets, slices, tiling.packed(), cost.seconds(work, card.limits))
