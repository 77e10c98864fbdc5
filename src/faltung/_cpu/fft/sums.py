"""The guard's three ways to a sum: from a transform, from its window alone, and from a list of samples.

Listed samples are taken out of the tile, and their products go into `carry`, which is added to every sum
that is written from then on. Prices and work are counted in runs of a window.
"""

from collections.abc import Callable
from functools import reduce
from itertools import product as pairs
from operator import add

from faltung._core.dtypes import ITEMSIZE
from faltung._cpu.builder import WORD, Value
from faltung._cpu.compensated import CompensatedSum
from faltung._cpu.expression import Parts, multiply_add
from faltung._cpu.fft.masks import BYTE, WORD_BITS
from faltung._cpu.fft.part import product, sliced, subroutine
from faltung._cpu.fft.records import BLOCK
from faltung._cpu.fft.segments import Selection
from faltung._cpu.fft.team import Slice
from faltung._cpu.fft.tiling import VALUES_PER_RUN
from faltung._cpu.tile import ROWS_AHEAD

_RUNS_PER_WINDOW = 40  # beside its own: finding them, and adding its lanes up
# Adjacent windows are summed together where that is cheaper: a block costs as much as a crowd of single ones.
_CROWD = 7
_RUNS_PER_SUBTOTAL, _BLOCK_VECTOR_BYTES = 4, 32
CARRY_MARGIN = VALUES_PER_RUN  # values on either side, for runs that only partly reach a window


