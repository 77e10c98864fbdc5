"""Tiles larger than a block, in batches through a bounded scratch buffer: see `cuda/fft_outer.cuh`."""

from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate
from typing import Any, NamedTuple, cast

from faltung._core import dtypes
from faltung._core.method import Addresses, Context, Program
from faltung._core.problem import Values
from faltung._gpu import cost
from faltung._gpu.card import Card, Compiled
from faltung._gpu.driver import Queue
from faltung._gpu.fft import guard, spectra
from faltung._gpu.fft.spectra import ENERGY_BYTES
from faltung._gpu.fft.transform import (
    SCRATCH_BYTES,
    Transform,
    block_sizes,
    least_bits,
    shapes,
)
from faltung._gpu.frame import Frame
from faltung._gpu.launch import LaunchConfig
from faltung._gpu.source import Kernel

_OUTER_BITS = 5
_OUTER_THREADS = 128


def transforms(frame: Frame, real: str, card: Card) -> Iterator[Transform]:
    problem, sizes = frame.problem, block_sizes(real, card)
    # No block sees a whole tile, to bring omitted samples' ones to their values' size; spare bits must do.
    spare_bits = real == "float64" and dtypes.real_of(problem.acc_dtype) == "float32"
    if not sizes or problem.pool > 1 or (problem.mask_nan and not spare_bits):
        return
    least = sum(map(least_bits, (frame.depth, frame.rows, frame.columns)))
    for bits in shapes(frame):
        # Past this a tile is almost all results already, or takes more memory than the weights justify.
        too_large = 2 * dtypes.ITEMSIZE[real] << sum(bits) > SCRATCH_BYTES
        if sum(bits) > least + (3 if too_large else 7):
            return
        if sum(bits) > sizes[-1]:
            yield from (Transform(frame, real, bits, size) for size in sizes[:2])


