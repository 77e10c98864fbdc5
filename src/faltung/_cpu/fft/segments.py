"""Which runs of taps a direct sum can do without: those over silence, or whose terms are below its last bit.

Samples and taps are cut into *segments* at the same flat offsets. A segment's weights times the largest
sample that they may meet bound its terms, and the segment with the greatest bound witnesses the magnitude.
"""

from collections.abc import Iterable, Iterator
from operator import add
from typing import Any

import numpy as np

from faltung._cpu.builder import WORD, Operand, Value
from faltung._cpu.compensated import CompensatedSum
from faltung._cpu.expression import Parts
from faltung._cpu.fft.masks import Masks, bits
from faltung._cpu.fft.part import product, size, sliced, subroutine
from faltung._cpu.fft.records import BLOCK, MOST_SEGMENTS, Segment, Segments
from faltung._cpu.fft.reductions import across
from faltung._cpu.fft.team import Slice
from faltung._cpu.fft.tiling import VALUES_PER_RUN

_MOST_SURVEYED, _LEAST_WINDOWS_PER_SURVEYED = 8, 64


class Selection(Masks):
    def run_at(self, index: Value, dtype: str = "float64") -> tuple[Value, Parts]:
        """Its offset and its weights."""
        count, (offsets, weights) = self.params.run_count * VALUES_PER_RUN, self.run_table
        stored = self.read(weights, count, index * VALUES_PER_RUN, self.variant.real, VALUES_PER_RUN)
        return (offsets + index * WORD).load(), [each.to(dtype) for each in stored]

    def runs(self, first: Operand, end: Operand, dtype: str = "float64") -> Iterator[tuple[Value, Parts]]:
        return (self.run_at(index, dtype) for index in self.code.range(first, end))

    def window_sum(
        self, window: Value, ranges: Iterable[tuple[Operand, Operand]], terms: Any = product
    ) -> Parts:
        """Of these runs, in float64. A run may reach past the samples, but only under zeros."""
        zero = self.code.constant(0, self.variant.real, VALUES_PER_RUN)
        totals = [CompensatedSum(zero) for _ in range(self.variant.planes)]
        for first, end in ranges:
            for offset, weights in self.runs(first, end):
                used = size(weights) != 0
                values = [used.select(each.to("float64"), 0) for each in self.samples(window + offset)]
                for total, term in zip(totals, terms(weights, values), strict=False):
                    total.add(term)
        return [across(add, total.wide) for total in totals]

    def magnitude(self, window: Value, first: Operand, end: Operand) -> Value:
        """What these runs add to it at the least."""
        return self.window_sum(window, [(first, end)], lambda a, b: [size(a) * size(b)])[0]

    @subroutine
    def find_levels(self) -> None:
        """The largest size in each segment and the next, between which a block's windows slide."""
        code, state = self.code, self.state
        before = code.variable(code.constant(0, "float64"))
        with self.entry("segments", Segments) as segments:
            state.level_shift.value = segments.shift
            count = (self.params.sample_count - 1 >> segments.shift) + 2
            self._find_peaks(count)
            for at in code.range(self.memory.levels, self.memory.levels + count * WORD, WORD):
                peak = at.load("float64")
                at.store(peak.max(before.value))
                before.value = peak

    @sliced
    def _find_peaks(self, share: Slice, segments: Value) -> None:
        code, shift = self.code, self.state.level_shift.value
        for number in code.range(*share.of(0, segments, 1)):
            peak = code.variable(code.constant(0, self.variant.real, BLOCK))
            for index in code.range(
                number << shift, self.params.sample_count.min(number + 1 << shift), BLOCK
            ):
                peak.value = size(self.samples(index, BLOCK)).max(peak.value)
            (self.memory.levels + number * WORD).store(across(Value.max, peak.value).to("float64"))

    def make_room_for_ranges(self) -> None:
        self.state.ranges.value = self.code.stack(2 * MOST_SEGMENTS * WORD)

    def runs_per_sum(self, mask: Value, windows: Value) -> Value:
        """As a few of these windows show. It also settles whether selecting runs for them pays."""
        code, state, runs = self.code, self.state, self.code.variable(self.params.run_count)
        with code.when(state.level_shift.value != 0), self.entry("segments", Segments) as segments:
            total, count, state.selects.value = code.variable(0), code.variable(0), 1
            for window in self.every((windows // _MOST_SURVEYED).max(_LEAST_WINDOWS_PER_SURVEYED), mask):
                total.value += self.select_runs(mask, window & -BLOCK) + segments.length // 2
                count.value += 1
            with code.when(count.value != 0):
                runs.value = runs.value.min(total.value // count.value)
        state.selects.value = (runs.value < self.params.run_count).to("int64")
        return runs.value

    @subroutine
    def select_runs(self, mask: Value, start: Value) -> Value:
        """Those that this block's members need. Counts them."""
        code, state, ranges = self.code, self.state, self.state.ranges.value
        ranges.put_record([code.constant(0), self.params.run_count])
        count, state.range_count.value = code.variable(self.params.run_count), 1
        with code.when(state.selects.value != 0), self.entry("segments", Segments) as segments:
            negligible = self._least_magnitude(mask, start, segments) / segments.length.to("float64")
            negligible *= float(np.finfo(self.variant.real).eps) / 4
            count.value, used, last = 0, code.variable(0), code.variable(-1)
            for index, bound in self._bounds(start, segments):
                with code.when(bound > negligible):
                    segment = segments.table.record(Segment, index)
                    with code.when(segment.first != last.value):
                        (ranges + 2 * WORD * used.value).store(segment.first)
                        used.value += 1
                    (ranges + 2 * WORD * used.value - WORD).store(segment.end)
                    last.value = segment.end
                    count.value += segment.end - segment.first
            state.range_count.value = used.value
        return count.value

    def selected(self) -> Iterator[tuple[Value, Value]]:
        for index in self.code.range(0, self.state.range_count.value):
            at = self.state.ranges.value + 2 * WORD * index
            yield at.load(), (at + WORD).load()

    def _bounds(
        self, start: Value, segments: Segments[Value], step: Operand = 1
    ) -> Iterator[tuple[Value, Value]]:
        levels = self.memory.levels + ((start >> segments.shift) + 1) * WORD
        for index in self.code.range(0, segments.length, step):
            segment = segments.table.record(Segment, index)
            level = (levels + segment.number * WORD).load("float64")
            yield index, level * (segments.gains + index * WORD).load("float64")

    def greatest_segment(
        self, start: Value, segments: Segments[Value], step: Operand = 1
    ) -> tuple[Value, Value, Value]:
        """Its bound, its first run and its end. An index in the bound's last bits saves a branch."""
        best = self.code.variable(0)
        for index, bound in self._bounds(start, segments, step):
            best.value = (bound.view("int64") & -MOST_SEGMENTS | index).max(best.value)
        segment = segments.table.record(Segment, best.value % MOST_SEGMENTS)
        return best.value.view("float64"), segment.first, segment.end

    def plus_sizes(self, total: Value, start: Value, run: Value) -> Value:
        """Adds this run's share to the magnitudes of a block."""
        offset, weights = self.run_at(run, self.variant.real)
        for tap in range(VALUES_PER_RUN):
            total = total.plus_product(size(self.samples(start + offset + tap, BLOCK)), size(weights)[tap])
        return total

    def _least_magnitude(self, mask: Value, start: Value, segments: Segments[Value]) -> Value:
        real, most = self.variant.real, float(np.finfo(self.variant.real).max)
        total = self.code.variable(self.code.constant(0, real, BLOCK))
        for run in self.code.range(*self.greatest_segment(start, segments)[1:]):
            total.value = self.plus_sizes(total.value, start, run)
        known = bits(mask, start, BLOCK).unpacked(real).select(total.value.max(0).min(most), most)
        return across(Value.min, known).to("float64")
