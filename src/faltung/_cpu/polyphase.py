"""Up-sampling with all phases in one pass: each vector of results is a small banded matrix times samples.

    up 3, taps a b c d e    results   0 1 2 3      A lane for each result. Each sample is broadcast,
                            sample 0  a . . .      and meets the tap that every lane has for it.
                            sample 1  d c b a
                            sample 2  . . e d

The matrices repeat after a *cycle* of results, so a table holds one for each *group* of a cycle. Where the
last axis is a batch, the lanes may run along that instead, and the weights are what is broadcast.
"""

from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import accumulate
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from faltung._arrays.numpy import address
from faltung._core.axis import Axis, packed_steps
from faltung._core.by_phase import host_kernels, weight_on_zeros
from faltung._core.cache import cached_property
from faltung._core.dtypes import ITEMSIZE, is_complex, is_integer, real_of
from faltung._core.method import Addresses, Bid, Context, Program
from faltung._core.problem import Problem, Upsampling, Values
from faltung._cpu import cost, jit, load_store
from faltung._cpu.builder import CACHE_LINE
from faltung._cpu.dims import UNIT_AXIS, TileDim, has_channels, padded_pitch, rounded_up
from faltung._cpu.driver import OUT_OF_MEMORY
from faltung._cpu.elements import part_count
from faltung._cpu.load_store import Memory, aligned, for_call, offsets
from faltung._cpu.parallel import Parallel
from faltung._cpu.polyphase_sums import BLOCK_CYCLES, Cycle, Group, PolyphaseParams, Variant, emit_polyphase
from faltung._cpu.records import Params
from faltung._cpu.sums import TAPS_PER_RUN

# A tile's samples and sums stay in the second-level cache, unless a single block needs more.
_TILE_BYTES = 192 << 10
# A tile and the table may each take this much, or a few times what the weights do.
_MOST_BYTES, _MOST_TIMES_THE_WEIGHTS = 16 << 20, 8
_MOST_TILE_PRODUCTS = 1 << 30  # Ctrl-C cannot interrupt a tile
_TILES_TO_SHARE, _LEAST_TILE_RESULTS = 16, 4096
# Starting on another run of x costs about as much as reading this many more bytes of it.
_RUN_START_BYTES = 1024
# A cycle takes further periods while more than this share of its lanes would repeat a result.
_SPARE_LANES = 0.1

# Nanoseconds on two cores, as in `cost`.
_ROW = 12.0
_BLOCK = 2.5
_BLOCK_SAMPLE = 0.8
_BLOCK_INTEGER_SAMPLE = 3.0
_VECTOR_COPIED = 0.6
_ELEMENT_GATHERED = 0.2


def bids(upsampling: Upsampling) -> Iterator[Bid]:
    problem = upsampling.correlation
    merges_in_place = not problem.merge or problem.out_dtype == problem.acc_dtype
    if problem.separable or problem.device_weights or problem.pool > 1 or not merges_in_place:
        return
    for layout in _layouts(problem):
        if layout.fits:
            yield layout.bid


