"""The fast path: a tile goes from x to out in compiled code.

    x --load--> staged --unpack--> samples --fill, transform--> work --check--> planar --join--> sums

A single real channel needs no unpack or join, and plain sums go straight to out. A part with many suspects
goes on to the guard, as does one with samples that are not finite, lone or of extreme size.
"""

from math import inf

import numpy as np

from faltung._core.dtypes import ITEMSIZE
from faltung._core.guard import LARGEST_SAMPLE, LEAST_WEIGHT_USED
from faltung._cpu import parallel
from faltung._cpu.builder import CACHE_LINE, WORD, Code, Operand, Value
from faltung._cpu.fft.part import PLACE_BYTES, Place, state_of, subroutine, two_to
from faltung._cpu.fft.records import Call, DirectSums, FftParams, GuardMemory, Recipe, Spectrum, Variant
from faltung._cpu.fft.staging import EXTENTS_BYTES, Staging, inner_axes
from faltung._cpu.fft.suspects import Check
from faltung._cpu.tile import Tile

DONE, STOPPED = range(2)
# Noise has the energy of one sample in twenty at its peak. Far fewer may be a list.
_SAMPLES_PER_LONE_PEAK = 256


def emit_fast_path(code: Code, variant: Variant) -> None:
    """Filters a worker's share of a `Call`'s tiles. With a null worker it takes them all, and leads a team.

    It stops if Python says so, or if there is no memory.
    """
    address, x, out, worker = code.arguments(4)
    code.mark_cold()
    call, place, extents = address.record(Call), code.stack(PLACE_BYTES), code.stack(EXTENTS_BYTES)
    callback = code.variable(call.callback)
    with code.when(worker != 0), code.when(parallel.worker_number(worker) != 0):
        callback.value = call.helper_callback
    place.fill(0, PLACE_BYTES)
    place.put_record([call.params, callback.value, worker])
    state, scratch = state_of(place), code.variable(0)
    state.last_slot.value = -1
    for task in parallel.tasks(worker, (call.length - 1) // call.tiles_per_task + 1):
        first = task * call.tiles_per_task
        for index in code.range(first, (first + call.tiles_per_task).min(call.length)):
            arguments = extents, x, out, (call.numbers + index * WORD).load()
            with code.when(scratch.value == 0):
                part = _FastPart(variant, place)
                scratch.value = part.allocate(part.params.scratch_bytes)
                Staging(variant, address, scratch.value, *arguments).forget()
            with code.when(state.is_stopped.value == 0):
                is_done = _FastPath(variant, place, address, scratch.value, *arguments).run()
                (call.numbers + index * WORD).store(is_done.select(-1, arguments[-1]))
    for block in state.first_block, state.second_block:
        code.c_call("free", block.value)
    code.finish((state.is_stopped.value == 0).select(DONE, STOPPED))


class _FastPath:
    def __init__(self, variant: Variant, place: Value, *arguments: Value) -> None:
        self._code, self._variant, self._place, self._arguments = place.code, variant, place, arguments
        call, self._scratch, self._extents, x, out, self._number = arguments
        self._call, self._staging = call.record(Call), Staging(variant, *arguments)
        self._params = self._call.params.record(FftParams)
        self._target = Tile(
            self._call.storer, self._scratch + self._params.storer_tables, x, out, self._number
        )

    def run(self) -> Value:
        """Tells whether the tile is done."""
        code, params, variant, scratch = self._code, self._params, self._variant, self._scratch
        inner, last = inner_axes(self._target), _FastPart(variant, self._place)
        is_done, has_holes = code.flag(True), code.variable(0)
        if variant.writes_in_place:
            first_target, steps = self._target.out, [axis.out_step for axis, _ in inner]
        else:
            first_target, steps = scratch + params.planar, [axis.step // variant.parts for axis, _ in inner]
        slot = (params.slots + self._target.kernel * WORD).load()
        ledger = self._call.ledger + self._number * (variant.parts * 2 * WORD)
        ledger.fill(0, variant.parts * 2 * WORD)
        loaded = self._extents, *self._staging.load(last.team)
        for back in code.range(0, variant.parts, variant.planes):
            # With NaN omitted, every second part is the weight that each window used, and goes first.
            index = variant.parts - variant.planes - back
            is_weight = (index % 2 == 1) & variant.omits_nan
            target = first_target + index * params.sum_count * ITEMSIZE[variant.real]
            where = self._staging.samples(index), target, *steps[:2], *(span.sums for _, span in inner)
            accounts = self._call.report, ledger + index * 2 * WORD
            self._place.put_record(Place(*last.place[:3], scratch, *accounts, slot, *loaded, *where))
            part = _FastPart(variant, self._place)
            with code.when(is_done.value & (part.state.is_stopped.value == 0)):
                part.state.is_strict.value = self._call.is_strict | is_weight.select(0, has_holes.value)
                is_done.value = part.filter(is_weight, self._call.is_final != 0)
                has_holes.value = part.state.is_strict.value
        part = _FastPart(variant, self._place)
        with code.when(part.state.has_lost.value != 0):
            part.state.has_lost.value = 0
            with code.when(params.loss_spreads != 0):  # so no magnitude here is sure to be among the results
                part.report("in_deficit")
                for index in code.range(0, variant.parts):
                    (ledger + index * 2 * WORD).store(0)
        with code.when(is_done.value):
            if variant.parts > 1:
                self._staging.join(part.team)
            if variant.writes_in_place:
                self._target.finish_results()
            else:
                self._staging.store(part.team)
        with code.when(~is_done.value & (self._call.is_final != 0)):
            entry = code.variable((params.direct_sums + slot * WORD).load())
            with code.when(entry.value == 0):
                entry.value = part.ask("direct sums", slot)
            with code.when(entry.value > 0):
                routine = entry.value.record(DirectSums).routine
                is_done.value = routine.call(entry.value, part.team.callback, *self._arguments) != 0
                ledger.fill(0, variant.parts * 2 * WORD)
        return is_done.value


class _FastPart(Check):
    @subroutine
    def allocate(self, size: Value) -> Value:
        """One of a worker's two blocks. Small ones come from its own heap, without the GIL."""
        code, state, memory = self.code, self.state, self.code.variable(0)
        for is_large in code.branches(self.params.slices > 1):
            if is_large:
                memory.value = self.ask("memory", size)
            else:
                block = code.c_call("malloc", size + CACHE_LINE)
                state.second_block.value, state.first_block.value = state.first_block.value, block
                state.is_stopped.value |= (block == 0).to("int64")
                memory.value = (block + CACHE_LINE - 1) & -CACHE_LINE
        return memory.value

    def filter(self, is_weight: Value, has_guard: Value) -> Value:
        """Tells whether its sums have been written."""
        code, params, variant, state = self.code, self.params, self.variant, self.state
        spectrum, state.worth.value = self._spectrum(), 1
        energy, limits = self.measure(), np.finfo(variant.precision)
        peak, gain = state.peak.value, state.gain.value
        unit = (peak == 0).select(1, two_to(spectrum.exponent) / gain)
        is_plain = (peak == 0) | (peak >= 1 / LARGEST_SAMPLE[variant.sample_dtype])
        is_plain &= (peak <= params.largest_sample.load("float64")) & (energy < inf)
        is_plain &= (unit >= float(limits.tiny)) & (unit <= float(limits.max))
        is_plain &= abs(spectrum.exponent) < limits.maxexp - 2
        if not variant.exact_integer:
            lone = params.most_listed.min(params.sample_count // _SAMPLES_PER_LONE_PEAK).to("float64")
            is_plain &= (energy > peak * peak * lone) & (state.is_strict.value == 0)
            state.owes_norm.value = (~is_weight & (not variant.fade_exception)).to("int64")
        is_done = code.flag()
        with code.when(is_plain):
            self.fill_with_samples(self.work, variant.precision, spectrum)
            self.correlate(self.work, spectrum)
            if variant.exact_integer:
                self.write_integers(unit)
                is_done.value = True
            else:
                is_done.value = self._check(spectrum, unit, energy * gain * gain, is_weight)
        if not variant.exact_integer:
            with code.when(~is_done.value & has_guard):
                is_done.value = self._guard(is_plain, is_weight)
        return is_done.value

    def _spectrum(self) -> Spectrum[Value]:
        """From the table; or else made here, unless the last tile had the same kernel."""
        params, variant, slot = self.params, self.variant, self.place.slot
        table, own = self.table(variant.precision), self.place.scratch + params.spectrum
        with self.code.when((table == 0) & (self.state.last_slot.value != slot)):
            self.state.last_slot.value = slot
            own.put_record(Spectrum[Operand](0, own + CACHE_LINE, 0, 0))
            maker = params.recipe.record(Recipe).routine
            maker.call(params.recipe, self.team.callback, self.kernel, own, 1)
        return (table == 0).select(own, table + slot * (len(Spectrum._fields) * WORD)).record(Spectrum)

    def _guard(self, has_estimates: Value, is_weight: Value) -> Value:
        code, state, is_done = self.code, self.state, self.code.flag(True)
        with code.when(is_weight):  # dividing by little magnifies the noise in both parts
            state.is_strict.value = 1
            self.report_loss()
        with code.when(self.team.callback != 0):  # the last steps may have been skipped
            self.listen()
        with code.when(state.memory.value == 0):
            self._add_guard()
        with code.when(state.is_stopped.value == 0):
            guard = state.memory.value.record(GuardMemory).routine
            is_done.value = guard.call(self.address, has_estimates.to("int64")) != 0
        return is_done.value

    def _add_guard(self) -> None:
        code, offsets = self.code, self.code.variable(self.table("guard"))
        with code.when(offsets.value == 0):
            offsets.value = self.ask("guard")
        with code.when(offsets.value != 0):
            self.state.memory.value = memory = self.allocate(offsets.value.record(GuardMemory).size)
            for index in code.range(0, (memory == 0).select(0, len(GuardMemory._fields))):
                origin = (index < GuardMemory._fields.index("pending")).select(0, memory)
                (memory + index * WORD).store(origin + (offsets.value + index * WORD).load())

    def _check(self, spectrum: Spectrum[Value], unit: Value, energy: Value, is_weight: Value) -> Value:
        variant, place = self.variant, self.place
        noise, largest = self.noise_in(self.work, variant.planes, variant.precision, spectrum, energy)
        self.set_thresholds(noise, spectrum)
        least = self.state.least.value
        least = is_weight.select(least.max(largest * LEAST_WEIGHT_USED), least)
        stand, known = self.write_sums(unit, least, ~is_weight)
        needed = self.energy_needed(place.planes * place.rows * place.width)
        with self.code.when(is_done := stand & (known >= needed)):
            self.enter(known, needed)
        return is_done
