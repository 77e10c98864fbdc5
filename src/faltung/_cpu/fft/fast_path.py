"""The fast path: a tile goes from x to out in compiled code.

    x --load--> staged --unpack--> samples --fill, transform--> work --check--> planar --join--> sums

A single real channel needs no unpack or join, and plain sums go straight to out. The check lists suspects,
sums that are not well above the transform's noise. A few are cleared by a witness, or summed again. A part
with many goes on to the guard, as does one with samples that are not finite, lone or of extreme size.
"""

from collections.abc import Iterator
from functools import reduce
from math import inf
from operator import add

import numpy as np

from faltung._core.dtypes import ITEMSIZE
from faltung._core.guard import LARGEST_SAMPLE, LEAST_WEIGHT_USED
from faltung._cpu.builder import WORD, Code, Value
from faltung._cpu.driver import DONE
from faltung._cpu.elements import gather, interleaved, separated
from faltung._cpu.fft.part import PLACE_BYTES, Part, Place, state_of, two_to
from faltung._cpu.fft.records import RANK, FftParams, GuardMemory, Spectrum, Suspect, Variant
from faltung._cpu.fft.reductions import ROW_WIDTHS, Energy
from faltung._cpu.tile import ROWS_AHEAD, Tile

# Noise has the energy of one sample in twenty at its peak. Far fewer may be a list.
_SAMPLES_PER_LONE_PEAK = 256


def emit_fast_path(code: Code, variant: Variant) -> None:
    """Filters a list of tiles. Moves those that it could not to the list's front, and counts them.

    Those are tiles of wide integers, and tiles to be summed directly whose tables are not filled in yet.
    """
    ask, params, scratch, memory, numbers, count, *movers, x, out, report, ledger, strict = code.arguments(13)
    rejected, address = code.variable(0), code.stack(PLACE_BYTES)
    address.fill(0, PLACE_BYTES)
    state_of(address).memory.value = memory
    for index in code.range(0, count):
        number = (numbers + index * WORD).load()
        tile = _FastPath(variant, params.record(FftParams), movers, scratch, x, out, number)
        accounts = ledger + number * (variant.parts * 2 * WORD)
        with code.when(~tile.run(address, (params, ask, scratch, report), accounts, strict)):
            (numbers + rejected.value * WORD).store(number)
            rejected.value += 1
    code.finish(rejected.value)


