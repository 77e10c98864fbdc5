"""The sums or extrema of one source's windows, a row at a time, in a routine being written.

Rows come in blocks as high as the window, so a window is a suffix of one block and a prefix of the next (van
Herk; Gil and Werman):

    ring    | prefix of the new block: its rows | suffixes of the old block |

Along a row, sums of 4, 16, 64... adjacent samples are made in turn, and a window takes up to three of each.
Once those lie whole cache lines apart, the rest of the window is a suffix and a prefix there too.
"""

from collections.abc import Iterator, Sequence
from functools import reduce
from operator import add, or_
from typing import Any

from faltung._core.dtypes import ITEMSIZE
from faltung._cpu.builder import CACHE_LINE, Value

# Each source's lines of scratch, before its ring.
LINES = _PARTIAL, _BASE, _SUMS = range(3)

_RADIX = 4
# So many terms along a row go as a suffix and a prefix. Fewer are quicker in one go, and more a long chain.
_FEWEST_TERMS, _MOST_TERMS = 8, 64
# Rows are added up in runs, and the runs apart. That keeps both chains short.
_RUN = 32


def accesses_across(taps: int, step: int) -> tuple[int, int]:
    """Loads and stores for each vector of a row, and the loops that they are in."""
    rest, levels = taps - 1, 0
    while _splits(rest, step * _RADIX**levels):
        rest, levels = rest // _RADIX, levels + 1
    return (taps > 1) * (7 * levels + min(rest + 2, 9)), levels + 1


def _splits(terms: Any, span: Any) -> Any:
    """Whether to join terms in fours first. Of numbers, or of values in a routine being written."""
    return (terms >= _FEWEST_TERMS) & ((terms > _MOST_TERMS) | (span % CACHE_LINE != 0))


def take_row(
    dtype: str,
    reduction: str,
    first: Value,
    pitch: Value,
    size: Value,
    slot: Value,
    rows: Value,
    columns: Value,
    step: Value,
    taken: Value,
) -> Value:
    """Takes in a row of `size` bytes, after `taken` others. Gives the address of any results that it ends."""
    lines = _Lines(dtype, reduction, first, pitch, size)
    code, sums, is_due = first.code, first.code.variable(lines.ring(slot)), taken >= rows - 1
    with code.when(rows > 1):
        # The columns' sums take the place of the suffix that they use up, which is in the cache by then.
        sums.value = lines.ring((slot + 1 < rows).select(slot + 1, 0))
        with code.when(taken >= slot):  # no window takes a prefix of the block that a tile starts within
            lines.add_to_prefix(slot, sums.value, is_due & (slot < rows - 1))
        with code.when(slot == rows - 1):
            lines.make_suffixes(rows, (rows - 1).min(taken + 1))
    with code.when((columns > 1) & is_due):
        lines.sum_across(sums.value, columns, step)
        sums.value = lines.at(_SUMS)
    return sums.value


