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
"""

from collections.abc import Iterator
from functools import reduce
from itertools import product
from operator import add

from faltung._core.dtypes import ITEMSIZE, is_integer
from faltung._cpu.builder import WORD, Code, Value, Variable
from faltung._cpu.records import Column, Plane

BLOCK_ROWS = 4
# Constant data errs by up to 2.2e-8 for each float32 added to a chain.
TAPS_PER_RUN = 64
_COLUMN_BYTES = len(Column._fields) * WORD


def block_vectors(registers: int) -> int:
    """Vectors in a block's row: the sums, one row of samples and a weight must all fit in registers."""
    return 3 if registers < 32 else 4


def emit_sums(code: Code, lane_type: str, folded: bool) -> None:
    """Sums a `Plane`, or one block if the plane is smaller. Returns whether some sum may not be finite."""
    plane = Plane(*code.arguments(len(Plane._fields)))
    zero = code.constant(0, lane_type, code.lanes(lane_type))
    poison = code.variable(zero)
    narrow = code.vector_bytes * (BLOCK_ROWS if folded else 1)
    wide = narrow * block_vectors(code.registers)
    width = (plane.width * ITEMSIZE[lane_type]).max(narrow)
    whole_blocks = width - width % wide

    def sum_block(row: Value, offset: Value, vectors: int) -> None:
        block = _Block(plane, zero, vectors, folded)
        block.sum(plane.source + row * plane.source_step + offset)
        block.write(plane.target + row * plane.target_step + offset)
        if not is_integer(lane_type):
            poison.value = poison.value.plus_product(block.checksum(), 0)

    for row in code.range(0, plane.rows) if folded else code.covering(plane.rows.max(BLOCK_ROWS), BLOCK_ROWS):
        for offset in code.range(0, whole_blocks, wide):
            sum_block(row, offset, wide // narrow)
        for offset in code.range(whole_blocks, width, narrow):
            sum_block(row, offset.min(width - narrow), 1)
    code.finish((poison.value != 0).any())


class _Block:
    def __init__(self, plane: Plane[Value], zero: Value, vectors: int, folded: bool) -> None:
        self._code, self._plane, self._zero = zero.code, plane, zero
        self._weight_bytes = ITEMSIZE[zero.dtype]
        size = self._code.vector_bytes
        self._source_step = size if folded else plane.source_step
        self._target_step = size if folded else plane.target_step
        self._offsets = [vector * size * (BLOCK_ROWS if folded else 1) for vector in range(vectors)]
        self._sums = [[Variable(zero) for _ in range(vectors)] for _ in range(BLOCK_ROWS)]

    def sum(self, source: Value) -> None:
        weights = self._code.variable(self._plane.weights)
        for entry in self._columns():
            column = entry.record(Column)
            self._add_column(source + column.offset, weights.value, column.height)
            weights.value += column.height * self._weight_bytes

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
                # What the addition rounds away stays behind and starts the next run, as in Kahan's sum.
                for each, total in totals:
                    before = total.load(self._zero.dtype, self._zero.lanes, afresh=True)
                    total.store(after := before + each.value)
                    each.value -= after - before
        with code.when(has_runs):
            for each, total in totals:
                each.value += total.load(self._zero.dtype, self._zero.lanes, afresh=True)

    def _add_column(self, samples: Value, weights: Value, height: Value, least: int = 1) -> None:
        """Columns lower than the ramps at their two ends are written out, each height for itself."""
        ramp = BLOCK_ROWS - 1
        if least == ramp:
            self._add_high_column(samples, weights, height)
            return
        for is_least in self._code.branches(height == least):
            if not is_least:
                self._add_column(samples, weights, height, least + 1)
                continue
            for row in range(least + ramp):
                fed = range(max(0, row - least + 1), min(row + 1, BLOCK_ROWS))
                self._feed(samples + row * self._source_step, weights + row * self._weight_bytes, fed)

    def _add_high_column(self, first_samples: Value, first_weight: Value, height: Value) -> None:
        samples, weight = self._code.variable(first_samples), self._code.variable(first_weight)

        def feed(rows: range) -> None:
            self._feed(samples.value, weight.value, rows)
            samples.value += self._source_step
            weight.value += self._weight_bytes

        for row in range(1, BLOCK_ROWS):
            feed(range(row))
        end = first_weight + height * self._weight_bytes
        with self._code.loop(lambda: weight.value != end):
            feed(range(BLOCK_ROWS))
        for row in range(1, BLOCK_ROWS):
            feed(range(row, BLOCK_ROWS))

    def _feed(self, samples: Value, weight: Value, rows: range) -> None:
        """Adds one row of samples to `rows` of sums. Row 0 would take `weight`; each next, the one before.

        Weights are loaded afresh: LLVM would keep them for the rows to come, and spill sums to make room.
        """
        dtype, lanes = self._zero.dtype, self._zero.lanes
        vectors = [(samples + offset).load(dtype, lanes, afresh=True) for offset in self._offsets]
        for row in rows:
            factor, _ = self._code.matched(
                (weight - row * self._weight_bytes).load(dtype, afresh=True), self._zero
            )
            for each, vector in zip(self._sums[row], vectors, strict=True):
                each.value = each.value.plus_product(vector, factor)