class Sums(Selection):
    def work_of(self, precision: str) -> Value:
        return self.work if precision == self.variant.precision else self.memory.wide

    def estimates(self, precision: str, point: Value, lanes: int = BYTE) -> Parts:
        return self.read(self.work_of(precision), self.params.point_count, point, precision, lanes)

    @sliced
    def put_estimates(self, share: Slice, precision: str, mask: Value, floor: Value) -> None:
        (a, b), floor = self.units("float64"), floor.to(precision)

        def values(point: Value) -> Parts:
            """In float64, since the carry may bring back a sum that float32 cannot hold."""
            return [each.max(floor).to("float64") * a * b for each in self.estimates(precision, point)]

        self._put(share, mask, values)

    @subroutine
    def settle(self, mask: Value, *value: Value) -> Value:
        """Gives these pending windows a value. Counts those that are left."""
        self._put_value(mask, *value)
        return self.combine("without", self.memory.pending, mask)

    @sliced
    def _put_value(self, share: Slice, mask: Value, *value: Value) -> None:
        parts = [self.code.matched(each.to(self.variant.real), lanes=BYTE)[0] for each in value]
        self._put(share, mask, lambda _: parts[: self.variant.planes])

    @subroutine
    def price(self, mask: Value) -> Value:
        """Of summing these windows directly. `sum_windows` goes by what the last call found."""
        windows, sums = self.code.variable(0), self.code.variable(0)
        for word, _ in self.words(mask):
            windows.value += word.bit_count()
            sums.value += word.bit_count().min(_CROWD * (WORD_BITS // BLOCK))
        return windows.value * _RUNS_PER_WINDOW + sums.value * self.runs_per_sum(mask, windows.value)

    @subroutine
    def sum_windows(self, mask: Value) -> None:
        self.spend(self._sum_slice(mask).total())
        self.combine("without", self.memory.pending, mask)

    @sliced
    def _sum_slice(self, share: Slice, mask: Value) -> list[Value]:
        """Gives its work."""
        own = self.detached(share)
        own.make_room_for_ranges()
        own._sum_blocks(share, mask)
        return [own.state.spent.value - self.state.spent.value]

    def _sum_blocks(self, share: Slice, mask: Value) -> None:
        code, params = self.code, self.params
        # A block multiplies zero weights too, so it must not read past the samples.
        last = params.sample_count - self.run_at(params.run_count - 1)[0] - VALUES_PER_RUN - BLOCK
        sums = code.stack(self.variant.planes * BLOCK * WORD)
        for start, members in self.blocks(mask, share):
            runs, count = self.select_runs(mask, start), members.bit_count()
            is_summed = code.flag()
            with code.when((count > _CROWD) & (start <= last)):
                is_summed.value = self._block_sums(start, sums)
            for lane in self.set_bits(members):
                with code.when(~is_summed.value):
                    for plane, each in enumerate(self.window_sum(start + lane, self.selected())):
                        (sums + (plane * BLOCK + lane) * WORD).store(each)
                self.put_one(start + lane, self.read(sums, code.constant(BLOCK), lane, "float64", 0))
            self.spend(runs * count.min(_CROWD) + count * _RUNS_PER_WINDOW)

    def put_one(self, window: Value, value: Parts) -> None:
        place, (depth, down, row) = self.place, self.dims
        target = place.target + window // depth.sample_step // depth.stride * place.target_plane_step
        target += window % depth.sample_step // down.sample_step // down.stride * place.target_row_step
        target += window % down.sample_step // row.stride * ITEMSIZE[self.variant.real]
        self.write(target, self._with_carry(value, window))

    def _block_sums(self, window: Value, sums: Value) -> Value:
        """Tells whether none overflowed. A vector shorter than a run serves two taps, of adjacent sums."""
        code, real, planes = self.code, self.variant.real, range(self.variant.planes)
        lanes = _BLOCK_VECTOR_BYTES // ITEMSIZE[real]
        zero, starts = code.constant(0, real, lanes), range(0, BLOCK, lanes)
        totals = {place: CompensatedSum(zero) for place in pairs(starts, planes)}
        for first, end in self.selected():
            for some in code.range(first, end, _RUNS_PER_SUBTOTAL):
                subtotals = {start: [code.variable(zero) for _ in planes] for start in starts}
                for offset, weights in self.runs(some, end.min(some + _RUNS_PER_SUBTOTAL), real):
                    for tap, start in pairs(range(lanes), range(0, BLOCK + VALUES_PER_RUN - lanes, lanes)):
                        values = self.samples(window + offset + (tap + start), lanes)
                        for back in range(0, VALUES_PER_RUN, lanes):
                            if parts := subtotals.get(start - back):
                                weight = [each[tap + back] for each in weights]
                                new = multiply_add(weight, values, [each.value for each in parts])
                                for part, each in zip(parts, new, strict=True):
                                    part.value = each
                for (start, plane), total in totals.items():
                    total.add(subtotals[start][plane].value)
        for (start, plane), total in totals.items():
            (sums + (plane * BLOCK + start) * WORD).store(total.wide)
        return ~(~reduce(add, (total.wide for total in totals.values())).is_finite()).any()

    @subroutine
    def list_marks(self) -> None:
        code, memory, variant = self.code, self.memory, self.variant
        wanted = self.place.planes, self.place.rows, self.place.width
        moves = [(n - 1) * dim.stride * dim.sample_step for n, dim in zip(wanted, self.dims, strict=True)]
        windows = moves[0] + moves[1] + moves[2] + 1
        with code.when(self.state.has_carry.value == 0):
            self.state.has_carry.value = 1
            for plane in range(variant.planes):
                for buffer in self._carries:
                    self.clear(buffer + self._carry_step * plane * WORD, (windows + 2 * CARRY_MARGIN) * WORD)
        for word, first in self.words(memory.marks):
            for bit in self.set_bits(word):
                self._list(first + bit, windows)

    def _list(self, index: Value, windows: Value) -> None:
        sample = [each.to("float64") * self.state.worth.value for each in self.samples(index, 0)]
        first, end = self._runs_before(index - windows + 2 - VALUES_PER_RUN), self._runs_before(index + 1)
        for offset, weights in self.runs(first, end):
            backwards = [each.shuffled(reversed(range(VALUES_PER_RUN))) for each in weights]
            at = index - offset - (VALUES_PER_RUN - 1) + CARRY_MARGIN
            for plane, term in enumerate(product(backwards, sample)):
                self._add_to_carry((self._carry_step * plane + at) * WORD, term)
        self.spend(end - first + _RUNS_PER_WINDOW)

    @property
    def _carry_step(self) -> Value:
        return self.params.sample_count + 2 * CARRY_MARGIN

    @property
    def _carries(self) -> list[Value]:
        return [self.memory.carry, self.memory.carry_lost][: 1 + (self.variant.real == "float64")]

    def _add_to_carry(self, offset: Value, term: Value) -> None:
        total, *lost = (buffer + offset for buffer in self._carries)
        before = total.load("float64", term.lanes)
        total.store(after := before + term)
        for address in lost:
            kept = after - before
            error = (before - (after - kept)) + (term - kept)
            address.store(address.load("float64", term.lanes) + after.is_finite().select(error, 0))

    def _with_carry(self, value: Parts, window: Value) -> Parts:
        value = [each * self.state.worth.value.to(each.dtype) + 0 for each in value]  # no -0
        results = [self.code.variable(each.to(self.variant.real)) for each in value]
        with self.code.when(self.state.has_carry.value != 0):
            at, lanes = window + CARRY_MARGIN, value[0].lanes
            carries = [self.read(buffer, self._carry_step, at, "float64", lanes) for buffer in self._carries]
            for result, each, *terms in zip(results, value, *carries, strict=True):
                result.value = sum(terms[::-1], each.to("float64")).to(self.variant.real)
        return [result.value for result in results]

    @subroutine
    def _runs_before(self, offset: Value) -> Value:
        low, high = self.code.variable(0), self.code.variable(self.params.run_count)
        with self.code.loop(lambda: low.value < high.value):
            middle = (low.value + high.value) >> 1
            is_before = (self.run_table.offsets + middle * WORD).load() < offset
            low.value = is_before.select(middle + 1, low.value)
            high.value = is_before.select(high.value, middle)
        return low.value

    def _put(self, share: Slice, mask: Value, values: Callable[[Value], Parts]) -> None:
        code, real, stride = self.code, self.variant.real, self.dims[-1].stride
        step = ITEMSIZE[real]
        for window, point, row, column, members, _ in self.vectors(mask, share):
            new = self._with_carry(values(point), window)
            for is_whole in code.branches((stride == 1) & (column + BYTE <= self.place.width)):
                if is_whole:
                    (row + column * step + ROWS_AHEAD * self.place.target_row_step).prefetch()
                    # Or LLVM makes this a masked store, which is many times slower on AMD's processors.
                    old = self.read(row, self.params.sum_count, column, real, BYTE, volatile=True)
                    self.write(row + column * step, list(map(members.unpacked(real).select, new, old)))
                    continue
                spilled = code.stack(len(new) * BYTE * step)
                for plane, each in enumerate(new):
                    (spilled + plane * BYTE * step).store(each)
                for lane in self.set_bits(members.to("int64")):
                    at = (column + lane) // stride if self.variant.is_strided else column + lane
                    self.write(row + at * step, self.read(spilled, code.constant(BYTE), lane, real, 0))
