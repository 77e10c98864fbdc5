"""The fast path's check: it writes a transform's sums, and lists those that are not well above its noise.

A few of these *suspects* are settled here, from the weights as they came. Some adjacent terms may witness
that the sum has only cancelled. Otherwise it is summed again, over those taps that meet no padding, so the
windows in the corners of a "full" result cost little.
"""

from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import chain
from operator import add

from faltung._core.dtypes import ITEMSIZE
from faltung._cpu.builder import WORD, Value
from faltung._cpu.compensated import CompensatedSum
from faltung._cpu.elements import gather, separated
from faltung._cpu.expression import Parts
from faltung._cpu.fft.noise import Thresholds
from faltung._cpu.fft.part import box, product, size, sliced, subroutine
from faltung._cpu.fft.records import RANK, DimSteps, Extent, Suspect
from faltung._cpu.fft.reductions import LANES, Energy, across, filled
from faltung._cpu.fft.team import Slice
from faltung._cpu.fft.tiling import VALUES_PER_RUN
from faltung._cpu.tile import ROWS_AHEAD

_MOST_PROBES = 12
_TAPS_PER_PROBE = 16
_TERMS_PER_ROW = 32  # what starting one costs
# In 1024ths, for each axis: steps that spread the probes evenly, however many are made.
_PROBE_STEPS = 839, 687, 563


