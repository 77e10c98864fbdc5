"""Tiles that one block holds: see `cuda/fft_tile.cuh`."""

from collections.abc import Iterator

from faltung._core.method import Addresses, Context, Program
from faltung._core.problem import Values
from faltung._gpu import cost
from faltung._gpu.card import Card
from faltung._gpu.fft import guard, spectra
from faltung._gpu.fft.transform import Transform, block_transforms
from faltung._gpu.frame import Frame
from faltung._gpu.launch import LaunchConfig
from faltung._gpu.source import Kernel


def transforms(frame: Frame, real: str, card: Card) -> Iterator[Transform]:
    # Pooling is done a plane at a time.
    return (
        each
        for each in block_transforms(frame, real, card)
        if frame.problem.pool == 1 or each.side_bits[0] == 0
    )


def passes(transform: Transform) -> int:
    return 1


def seconds(transform: Transform, card: Card) -> float:
    problem = transform.problem
    traffic = cost.compulsory_traffic(problem) + spectra.traffic(transform)
    share = 1 + 0.1 * (problem.pool > 1)
    launch = transform.block_seconds(transform.tiling.tiles, share, traffic, card)
    return launch + guard.seconds(transform, card) + 8e-6 * problem.device_weights


def bind(transform: Transform, direct: LaunchConfig, card: Card, values: Values) -> Program:
    shared_bytes = transform.exchange_bytes + guard.suspects_bytes(transform)
    tile, spectrum, *_ = card.compile(
        Kernel("fft_tile", transform.block_config(), (transform.block_threads,), shared_bytes),
        spectra.kernel(transform),
        *guard.kernels(transform, direct, card),
    )
    guarded = guard.Guard(transform, direct, values, card)
    filters = spectra.in_one_kernel(transform, spectrum, guarded.arguments, values, card)
    queue_tiles = tile.prepared(transform.tiling.tiles, ..., ..., *guarded.fixed, ..., ..., ...)

    def run(arrays: Addresses, context: Context) -> None:
        x, out = arrays["x"], arrays["out"]
        factors, energies, _owner = filters.get(context)
        notes, _notes_owner = context.scratch(guarded.notes_bytes)
        guarded.begin(context.stream, x, notes)
        queue_tiles(context.stream, x, out, factors, energies, notes)
        guarded.finish(context.stream, x, out, factors, energies, notes)

    return run
