"""The hot loop: a plane of sums, a register block at a time.

A block is 4 rows of a few vectors. The kernel comes as a table of columns, each a run of taps whose samples
lie one row apart, so that a loaded row feeds up to 4 rows of sums:

    samples    r0  r1  r2  r3  r4  r5
    sums 0     w0  w1  w2
    sums 1         w0  w1  w2
    sums 2             w0  w1  w2
    sums 3                 w0  w1  w2

The table holds all there is to know of the kernel's rank, shape, stride and dilation, so one compiled routine
serves every kernel. A folded block takes consecutive vectors of one line as its rows, which gives a long 1-D
kernel the same reuse.

On a large array, a small dense kernel is worth a routine of its own. That takes all its columns as one panel,
row by row, and so has done with each row of samples before the next ones can push it out of the cache.
"""

from collections.abc import Callable, Iterator
from functools import reduce
from itertools import product
from operator import add
from typing import NamedTuple, TypeAlias

from faltung._core.dtypes import ITEMSIZE, is_integer
from faltung._cpu.builder import CACHE_LINE, WORD, Code, Value, Variable
from faltung._cpu.compensated import end_run
from faltung._cpu.records import Column, Plane

BLOCK_ROWS = 4
RAMP = BLOCK_ROWS - 1  # rows of samples before a column reaches every row of sums
# Constant data errs by up to 2.2e-8 for each float32 added to a chain.
TAPS_PER_RUN = 64
# The processor's own prefetching falls behind on so many rows at once, so each block fetches for a later one.
_BLOCKS_AHEAD = 2
_FOLDED_BLOCKS_AHEAD = 5
_COLUMN_BYTES = len(Column._fields) * WORD

_Feed: TypeAlias = Callable[[Value, Value, range], None]


