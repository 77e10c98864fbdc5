"""Tiles larger than a block, in batches through a bounded scratch buffer: see `cuda/fft_outer.cuh`."""

from collections.abc import Sequence
from typing import Any

from faltung._core import dtypes
from faltung._core.method import Context, Program
from faltung._core.problem import Operands
from faltung._gpu import cost
from faltung._gpu.arguments import Arguments
from faltung._gpu.card import Card, Compiled
from faltung._gpu.fft import guard, spectra
from faltung._gpu.fft.spectra import ENERGY_BYTES
from faltung._gpu.fft.transform import Transform
from faltung._gpu.launch import Launch
from faltung._gpu.source import Kernel

_OUTER_BITS = 5
_OUTER_THREADS = 128


def can_take(transform: Transform) -> bool:
    problem = transform.problem
    # No block sees a whole tile, to bring omitted samples' ones to their values' size; spare bits must do.
    spare_bits = transform.real == "float64" and dtypes.real_of(problem.sum_type) == "float32"
    return (
        problem.pool == 1
        and (spare_bits or not problem.mask_nan)
        and transform.tiling.tiles <= cost.MOST_BLOCKS
    )


def _outer_passes(transform: Transform) -> list[tuple[int, int]]:
    """The lowest bit and the number of bits of each outer pass, from the top."""
    bits = transform.bits - transform.block_bits
    count = -(-bits // _OUTER_BITS)
    edges = [transform.block_bits + bits * n // count for n in range(count + 1)]
    return [(edges[n], edges[n + 1] - edges[n]) for n in reversed(range(count))]


def _batch(transform: Transform, card: Card) -> int:
    """Transforms in the scratch buffer at a time."""
    transforms = transform.tiling.tiles
    batches = -(-transforms // max(card.slab_bytes // transform.size_bytes, 1))
    return -(-transforms // batches)


def _outer_registers(transform: Transform, bits: int) -> int:
    return min(max((transform.point_bytes // 2) << bits, 64), 256)


def passes(transform: Transform) -> int:
    return 2 * len(_outer_passes(transform)) + 1


def seconds(transform: Transform, card: Card) -> float:
    problem, batch, point_bytes = transform.problem, _batch(transform, card), transform.point_bytes
    points, batches = batch << transform.bits, transform.tiling.tiles / batch
    inner = cost.Work(
        points >> transform.block_bits,
        transform.block_threads,
        instructions=(transform.block_instructions(card) + 4) * (1 << transform.thread_bits),
        shared_bytes=transform.exchange_bytes,
        shared_traffic=transform.block_shared_traffic() * (1 << transform.block_bits),
        cache_traffic=3 * point_bytes << transform.block_bits,
        memory_traffic=2 * points * point_bytes + transform.size_bytes,
        registers=65536 // (transform.block_threads * transform.blocks_per_multiprocessor),
        waits=3,
    )
    total = cost.seconds(inner, card.limits) + 3e-6
    for index, (_, bits) in enumerate(_outer_passes(transform)):
        for edge in transform.edge_traffic():
            moved = point_bytes + (point_bytes if index else edge)
            outer = cost.Work(
                (points >> bits) // _OUTER_THREADS,
                _OUTER_THREADS,
                instructions=100
                + ((2.6 * bits + 8) * cost.slowdown(transform.real, card.limits) + 12) * (1 << bits),
                memory_traffic=points * moved,
                registers=_outer_registers(transform, bits),
                waits=2,
            )
            total += cost.seconds(outer, card.limits)
    weights = total / batch * problem.kernels / 2 * problem.resident
    return total * batches + weights + guard.seconds(transform, card)


def _outer_kernel(
    transform: Transform, low: int, bits: int, inverse: bool, of_weights: bool = False
) -> Kernel:
    config = {
        **transform.config(bits, _OUTER_THREADS),
        "blocks_per_multiprocessor": 65536 // (_OUTER_THREADS * _outer_registers(transform, bits)),
        "low_bit": low,
        "is_inverse": inverse,
        "of_weights": of_weights,
    }
    guards = inverse and low + bits == transform.bits
    return Kernel("fft_outer", config, (_OUTER_THREADS,), guard.suspects_bytes(transform) * guards)


def bind(transform: Transform, direct: Launch, card: Card, operands: Operands) -> Program:
    problem, outer = transform.problem, _outer_passes(transform)
    inner, spectrum, energy, marked, weights_in, *outers = card.compile(
        Kernel("fft_inner", transform.block_config(), (transform.block_threads,), transform.exchange_bytes),
        spectra.kernel(transform),
        Kernel("fft_energy", {}, (cost.WARP,)),
        direct.kernel,
        _outer_kernel(transform, *outer[0], inverse=False, of_weights=True),
        *(_outer_kernel(transform, *each, inverse=False) for each in outer),
        *(_outer_kernel(transform, *each, inverse=True) for each in reversed(outer)),
    )
    forward, inverse = outers[: len(outer)], outers[len(outer) :]
    arguments = Arguments(problem, operands, card)
    tiling, overlap, weights = transform.tiling.packed(), transform.overlap(), arguments.weights()
    fixed = arguments.problem, tiling, overlap, guard.packed(transform, direct), weights
    fallback = guard.Fallback(direct, marked, arguments, operands, card)
    runs = 1 << transform.bits - transform.block_bits  # of points in a transform, a block for each

    def launch_outer(
        kernels: Sequence[Compiled], count: int, values: tuple[Any, ...], context: Context
    ) -> None:
        for each in kernels:
            threads = count << transform.bits - int(each.kernel.config["thread_bits"])
            each.launch((threads // _OUTER_THREADS,), each.kernel.block, values, context.stream)

    def transform_weights(target: int, energies: int, context: Context) -> None:
        count, stream = problem.kernels, context.stream
        parts, _owner = context.scratch(count * runs * ENERGY_BYTES)
        launch_outer([weights_in, *forward[1:]], count, (0, 0, *fixed, target, 0, 0, 0, 0), context)
        values = arguments.problem, overlap, weights, target, parts
        spectrum.launch((count * runs,), spectrum.kernel.block, values, stream)
        energy.launch((count,), energy.kernel.block, (parts, runs, energies), stream)

    filters = spectra.Spectra(transform, operands, card, transform_weights)
    transforms, batch = transform.tiling.tiles, _batch(transform, card)
    parts_at = batch * transform.size_bytes
    energies_at = parts_at + batch * runs * ENERGY_BYTES
    marks_at = energies_at + batch * ENERGY_BYTES

    def run(x: int, out: int, context: Context) -> None:
        factors, weight_energies, _owner = filters.get(context)
        scratch, _scratch_owner = context.scratch(marks_at + fallback.marks_bytes)
        parts, energies, marks = scratch + parts_at, scratch + energies_at, scratch + marks_at
        fallback.clear(marks, context)
        for first in range(0, transforms, batch):
            count, stream = min(batch, transforms - first), context.stream
            values = x, out, *fixed, scratch, first, energies, weight_energies, marks
            launch_outer(forward, count, values, context)
            inner.launch(
                (count * runs,), inner.kernel.block, (tiling, overlap, scratch, first, factors, parts), stream
            )
            energy.launch((count,), energy.kernel.block, (parts, runs, energies), stream)
            launch_outer(inverse, count, values, context)
        fallback.run(x, out, marks, context)

    return run
