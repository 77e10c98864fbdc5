"""FFTs within the planes of a volume, and a direct sum along its depth: see `cuda/fft_planes.cuh`."""

from collections.abc import Iterator

from faltung._core.method import Program
from faltung._core.problem import Values
from faltung._gpu import cost
from faltung._gpu.card import Card
from faltung._gpu.fft import guard, rounds, spectra
from faltung._gpu.fft.census import Census
from faltung._gpu.fft.transform import Fixed, Transform, block_transforms
from faltung._gpu.frame import Frame
from faltung._gpu.launch import LaunchConfig
from faltung._gpu.sequence import Step
from faltung._gpu.source import Kernel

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
    total += cost.seconds(summing, card.limits) + rounds.BATCH_SECONDS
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
    guarded = rounds.Rounds(transform, direct, values, card, kernels)
    census, fixed, notes = guarded.census, guarded.guard.fixed, guarded.guard.notes
    forward, summed, inverse, spectrum = guarded.compiled
    sequence, planes = guarded.sequence, transform.planes
    steps = spectra.in_one_kernel(spectrum, transform, fixed)
    filters = spectra.made_by(steps, transform, values, sequence, card, notes)
    points = sequence.scratch(census.batch_size * planes * transform.size_bytes)
    buffers = points, guarded.first, sequence.scratch(census.batch_size * planes * 8), *filters, notes
    stages = (forward, planes), (summed, transform.points // _SUM_THREADS), (inverse, transform.kept[0])

    def one_round(fixed: Fixed, count: int) -> list[Step]:
        return [sequence.launch(stage, count * blocks, *fixed, *buffers) for stage, blocks in stages]

    return guarded.program(points, one_round)
