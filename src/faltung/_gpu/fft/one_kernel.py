"""Tiles that one block holds: see `cuda/fft_tile.cuh`.

fft_probe, fft_survey --> fft_tile --> fft_levels --> direct
"""

from collections.abc import Iterator

from faltung._core import dtypes
from faltung._core.guard import gpu_groups
from faltung._core.method import Program
from faltung._core.problem import Values
from faltung._gpu import cost
from faltung._gpu.arguments import problem_config
from faltung._gpu.card import Card
from faltung._gpu.fft import guard, spectra
from faltung._gpu.fft.transform import Transform, block_transforms
from faltung._gpu.frame import Frame
from faltung._gpu.launch import LaunchConfig
from faltung._gpu.source import Kernel

_PROBE_THREADS, _SURVEY_THREADS = 256, 1024
_LEVELS_THREADS = 512  # on a multiprocessor; with more, it spills
_MOST_RUNS = 256  # of the weights' support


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


def _kernels(transform: Transform, card: Card) -> Iterator[Kernel]:
    problem, block, lists_all = (
        transform.problem,
        (transform.block_threads,),
        guard.lists_all(transform, card),
    )
    yield Kernel(
        "fft_tile", {**transform.block_config, "lists_all": lists_all}, block, _shared_bytes(transform)
    )
    if not transform.makes_spectra:
        yield spectra.kernel(transform)
    if transform.has_probe and not lists_all:
        yield Kernel("fft_probe", transform.config(_PROBE_THREADS), (_PROBE_THREADS,))
    if problem.fade_exception and not problem.exact_integer:
        groups = gpu_groups(dtypes.real_of(problem.acc_dtype))
        config = {**problem_config(problem), **groups, "threads": _SURVEY_THREADS}
        yield Kernel("fft_survey", config, (_SURVEY_THREADS,), 4 * 2048 // int(groups["exponents_per_bin"]))
    if transform.has_levels:
        config = {**transform.block_config, "has_levels": False, "stages_points": True}
        config["blocks_per_multiprocessor"] = min(
            transform.blocks_per_multiprocessor, max(_LEVELS_THREADS // transform.block_threads, 1)
        )
        yield Kernel("fft_levels", config, block, _levels_bytes(transform))


def _levels_bytes(transform: Transform) -> int:
    listed, warps = 1 << transform.block_bits - 7, transform.block_threads // cost.WARP
    outliers = (2 * listed + warps) * transform.point_bytes + 8 * listed + 16
    support, tables = 4 * _MOST_RUNS + 16, 17 << transform.block_bits - 5
    return transform.exchange_bytes + guard.suspects_bytes(transform) + outliers + support + tables + 16


def bind(transform: Transform, direct: LaunchConfig, card: Card, values: Values) -> Program:
    guarded = guard.Guard(transform, direct, values, card, list(_kernels(transform, card)))
    sequence, fixed, count = guarded.sequence, guarded.fixed, transform.tiling.tiles
    x, weights = sequence.x, sequence.arguments.weights
    levels_blocks = min(count, guarded.wave("fft_levels")) if transform.has_levels else 0
    if transform.makes_spectra:  # but `fft_levels` needs room for one in each block
        filters = spectra.Spectra(sequence.scratch(levels_blocks * transform.size_bytes), 0)
    else:
        steps = spectra.in_one_kernel(guarded.compiled[1], transform, fixed)
        filters = spectra.made_by(steps, transform, values, sequence, card)

    clearing = guarded.launch("fft_probe", -(-count * cost.WARP // _PROBE_THREADS), x, *fixed)
    if not clearing and not guard.lists_all(transform, card):
        clearing = [sequence.clear(guarded.notes, guarded.marks_end)]
    given = x, sequence.out, *fixed, weights, *filters
    sequence.steps += [
        *clearing,
        *guarded.launch("fft_survey", 1, x, fixed.problem, weights),
        *guarded.launch("fft_tile", count, *given),
        *guarded.launch("fft_levels", levels_blocks, *given),
    ]
    return guarded.program()
