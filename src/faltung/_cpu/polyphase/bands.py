"""Which samples each group of results reads, and the table of the weights that it has for them."""

from collections.abc import Iterable
from functools import lru_cache, reduce
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from faltung._core.axis import Axis, packed_steps, round_up
from faltung._core.by_phase import host_kernels, weight_on_zeros
from faltung._core.dtypes import ITEMSIZE, is_complex, is_integer, real_of
from faltung._core.problem import Problem, Values
from faltung._cpu import jit
from faltung._cpu.dims import UNIT_AXIS
from faltung._cpu.elements import part_count
from faltung._cpu.load_store import aligned
from faltung._cpu.polyphase.sums import Variant
from faltung._cpu.sums import TAPS_PER_RUN

# A cycle takes further periods while more than this share of its lanes would repeat a result.
_SPARE_LANES = 0.1


class Band(NamedTuple):
    """One axis, in groups of adjacent results that read the same samples."""

    axis: Axis
    group: int
    cycle: int  # results: whole periods, or all that there are; and at least a group
    cycles: int
    groups: int  # in a cycle
    window: int  # samples that a group reads
    advance: int  # samples from one cycle to the next
    halo: int  # samples that a cycle reads beyond those

    @classmethod
    def of(cls, axis: Axis, group: int = 1) -> "Band":
        cycle = axis.period
        while cycle < group or -cycle % group > _SPARE_LANES * cycle:
            cycle += axis.period
        cycle = min(cycle, round_up(axis.sums, group))
        window = 1 if axis.is_batch else axis.samples_among(axis.span(group))  # or a sample for each lane
        advance = axis.samples_among(cycle * axis.stride)
        halo = max(axis.first_sample(cycle - group) - axis.first_sample(0) + window - advance, 0)
        return cls(axis, group, cycle, -(-axis.sums // cycle), -(-cycle // group), window, advance, halo)

    @property
    def starts(self) -> NDArray[np.int64]:
        """The first result of each group. The last may overlap the one before."""
        return np.minimum(np.arange(0, self.cycle, self.group), self.cycle - self.group)

    @property
    def results(self) -> NDArray[np.int64]:
        """By group, those that have weights of their own."""
        return self.starts[:, None] + np.arange(1 if self.axis.is_batch else self.group)

    @property
    def taps(self) -> NDArray[np.int64]:
        """By group, sample and result. Where a result has none for a sample, it is one more than the last."""
        axis = self.axis
        samples = axis.first_sample(self.starts[:, None, None]) + np.arange(self.window)[:, None]
        distances = samples * axis.up + axis.left - self.results[:, None] * axis.stride
        exists = (distances >= 0) & (distances < axis.extent) & (distances % axis.dilation == 0)
        return np.where(exists, distances // axis.dilation, axis.taps)


class Bands(list[Band]):
    """For these of a problem's axes. The lanes run along `across`, with `channels` interleaved."""

    def __init__(self, problem: Problem, axes: Iterable[int], across: int, channels: Axis) -> None:
        self.problem, self.channels = problem, channels
        outer = [index for index in axes if index != across]
        # The load and store steps take a plane at a time, under one kernel, scale and bias.
        needs_rows = not outer or not problem.axes[outer[-1]].is_uniform
        self.order = *outer, *[-1] * needs_rows, across  # -1 is a new axis, of length 1
        *outer_axes, row = ((*problem.axes, UNIT_AXIS)[index] for index in self.order)

        dtype, vector_bytes = real_of(problem.acc_dtype), jit.host().vector_bytes
        self.position_bytes = channels.outputs * ITEMSIZE[problem.acc_dtype]
        group, lanes = vector_bytes // self.position_bytes, vector_bytes // ITEMSIZE[dtype]
        super().__init__([*map(Band.of, outer_axes), Band.of(row, group)])

        self.copies = 1 + is_complex(problem.weight_dtype)  # of each sample: itself, and i times it
        self.window = self.copies * prod(band.window for band in self)
        read = (lanes, part_count(problem.acc_dtype)) if row.is_batch else (lanes // group, lanes)
        self.variant = Variant(dtype, *read, in_runs=self.window > TAPS_PER_RUN and not is_integer(dtype))
        self.groups = prod(band.groups for band in self)
        self.group_bytes = (1 + self.window) * self.variant.weight_lanes * ITEMSIZE[dtype]

    def table(self, values: Values) -> NDArray[Any]:
        """See `PolyphaseParams.weights`."""
        kernels = host_kernels(self.problem, values)
        padded = np.zeros((len(kernels), *(taps + 1 for taps in kernels.shape[1:])), kernels.dtype)
        padded[tuple(map(slice, kernels.shape))] = kernels
        # Of any length, so that signals of many lengths share the places.
        patterns = (band._replace(axis=band.axis._replace(length=0, outputs=0), cycles=0) for band in self)
        places = _places(tuple(patterns), self.order, padded.shape[1:])
        weights = padded.reshape(len(kernels), -1).take(places, 1)
        if self.copies > 1:
            weights = np.concatenate([weights.real, weights.imag], 2)

        results = places.shape[-1]
        shape = len(kernels), self.groups, 1 + self.window, results, self.variant.weight_lanes // results
        table = aligned(shape, self.variant.dtype)
        table[:, :, 0], table[:, :, 1:] = 0, weights[..., None]
        if self.problem.renormalize:  # the imaginary parts add up the weight that is present
            table[:, :, 0, :, 1::2] = self._weight_on_zeros(values).reshape(-1, self.groups, results, 1)
        return table

    def _weight_on_zeros(self, values: Values) -> NDArray[Any]:
        """By kernel, and by result of a cycle along each axis."""
        phases = [np.zeros(1, np.int64)] * (len(self.problem.axes) + 1)
        for index, band in zip(self.order, self, strict=True):
            phases[index] = band.results.ravel() % band.axis.phases
        on_zeros = weight_on_zeros(self.problem, values)[..., None]
        by_result = on_zeros[np.ix_(np.arange(len(on_zeros)), *phases)]
        return np.moveaxis(by_result, 1 + self.order[-1], -1)


@lru_cache(maxsize=4)
def _places(bands: tuple[Band, ...], order: tuple[int, ...], shape: tuple[int, ...]) -> NDArray[np.int64]:
    """In a kernel of this shape, which ends in zeros along each axis: by group, sample and result."""
    steps, rank = [*packed_steps(shape), 0], len(bands)

    def along(place: int, band: Band) -> NDArray[np.int64]:
        others = [other for other in range(2 * rank) if other % rank != place]
        return np.expand_dims(band.taps * steps[order[place]], others)

    places = reduce(np.add, map(along, range(rank), bands))
    return places.reshape(prod(band.groups for band in bands), -1, places.shape[-1])
