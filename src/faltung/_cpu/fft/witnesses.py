"""Which pending sums stand: those whose magnitude has a *witness*, a lower bound well above the noise.

The sum itself is one. So are the sizes of its terms under a few taps or a segment, and a transform of all.
"""

from collections.abc import Callable
from operator import add

import numpy as np

from faltung._core.dtypes import ITEMSIZE
from faltung._core.guard import Noise
from faltung._cpu.builder import WORD, Value
from faltung._cpu.fft.masks import BYTE, bits
from faltung._cpu.fft.part import flushed, size, sliced, subroutine, two_to
from faltung._cpu.fft.records import BLOCK, WITNESSES, Extent, Segments, Spectrum, Witnesses
from faltung._cpu.fft.reductions import Energy, across, peak_and_energy
from faltung._cpu.fft.sums import Sums
from faltung._cpu.fft.team import Slice
from faltung._cpu.fft.tiling import VALUES_PER_RUN

# The best of a few segments usually serves, and for longer: the very best is often about to leave the data.
_FIRST_SEARCHED = 32


class Judge(Sums):
    def noise_of(self, work: Value, planes: int, precision: str, spectrum: Spectrum[Value]) -> Noise:
        """Transforms a buffer that has been filled."""
        _, energy = peak_and_energy(self.team, work, planes * self.params.point_count, precision)
        self.correlate(work, spectrum)
        self.spend(self.memory.round_price)
        return self.noise_in(work, planes, precision, spectrum, energy)[0]

    def judge(self, precision: str, witnesses: Witnesses[Value]) -> None:
        """By the sums and the largest taps. It also enters the round in the ledger."""
        code, memory, place = self.code, self.memory, self.place
        count = self.combine("copy", memory.hits, memory.pending)
        needed, is_whole = self.energy_needed(count), count == place.planes * place.rows * place.width
        known_energy = code.variable(self._judge(precision, *witnesses).total("float64"))
        with code.when((known_energy.value < needed) & is_whole):
            total = self._sizes_under(witnesses.middle).view("float64") * witnesses.total.view("float64")
            known_energy.value = known_energy.value.max(total * total / count.to("float64"))
        with code.when(known_energy.value < needed):
            sampled = self._sampled_energy(memory.hits, needed).view("float64")
            known_energy.value = sampled.max(known_energy.value)
        self.enter(known_energy.value, needed)

    @sliced
    def _judge(self, share: Slice, precision: str, *witnesses: Value) -> list[Value]:
        """Gives the witnesses' energy."""
        least, wide = self.least.to(precision), BYTE * WORD // ITEMSIZE[precision]
        witness, energy = self._witness(Witnesses(*witnesses), precision), Energy(self.code, precision, wide)
        widths = sorted({wide, BYTE}, reverse=True)
        for window, point, _, _, members, lanes in self.vectors(self.memory.pending, share, widths):
            known = size(self.estimates(precision, point, lanes)).max(witness(window, lanes))
            known = members.unpacked(precision).select(known, 0)
            energy.add(known * known)
            self._keep_pending(window, known < least)
        return [energy.total]

    def sum_small(self, precision: str) -> None:
        """Sums the pending windows directly whose own values are small beside the noise."""
        self.combine("copy", self.memory.hits, self.memory.pending)
        self._keep_small(precision, self.memory.hits)
        with self.code.when(self.price(self.memory.hits) != 0):
            self.sum_windows(self.memory.hits)

    @sliced
    def _keep_small(self, share: Slice, precision: str, mask: Value) -> None:
        least = self.state.least.value.to(precision)
        for window, point, *_ in self.vectors(mask, share):
            self._keep(mask, window, size(self.estimates(precision, point)) < least)

    def judge_by_segments(self, mask: Value) -> None:
        """By the terms of the segment that served the last block, or else of the one that promises most."""
        with self.entry("segments", Segments) as segments:
            self._judge_by_segments(mask, *segments)

    @sliced
    def _judge_by_segments(self, share: Slice, mask: Value, *fields: Value) -> None:
        code, pending, real, units = self.code, self.memory.pending, self.variant.real, self.units("float64")
        least, first, end = (self.least * units[0] * units[1]).to(real), code.variable(0), code.variable(0)
        segments = Segments(*fields)
        budget = code.variable(self.memory.round_price // (3 * share.slices))  # for searching
        for start, _ in self.blocks(mask, share):
            for attempt in code.range(0, (budget.value > 0).select(3, 1)):
                with code.when((attempt != 0) & (bits(pending, start, BLOCK) != 0)):
                    step = (attempt == 1).select(segments.length // _FIRST_SEARCHED + 1, 1)
                    bound, first.value, last = self.greatest_segment(start, segments, step)
                    end.value = (bound.to(real) < least).select(0, last)
                    budget.value -= segments.length // step
                total, run = code.variable(code.constant(0, real, BLOCK)), code.variable(first.value)
                with code.loop(lambda: (run.value < end.value) & (bits(pending, start, BLOCK) != 0)):  # noqa: B023
                    total.value = self.plus_sizes(total.value, start, run.value)
                    self._keep_pending(start, ~(total.value > least))
                    run.value += 1

    def judge_by_magnitudes(self) -> None:
        with self.entry("sizes", Spectrum) as sizes, self.entry("float64", Spectrum) as weights:
            self._fill_with_sizes()
            least = self.least * two_to(weights.exponent - sizes.exponent)
            self._judge_by_magnitudes(least + self.noise_of(self.memory.spare, 1, "float64", sizes).peak)

    @sliced
    def _fill_with_sizes(self, share: Slice) -> None:
        gain = self.state.gain.value
        self.fill(
            self.memory.spare, "float64", lambda *at: [size(self.samples(*at)).to("float64") * gain], share
        )

    @sliced
    def _judge_by_magnitudes(self, share: Slice, least: Value) -> None:
        for window, point, *_ in self.vectors(self.memory.pending, share):
            self._keep_pending(window, (self.memory.spare + point * WORD).load("float64", BYTE) < least)

    def allow_the_fade(self, precision: str, witnesses: Witnesses[Value]) -> Value:
        """The fade exception: windows that hold a sample of the loudest group stand. Counts those samples."""
        loud = self.mark("at_least", self.state.foot.value)
        self.near_marks()
        with self.code.when(witnesses.is_non_negative != 0), self.code.when(self.mark("below", 0.0) == 0):
            self.put_estimates(precision, self.memory.hits, 0.0)
        self.combine("without", self.memory.pending, self.memory.hits)
        return loud

    @subroutine
    def _sizes_under(self, box: Value) -> Value:
        """Of the samples that every tap in a box meets. Times the taps', they bound the magnitudes' sum.

        Under a wide blur the sums of noise are tiny, and this is far cheaper than enough whole windows.
        """
        code, real, total = self.code, self.variant.real, self.code.variable(self.code.constant(0, "float64"))
        (depth, down, _), gain = self.dims, self.state.gain.value.to(real)
        ranges = []
        for index, (dim, (_, count)) in enumerate(zip(self.dims, self.wanted, strict=True)):
            low, high = box.record(Extent, index)
            ranges.append(
                ((high - 1) * dim.dilation, (dim.stride == 1).select(low * dim.dilation + count, 0))
            )
        planes, rows, (first, end) = ranges
        for outer in code.range(*planes):
            for inner in code.range(*rows):
                row = outer * depth.sample_step + inner * down.sample_step
                sizes = code.variable(code.constant(0, "float64", BYTE))
                for start in code.range(first, end - BYTE + 1, BYTE):
                    sizes.value += (size(self.samples(row + start, BYTE)) * gain).to("float64")
                total.value += across(add, sizes.value)
        return total.value.view("int64")

    @subroutine
    def _sampled_energy(self, mask: Value, needed: Value) -> Value:
        """That of the magnitudes of a few windows, at about one tap for each, until it is enough."""
        energy, runs = self.code.variable(self.code.constant(0, "float64")), self.params.run_count
        for window in self.every(runs * VALUES_PER_RUN, mask):
            with self.code.when(energy.value < needed):
                magnitude = self.in_units(self.magnitude(window, 0, runs))
                energy.value += magnitude * magnitude
        return energy.value.view("int64")

    def _witness(self, witnesses: Witnesses[Value], precision: str) -> Callable[[Value, int], Value]:
        """For a vector of windows, what the largest taps add to their magnitudes."""
        real = self.variant.real
        offsets = [(witnesses.offsets + each * WORD).load() for each in range(WITNESSES)]
        sizes = [(witnesses.sizes + each * ITEMSIZE[real]).load(real) for each in range(WITNESSES)]
        gain, unit = self.state.gain.value, witnesses.largest.view("float64") * WITNESSES
        gain, unit, tiny = gain.to(precision), unit.to(precision), float(np.finfo(real).tiny)

        def witness(window: Value, lanes: int) -> Value:
            first, *others = (flushed(size(self.samples(window + each, lanes)), tiny) for each in offsets)
            total = first * sizes[0]
            for sample, weight in zip(others, sizes[1:], strict=True):
                total = total.plus_product(sample, weight)
            return total.to(precision) * gain * unit

        return witness

    def _keep_pending(self, window: Value, kept: Value) -> None:
        self._keep(self.memory.pending, window, kept)

    def _keep(self, mask: Value, window: Value, kept: Value) -> None:
        (mask + (window >> 3)).store(bits(mask, window, kept.lanes) & kept.packed())
