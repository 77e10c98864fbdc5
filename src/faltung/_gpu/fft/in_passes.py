"""Tiles larger than a block, up to the whole array, in batches through scratch: see `cuda/fft_outer.cuh`."""

from collections.abc import Iterator
from itertools import takewhile
from math import log2, prod
from typing import Any, NamedTuple

from faltung._core import dtypes
from faltung._core.method import Program
from faltung._core.problem import Values
from faltung._gpu import cost
from faltung._gpu.card import Card, Compiled
from faltung._gpu.fft import guard, lengths, rounds, spectra
from faltung._gpu.fft.census import SCRATCH_BYTES, Census
from faltung._gpu.fft.digits import WORD_BITS, pass_config, staged_bytes
from faltung._gpu.fft.spectra import ENERGY_BYTES
from faltung._gpu.fft.transform import Fixed, Transform, block_sizes
from faltung._gpu.frame import Frame
from faltung._gpu.launch import LaunchConfig
from faltung._gpu.sequence import Address, Sequence, Step
from faltung._gpu.source import Kernel

_THREADS = 128
# A tile takes this many times its own bytes, with its spectrum and its census.
_FOOTPRINT = 2.5
# In times the weights' box: the largest tile that they justify, whatever its bytes; and one that is
# almost all results already.
_JUSTIFIED, _AMPLE = 16, 128
_SMOOTH_SHAPES = 3
# An odd radix is a kernel more to compile, so it must gain this much.
_ODD_SECONDS = 1e-5


def transforms(frame: Frame, real: str, card: Card) -> Iterator[Transform]:
    problem, sizes = frame.problem, block_sizes(real, card)
    # No block sees a whole tile, to bring omitted samples' ones to their values' size; spare bits must do.
    spare_bits = real == "float64" and dtypes.real_of(problem.acc_dtype) == "float32"
    if not sizes or problem.pool > 1 or (problem.mask_nan and not spare_bits):
        return
    for shape in _shapes(frame, real, sizes):
        for size in sizes[:2]:
            paired = Transform(frame, real, shape, size)
            if not paired.digits:
                continue
            yield paired
            if paired.tiles_per_transform == 2:
                alone = Transform(frame, real, shape, size, is_hermitian=True)
                if alone.tiling.tiles * alone.stored_points < paired.tiling.tiles * paired.stored_points:
                    yield alone


def _shapes(frame: Frame, real: str, sizes: list[int]) -> list[tuple[int, ...]]:
    box = prod(axis.extent for axis in frame.problem.axes)
    least = 1 << sum(map(lengths.least_bits, frame.problem.axes[-3:]))
    affordable = int(SCRATCH_BYTES / _FOOTPRINT) // (2 * dtypes.ITEMSIZE[real])
    most = max(affordable, _JUSTIFIED * box)
    largest = max(min(most, _AMPLE * least), 2 * least)
    smooth = lengths.smooth(frame, sizes[0], (1 << sizes[-1]) + 1, most)
    whole = [shape for shape in smooth if lengths.holds_all(frame, shape)]
    found = [*smooth[:_SMOOTH_SHAPES], *sorted(whole, key=prod)[:1]]
    for shape in takewhile(lambda shape: prod(shape) <= largest, lengths.powers_of_two(frame, WORD_BITS)):
        found.append(shape)
        if prod(shape) > 1 << sizes[-1] and lengths.holds_all(frame, shape):
            break
    return [shape for shape in dict.fromkeys(found) if prod(shape) > 1 << sizes[-1]]


