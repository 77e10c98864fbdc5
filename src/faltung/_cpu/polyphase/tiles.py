"""Tiles of whole cycles: their size, their cost, and the records that the routine reads."""

from collections.abc import Sequence
from itertools import accumulate
from math import prod

import numpy as np

from faltung._arrays.numpy import address
from faltung._core.axis import Axis, packed_steps, round_up
from faltung._core.cache import cached_property
from faltung._core.dtypes import ITEMSIZE, is_integer
from faltung._core.method import Addresses, Bid, Context, Program
from faltung._core.problem import Values
from faltung._cpu import cost, jit, load_store
from faltung._cpu.builder import CACHE_LINE
from faltung._cpu.dims import TileDim, padded_pitch
from faltung._cpu.driver import OUT_OF_MEMORY, no_room
from faltung._cpu.load_store import Memory, for_call, offsets
from faltung._cpu.parallel import Parallel
from faltung._cpu.polyphase.bands import Band, Bands
from faltung._cpu.polyphase.sums import BLOCK_CYCLES, Cycle, Group, PolyphaseParams, emit_polyphase
from faltung._cpu.records import Params

# A tile's samples and sums stay in the second-level cache, unless a single block needs more.
_TILE_BYTES = 192 << 10
# A tile and the table may each take this much, or a few times what the weights do.
_MOST_BYTES, _MOST_TIMES_THE_WEIGHTS = 16 << 20, 8
_MOST_TILE_PRODUCTS = 1 << 30  # Ctrl-C cannot interrupt a tile
_TILES_TO_SHARE, _LEAST_TILE_RESULTS = 16, 4096
# Starting on another run of x costs about as much as reading this many more bytes of it.
_RUN_START_BYTES = 1024

# Nanoseconds on two cores, as in `cost`.
_ROW = 12.0
_BLOCK = 2.5
_BLOCK_SAMPLE = 0.8
_BLOCK_INTEGER_SAMPLE = 3.0
_VECTOR_COPIED = 0.6
_ELEMENT_GATHERED = 0.2