class Check(Thresholds):
    def write_sums(self, unit: Value, least: Value, may_settle: Value) -> tuple[Value, Value]:
        """Tells whether all stand, and gives their energy."""
        stand, energy = self.code.flag(True), self.code.variable(self.code.constant(0, "float64"))
        most_suspects = may_settle.select(self.params.most_suspects, 0)
        for settled, squares in self._write(unit, least, most_suspects).each("int64", "float64"):
            stand.value &= settled != 0
            energy.value += squares
        return stand.value, energy.value

    @sliced
    def write_integers(self, share: Slice, unit: Value) -> None:
        for (values,), target, _, _ in self._kept(share):
            target.store(((values * unit).intrinsic("rint") + 0).to(self.variant.real))

    @sliced
    def _write(self, share: Slice, unit: Value, least: Value, most_suspects: Value) -> list[Value]:
        code, params, real, precision = self.code, self.params, self.variant.real, self.variant.precision
        count, energy = code.variable(0), Energy(code, precision)
        room = (params.most_suspects + LANES) * (len(Suspect._fields) * WORD)
        listed = self.place.scratch + params.suspects + share.number * room
        factor, least_square = unit.to(precision), code.variable((least * least).to(precision))
        for planes, target, window, is_new in self._kept(share):
            (target + ROWS_AHEAD * self.place.target_row_step).prefetch()
            # Adding 0 turns -0 into 0.
            self.write(target, [code.constant(0, precision).plus_product(each, factor) for each in planes])
            squares = reduce(add, (values * values for values in planes))
            energy.add(is_new.select(squares, 0))
            is_suspect = filled(is_new & (squares < least_square.value))
            lanes = code.variable(is_suspect.packed().to("int64"))
            with code.loop(lambda: lanes.value != 0):  # noqa: B023
                lane = lanes.value.trailing_zeros()
                at = target + lane * ITEMSIZE[real], window + lane * self.dims[-1].stride
                listed.put_record(Suspect(*at), count.value)
                lanes.value &= lanes.value - 1
                count.value += 1
                least_square.value = (count.value > most_suspects).select(0, least_square.value)
        budget = code.variable((count.value > most_suspects).select(-1, params.most_terms))
        with code.loop(lambda: (count.value > 0) & (budget.value >= 0)):
            count.value -= 1
            budget.value -= self._settle(*listed.record(Suspect, count.value), least, budget.value)
        return [(budget.value >= 0).to("int64"), energy.total]

    def _kept(self, share: Slice) -> Iterator[tuple[Parts, Value, Value, Value]]:
        """Each vector of wanted sums: its planes, its target, its first window, and which lanes are new."""
        code, variant, stride = self.code, self.variant, self.dims[-1].stride
        (begin, end), size = box(self.dims, self.wanted, share)[-1], ITEMSIZE[variant.precision]
        for window, point, target in self.rows(share):
            rows = [self.work + (self.params.point_count * n + point) * size for n in range(variant.planes)]
            for is_wide in code.branches(end - begin >= LANES):
                lanes = LANES if is_wide else 1
                order = code.vector([code.constant(lane, "int32") for lane in range(lanes)])
                for first in code.range(begin, end, lanes):
                    start = first.min(end - lanes)
                    if variant.is_strided:
                        offsets = [(start + lane) * stride * size for lane in range(lanes)]
                        values = [gather([row + at for at in offsets], variant.precision) for row in rows]
                    else:
                        values = [(row + start * size).load(variant.precision, lanes) for row in rows]
                    where = target + start * ITEMSIZE[variant.real], window + start * stride
                    yield values, *where, order >= (first - start).to("int32")

    @subroutine
    def _settle(self, target: Value, window: Value, least: Value, budget: Value) -> Value:
        """Gives the terms that it took, or would have taken if those are more than the budget."""
        code, (corner, taps) = self.code, self.unpadded(window)
        *heights, width = [end - first for first, end in taps]
        terms, sums = terms_in(taps), code.stack(3 * WORD)
        stands, probe = code.flag(), code.variable(0)
        probes = (heights[0] * heights[1] * width // (2 * _TAPS_PER_PROBE)).min(_MOST_PROBES)
        with code.loop(lambda: ~stands.value & (probe.value < probes)):
            ranges = []
            for (first, end), step, length in zip(taps, _PROBE_STEPS, (1, 1, _TAPS_PER_PROBE), strict=True):
                start = first + ((end - first - length).max(0) * ((probe.value * step + 512) & 1023) >> 10)
                ranges += [start, (start + length).min(end)]
            self._add_up(sums, *corner, *ranges)
            stands.value = self.in_units(sums.load("float64")) >= least
            probe.value += 1
        with code.when(~stands.value & (terms <= budget)):
            self.write(target, self.unpadded_sum(corner, taps))
        return stands.value.select(0, terms)

    def unpadded(self, window: Value) -> tuple[list[Value], list[tuple[Value, Value]]]:
        """Its corner, and along each axis the range of its taps that meet no padding."""
        corner, taps = [], []
        for index, dim in enumerate(self.dims):
            corner.append(window // dim.sample_step)
            window %= dim.sample_step
            taps.append(_taps_within(self.place.extents.record(Extent, index), dim, corner[-1]))
        return corner, taps

    def unpadded_sum(self, corner: Sequence[Value], taps: Sequence[tuple[Value, Value]]) -> Parts:
        code = self.code
        self._add_up(sums := code.stack(3 * WORD), *corner, *chain(*taps))
        return self.read(sums + WORD, code.constant(1), code.constant(0), "float64", 0)

    @subroutine
    def _add_up(self, sums: Value, *where: Value) -> None:
        """For a window's corner and a range of taps on each axis: the terms' sizes, then their sum."""
        code, variant, dtype = self.code, self.variant, self.variant.sample_dtype
        zero = code.constant(0, dtype, VALUES_PER_RUN)
        magnitude = code.variable(zero.to("float64"))
        totals = [CompensatedSum(zero) for _ in range(variant.planes)]
        kernel = self.kernel
        for tap, sample, lanes in self._terms(where[:RANK], where[RANK:]):
            stored = (kernel + tap * (variant.planes * ITEMSIZE[dtype])).load(dtype, lanes * variant.planes)
            weights, values = (
                [filled(each.to("float64"), VALUES_PER_RUN) for each in parts]
                for parts in (separated(stored, variant.planes), self.samples(sample, lanes))
            )
            magnitude.value = magnitude.value.plus_product(size(weights), size(values))
            for total, term in zip(totals, product(weights, values), strict=True):
                total.add(term)
        sums.put_record([across(add, each) for each in (magnitude.value, *(total.wide for total in totals))])

    def _terms(self, corner: Sequence[Value], ranges: Sequence[Value]) -> Iterator[tuple[Value, Value, int]]:
        """Runs of adjacent ones: the first's tap and sample, and how many."""
        code, (depth, down, row) = self.code, self.dims

        def position(axis: int, tap: Value) -> Value:
            dim = self.dims[axis]
            unwrapped = corner[axis] + tap * dim.dilation
            return unwrapped - (unwrapped >= dim.points).select(dim.points, 0)

        for outer in code.range(*ranges[:2]):
            for inner in code.range(*ranges[2:4]):
                first_tap, tap = (outer * down.taps + inner) * row.taps, code.variable(ranges[4])
                first_sample = position(0, outer) * depth.sample_step + position(1, inner) * down.sample_step
                with code.loop(lambda: tap.value < ranges[5]):  # noqa: B023
                    column = position(2, tap.value)
                    is_run = (row.dilation == 1) & (
                        (ranges[5] - tap.value).min(row.points - column) >= VALUES_PER_RUN
                    )
                    for by_run in code.branches(is_run):
                        lanes = VALUES_PER_RUN if by_run else 1
                        yield first_tap + tap.value, first_sample + column, lanes
                        tap.value += lanes


def terms_in(taps: Sequence[tuple[Value, Value]]) -> Value:
    """What a sum over these ranges costs."""
    *heights, width = [end - first for first, end in taps]
    return heights[0] * heights[1] * (width + _TERMS_PER_ROW)


def _taps_within(extent: Extent[Value], dim: DimSteps[Value], corner: Value) -> tuple[Value, Value]:
    """The first and the end of a window's taps that meet these samples."""
    first, end = (
        ((each - corner - 1 + dim.dilation).max(0) // dim.dilation).min(dim.taps) for each in extent
    )
    return (dim.is_circular != 0).select(0, first), (dim.is_circular != 0).select(dim.taps, end)