class _Band(NamedTuple):
    """One axis, in groups of adjacent results that read the same `window` of samples."""

    axis: Axis
    group: int
    cycle: int  # results: whole periods, or all that there are; and at least a group
    window: int

    @classmethod
    def of(cls, axis: Axis, group: int = 1) -> "_Band":
        cycle = axis.period
        while -cycle % group > _SPARE_LANES * cycle or cycle < group:
            cycle += axis.period
        return cls(
            axis, group, min(cycle, rounded_up(axis.sums, group)), axis.samples_among(axis.span(group))
        )

    @property
    def advance(self) -> int:
        """Samples from one cycle to the next."""
        return self.axis.samples_among(self.cycle * self.axis.stride)

    @property
    def cycles(self) -> int:
        return -(-self.axis.sums // self.cycle)

    @property
    def groups(self) -> int:
        return -(-self.cycle // self.group)

    @property
    def starts(self) -> NDArray[np.int64]:
        """The first result of each group. The last may overlap the one before."""
        return np.minimum(np.arange(0, self.cycle, self.group), self.cycle - self.group)

    def first_sample(self, result: Any) -> Any:
        return self.axis.samples_among(result * self.axis.stride - self.axis.left)

    @property
    def halo(self) -> int:
        """Samples that a cycle reads beyond its own."""
        reads = self.first_sample(self.cycle - self.group) - self.first_sample(0) + self.window
        return max(int(reads) - self.advance, 0)

    def taps(self, lanes: int) -> NDArray[np.int64]:
        """By group, sample and lane. Where a lane has none for a sample, it is one more than the last."""
        axis, starts = self.axis, self.starts[:, None, None]
        samples = self.first_sample(starts) + np.arange(self.window)[:, None]
        distances = samples * axis.up + axis.left - (starts + np.arange(lanes)) * axis.stride
        exists = (distances >= 0) & (distances < axis.extent) & (distances % axis.dilation == 0)
        return np.where(exists, distances // axis.dilation, axis.taps)

    def loaded(self, cycles: int) -> TileDim:
        """Whole cycles, even past the last result: a lane meets all the samples of its group."""
        axis = self.axis
        samples = Axis(axis.length, self.cycles * self.advance, 1, -self.first_sample(0), x_step=axis.x_step)
        return TileDim(samples._replace(boundary=axis.boundary), cycles * self.advance, 1, 0, 1, 1, self.halo)

    def stored(self, cycles: int) -> TileDim:
        return TileDim(self.axis, cycles * self.cycle, 1, 0, 1, 1, 0)


def _layouts(problem: Problem) -> Iterator["_Layout"]:
    axes, rank = problem.axes, len(problem.axes)
    lanes = jit.host().vector_bytes // ITEMSIZE[problem.acc_dtype]
    across = max(index for index, axis in enumerate(axes) if not axis.is_batch)
    yield _Layout(problem, "results", across, range(rank), UNIT_AXIS)
    if across == rank - 2 and has_channels(axes, lanes // 2) and lanes % axes[-1].outputs == 0:
        yield _Layout(problem, "channels", across, range(rank - 1), axes[-1])
    if axes[-1].is_batch and axes[-1].is_uniform:
        yield _Layout(problem, "batch", rank - 1, range(rank), UNIT_AXIS)


class _Layout:
    """The lanes run along the axis `across`, with `channels` interleaved."""

    def __init__(self, problem: Problem, name: str, across: int, axes: Sequence[int], channels: Axis) -> None:
        self._problem, self._name, self._channels = problem, name, channels
        outer = [index for index in axes if index != across]
        # The load and store steps take a plane at a time, under one kernel, scale and bias.
        needs_rows = not outer or not problem.axes[outer[-1]].is_uniform
        self._order = [*outer, *[-1] * needs_rows, across]
        *outer_axes, row = ((*problem.axes, UNIT_AXIS)[index] for index in self._order)

        dtype, parts = real_of(problem.acc_dtype), part_count(problem.acc_dtype)
        self._position_bytes = channels.outputs * ITEMSIZE[problem.acc_dtype]
        vector_bytes = self._vector_bytes = jit.host().vector_bytes
        group, lanes = vector_bytes // self._position_bytes, vector_bytes // ITEMSIZE[dtype]
        last = _Band(row, group, group, 1) if row.is_batch else _Band.of(row, group)
        self._bands = [*map(_Band.of, outer_axes), last]
        self._copies = 1 + is_complex(problem.weight_dtype)  # of each sample: itself, and i times it
        self._window = self._copies * prod(band.window for band in self._bands)
        repeats = (lanes, parts) if row.is_batch else (lanes // group, lanes)
        self._variant = Variant(dtype, *repeats, self._window > TAPS_PER_RUN and not is_integer(dtype))
        self._group_bytes = (1 + self._window) * self._variant.weight_lanes * ITEMSIZE[dtype]
        self._kernel_bytes = prod(band.groups for band in self._bands) * self._group_bytes
        self._cycles = self._grown()  # of a tile, along each axis

    # ---- The tile and its cost ----

    def _samples(self, cycles: Sequence[int]) -> list[int]:
        return [n * band.advance + band.halo for band, n in zip(self._bands, cycles, strict=True)]

    def _results(self, cycles: Sequence[int]) -> list[int]:
        return [n * band.cycle for band, n in zip(self._bands, cycles, strict=True)]

    def _bytes(self, cycles: Sequence[int]) -> int:
        return (
            prod(self._samples(cycles)) * self._copies + prod(self._results(cycles))
        ) * self._position_bytes

    def _grown(self) -> list[int]:
        """From one block, it doubles the side whose halo and short runs cost most, while the tile has room."""
        *outer, across = bands = self._bands
        cycles = [*[1] * len(outer), min(BLOCK_CYCLES, across.cycles)]
        x_bytes = ITEMSIZE[self._problem.x_dtype]
        waste = [
            b.halo + 1 + _RUN_START_BYTES / (abs(b.axis.x_step) * x_bytes or _RUN_START_BYTES) for b in bands
        ]
        most_results = max(
            self._problem.sums // self._channels.outputs // _TILES_TO_SHARE, _LEAST_TILE_RESULTS
        )
        growing = {index for index, band in enumerate(bands) if cycles[index] < band.cycles}
        while growing:
            index = max(growing, key=lambda i: (waste[i] / (cycles[i] * bands[i].advance), i))
            longer = [*cycles[:index], min(2 * cycles[index], bands[index].cycles), *cycles[index + 1 :]]
            if fits := self._bytes(longer) <= _TILE_BYTES and prod(self._results(longer)) <= most_results:
                cycles = longer
            if not fits or cycles[index] == bands[index].cycles:
                growing.remove(index)
        return cycles

    @property
    def fits(self) -> bool:
        problem, kernels = self._problem, self._problem.kernels_spanned
        room = max(
            _MOST_BYTES, _MOST_TIMES_THE_WEIGHTS * kernels * problem.taps * ITEMSIZE[problem.acc_dtype]
        )
        has_room = max(self._bytes(self._cycles), kernels * self._kernel_bytes) <= room
        return has_room and prod(self._results(self._cycles)) * self._window <= _MOST_TILE_PRODUCTS

    @property
    def bid(self) -> Bid:
        shape = " x ".join(str(side) for side in self._results(self._cycles) if side > 1) or "1"
        summary = f"all phases in one pass, tile {shape}"
        return Bid(self._seconds, "direct", f"polyphase.{self._name}", summary, self._bind)

    @cached_property
    def _seconds(self) -> float:
        problem, (*outer, across) = self._problem, self._bands
        tiles = prod(band.cycles / n for band, n in zip(self._bands, self._cycles, strict=True))
        rows = prod(band.axis.sums for band in outer)
        per_sample = _BLOCK_INTEGER_SAMPLE if is_integer(problem.acc_dtype) else _BLOCK_SAMPLE
        blocks = rows * -(-across.cycles // BLOCK_CYCLES) * across.groups
        summing = rows * across.cycles / self._cycles[-1] * _ROW + blocks * (
            _BLOCK + self._window * per_sample
        )

        def copying(elements: float, step: int) -> float:
            vectors = elements * ITEMSIZE[problem.acc_dtype] / self._vector_bytes
            return vectors * _VECTOR_COPIED + elements * _ELEMENT_GATHERED * (step != self._channels.outputs)

        loaded = tiles * prod(self._samples(self._cycles)) * self._channels.outputs
        moved = copying(loaded, across.axis.x_step) + copying(problem.outputs, across.axis.out_step)
        shared = summing + moved + cost.through_memory(problem)
        return (cost.CALL + shared + min(shared, cost.WAKING)) * 1e-9

    # ---- Its tables ----

    def _steps(self, sides: Sequence[int]) -> list[int]:
        """Of a buffer with these sides, after its size."""
        row = padded_pitch(sides[-1] * self._position_bytes)
        return [*(row * step for step in packed_steps([1, *sides[:-1]])), self._position_bytes]

    @cached_property
    def _unbound(self) -> tuple[Params[int], Params[int], PolyphaseParams[int], Parallel, Memory]:
        problem, bands, memory = self._problem, self._bands, Memory()
        staged_bytes, *sources = self._steps(self._samples(self._cycles))
        sums_bytes, *targets = self._steps(self._results(self._cycles))
        loaded, stored = (list(map(dim, bands, self._cycles)) for dim in (_Band.loaded, _Band.stored))
        loading = load_store.tiled(problem, loaded, self._channels, sources, memory, self._order)
        loading = load_store.with_load(
            loading._replace(times_i_offset=staged_bytes), problem, self._copies > 1
        )
        storing = load_store.tiled(problem, stored, self._channels, targets, memory, self._order)
        storing = load_store.with_store(storing, problem, stored, targets, memory)

        def cycle(band: _Band, source: int, target: int, groups_apart: int) -> Cycle[int]:
            groups = Group(
                (band.first_sample(band.starts) - band.first_sample(0)) * source,
                band.starts * target,
                np.arange(band.groups) * groups_apart * self._group_bytes,
            )
            kernel_step = band.axis.kernel_step // problem.taps * self._kernel_bytes
            return Cycle(
                band.cycle, band.advance * source, band.groups, memory.hold(np.stack(groups, 1)), kernel_step
            )

        window = [(self._copies, staged_bytes), *zip((band.window for band in bands), sources, strict=True)]
        # The store step reads a few vectors past the last row.
        sizes = load_store.table_bytes(loading, loaded[-1]), storing.borders, staged_bytes * self._copies
        places = accumulate(
            rounded_up(size, CACHE_LINE) for size in (*sizes, sums_bytes + 4 * self._vector_bytes)
        )
        cycles = memory.hold(list(map(cycle, bands, sources, targets, packed_steps(b.groups for b in bands))))
        params = PolyphaseParams(
            0, 0, 0, storing.tiles, cycles, self._window, memory.hold(offsets(window)), *places
        )
        parallel = Parallel(jit.routine(emit_polyphase, self._variant), storing.tiles, self._seconds)
        return loading, storing, params, parallel, memory

    @cached_property
    def _taps(self) -> NDArray[np.int64]:
        """By group along each axis, sample along each axis, and lane: places in a kernel that `_table` pads."""
        axes, rank = (*self._problem.axes, UNIT_AXIS), len(self._bands)
        steps = packed_steps(axis.taps + 1 for axis in axes)

        def places(place: int, band: _Band) -> NDArray[np.int64]:
            taps = band.taps(1 if band.axis.is_batch else band.group)
            others = [other for other in range(2 * rank) if other % rank != place]
            return np.expand_dims(taps * steps[self._order[place]], others)

        return reduce(np.add, map(places, range(rank), self._bands))

    def _table(self, values: Values) -> NDArray[Any]:
        problem, variant, bands = self._problem, self._variant, self._bands
        kernels = host_kernels(problem, values)[..., None]
        padded = np.zeros((len(kernels), *(taps + 1 for taps in kernels.shape[1:])), kernels.dtype)
        padded[tuple(map(slice, kernels.shape))] = kernels
        groups, results = prod(band.groups for band in bands), self._taps.shape[-1]
        weights = padded.reshape(len(kernels), -1)[:, self._taps.reshape(groups, -1, results)]
        if self._copies > 1:
            weights = np.concatenate([weights.real, weights.imag], 2)

        shape = len(kernels), groups, 1 + self._window, results, variant.weight_lanes // results
        table = aligned(prod(shape), variant.dtype).reshape(shape)
        table[:, :, 0], table[:, :, 1:] = 0, weights[..., None]
        if problem.renormalize:  # the imaginary parts add up the weight that is present
            phases = [np.zeros(1, int)] * (len(problem.axes) + 1)
            for index, band in zip(self._order, bands, strict=True):
                lanes = np.arange(results if band is bands[-1] else 1)
                phases[index] = (band.starts[:, None] + lanes).ravel() % band.axis.period % band.axis.phases
            on_zeros = weight_on_zeros(problem, values)[..., None][(slice(None), *np.ix_(*phases))]
            in_order = np.moveaxis(on_zeros, 1 + self._order[-1], -1)
            table[:, :, 0, :, 1::2] = in_order.reshape(len(kernels), groups, results, 1)
        return table

    def _bind(self, values: Values) -> Program:
        problem, (loading, storing, unbound, parallel, tables) = self._problem, self._unbound
        memory = Memory([*tables, table := self._table(values)])
        bound = unbound._replace(
            loading=memory.hold(loading._replace(cval=memory.hold(values.cval, problem.acc_dtype))),
            storing=memory.hold(storing._replace(operands=load_store.operands(problem, values, memory))),
            weights=address(table),
        )
        plain = memory.hold(bound)

        def run(arrays: Addresses, context: Context, _owner: Memory = memory) -> None:
            params = plain
            if len(arrays) > 2 or problem.merge:
                held = Memory()
                steps = (for_call(each, problem, arrays, held) for each in (bound.loading, bound.storing))
                params = held.hold([*steps, *bound[2:]])
            if parallel(params, arrays["x"], arrays["out"], context.workers) == OUT_OF_MEMORY:
                raise MemoryError(f"there is no room for a tile's buffers, of {bound.scratch_bytes:,} bytes")

        return run
