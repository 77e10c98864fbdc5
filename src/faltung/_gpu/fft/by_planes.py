"""FFTs within the planes of a volume, and a direct sum along its depth: see `cuda/fft_planes.cuh`."""

from collections.abc import Iterator
from itertools import accumulate

from faltung._core.method import Addresses, Context, Program
from faltung._core.problem import Values
from faltung._gpu import cost
from faltung._gpu.card import Card
from faltung._gpu.fft import guard, spectra
from faltung._gpu.fft.census import Census
from faltung._gpu.fft.transform import Transform, block_transforms
from faltung._gpu.frame import Frame
from faltung._gpu.launch import LaunchConfig
from faltung._gpu.source import Kernel
from faltung._gpu.tile import round_up

# A thread holds a weight and a pending sum for each plane of the kernel, in this many bytes of registers.
_MOST_BYTES_PER_THREAD = 512
_SUM_THREADS = 128
_MOST_PLANES = 256


def transforms(frame: Frame, real: str, card: Card) -> Iterator[Transform]:
    depth, problem = frame.depth, frame.problem
    if depth.taps == 1 or depth.stride * depth.dilation * problem.pool > 1 or problem.mask_nan:
        return
    runs = -(-depth.sums // _MOST_PLANES)
    for transform in block_transforms(frame, real, card, planes=-(-depth.sums // runs)):
        if 2 * depth.taps * transform.point_bytes <= _MOST_BYTES_PER_THREAD:
            yield transform


def passes(transform: Transform) -> int:
    return 3


def seconds(transform: Transform, card: Card) -> float:
    columns, points, taps = Census(transform).batch_size, transform.points, transform.weight_planes
    total = 0.0
    for planes, edge in zip((transform.planes, transform.kept[0]), transform.edge_traffic, strict=True):
        traffic = columns * planes * points * (transform.point_bytes + edge)
        total += transform.block_seconds(columns * planes, 0.5, traffic, card)
    summing = cost.Work(
        columns * points // _SUM_THREADS,
        _SUM_THREADS,
        instructions=transform.planes * (4 * taps * cost.slowdown(transform.real, card.limits) + 6),
        memory_traffic=2 * columns * transform.planes * transform.size_bytes,
        registers=40 + taps * transform.point_bytes // 2,
        waits=transform.planes / 8,
    )
    total += cost.seconds(summing, card.limits) + guard.idle_seconds(transform, passes(transform))
    return total * transform.tiling.tiles / columns + guard.seconds(transform, card)


def bind(transform: Transform, direct: LaunchConfig, card: Card, values: Values) -> Program:
    block, config = (transform.block_threads,), transform.block_config
    shared_bytes = transform.exchange_bytes
    summing = {**config, "stage": 1, "threads_across": _SUM_THREADS, "blocks_per_multiprocessor": 1}
    kernels = [
        Kernel("fft_planes", {**config, "stage": 0}, block, shared_bytes),
        Kernel("fft_planes", summing, (_SUM_THREADS,)),
        Kernel("fft_planes", {**config, "stage": 2}, block, shared_bytes),
        spectra.kernel(transform),
    ]
    census = Census(transform)
    guarded = guard.Guard(transform, direct, values, card, kernels, census)
    forward, summed, inverse, spectrum = guarded.compiled
    filters = spectra.in_one_kernel(transform, spectrum, guarded.arguments, values, card)
    counts, planes = census.batches, transform.planes
    blocks_per_column = planes, transform.points // _SUM_THREADS, transform.kept[0]
    stages = list(zip((forward, summed, inverse), blocks_per_column, strict=True))
    rounds = {
        count: [
            [stage.prepared(count * blocks, ..., ..., *fixed, *[...] * 6) for stage, blocks in stages]
            for fixed in guarded.rounds
        ]
        for count in set(counts.values())
    }
    energies_at, notes_at, scratch_bytes = accumulate(
        [counts[0] * planes * transform.size_bytes, round_up(counts[0] * planes * 8, 16), guarded.notes_bytes]
    )

    def run(arrays: Addresses, context: Context) -> None:
        x, out = arrays["x"], arrays["out"]
        factors, weight_energies, _owner = filters.get(context)
        scratch, _scratch_owner = context.scratch(scratch_bytes)
        energies, notes = scratch + energies_at, scratch + notes_at
        for first, count in counts.items():
            guarded.begin(context.stream, x, notes, first)
            for number, queues in enumerate(rounds[count]):
                for queue in queues:
                    queue(context.stream, x, out, scratch, first, energies, factors, weight_energies, notes)
                guarded.end_round(number, context.stream, x, out, scratch, first, count, notes)
        guarded.finish(context.stream, x, out, factors, weight_energies, notes)

    return run
