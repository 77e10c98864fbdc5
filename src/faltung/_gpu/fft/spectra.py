"""The weights' spectra: made once for host weights, and on every call for resident ones, which may change."""

from collections.abc import Callable

import numpy as np

from faltung._core.method import Context
from faltung._core.problem import Operands
from faltung._gpu import cost
from faltung._gpu.arguments import Arguments
from faltung._gpu.card import Card, Compiled
from faltung._gpu.fft.transform import Transform
from faltung._gpu.source import Kernel

ENERGY_BYTES = 16


def kernel(transform: Transform) -> Kernel:
    shared_bytes = transform.exchange_bytes + transform.block_threads // cost.WARP * ENERGY_BYTES
    return Kernel("fft_spectrum", transform.block_config(), (transform.block_threads,), shared_bytes)


def traffic(transform: Transform) -> int:
    """Bytes of spectra that a call moves through memory."""
    return transform.problem.kernels * transform.size_bytes * (3 if transform.problem.resident else 1)


class Spectra:
    """`fill(address of the spectra, address of their energies, context)` queues the work of making them."""

    def __init__(
        self, transform: Transform, operands: Operands, card: Card, fill: Callable[[int, int, Context], None]
    ) -> None:
        problem = transform.problem
        count = problem.kernels * transform.weight_planes
        self._fill, self._energies_at = fill, count * transform.size_bytes
        self._bytes = self._energies_at + count * ENERGY_BYTES
        self._constant = None
        if not problem.resident:
            layout = [(a.taps, a.dilation, a.tap_step, a.kernel_step and a.outputs) for a in problem.axes]
            values = np.asarray(operands.weights[0])[: problem.kernels * problem.taps]
            key = (
                transform.real,
                transform.side_bits,
                transform.block_bits,
                *layout,
                values.dtype,
                values.tobytes(),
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


def in_one_kernel(
    transform: Transform, compiled: Compiled, arguments: Arguments, operands: Operands, card: Card
) -> Spectra:
    """The spectra of tiles that one block holds."""
    count = transform.problem.kernels * transform.weight_planes
    queue = compiled.prepared(count, arguments.problem, transform.overlap(), arguments.weights(), ..., ...)
    return Spectra(
        transform, operands, card, lambda target, energies, context: queue(context.stream, target, energies)
    )
