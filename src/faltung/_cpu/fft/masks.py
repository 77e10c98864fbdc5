"""Sets of a part's samples or windows, a bit for each, and the steps of the guard that go by them.

Samples and windows have the same flat index, so the windows that hold a marked sample are a *dilation*: the
marks shifted by each tap's offset, ORed together. Only the bits of wanted windows mean anything there.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import reduce
from math import inf
from operator import or_
from typing import NamedTuple, TypeVar

from faltung._core.dtypes import ITEMSIZE
from faltung._cpu.builder import WORD, Value
from faltung._cpu.expression import Parts
from faltung._cpu.fft.noise import Thresholds
from faltung._cpu.fft.part import box, size, sliced, subroutine
from faltung._cpu.fft.records import BLOCK, GuardMemory, Runs, Shift, Shifts, Spectrum, Variant
from faltung._cpu.fft.team import Slice

R = TypeVar("R")

BYTE, WORD_BITS = 8, 64
_CHUNK_BYTES = 64  # of a mask, which are shifted together
# Shifts of a chunk that cost as much as a run of a window; and those that are never worth a transform.
_SHIFTS_PER_RUN = 2
_SHIFTS_ALWAYS = 64
_BYTES_PER_TURN = 128  # slices take a mask's words in turns, since its members crowd together
_RUNS_BETWEEN_REQUESTS = 1 << 24
MASK_SLACK = 2 * _CHUNK_BYTES  # bytes that a shift may touch past a mask's end

_TESTS: dict[str, Callable[[Parts, Value], Value]] = {
    "nan": lambda value, _: reduce(or_, (each != each for each in value)),
    "infinite": lambda value, _: reduce(or_, (abs(each) == inf for each in value)),
    "equal": lambda value, level: value[0] == level,
    "below": lambda value, level: value[0] < level,
    "at_least": lambda value, level: size(value) >= level,
    "nonzero": lambda value, _: size(value) != 0,
}


class Vector(NamedTuple):
    """Adjacent windows in a row, at a stride of 1."""

    window: Value  # the first
    point: Value  # its index in a transform
    row: Value  # where the row's sums go
    column: Value
    members: Value  # a bit for each
    lanes: int


class Masks(Thresholds):
    def __init__(self, variant: Variant, address: Value) -> None:
        super().__init__(variant, address)
        self.memory = self.state.memory.value.record(GuardMemory)
        self.run_table = self.table("runs").record(Runs, self.place.slot)

    @contextmanager
    def entry(self, name: str, layout: Callable[..., R]) -> Iterator[R]:
        """The kernel's record in this table. The block is skipped if Python says to stop instead."""
        table = self.code.variable(self.table(name))
        with self.code.when(table.value == 0):
            table.value = self.ask(name)
        with self.code.when(table.value != 0):
            yield table.value.record(layout, self.place.slot)

    def spend(self, runs: Value) -> None:
        """Counts work, and now and then lets Python stop it."""
        before = self.state.spent.value
        self.state.spent.value = after = before + runs
        with self.code.when(before // _RUNS_BETWEEN_REQUESTS != after // _RUNS_BETWEEN_REQUESTS):
            self.listen()

    def loop(self, condition: Callable[[], Value]) -> AbstractContextManager[None]:
        return self.code.loop(lambda: condition() & (self.state.is_stopped.value == 0))

    def clear(self, first: Value, count: Value | None = None) -> None:
        first.fill(0, self.memory.mask_bytes if count is None else count)

    def _turns(self, share: Slice | None, step: int) -> Iterator[Value]:
        """A slice's offsets in a mask."""
        code, end = self.code, self.memory.mask_bytes
        length = _BYTES_PER_TURN if share else end
        for turn in code.range(share.number * length, end, share.slices * length) if share else [0]:
            yield from code.range(turn, end.min(turn + length), step)

    def words(self, mask: Value, share: Slice | None = None) -> Iterator[tuple[Value, Value]]:
        """Those with a bit set, and the index of their first."""
        for offset in self._turns(share, WORD):
            word = (mask + offset).load()
            with self.code.when(word != 0):
                yield word, offset * BYTE

    def blocks(self, mask: Value, share: Slice) -> Iterator[tuple[Value, Value]]:
        """The start and the bits of those that have a member."""
        for _, first in self.words(mask, share):
            for start in self.code.range(first, first + WORD_BITS, BLOCK):
                members = bits(mask, start, BLOCK).to("int64")
                with self.code.when((members != 0) & (self.state.is_stopped.value == 0)):
                    yield start, members

    def set_bits(self, word: Value) -> Iterator[Value]:
        left = self.code.variable(word)
        with self.loop(lambda: left.value != 0):
            yield left.value.trailing_zeros()
            left.value &= left.value - 1

    def every(self, step: Value, mask: Value) -> Iterator[Value]:
        """About one in so many of the members."""
        due = self.code.variable(step // 2)
        for word, first in self.words(mask):
            due.value -= word.bit_count()
            with self.code.when(due.value < 0):
                due.value += step
                yield first + word.trailing_zeros()

    def vectors(self, mask: Value, share: Slice, widths: Sequence[int] = (BYTE,)) -> Iterator[Vector]:
        """Those of the wanted rows that have a member."""
        span = (self.place.width - 1) * self.dims[-1].stride + BYTE
        begin, end = box(self.dims, [*self.wanted[:-1], (0, span)], share)[-1]
        for window, point, target in self.rows(share):
            for offset, lanes in self.code.vectors(end - begin, widths):
                start = begin + offset
                members = bits(mask, window + start, lanes)
                with self.code.when(members != 0):
                    yield Vector(window + start, point + start, target, start, members, lanes)

    @subroutine
    def combine(self, operation: str, target: Value, other: Value) -> Value:
        """Counts the members that `target` then has."""
        count = self.code.variable(0)
        for offset in self.code.range(0, self.memory.mask_bytes, WORD):
            a, b = (target + offset).load(), (other + offset).load()
            word = {"copy": b, "and": a & b, "without": a & (-1 - b)}[operation]
            (target + offset).store(word)
            count.value += word.bit_count()
        return count.value

    @subroutine
    def want_all(self) -> None:
        code, place, pending = self.code, self.place, self.memory.pending
        self.clear(pending)
        for window, _, _ in self.rows():
            first = pending + window // BYTE
            if self.variant.is_strided:
                stride = self.dims[-1].stride
                for column in code.range(0, place.width * stride, stride):
                    bit = (code.constant(1) << column % BYTE).to("uint8")
                    (first + column // BYTE).store(bits(first, column) | bit)
            else:
                first.fill(255, place.width // BYTE)
                rest = (code.constant(1) << place.width % BYTE) - 1
                (first + place.width // BYTE).store(rest.to("uint8"))

    @subroutine
    def mark(self, test: str, level: Value) -> Value:
        """Sets `marks` to the samples that pass, and counts them."""
        self.clear(self.memory.marks)
        return self._mark(test, level).total()

    @sliced
    def _mark(self, share: Slice, test: str, level: Value) -> list[Value]:
        count, level = self.code.variable(0), level.to(self.variant.real)
        for start in self._candidates(share, test, level):
            passed = _TESTS[test](self.samples(start, BLOCK), level).packed()
            (self.memory.marks + (start >> 3)).store(passed)
            count.value += passed.to("int64").bit_count()
        return [count.value]

    @sliced
    def drop(self, share: Slice, test: str, level: Value) -> None:
        """Zeroes the samples that pass."""
        count, real = self.params.sample_count, self.variant.real
        level = level.to(real)
        for start in self._candidates(share, test, level):
            value = self.samples(start, BLOCK)
            passes = _TESTS[test](value, level)
            for plane, each in enumerate(value):
                (self.place.samples + (count * plane + start) * ITEMSIZE[real]).store(passes.select(0, each))

    def _candidates(self, share: Slice, test: str, level: Value) -> Iterator[Value]:
        """Blocks of samples, but for those in segments that are known to be below the level."""
        code, count, shift = self.code, self.params.sample_count, self.state.level_shift.value
        skips = (shift != 0) & (test == "at_least")
        length = skips.select(code.constant(1) << shift, BLOCK)
        begin, end = share.of(0, count, length)
        length = skips.select(length, count)
        for first in code.range(begin, end, length):
            bound = (self.memory.levels + skips.select(first >> shift, 0) * WORD).load("float64")
            with code.when(~skips | (bound >= level.to("float64"))):
                yield from code.range(first, end.min(first + length), BLOCK)

    @subroutine
    def dilate(self, support: str, hits: Value) -> None:
        """Adds to `hits` the pending windows that hold a marked sample under such a weight.

        Its bounding box rules most others out. It spoils `marks`.
        """
        code, memory, chunks = self.code, self.memory, self.code.variable(0)
        with self.entry(f"{support} shifts", Shifts) as shifts:
            for index in code.range(0, shifts.box_length):
                source = (index == 0).select(memory.marks, memory.candidates)
                self._double(memory.candidates, source, (shifts.box + index * WORD).load())
            for offset in code.range(0, memory.mask_bytes, _CHUNK_BYTES):
                found = self._shifted(memory.candidates, offset, shifts.box_start) & _chunk(
                    memory.pending + offset
                )
                (memory.candidates + offset).store(found)
                chunks.value += (found != 0).any().to("int64")
                with code.when(shifts.is_box != 0):
                    (hits + offset).store(_chunk(hits + offset) | found)
            most = _SHIFTS_PER_RUN * memory.wide_round_price + _SHIFTS_ALWAYS * chunks.value
            with code.when((shifts.is_box == 0) & (chunks.value != 0)):
                for by_shifts in code.branches((shifts.length >= 0) & (shifts.length * chunks.value <= most)):
                    if by_shifts:
                        self._shift(hits, shifts)
                        continue
                    with self.entry(support, Spectrum) as spectrum:
                        self._count_by_transform(hits, *spectrum)

    def near_marks(self) -> Value:
        """Sets `hits` to the pending windows that hold a marked sample, and counts them."""
        self.clear(self.memory.hits)
        self.dilate("nonzero", self.memory.hits)
        return self.combine("and", self.memory.hits, self.memory.pending)

    def _shift(self, hits: Value, shifts: Shifts[Value]) -> None:
        code, marks, first = self.code, self.memory.marks, self.code.variable(0)

        def goes_into_result(index: Value) -> Value:
            shift = shifts.table.record(Shift, index.min(shifts.length - 1))
            return (index < shifts.length) & (shift.into_result != 0)

        with self.loop(lambda: first.value < shifts.length):
            shift, end = shifts.table.record(Shift, first.value), code.variable(first.value + 1)
            for is_gathered in code.branches(shift.into_result != 0):
                if is_gathered:
                    with code.loop(lambda: goes_into_result(end.value)):
                        end.value += 1
                    self.spend(self._gather(hits, shifts.table, first.value, end.value).total())
                else:
                    self._double(marks, marks, shift.bits)
            first.value = end.value

    @subroutine
    def _double(self, target: Value, source: Value, shift: Value) -> None:
        for offset in self.code.range(0, self.memory.mask_bytes, _CHUNK_BYTES):
            (target + offset).store(_chunk(source + offset) | self._shifted(source, offset, shift))
        self.spend(self.memory.mask_bytes // WORD)

    @sliced
    def _gather(self, share: Slice, hits: Value, table: Value, first: Value, end: Value) -> list[Value]:
        """ORs these shifts into each chunk, until all its candidates are hit. Counts them."""
        code, count = self.code, self.code.variable(0)
        for offset in self._turns(share, _CHUNK_BYTES):
            wanted, found = _chunk(self.memory.candidates + offset), code.variable(_chunk(hits + offset))
            index = code.variable(first)
            with code.loop(lambda: (index.value < end) & ((wanted | found.value) != found.value).any()):  # noqa: B023
                found.value |= self._shifted(self.memory.marks, offset, table.record(Shift, index.value).bits)
                index.value += 1
            (hits + offset).store(found.value)
            count.value += index.value - first
        return [count.value]

    def _shifted(self, mask: Value, offset: Value, shift: Value) -> Value:
        """What lies past its end belongs to no window."""
        source = mask + (offset + (shift >> 3)).min(self.memory.mask_bytes)
        rest = (shift & BYTE - 1).view("uint64")
        return _chunk(source) >> rest | _chunk(source + 1) << (BYTE - rest)

    @subroutine
    def _count_by_transform(self, hits: Value, *spectrum: Value) -> None:
        self._fill_with_marks()
        self.correlate(self.memory.spare, Spectrum(*spectrum))
        self.spend(self.memory.wide_round_price)
        self._find_counted(hits)

    @sliced
    def _fill_with_marks(self, share: Slice) -> None:
        marks, one = self.memory.marks, self.code.constant(1, "float64")

        def ones(index: Value, lanes: int) -> Parts:
            return [bits(marks, index, lanes).unpacked("float64").select(one, 0)]

        self.fill(self.memory.spare, "float64", ones, share)

    @sliced
    def _find_counted(self, share: Slice, hits: Value) -> None:
        for window, point, *_ in self.vectors(self.memory.candidates, share):
            found = (self.memory.spare + point * WORD).load("float64", BYTE) > 0.5
            (hits + (window >> 3)).store(bits(hits, window) | found.packed())


def _chunk(address: Value) -> Value:
    return address.load("uint64", _CHUNK_BYTES // WORD)


def bits(mask: Value, index: Value, lanes: int = BYTE) -> Value:
    """From the byte that holds this one on."""
    return (mask + (index >> 3)).load(f"uint{lanes}")
