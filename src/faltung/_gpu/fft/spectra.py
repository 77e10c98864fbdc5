"""The weights' spectra: made once for host weights, and at each call for device weights, which may change."""

from collections import defaultdict
from collections.abc import Callable, Hashable
from typing import NamedTuple, TypeAlias

import numpy as np

from faltung._core.method import Context
from faltung._core.problem import Problem, Values
from faltung._gpu.card import Card, Compiled
from faltung._gpu.fft.transform import Fixed, Transform
from faltung._gpu.sequence import Address, Sequence
from faltung._gpu.source import Kernel

ENERGY_BYTES = 16


def kernel(transform: Transform) -> Kernel:
    return Kernel(
        "fft_spectrum", transform.block_config, (transform.block_threads,), transform.exchange_bytes
    )


class Spectra(NamedTuple):
    factors: Address
    energies: Address


# Adds the steps that make spectra. They also tell the guard's notes, if given any, of a negative weight.
AddSteps: TypeAlias = Callable[[Sequence, Spectra, Address], None]


def made_by(
    add_steps: AddSteps,
    transform: Transform,
    values: Values,
    sequence: Sequence,
    card: Card,
    notes: Address = 0,
) -> Spectra:
    """The steps go into the call's `sequence` for device weights, and run at once for host weights."""
    problem = transform.problem
    count = problem.kernels * transform.weight_planes
    energies_at, size = count * transform.size_bytes, count * (transform.size_bytes + ENERGY_BYTES)
    if problem.device_weights:
        place = sequence.scratch(size)
        add_steps(sequence, spectra := Spectra(place, place + energies_at), notes)
        return spectra

    def fill(address: int, context: Context) -> None:
        add_steps(once := Sequence(card, sequence.arguments), Spectra(address, address + energies_at), 0)
        once(defaultdict(int), context)  # it reads no array

    shape = transform.real, transform.lengths, transform.block_bits, transform.is_hermitian
    constant = card.constant((*shape, _contents(problem, values)), size, fill)
    sequence.constants.append(constant)
    return Spectra(constant.address, constant.address + energies_at)


def _contents(problem: Problem, values: Values) -> Hashable:
    """Equal for host weights that have the same spectra. A slab's kernels need not be adjacent."""
    layout = [(a.taps, a.tap_step, a.outputs if a.kernel_step else 1, a.kernel_step) for a in problem.axes]
    last = sum((taps - 1) * tap_step + (kernels - 1) * step for taps, tap_step, kernels, step in layout)
    weights = np.asarray(values.weights[0])[: last + 1]
    return *layout, *(axis.dilation for axis in problem.axes), weights.dtype, weights.tobytes()


def in_one_kernel(compiled: Compiled, transform: Transform, fixed: Fixed) -> AddSteps:
    """For tiles that one block holds."""
    count = transform.problem.kernels * transform.weight_planes

    def add_steps(sequence: Sequence, spectra: Spectra, notes: Address) -> None:
        given = fixed.problem, fixed.overlap, sequence.arguments.weights, *spectra, notes
        sequence.steps.append(sequence.launch(compiled, count, *given))

    return add_steps
