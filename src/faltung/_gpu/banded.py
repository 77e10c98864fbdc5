"""Filters of 8- and 16-bit samples on the tensor cores: see `cuda/banded.cuh` and `banded_separable.cuh`."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from faltung._core import dtypes
from faltung._core.axis import round_up
from faltung._core.method import Bid, Program
from faltung._core.problem import Problem, Values
from faltung._gpu import cost
from faltung._gpu.card import Card
from faltung._gpu.fragments import CHANNELS_PER_VECTOR, HALF_BYTES, FragmentTile, Warps, half_of
from faltung._gpu.frame import Frame, frames
from faltung._gpu.launch import LaunchConfig
from faltung._gpu.source import Kernel
from faltung._gpu.tile import VECTOR_BYTES, OpCounts, travels_by_value

_SAMPLE_DTYPES = "uint8", "float16", "bfloat16"
_SIGNIFICANT_BITS = {"bool": 1, "int8": 8, "uint8": 8, "bfloat16": 8, "float16": 11}
_FLOAT32_BITS = 24
# Two parts of float16 leave out the last two bits of a float32, which is an eighth of the promised error.
_MOST_PARTS = {"float16": 2, "bfloat16": 3}
# The blocks of a band are one chain of truncating additions, and their errors add up.
_MOST_BLOCKS = 6
# The rows' sums are one chain too, which rounds to nearest.
_MOST_ROW_TAPS = 48
# With fewer, a kernel would ask for more threads than a multiprocessor of Turing holds.
_LEAST_REGISTERS = 64
# Of those that a kernel would take, it can do without so many before its sums spill.
_SPARED_REGISTERS = 14
_MATRIX_BYTES = 8 * 8 * HALF_BYTES
# On an H100, the work counted here takes 1.4 times its share of the units. The direct kernels' bids for these
# types are low too, by a factor of 1.1 to 1.7, so the least of that is left in, to compare fairly.
_OVERHEAD = 1.4 / 1.1


def bids(problem: Problem, card: Card) -> Iterator[Bid]:
    if not (_keeps_promises(problem) and cost.has_tensor_cores(half_of(problem.x_dtype), card.limits)):
        return
    for frame in filter(_is_plain, frames(problem)):
        for warps in _warps(frame):
            tile = FragmentTile(frame, warps)
            if max(tile.blocks_across, tile.blocks_down) > _MOST_BLOCKS:
                continue
            launch = _launch(tile, _SIGNIFICANT_BITS.get(problem.weight_dtype, _FLOAT32_BITS))
            if (seconds := launch.seconds(card) + tile.tail_seconds) < np.inf:
                family = "separable" if problem.separable else "direct"
                name = f"banded.{'factors' if problem.separable else 'dense'}.{'x'.join(map(str, warps))}"
                yield Bid(seconds, family, name, launch.summary, partial(_bind, tile, launch, card))


def _keeps_promises(problem: Problem) -> bool:
    if problem.x_dtype not in _SAMPLE_DTYPES or problem.acc_dtype != "float32":
        return False
    if problem.prologue or problem.is_fused or problem.pool > 1 or not problem.finite_weights:
        return False
    # Truncation biases a sum by a few of float32's last bits, which only a narrower result cannot show.
    is_narrow = dtypes.ITEMSIZE[problem.out_dtype] <= HALF_BYTES
    if not problem.separable:
        return is_narrow or problem.exact_integer
    # Between the passes a sum has 22 bits, and the range of float16.
    is_rounded = is_narrow and dtypes.is_integer(problem.out_dtype) and problem.out_dtype != "bool"
    return problem.x_dtype == "uint8" and is_rounded and not (problem.exact_integer or problem.operands)


def _is_plain(frame: Frame) -> bool:
    problem, axes = frame.problem, (frame.rows, frame.columns)
    return (
        frame.depth.is_batch
        and all(axis.stride == axis.dilation == 1 for axis in axes)
        and (problem.zero_cval or all(axis.boundary != "constant" or not axis.overhang for axis in axes))
        and (all(axis.taps > 1 for axis in axes) if problem.separable else frame.rows.taps <= _MOST_ROW_TAPS)
    )


def _warps(frame: Frame) -> Iterator[Warps]:
    def side_by_side(fragments_across: int, most: int) -> int:
        """As few as cover a row with the fewest tiles. Wide rows get a power of two, to stay aligned."""
        needed = -(-frame.width // (8 * fragments_across))
        return most if needed > 4 * most else -(-needed // -(-needed // most))

    tall = next(count for count in (1, 2, 4) if count == 4 or 16 * count >= frame.rows.sums)
    if frame.x_step == frame.out_step == 1:
        if frame.problem.separable:
            shapes = [(tall, 2, 4), (tall, 2, 8), (2 * tall, 2, 4)]
        else:
            shapes = [(tall, 1, 8), (tall, 2, 4), (tall, 2, 8), (tall, 4, 4)]
        yield from dict.fromkeys(
            Warps(down, across, side_by_side(across, most)) for down, across, most in shapes
        )
    elif _has_channels_last(frame):
        for planes in (CHANNELS_PER_VECTOR, 2 * CHANNELS_PER_VECTOR):
            if frame.depth.length % planes == 0:
                shapes = [(tall, 1, 1), (tall, 2, 1), (-(-tall // 2), 2, 1), (-(-tall // 2), 4, 1)]
                yield from (Warps(*shape, planes) for shape in shapes)


def _has_channels_last(frame: Frame) -> bool:
    """Whether the frame's depth is channels of 16 bits, which come and go in aligned vectors."""
    problem, depth = frame.problem, frame.depth
    steps = [step for axis in problem.axes if axis is not depth for step in (axis.x_step, axis.out_step)]
    return (
        dtypes.ITEMSIZE[problem.x_dtype] == dtypes.ITEMSIZE[problem.out_dtype] == HALF_BYTES
        and depth.x_step == depth.out_step == 1
        and problem.x_aligned
        and problem.out_aligned
        and all(step % CHANNELS_PER_VECTOR == 0 for step in steps)
    )


