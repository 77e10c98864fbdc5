"""Tiles that one block holds: see `cuda/fft_tile.cuh`."""

from faltung._core.method import Context, Program
from faltung._core.problem import Operands
from faltung._gpu import cost
from faltung._gpu.arguments import Arguments
from faltung._gpu.card import Card
from faltung._gpu.fft import guard, spectra
from faltung._gpu.fft.transform import Transform
from faltung._gpu.launch import Launch
from faltung._gpu.source import Kernel

# Loading, the guard and storing, for each point.
_EDGE_INSTRUCTIONS = 22


def can_take(transform: Transform) -> bool:
    pools_a_volume = transform.problem.pool > 1 and transform.side_bits[0] > 0
    return not pools_a_volume and transform.tiling.tiles <= cost.MOST_BLOCKS


def passes(transform: Transform) -> int:
    return 1


def _shared_bytes(transform: Transform) -> int:
    return transform.exchange_bytes + guard.suspects_bytes(transform)


def seconds(transform: Transform, card: Card) -> float:
    problem, points = transform.problem, 1 << transform.bits
    per_point = transform.block_instructions(card) + _EDGE_INSTRUCTIONS + 12 * (problem.pool > 1)
    work = cost.Work(
        transform.tiling.tiles,
        transform.block_threads,
        instructions=per_point * (1 << transform.thread_bits),
        shared_bytes=_shared_bytes(transform),
        shared_traffic=points * transform.block_shared_traffic(),
        cache_traffic=points * (sum(transform.edge_traffic()) + transform.point_bytes),
        memory_traffic=cost.compulsory_traffic(problem) + spectra.traffic(transform),
        registers=65536 // (transform.block_threads * transform.blocks_per_multiprocessor),
        waits=3,
    )
    # A block loads, computes and stores in turn, so it takes other blocks to keep memory busy meanwhile.
    exposed = 0.7 * cost.streaming(work.memory_traffic, card.limits) / transform.blocks_per_multiprocessor
    return (
        cost.seconds(work, card.limits) + exposed + guard.seconds(transform, card) + 8e-6 * problem.resident
    )


def bind(transform: Transform, direct: Launch, card: Card, operands: Operands) -> Program:
    problem, block = transform.problem, (transform.block_threads,)
    tile, spectrum, marked = card.compile(
        Kernel("fft_tile", transform.block_config(), block, _shared_bytes(transform)),
        spectra.kernel(transform),
        direct.kernel,
    )
    arguments = Arguments(problem, operands, card)
    overlap, weights = transform.overlap(), arguments.weights()
    fallback = guard.Fallback(direct, marked, arguments, operands, card)

    queue_spectra = spectrum.prepared(problem.kernels, arguments.problem, overlap, weights, ..., ...)
    filters = spectra.Spectra(
        transform,
        operands,
        card,
        lambda target, energies, context: queue_spectra(context.stream, target, energies),
    )
    fixed = arguments.problem, transform.tiling.packed(), overlap, guard.packed(transform, direct), weights
    queue_tiles = tile.prepared(transform.tiling.tiles, ..., ..., *fixed, ..., ..., ...)
    clear = card.driver.clear

    def run(x: int, out: int, context: Context) -> None:
        factors, energies, _owner = filters.get(context)
        marks, _marks_owner = context.scratch(fallback.marks_bytes)
        clear(marks, fallback.marks_bytes, context.stream)
        queue_tiles(context.stream, x, out, factors, energies, marks)
        fallback.queue(context.stream, x, out, marks)

    return run
