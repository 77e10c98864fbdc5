"""The weights' spectra: made once for host weights, and at each call for device weights, which may change."""

from collections.abc import Callable, Hashable

import numpy as np

from faltung._core.method import Context
from faltung._core.problem import Problem, Values
from faltung._gpu.arguments import Arguments
from faltung._gpu.card import Card, Compiled
from faltung._gpu.fft.transform import Transform
from faltung._gpu.source import Kernel

ENERGY_BYTES = 16


def kernel(transform: Transform) -> Kernel:
    return Kernel(
        "fft_spectrum", transform.block_config, (transform.block_threads,), transform.exchange_bytes
    )


def room_for(size: int) -> Callable[[Context], tuple[int, int, object]]:
    """In place of `Spectra.get`, where kernels make their own spectra."""

    def get(context: Context) -> tuple[int, int, object]:
        address, owner = context.scratch(max(size, 16))
        return address, 0, owner

    return get


class Spectra:
    """`fill(address of the spectra, address of their energies, context)` queues the work of making them."""

    def __init__(
        self, transform: Transform, values: Values, card: Card, fill: Callable[[int, int, Context], None]
    ) -> None:
        problem = transform.problem
        count = problem.kernels * transform.weight_planes
        self._fill, self._energies_at = fill, count * transform.size_bytes
        self._bytes = self._energies_at + count * ENERGY_BYTES
        self._constant = None
        if not problem.device_weights:
            key = (
                transform.real,
                transform.lengths,
                transform.block_bits,
                transform.is_hermitian,
                _contents(problem, values),
            )
            self._constant = card.constant(key, self._bytes, self._make)

    def get(self, context: Context) -> tuple[int, int, object]:
        """The addresses of the spectra and of their energies, and their owner."""
        if self._constant:
            return self._constant.address, self._constant.address + self._energies_at, None
        address, owner = context.scratch(self._bytes)
        self._make(address, context)
        return address, address + self._energies_at, owner

    def _make(self, address: int, context: Context) -> None:
        self._fill(address, address + self._energies_at, context)


def _contents(problem: Problem, values: Values) -> Hashable:
    """Equal for host weights that have the same spectra. A slab's kernels need not be adjacent."""
    layout = [(a.taps, a.tap_step, a.outputs if a.kernel_step else 1, a.kernel_step) for a in problem.axes]
    last = sum((taps - 1) * tap_step + (kernels - 1) * step for taps, tap_step, kernels, step in layout)
    weights = np.asarray(values.weights[0])[: last + 1]
    return *layout, *(axis.dilation for axis in problem.axes), weights.dtype, weights.tobytes()


def in_one_kernel(
    transform: Transform, compiled: Compiled, arguments: Arguments, values: Values, card: Card
) -> Spectra:
    """The spectra of tiles that one block holds."""
    count = transform.problem.kernels * transform.weight_planes
    queue = compiled.prepared(count, arguments.problem, transform.overlap, arguments.weights(), ..., ...)
    return Spectra(
        transform, values, card, lambda target, energies, context: queue(context.stream, target, energies)
    )