def _outer_passes(transform: Transform) -> list[tuple[int, int]]:
    """The lowest bit and the number of bits of each outer pass, from the top."""
    bits = transform.bits - transform.block_bits
    count = -(-bits // _OUTER_BITS)
    edges = [transform.block_bits + bits * n // count for n in range(count + 1)]
    return [(edges[n], edges[n + 1] - edges[n]) for n in reversed(range(count))]


def _outer_registers(transform: Transform, bits: int) -> int:
    return min(max((transform.point_bytes // 2) << bits, 64), 256)


def passes(transform: Transform) -> int:
    return 2 * len(_outer_passes(transform)) + 1


def seconds(transform: Transform, card: Card) -> float:
    problem, point_bytes = transform.problem, transform.point_bytes
    batch = transform.batch_size
    points = batch << transform.bits
    traffic = 2 * points * point_bytes + transform.size_bytes
    total = transform.block_seconds(points >> transform.block_bits, 0.85, traffic, card) + 8e-6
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
    weights = total / batch * problem.kernels / 2 * problem.device_weights
    return total * transform.tiling.tiles / batch + weights + guard.seconds(transform, card)


def _outer_kernel(
    transform: Transform, low: int, bits: int, inverse: bool, of_weights: bool = False
) -> Kernel:
    config = {
        **transform.config(bits, _OUTER_THREADS),
        "blocks_per_multiprocessor": cost.REGISTERS // (_OUTER_THREADS * _outer_registers(transform, bits)),
        "low_bit": low,
        "is_inverse": inverse,
        "of_weights": of_weights,
    }
    return Kernel("fft_outer", config, (_OUTER_THREADS,))


class _Kernels(NamedTuple):
    inner: Compiled
    spectrum: Compiled
    energy: Compiled
    weights_in: Compiled  # the top forward pass, for weights
    forward: list[Compiled]
    inverse: list[Compiled]


def _compile(transform: Transform, direct: LaunchConfig, card: Card) -> _Kernels:
    outer = _outer_passes(transform)
    inner, spectrum, energy, weights_in, *outers = card.compile(
        Kernel("fft_inner", transform.block_config(), (transform.block_threads,), transform.exchange_bytes),
        spectra.kernel(transform),
        Kernel("fft_energy", {}, (cost.WARP,)),
        _outer_kernel(transform, *outer[0], inverse=False, of_weights=True),
        *(_outer_kernel(transform, *each, inverse=False) for each in outer),
        *(_outer_kernel(transform, *each, inverse=True) for each in reversed(outer)),
        *guard.kernels(transform, direct, card),
    )
    forward, inverse = outers[: len(outer)], outers[len(outer) : 2 * len(outer)]
    return _Kernels(inner, spectrum, energy, weights_in, forward, inverse)


class _Launches:
    """Prepared launches for one round of a problem."""

    def __init__(self, transform: Transform, kernels: _Kernels, fixed: tuple[Any, ...]) -> None:
        self._transform, self._kernels = transform, kernels
        self._fixed = fixed
        self._problem, self._tiling, self._overlap, self._guard, self._weights = self._fixed
        self.runs = 1 << transform.bits - transform.block_bits  # of points in a transform, a block for each

    def _outer_blocks(self, kernel: Compiled, count: int) -> int:
        return (
            count << self._transform.bits - cast(int, kernel.kernel.config["thread_bits"])
        ) // _OUTER_THREADS

    def _outer(self, kernels: Sequence[Compiled], count: int) -> list[Queue]:
        return [k.prepared(self._outer_blocks(k, count), ..., ..., *self._fixed, *[...] * 5) for k in kernels]

    def for_weights(self) -> Callable[[int, int, Context], None]:
        kernels, count, runs = self._kernels, self._transform.problem.kernels, self.runs
        forward = self._outer([kernels.weights_in, *kernels.forward[1:]], count)
        finish = kernels.spectrum.prepared(
            count * runs, self._problem, self._overlap, self._weights, ..., ...
        )
        total = kernels.energy.prepared(count, ..., runs, ...)

        def run(target: int, energies: int, context: Context) -> None:
            parts, _owner = context.scratch(count * runs * ENERGY_BYTES)
            for queue in forward:
                queue(context.stream, 0, 0, target, 0, 0, 0, 0)
            finish(context.stream, target, parts)
            total(context.stream, parts, energies)

        return run

    def for_batch(self, count: int) -> Callable[[int, int, int, "_Buffers", int], None]:
        kernels, runs = self._kernels, self.runs
        forward, inverse = self._outer(kernels.forward, count), self._outer(kernels.inverse, count)
        inner = kernels.inner.prepared(count * runs, self._tiling, self._overlap, self._guard, *[...] * 5)
        total = kernels.energy.prepared(count, ..., runs, ...)

        def run(x: int, out: int, first: int, at: _Buffers, stream: int) -> None:
            outer = stream, x, out, at.points, first, at.energies, at.weight_energies, at.notes
            for queue in forward:
                queue(*outer)
            inner(stream, at.points, first, at.spectra, at.parts, at.notes)
            total(stream, at.parts, at.energies)
            for queue in inverse:
                queue(*outer)

        return run


class _Buffers(NamedTuple):
    """Addresses, for one call."""

    spectra: int
    weight_energies: int
    points: int
    parts: int  # the energies of each block's run of points
    energies: int
    notes: int


def bind(transform: Transform, direct: LaunchConfig, card: Card, values: Values) -> Program:
    kernels = _compile(transform, direct, card)
    guarded = guard.Guard(transform, direct, values, card)
    rounds = [_Launches(transform, kernels, fixed) for fixed in guarded.rounds]
    launches = rounds[0]
    filters = spectra.Spectra(transform, values, card, launches.for_weights())
    batch = transform.batch_size
    counts = transform.batches
    runners = {count: [each.for_batch(count) for each in rounds] for count in set(counts.values())}
    *offsets, scratch_bytes = accumulate(
        [
            batch * transform.size_bytes,
            batch * launches.runs * ENERGY_BYTES,
            batch * ENERGY_BYTES,
            guarded.notes_bytes,
        ],
        initial=0,
    )

    def run(arrays: Addresses, context: Context) -> None:
        x, out = arrays["x"], arrays["out"]
        factors, weight_energies, _owner = filters.get(context)
        scratch, _scratch_owner = context.scratch(scratch_bytes)
        at = _Buffers(factors, weight_energies, *(scratch + offset for offset in offsets))
        for first, count in counts.items():
            guarded.begin(context.stream, x, at.notes, first)
            for number, runner in enumerate(runners[count]):
                runner(x, out, first, at, context.stream)
                guarded.end_round(number, context.stream, x, out, at.points, first, count, at.notes)
        guarded.finish(context.stream, x, out, factors, weight_energies, at.notes)

    return run