class Block(NamedTuple):
    """The shape of a register block. Wide ones cover what they can of a plane; narrow ones the rest."""

    vector_bytes: int
    registers: int
    fold: int  # vectors from one row to the next, if they are parts of one line; else 0

    @property
    def fold_bytes(self) -> int:
        return self.fold * self.vector_bytes

    @property
    def narrow_bytes(self) -> int:
        return self.fold_bytes * BLOCK_ROWS or self.vector_bytes

    @property
    def wide_bytes(self) -> int:
        # The sums, one row of samples and a weight must all fit in registers.
        vectors = 3 if self.registers < 32 else 4
        return self.narrow_bytes * (vectors // max(self.fold, 1))

    def offsets(self, width: int) -> list[int]:
        """Those of the vectors in the first row of a block that is `width` bytes wide."""
        row = range(0, self.fold_bytes or self.vector_bytes, self.vector_bytes)
        return [start + offset for start in range(0, width, self.narrow_bytes) for offset in row]


class Panel(NamedTuple):
    """A table whose columns are equally high and evenly spaced."""

    height: int
    columns: int
    step: int  # bytes from one to the next


def emit_sums(code: Code, lane_dtype: str, fold: int, panel: Panel | None) -> None:
    """Sums a `Plane`, or one block if the plane is smaller. Returns whether some sum may not be finite."""
    plane = Plane(*code.arguments(len(Plane._fields)))
    block = Block(code.vector_bytes, code.registers, fold)
    zero = code.constant(0, lane_dtype, code.lanes(lane_dtype))
    non_finite = code.variable(zero)
    narrow, wide = block.narrow_bytes, block.wide_bytes
    width = plane.width.max(narrow)

    last = plane.columns.record(Column, (plane.column_count - 1).max(0))
    newest = plane.source + last.offset + (last.height - 1) * (block.fold_bytes or plane.source_step)

    def fetch_ahead(row: Value, offset: Value) -> None:
        """Of the samples, only the rows that no block above has read."""
        streams = (
            (plane.reads_x, newest, plane.source_step),
            (plane.writes_out, plane.target, plane.target_step),
        )
        start = offset + wide * (_FOLDED_BLOCKS_AHEAD if fold else _BLOCKS_AHEAD)
        for is_uncached, first, step in streams:
            with code.when(is_uncached != 0):
                for down, line in product(range(1 if fold else BLOCK_ROWS), range(0, wide, CACHE_LINE)):
                    (first + (row + down) * step + start + line).prefetch()

    def sum_block(row: Value, offset: Value, size: int) -> None:
        sums, source = _Sums(plane, zero, block, size), plane.source + row * plane.source_step + offset
        if panel:
            sums.add_panel(source, panel, is_hot=size == wide)
        else:
            sums.add_columns(source)
        sums.write(plane.target + row * plane.target_step + offset)
        if not is_integer(lane_dtype):
            non_finite.value = non_finite.value.plus_product(sums.checksum(), 0)

    # A narrow block waits on its few sums, so one is all that is cheaper than a wide one that overlaps.
    rest = width % wide
    wide_part = ((rest > narrow) & (width > wide)).select(width, width - rest) if wide > narrow else width
    for row in code.range(0, plane.rows) if fold else code.covering(plane.rows.max(BLOCK_ROWS), BLOCK_ROWS):
        for offset in code.covering(wide_part, wide):
            fetch_ahead(row, offset)
            sum_block(row, offset, wide)
        for offset in code.range(wide_part, width, narrow) if wide > narrow else ():
            sum_block(row, offset.min(width - narrow), narrow)
    code.finish((non_finite.value != 0).any())


class _Sums:
    """The registers of one block."""

    def __init__(self, plane: Plane[Value], zero: Value, block: Block, width: int) -> None:
        self._code, self._plane, self._zero = zero.code, plane, zero
        self._weight_bytes = ITEMSIZE[zero.dtype]
        self._source_step = block.fold_bytes or plane.source_step
        self._target_step = block.fold_bytes or plane.target_step
        self._offsets = block.offsets(width)
        self._sums = [[Variable(zero) for _ in self._offsets] for _ in range(BLOCK_ROWS)]

    def add_columns(self, source: Value) -> None:
        weights = self._code.variable(self._plane.weights)
        for entry in self._columns():
            column = entry.record(Column)
            self._add_column(source + column.offset, weights.value, column.height)
            weights.value += column.height * self._weight_bytes

    def add_panel(self, first_samples: Value, panel: Panel, is_hot: bool) -> None:
        """Only the wide blocks are worth writing out. The order of the terms is the same either way."""

        def feed(samples: Value, weight: Value, rows: range) -> None:
            for column in range(panel.columns) if is_hot else self._code.range(0, panel.columns):
                own = weight + column * (panel.height * self._weight_bytes)
                self._feed(samples + column * panel.step, own, rows, pins=is_hot)

        self._descend(first_samples, self._plane.weights, panel.height, feed)

    def write(self, target: Value) -> None:
        for row, (vector, offset) in product(range(BLOCK_ROWS), enumerate(self._offsets)):
            (target + row * self._target_step + offset).store(self._sums[row][vector].value)

    def checksum(self) -> Value:
        return reduce(add, (reduce(add, (each.value for each in row)) for row in self._sums))

    def _columns(self) -> Iterator[Value]:
        """Each column in turn. Between runs of columns, the sums move into totals in memory."""
        code, plane = self._code, self._plane
        sums = [each for row in self._sums for each in row]
        memory = code.stack(len(sums) * code.vector_bytes)
        totals = [(each, memory + index * code.vector_bytes) for index, each in enumerate(sums)]
        end = plane.columns + plane.column_count * _COLUMN_BYTES
        run_bytes = plane.columns_per_run * _COLUMN_BYTES
        has_runs = plane.column_count > plane.columns_per_run
        with code.when(has_runs):
            for _, total in totals:
                total.store(self._zero)
        for run in code.range(plane.columns, end, run_bytes):
            yield from code.range(run, (run + run_bytes).min(end), _COLUMN_BYTES)
            with code.when(run + run_bytes < end):
                for each, total in totals:
                    end_run(each, total)
        with code.when(has_runs):
            for each, total in totals:
                each.value += total.load(self._zero.dtype, self._zero.lanes, volatile=True)

    def _add_column(self, samples: Value, weights: Value, height: Value, least: int = 1) -> None:
        """Low columns are written out, each height for itself, with all their weights in registers."""
        if least > RAMP:
            self._descend(samples, weights, height, self._feed)
            return
        for is_least in self._code.branches(height == least):
            if not is_least:
                self._add_column(samples, weights, height, least + 1)
                continue
            factors = [self._weight(weights + tap * self._weight_bytes) for tap in range(least)]
            for row, (vector, offset) in product(range(least + RAMP), enumerate(self._offsets)):
                loaded = self._samples(samples + row * self._source_step + offset)
                for tap, factor in enumerate(factors):
                    if 0 <= row - tap < BLOCK_ROWS:
                        self._add(row - tap, vector, loaded, factor)

    def _descend(self, first_samples: Value, first_weight: Value, height: Value | int, feed: _Feed) -> None:
        """Feeds each row of samples to the rows of sums that it reaches. `height` is at least `RAMP`."""
        samples, weight = self._code.variable(first_samples), self._code.variable(first_weight)

        def next_row(rows: range) -> None:
            feed(samples.value, weight.value, rows)
            samples.value += self._source_step
            weight.value += self._weight_bytes

        for row in range(1, BLOCK_ROWS):
            next_row(range(row))
        end = first_weight + height * self._weight_bytes
        with self._code.loop(lambda: weight.value != end):
            next_row(range(BLOCK_ROWS))
        for row in range(1, BLOCK_ROWS):
            next_row(range(row, BLOCK_ROWS))

    def _feed(self, samples: Value, weight: Value, rows: range, pins: bool = False) -> None:
        """Adds one row of samples to `rows` of sums. Row 0 would take `weight`; each next, the one before."""
        vectors = [self._samples(samples + offset) for offset in self._offsets]
        for row in rows:
            factor = self._weight(weight - row * self._weight_bytes)
            for vector, loaded in enumerate(vectors):
                self._add(row, vector, loaded, factor, pins)

    def _add(self, row: int, vector: int, samples: Value, weight: Value, pins: bool = False) -> None:
        total = self._sums[row][vector].value.plus_product(samples, weight)
        self._sums[row][vector].value = total.pinned() if pins else total

    # Loads are volatile, and so stay in the order written. LLVM would keep weights for the rows to come,
    # and spill sums to make room.
    def _weight(self, address: Value) -> Value:
        return self._code.matched(address.load(self._zero.dtype, volatile=True), self._zero)[0]

    def _samples(self, address: Value) -> Value:
        return address.load(self._zero.dtype, self._zero.lanes, volatile=True)