def _registers(transform: Transform, radix: int) -> int:
    return min(max(transform.point_bytes // 2 << (radix - 1).bit_length(), 64), 256)


def passes(transform: Transform) -> int:
    return 2 * len(transform.passes) + 1


def seconds(transform: Transform, card: Card) -> float:
    problem, point_bytes = transform.problem, transform.point_bytes
    batch = Census(transform).batch_size
    stored = batch * transform.stored_points
    traffic = 2 * stored * point_bytes + transform.size_bytes * min(problem.kernels, batch)
    total = transform.block_seconds(stored >> transform.block_bits, 0.85, traffic, card) + 8e-6
    for index, each in enumerate(transform.passes):
        radices = [transform.digits[digit].radix for digit in each]
        points, radix = stored if index else batch * transform.points, max(radices)
        arithmetic = sum(2.6 * log2(n) + 8 for n in radices) * cost.slowdown(transform.real, card.limits)
        per_point = arithmetic + 12 * len(radices)
        for edge in transform.edge_traffic:
            outer = cost.Work(
                points // radix // _THREADS,
                _THREADS,
                instructions=100 + per_point * radix,
                memory_traffic=stored * point_bytes + points * (point_bytes if index else edge),
                registers=_registers(transform, radix),
                waits=2,
            )
            total += cost.seconds(outer, card.limits)
    weights = total / batch * problem.kernels / 2 * problem.device_weights
    total += rounds.BATCH_SECONDS
    odd = _ODD_SECONDS * (transform.points.bit_count() > 1)
    return total * transform.tiling.tiles / batch + weights + guard.seconds(transform, card) + odd


def _pass_kernel(transform: Transform, which: range, inverse: bool) -> Kernel:
    own = transform.digits[which.start : which.stop]
    radices = [digit.radix for digit in own]
    # With two digits, a warp takes each value of one while it transforms the other.
    threads = max(_THREADS, cost.WARP * min(*radices, 8)) if len(own) > 1 else _THREADS
    config = {
        **transform.config(threads),
        **pass_config(*radices),
        "blocks_per_multiprocessor": cost.blocks_by_registers(_registers(transform, max(radices)), threads),
        "digit": which.start,
        "takes_two": len(own) > 1,
        "is_inverse": inverse,
    }
    name = "fft_middle" if which.start else "fft_outer"
    return Kernel(name, config, (threads,), staged_bytes(own, transform.point_bytes))


class _Kernels(NamedTuple):
    inner: Compiled
    spectrum: Compiled
    energy: Compiled
    weights_in: Compiled  # the top forward pass, for weights
    forward: list[Compiled]  # for each pass
    inverse: list[Compiled]

    @classmethod
    def of(cls, compiled: list[Compiled]) -> "_Kernels":
        inner, spectrum, energy, weights_in, *passes = compiled
        return cls(inner, spectrum, energy, weights_in, passes[::2], passes[1::2])


def _sources(transform: Transform) -> list[Kernel]:
    return [
        Kernel("fft_inner", transform.block_config, (transform.block_threads,), transform.exchange_bytes),
        spectra.kernel(transform),
        Kernel("fft_energy", {}, (cost.WARP,)),
        _pass_kernel(transform, transform.passes[0], inverse=False)._replace(name="fft_outer_weights"),
        *(_pass_kernel(transform, each, inverse) for each in transform.passes for inverse in (False, True)),
    ]


def _outer_blocks(transform: Transform, count: int) -> int:
    return count * transform.points // transform.digits[0].radix // _THREADS


def _middle(
    sequence: Sequence, transform: Transform, kernels: list[Compiled], count: int, *given: Any
) -> list[Step]:
    """The passes below the top one, in their forward order."""
    steps = []
    for kernel, digits in zip(kernels[1:], transform.passes[1:], strict=True):
        width = cost.WARP if len(digits) > 1 else _THREADS
        per_block = width * prod(transform.digits[digit].radix for digit in digits)
        steps.append(sequence.launch(kernel, count * transform.stored_points // per_block, *given))
    return steps


def bind(transform: Transform, direct: LaunchConfig, card: Card, values: Values) -> Program:
    guarded = rounds.Rounds(transform, direct, values, card, _sources(transform))
    kernels, boxes = _Kernels.of(guarded.compiled), transform.stored_points >> transform.block_bits

    def make_spectra(sequence: Sequence, made: spectra.Spectra, notes: Address) -> None:
        count, fixed, launch = transform.problem.kernels, guarded.guard.fixed, sequence.launch
        parts = sequence.scratch(count * boxes * ENERGY_BYTES)
        given = fixed.problem, fixed.overlap, sequence.arguments.weights, made.factors
        sequence.steps += [
            launch(kernels.weights_in, _outer_blocks(transform, count), *given, notes),
            *_middle(sequence, transform, kernels.forward, count, fixed.guard, made.factors, 0),
            launch(kernels.spectrum, count * boxes, *given, parts, 0),
            launch(kernels.energy, count, parts, boxes, made.energies),
        ]

    sequence, first, notes = guarded.sequence, guarded.first, guarded.guard.notes
    filters = spectra.made_by(make_spectra, transform, values, sequence, card, notes)
    sizes = transform.size_bytes, boxes * ENERGY_BYTES, ENERGY_BYTES
    points, parts, energies = (sequence.scratch(guarded.census.batch_size * size) for size in sizes)

    def one_round(fixed: Fixed, count: int) -> list[Step]:
        launch, blocks = sequence.launch, _outer_blocks(transform, count)
        outer = *fixed, points, first, energies, filters.energies, notes
        inner = fixed.tiling, fixed.overlap, fixed.guard, points, first, *filters, parts, notes
        return [
            launch(kernels.forward[0], blocks, *outer),
            *_middle(sequence, transform, kernels.forward, count, fixed.guard, points, notes),
            launch(kernels.inner, count * boxes, *inner),
            launch(kernels.energy, count, parts, boxes, energies),
            *_middle(sequence, transform, kernels.inverse, count, fixed.guard, points, notes)[::-1],
            launch(kernels.inverse[0], blocks, *outer),
        ]

    return guarded.program(points, one_round)
