"""Tiles that one block holds: see `cuda/fft_tile.cuh`."""

from collections.abc import Iterator

from faltung._core.method import Program
from faltung._core.problem import Values
from faltung._gpu import cost
from faltung._gpu.card import Card
from faltung._gpu.fft import guard, spectra
from faltung._gpu.fft.transform import Fixed, Transform, block_transforms
from faltung._gpu.frame import Frame
from faltung._gpu.launch import LaunchConfig
from faltung._gpu.sequence import Step
from faltung._gpu.source import Kernel


def transforms(frame: Frame, real: str, card: Card) -> Iterator[Transform]:
    for each in block_transforms(frame, real, card):
        # Pooling is done a plane at a time.
        if (frame.problem.pool == 1 or each.lengths[0] == 1) and _shared_bytes(
            each
        ) <= card.limits.shared_per_block:
            yield each


def _shared_bytes(transform: Transform) -> int:
    spectrum = transform.size_bytes if transform.makes_spectra else 16
    return transform.exchange_bytes + guard.suspects_bytes(transform) + spectrum


def passes(transform: Transform) -> int:
    return 1


def seconds(transform: Transform, card: Card) -> float:
    problem = transform.problem
    traffic, share = cost.compulsory_traffic(problem), 1 + 0.1 * (problem.pool > 1)
    spectra_bytes, total = problem.kernels * transform.size_bytes, guard.seconds(transform, card)
    if transform.makes_spectra:
        share += 0.5
    else:
        traffic += spectra_bytes
        if problem.device_weights:
            total += transform.block_seconds(problem.kernels, 0.5, spectra_bytes, card)
    return total + transform.block_seconds(transform.tiling.tiles, share, traffic, card)


def bind(transform: Transform, direct: LaunchConfig, card: Card, values: Values) -> Program:
    config = {**transform.block_config, "lists_all": guard.lists_all(transform, card)}
    kernels = [Kernel("fft_tile", config, (transform.block_threads,), _shared_bytes(transform))]
    kernels += [] if transform.makes_spectra else [spectra.kernel(transform)]
    guarded = guard.Guard(transform, direct, values, card, kernels)
    tile, *others = guarded.compiled
    sequence = guarded.sequence
    if transform.makes_spectra:  # but `fft_levels` needs room for one in each block
        filters = spectra.Spectra(sequence.scratch(guarded.levels_blocks * transform.size_bytes), 0)
    else:
        steps = spectra.in_one_kernel(others[0], transform, guarded.fixed)
        filters = spectra.made_by(steps, transform, values, sequence, card)

    def one_round(fixed: Fixed, count: int) -> list[Step]:
        return [sequence.launch(tile, count, sequence.x, sequence.out, *fixed, *filters, guarded.notes)]

    return guarded.program(filters, 0, one_round)