class _FastPath:
    def __init__(
        self, variant: Variant, params: FftParams[Value], movers: list[Value], scratch: Value, *where: Value
    ) -> None:
        self._code, self._variant, self._params, self._scratch = scratch.code, variant, params, scratch
        loader, storer = movers
        self._source = Tile(loader, scratch, *where)
        self._target = Tile(storer, scratch + params.storer_tables, *where)

    def run(
        self, address: Value, shared: tuple[Value, Value, Value, Value], ledger: Value, strict: Value
    ) -> Value:
        code, params, variant, scratch = self._code, self._params, self._variant, self._scratch
        inner = [self._target.axis(self._target.params.rank - RANK + index) for index in range(RANK)]
        in_place, is_done, has_holes = params.writes_in_place != 0, code.flag(True), code.variable(0)
        steps = [in_place.select(axis.out_step, axis.step // variant.parts) for axis, _ in inner]
        first_target = in_place.select(self._target.out, scratch + params.planar)
        slot = (params.slots + self._target.kernel * WORD).load()
        self._load()
        for back in code.range(0, variant.parts, variant.planes):
            # With NaN omitted, every second part is the weight that each window used, and goes first.
            index = variant.parts - variant.planes - back
            is_weight = (index % 2 == 1) & variant.omits_nan
            target = first_target + index * params.sum_count * ITEMSIZE[variant.real]
            where = self._samples(index), target, steps[0], steps[1], *(span.sums for _, span in inner)
            address.put_record(Place(*shared, ledger + index * 2 * WORD, slot, *where))
            part = _FastPart(variant, address)
            with code.when(is_done.value & (part.state.is_stopped.value == 0)):
                part.state.is_strict.value = strict | is_weight.select(0, has_holes.value)
                is_done.value = part.filter(is_weight)
                has_holes.value = part.state.is_strict.value
        part = _FastPart(variant, address)
        with code.when(part.state.has_lost.value != 0):
            part.state.has_lost.value = 0
            with code.when(params.loss_spreads != 0):  # so no magnitude here is sure to be among the results
                part.report("in_deficit")
                for index in code.range(0, variant.parts):
                    (ledger + index * 2 * WORD).store(0)
        is_buffered = code.variable(is_done.value & ~in_place)
        if variant.parts > 1:
            with code.when(is_buffered.value):
                self._join()
        direct, sums = (params.direct_params + self._target.kernel * WORD).load(), scratch + params.sums
        with code.when(~is_done.value & (direct != 0)):
            self._load()  # the guard may have changed the samples
            ledger.fill(0, variant.parts * 2 * WORD)
            is_done.value = params.driver.load().call(direct, scratch + params.staged, sums, 0) == DONE
            is_buffered.value = is_done.value
        with code.when(is_buffered.value):
            self._target.store(sums)
        with code.when(is_done.value):
            self._target.mask_results()
        return is_done.value

    def _load(self) -> None:
        code, params, variant, source = self._code, self._params, self._variant, self._source
        staged, size = self._scratch + params.staged, variant.parts * ITEMSIZE[variant.real]
        loaded = code.variable(1)
        for _, axis, span in source.axes(source.params.rank):
            loaded.value *= span.sums + axis.halo
        with code.when(loaded.value < params.sample_count):
            staged.fill(0, params.sample_count * size)
        source.load(staged)
        if variant.unpacks:
            for start, lanes in code.vectors(params.sample_count, (code.lanes(variant.real), 1)):
                together = (staged + start * size).load(variant.real, variant.parts * lanes)
                for part, values in enumerate(separated(together, variant.parts)):
                    at = self._samples(part) + start * ITEMSIZE[variant.sample_dtype]
                    at.store(values.to(variant.sample_dtype))

    def _join(self) -> None:
        params, real, count = self._params, self._variant.real, self._variant.parts
        planar, sums, size = self._scratch + params.planar, self._scratch + params.sums, ITEMSIZE[real]
        for start, lanes in self._code.vectors(params.sum_count, (self._code.lanes(real), 1)):
            parts = [planar + (params.sum_count * part + start) * size for part in range(count)]
            (sums + start * count * size).store(interleaved([each.load(real, lanes) for each in parts]))

    def _samples(self, plane: Value | int) -> Value:
        params, size = self._params, ITEMSIZE[self._variant.sample_dtype]
        return self._scratch + params.samples + params.sample_count * plane * size


class _FastPart(Part):
    def filter(self, is_weight: Value) -> Value:
        """Tells whether its sums have been written."""
        code, params, variant, state = self.code, self.params, self.variant, self.state
        spectrum = self.table(variant.precision).record(Spectrum, self.place.slot)
        state.worth.value = 1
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
            state.owes_norm.value = ((params.fade_exception == 0) & ~is_weight).to("int64")
        is_done = code.flag()
        with code.when(is_plain):
            self.fill_with_samples(self.work, variant.precision, spectrum)
            self.correlate(self.work, spectrum)
            if variant.exact_integer:
                for (values,), target, _ in self._kept():
                    target.store(((values * unit).intrinsic("rint") + 0).to(variant.real))
                is_done.value = True
            else:
                is_done.value = self._check(spectrum, unit, energy * gain * gain, is_weight)
        if not variant.exact_integer:
            with code.when(~is_done.value):
                is_done.value = self._guard(is_plain, is_weight)
        return is_done.value

    def _guard(self, has_estimates: Value, is_weight: Value) -> Value:
        code, state, is_done = self.code, self.state, self.code.flag(True)
        with code.when(is_weight):  # dividing by little magnifies the noise in both parts
            state.is_strict.value = 1
            self.report_loss()
        with code.when(state.memory.value == 0):
            state.memory.value = self.ask("guard")
        with code.when(state.is_stopped.value == 0):
            guard = state.memory.value.record(GuardMemory).routine
            is_done.value = guard.call(self.address, has_estimates.to("int64")) != 0
        return is_done.value

    def _check(self, spectrum: Spectrum[Value], unit: Value, energy: Value, is_weight: Value) -> Value:
        code, params, variant, place = self.code, self.params, self.variant, self.place
        noise, largest = self.noise_in(self.work, variant.planes, variant.precision, spectrum, energy)
        self.set_thresholds(noise, spectrum)
        least = self.state.least.value
        least = is_weight.select(least.max(largest * LEAST_WEIGHT_USED), least)
        most_suspects = is_weight.select(0, params.most_suspects)
        suspects, known = self._write_sums(unit, least, most_suspects)
        needed = self.energy_needed(place.planes * place.rows * place.width)
        is_done = (suspects <= most_suspects) & (known >= needed)
        with code.when(is_done):
            self.enter(known, needed)
            for index in code.range(0, suspects):
                suspect = (place.scratch + params.suspects).record(Suspect, index)
                run = (params.heaviest_runs + place.slot * WORD).load()
                with code.when(self.in_units(self.magnitude(suspect.window, run, run + 1)) < least):
                    self.write(suspect.target, self.window_sum(suspect.window, [(0, params.run_count)]))
        return is_done

    def _write_sums(self, unit: Value, least: Value, most_suspects: Value) -> tuple[Value, Value]:
        """Writes the wanted sums. Gives their energy, and counts suspects until there are too many."""
        code, real, precision = self.code, self.variant.real, self.variant.precision
        count, energy = code.variable(0), Energy(code, precision)
        listed, size = self.place.scratch + self.params.suspects, ITEMSIZE[precision]
        factor, least_square = unit.to(precision), code.variable((least * least).to(precision))
        for planes, target, window in self._kept():
            (target + ROWS_AHEAD * self.place.target_row_step).prefetch()
            # Adding 0 turns -0 into 0.
            self.write(target, [code.constant(0, precision).plus_product(each, factor) for each in planes])
            squares = reduce(add, (values * values for values in planes))
            energy.add(squares)
            with code.when((squares < least_square.value).any()):
                spilled = code.stack(squares.lanes * size)
                spilled.store(squares)
                for lane in code.range(0, squares.lanes):
                    with code.when((spilled + lane * size).load(precision) < least_square.value):
                        at = target + lane * ITEMSIZE[real], window + lane * self.dims[-1].stride
                        listed.put_record(Suspect(*at), count.value)
                        count.value += 1
                        least_square.value = (count.value > most_suspects).select(0, least_square.value)
        return count.value, energy.total

    def _kept(self) -> Iterator[tuple[list[Value], Value, Value]]:
        """Each vector of wanted sums: its planes, where it goes, and its first window."""
        variant, stride, size = self.variant, self.dims[-1].stride, ITEMSIZE[self.variant.precision]
        for window, point, target in self.rows():
            rows = [
                self.work + (self.params.point_count * each + point) * size for each in range(variant.planes)
            ]
            for start, lanes in self.code.vectors(self.place.width, ROW_WIDTHS):
                if variant.is_strided:
                    offsets = [(start + lane) * stride * size for lane in range(lanes)]
                    values = [gather([row + each for each in offsets], variant.precision) for row in rows]
                else:
                    values = [(row + start * size).load(variant.precision, lanes) for row in rows]
                yield values, target + start * ITEMSIZE[variant.real], window + start * stride