def _bind(tile: FragmentTile, launch: LaunchConfig, card: Card, values: Values) -> Program:
    """Weights on the host may turn out to need fewer parts than were bid for."""
    problem = tile.frame.problem
    if not (problem.device_weights or problem.separable):
        used = int(np.bitwise_or.reduce(np.asarray(values.weights[0]).view(np.uint32), None))
        used |= 1 << _FLOAT32_BITS - 1  # the leading bit is not stored
        launch = _launch(tile, _FLOAT32_BITS + 1 - (used & -used).bit_length())
    return launch.bind(card, values)


def _launch(tile: FragmentTile, weight_bits: int) -> LaunchConfig:
    if tile.frame.problem.separable:
        return _separable_launch(tile)
    half = half_of(tile.frame.problem.x_dtype)
    return _dense_launch(tile, min(-(-weight_bits // _SIGNIFICANT_BITS[half]), _MOST_PARTS[half]))


def _with_overhead(tile: FragmentTile, own: OpCounts) -> OpCounts:
    moving = tile.loading_and_storing()
    return OpCounts.total((_OVERHEAD, moving), (_OVERHEAD, own))._replace(cache_traffic=moving.cache_traffic)


def _dense_launch(tile: FragmentTile, parts: int) -> LaunchConfig:
    frame, warps, blocks = tile.frame, tile.warps, tile.blocks_across
    problem, rows, all_warps = frame.problem, frame.rows.taps, warps.threads // cost.WARP
    strips = min(warps.fragments_across, 2)  # at a time
    loaded = blocks + (strips - 1) * (1 if blocks % 2 else blocks)
    # Under fewer rows than the ring holds, sums begin as the samples are done with, and take their registers.
    ring = warps.fragments_down if rows >= warps.fragments_down else 1
    registers = max(22 + 4 * warps.fragments + 2 * loaded * ring + parts * blocks * strips, _LEAST_REGISTERS)
    # Nothing runs while a lone block loads, so a second is worth a few spilled registers.
    if (half := cost.REGISTERS // 2 // warps.threads) < registers <= half + _SPARED_REGISTERS:
        registers = max(half, _LEAST_REGISTERS)
    config = tile.config(parts, travels_by_value(problem, problem.taps), registers)
    band_bytes = warps.planes * rows * parts * (8 + 8 * blocks) * 4
    shared_bytes = tile.buffer_bytes + band_bytes + round_up(4 * all_warps, VECTOR_BYTES)

    lines, steps = warps.fragments * rows, -(-blocks // 2)
    passes = warps.fragments_across // strips
    sample_loads = passes * (rows + warps.fragments_down - 1) * loaded
    band_loads = passes * rows * parts * blocks * (strips if blocks % 2 else 1)
    splitting = 40 + -(-problem.taps // (warps.abreast * cost.WARP)) * (25 + 6 * parts)
    own = OpCounts(
        splitting + band_loads + sample_loads / 2 + lines * (4 + parts * steps) + 4 * warps.fragments,
        band_bytes + all_warps * (band_loads + 2 * sample_loads) * _MATRIX_BYTES,
    )
    return LaunchConfig(
        frame,
        Kernel("banded", config, (warps.threads,), shared_bytes),
        frame.tiling(warps.planes, tile.rows, tile.columns),
        _with_overhead(tile, own),
        tile.allowed_registers(registers),
        waits=tile.waits,
        summary=f"tensor cores, tiles of {tile.rows}x{tile.columns}",
        # A last block on its own takes two thirds of the time of two.
        matrix_products=_OVERHEAD * all_warps * lines * parts * (blocks // 2 + blocks % 2 * 2 / 3),
    )


def _separable_launch(tile: FragmentTile) -> LaunchConfig:
    frame, warps, down, across = tile.frame, tile.warps, tile.blocks_down, tile.blocks_across
    registers = max(4 * warps.fragments + 16 * down + 8 * across, _LEAST_REGISTERS)
    config = tile.config(2, not frame.problem.device_weights, registers)
    band_bytes = sum(2 * (16 + 16 * blocks) * 4 + VECTOR_BYTES for blocks in (down, across))

    first_passes, band_loads = tile.patch_rows // 16, 8 * (down + across)
    products = first_passes * 4 * across + warps.fragments * 3 * down
    own = OpCounts(
        40 + band_loads + products + first_passes * (across + 24) + warps.fragments * 4 * down,
        warps.abreast * (band_loads + first_passes * 4 * across) * _MATRIX_BYTES,
    )
    return LaunchConfig(
        frame,
        Kernel("banded_separable", config, (warps.threads,), tile.buffer_bytes + band_bytes),
        frame.tiling(1, tile.rows, tile.columns),
        _with_overhead(tile, own),
        tile.allowed_registers(registers),
        waits=tile.waits,
        summary=f"both factors on tensor cores, tiles of {tile.rows}x{tile.columns}",
        matrix_products=_OVERHEAD * warps.abreast * products,
    )