class _Lines:
    """Loops take a cache line at a time, and so run on past a line's end."""

    def __init__(self, dtype: str, reduction: str, first: Value, pitch: Value, size: Value) -> None:
        self._code, self._dtype, self._reduction = first.code, dtype, reduction
        self._first, self._pitch, self._size = first, pitch, size

    def at(self, line: "int | Value") -> Value:
        return self._first + self._pitch * line

    def ring(self, slot: Value) -> Value:
        return self.at(slot + len(LINES))

    def add_to_prefix(self, slot: Value, columns: Value, has_suffix: Value) -> None:
        """Takes in the row at `slot`, and leaves the prefix in `columns`, joined to any suffix there.

        The prefix is kept in two lines: `base` has its whole runs, and `partial` the rows since.
        """
        code, partial, base, row = self._code, self.at(_PARTIAL), self.at(_BASE), self.ring(slot)
        with code.when((slot % _RUN == 0) & (slot > 0)):
            for is_first in code.branches(slot == _RUN):
                self._put(base, [partial] if is_first else [base, partial], self._size)
        has_base = slot >= _RUN
        others = has_base.select(base, columns), columns
        count = has_base.to("int64") + has_suffix.to("int64")
        for starts in code.branches(slot % _RUN == 0):
            for used in self._cases(count, range(3)):
                for offset in code.range(0, self._size, CACHE_LINE):
                    total = self._total([row] if starts else [partial, row], offset)
                    (partial + offset).store(total)
                    terms = [total, *(self._load(each + offset) for each in others[:used])]
                    (columns + offset).store(self._joined(terms))

    def make_suffixes(self, rows: Value, count: Value) -> None:
        """Of the last `count` rows of the ring, in place. The sums within a run stay in registers."""
        code, pitch = self._code, self._pitch
        for done in code.range(0, count, _RUN):
            last, reach = self.ring(rows - 1 - done), (count - done).min(_RUN) * pitch
            for is_first in code.branches(done == 0):
                for offset in code.range(0, self._size, 2 * CACHE_LINE):
                    below = [] if is_first else [self._load(last + pitch + offset, 2)]
                    suffix = code.variable(self._load(last + offset, 2))
                    (last + offset).store(self._joined([suffix.value, *below]))
                    for back in code.range(pitch, reach, pitch):
                        place = last + offset - back
                        suffix.value = self._joined([suffix.value, self._load(place, 2)])
                        place.store(self._joined([suffix.value, *below]))

    def sum_across(self, samples: Value, columns: Value, step: Value) -> None:
        """It overwrites the samples. A window is what `head` holds, and `rest` terms from `start` on."""
        code, sums, size = self._code, self.at(_SUMS), self._size - (columns - 1) * step
        head, start = code.variable(samples), code.variable(samples + step)
        rest, span = code.variable(columns - 1), code.variable(step)

        def terms(count: int) -> list[Value]:
            return [start.value + span.value * each for each in range(count)]

        with code.loop(lambda: _splits(rest.value, span.value)):
            for digit in self._cases(rest.value % _RADIX, range(_RADIX)):
                heads, fours = head.value, terms(_RADIX)
                for offset in code.range(0, size + (rest.value - _RADIX) * span.value, CACHE_LINE):
                    values = [self._load(each + offset) for each in (heads, *fours)]
                    (sums + offset).store(self._joined(values[: 1 + digit]))
                    (samples + offset).store(self._joined(values[1:]))
            head.value, start.value = sums, samples + rest.value % _RADIX * span.value
            rest.value //= _RADIX
            span.value *= _RADIX
        for count in self._cases(rest.value, range(1, _FEWEST_TERMS)):
            self._put(sums, [head.value, *terms(count)], size)
        with code.when(rest.value >= _FEWEST_TERMS):
            for block in code.range(0, size, rest.value * span.value):
                for first in code.range(block, (block + span.value).min(size), CACHE_LINE):
                    due = ((size - first - 1) // span.value + 1).min(rest.value)
                    self._slide(
                        sums + first, head.value + first, start.value + first, span.value, rest.value, due
                    )

    def _slide(
        self, sums: Value, heads: Value, terms: Value, span: Value, window: Value, count: Value
    ) -> None:
        """Joins a `window` of terms to each of `count` heads, at most `window`. All lie `span` apart."""
        code, end = self._code, (window - 1) * span
        suffix = code.variable(self._load(terms + end))
        for back in code.range(0, window * span, span):
            place = end - back
            with code.when(place < count * span):
                (sums + place).store(self._joined([self._load(heads + place), suffix.value]))
            suffix.value = self._joined([suffix.value, self._load(terms + (place - span).max(0))])
        prefix = code.variable(self._load(terms + end + (count > 1).select(span, 0)))
        for place in code.range(span, count * span, span):
            (sums + place).store(self._joined([self._load(sums + place), prefix.value]))
            following = (place + span).min((count - 1) * span)
            prefix.value = self._joined([prefix.value, self._load(terms + end + following)])

    def _cases(self, value: Value, cases: range) -> Iterator[int]:
        """The loop's body is written once for each case, and runs for the one that is the value."""
        for case in cases:
            with self._code.when(value == case):
                yield case

    def _put(self, target: Value, lines: Sequence[Value], size: Value) -> None:
        for offset in self._code.range(0, size, CACHE_LINE):
            (target + offset).store(self._total(lines, offset))

    def _total(self, lines: Sequence[Value], offset: Value) -> Value:
        return self._joined([self._load(line + offset) for line in lines])

    def _joined(self, terms: Sequence[Value]) -> Value:
        if self._reduction == "add" or len(terms) == 1:
            return reduce(add, terms)
        extremum = reduce(Value.max if self._reduction == "maximum" else Value.min, terms)
        if not extremum.is_float:
            return extremum
        # The processor's extremum drops a NaN. One comparison finds any in two terms, and its mask is a NaN.
        pairs = zip(terms[::2], [*terms[1::2], terms[-1]], strict=False)
        has_nan = reduce(
            or_, (self._code.value(f"fcmp uno {a}, {b.name}", "bool", a.lanes) for a, b in pairs)
        )
        bits = f"int{8 * ITEMSIZE[self._dtype]}"
        return (extremum.view(bits) | -has_nan.to(bits)).view(self._dtype)

    def _load(self, address: Value, cache_lines: int = 1) -> Value:
        return address.load(self._dtype, cache_lines * CACHE_LINE // ITEMSIZE[self._dtype])