class Tiles:
    def __init__(self, bands: Bands) -> None:
        self._problem, self._bands, self._memory = bands.problem, bands, Memory()
        self._cycles = self._grown()  # of a tile, along each axis

    # ---- Their size and cost ----

    def _samples(self, cycles: Sequence[int]) -> list[int]:
        return [n * band.advance + band.halo for band, n in zip(self._bands, cycles, strict=True)]

    def _results(self, cycles: Sequence[int]) -> list[int]:
        return [n * band.cycle for band, n in zip(self._bands, cycles, strict=True)]

    def _bytes(self, cycles: Sequence[int]) -> int:
        positions = prod(self._samples(cycles)) * self._bands.copies + prod(self._results(cycles))
        return positions * self._bands.position_bytes

    def _grown(self) -> list[int]:
        """From one block, it doubles the side whose halo and short runs cost most, while there is room."""
        *outer, across = bands = self._bands
        cycles = [*[1] * len(outer), min(BLOCK_CYCLES, across.cycles)]
        most_results = max(prod(band.axis.sums for band in bands) // _TILES_TO_SHARE, _LEAST_TILE_RESULTS)

        def overhead(index: int) -> tuple[float, int]:
            band = bands[index]
            step = abs(band.axis.x_step) * ITEMSIZE[self._problem.x_dtype] or _RUN_START_BYTES
            return (band.halo + 1 + _RUN_START_BYTES / step) / (cycles[index] * band.advance), index

        growing = {index for index, band in enumerate(bands) if cycles[index] < band.cycles}
        while growing:
            index = max(growing, key=overhead)
            longer = [*cycles[:index], min(2 * cycles[index], bands[index].cycles), *cycles[index + 1 :]]
            if fits := self._bytes(longer) <= _TILE_BYTES and prod(self._results(longer)) <= most_results:
                cycles = longer
            if not fits or cycles[index] == bands[index].cycles:
                growing.remove(index)
        return cycles

    @property
    def fits(self) -> bool:
        problem, bands, kernels = self._problem, self._bands, self._problem.kernels_spanned
        weight_bytes = kernels * problem.taps * ITEMSIZE[problem.acc_dtype]
        largest = max(self._bytes(self._cycles), kernels * bands.groups * bands.group_bytes)
        has_room = largest <= max(_MOST_BYTES, _MOST_TIMES_THE_WEIGHTS * weight_bytes)
        return has_room and prod(self._results(self._cycles)) * bands.window <= _MOST_TILE_PRODUCTS

    def bid(self, name: str) -> Bid:
        shape = " x ".join(str(side) for side in self._results(self._cycles) if side > 1) or "1"
        bid = Bid(self._seconds, "direct", name, f"all phases in one pass, tile {shape}", self._bind)
        # Its rivals take a call for each phase.
        beyond_calls = self._seconds - self._problem.phases * cost.CALL * 1e-9
        return bid._replace(is_unrivalled=cost.is_unrivalled(self._problem, beyond_calls))

    @cached_property
    def _seconds(self) -> float:
        problem, bands, channels = self._problem, self._bands, self._bands.channels.outputs
        *outer, across = bands
        per_sample = _BLOCK_INTEGER_SAMPLE if is_integer(problem.acc_dtype) else _BLOCK_SAMPLE
        blocks = -(-across.cycles // BLOCK_CYCLES) * across.groups
        row = across.cycles / self._cycles[-1] * _ROW + blocks * (_BLOCK + bands.window * per_sample)

        def copying(elements: float, step: int) -> float:
            vectors = elements * ITEMSIZE[problem.acc_dtype] / jit.host().vector_bytes
            return vectors * _VECTOR_COPIED + elements * _ELEMENT_GATHERED * (step != channels)

        tiles = prod(band.cycles / n for band, n in zip(bands, self._cycles, strict=True))
        loading = copying(tiles * prod(self._samples(self._cycles)) * channels, across.axis.x_step)
        moving = loading + copying(problem.outputs, across.axis.out_step) + cost.through_memory(problem)
        shared = prod(band.axis.sums for band in outer) * row + moving
        return (cost.CALL + shared + min(shared, cost.WAKING)) * 1e-9

    # ---- Their records ----

    def _buffer(self, sides: Sequence[int]) -> list[int]:
        """Its size, and then its steps."""
        row = padded_pitch(sides[-1] * self._bands.position_bytes)
        return [*(row * step for step in packed_steps([1, *sides[:-1]])), self._bands.position_bytes]

    def _tiled(self, dims: Sequence[TileDim], steps: Sequence[int]) -> Params[int]:
        bands = self._bands
        return load_store.tiled(self._problem, dims, bands.channels, steps, self._memory, bands.order)

    def _cycle(self, band: Band, source_step: int, target_step: int, groups_apart: int) -> Cycle[int]:
        bands, axis, starts = self._bands, band.axis, band.starts
        groups = Group(
            source=(axis.first_sample(starts) - axis.first_sample(0)) * source_step,
            target=starts * target_step,
            weights=np.arange(band.groups) * groups_apart * bands.group_bytes,
        )
        return Cycle(
            results=band.cycle,
            source_step=band.advance * source_step,
            group_count=band.groups,
            groups=self._memory.hold(np.transpose(groups)),
            kernel_step=axis.kernel_step // self._problem.taps * bands.groups * bands.group_bytes,
        )

    @cached_property
    def _unbound(self) -> tuple[Params[int], Params[int], PolyphaseParams[int]]:
        """For the load step, the store step and the sums, without the values."""
        problem, bands, memory = self._problem, self._bands, self._memory
        staged_bytes, *sources = self._buffer(self._samples(self._cycles))
        sums_bytes, *targets = self._buffer(self._results(self._cycles))
        loaded, stored = (list(map(dim, bands, self._cycles)) for dim in (_loaded, _stored))
        loading = load_store.with_load(self._tiled(loaded, sources), problem, bands.copies > 1)
        storing = load_store.with_store(self._tiled(stored, targets), problem, stored, targets, memory)

        cycles = map(self._cycle, bands, sources, targets, packed_steps(band.groups for band in bands))
        window = [(bands.copies, staged_bytes), *zip((band.window for band in bands), sources, strict=True)]
        tables = memory.hold(list(cycles)), bands.window, memory.hold(offsets(window))
        sizes = (
            load_store.table_bytes(loading, loaded[-1]),
            storing.borders,
            staged_bytes * bands.copies,
            sums_bytes + 4 * jit.host().vector_bytes,  # the store step reads past the last row
        )
        places = accumulate(round_up(size, CACHE_LINE) for size in sizes)
        summing = PolyphaseParams(storing.tiles, *tables, *places)
        return loading._replace(times_i_offset=staged_bytes), storing, summing

    @cached_property
    def _parallel(self) -> Parallel:
        return Parallel(
            jit.routine(emit_polyphase, self._bands.variant), self._unbound[-1].tiles, self._seconds
        )

    def _bind(self, values: Values) -> Program:
        problem, parallel, (loading, storing, summing) = self._problem, self._parallel, self._unbound
        memory = Memory([*self._memory, table := self._bands.table(values)])
        bound = summing._replace(
            loading=memory.hold(loading._replace(cval=memory.hold(values.cval, problem.acc_dtype))),
            storing=memory.hold(storing._replace(operands=load_store.operands(problem, values, memory))),
            weights=address(table),
        )
        plain = memory.hold(bound)

        def run(arrays: Addresses, context: Context, _owner: Memory = memory) -> None:
            params = plain
            if len(arrays) > 2 or problem.merge:
                held = Memory()
                own = [for_call(each, problem, arrays, held) for each in (bound.loading, bound.storing)]
                params = held.hold(bound._replace(loading=own[0], storing=own[1]))
            if parallel(params, arrays["x"], arrays["out"], context.workers) == OUT_OF_MEMORY:
                raise no_room(bound.scratch_bytes)

        return run


def _loaded(band: Band, cycles: int) -> TileDim:
    """Whole cycles, even past the last result: a lane meets all the samples of its group."""
    axis, count = band.axis, band.cycles * band.advance
    samples = Axis(axis.length, count, 1, -axis.first_sample(0), boundary=axis.boundary, x_step=axis.x_step)
    return TileDim(samples, cycles * band.advance, unit=1, least=0, components=1, spacing=1, halo=band.halo)


def _stored(band: Band, cycles: int) -> TileDim:
    return TileDim(band.axis, cycles * band.cycle, unit=1, least=0, components=1, spacing=1, halo=0)
