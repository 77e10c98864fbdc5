"""A level's job, in steps that are spread over its time.

    samples --transform--> a delay line --products with the partitions, added up--> tile --inverse--> sums

Each spectrum is in units of its own, so no data overflows, and none is subnormal. Silence takes no transform.
"""

from collections.abc import Iterator
from math import inf

from faltung._cpu.builder import WORD, Code, Value
from faltung._cpu.fft.butterflies import Complex
from faltung._cpu.fft.part import exponent_of, flushed, two_to, two_to_in_halves
from faltung._cpu.fft.partitioned.records import (
    HEADER_BYTES,
    Convolver,
    DelayLine,
    Header,
    Kernel,
    Level,
    Params,
    Partition,
    tile_bytes,
)
from faltung._cpu.fft.reductions import LANES, across
from faltung._cpu.fft.transform import correlate

# Values below this share of a tile's peak count as zero. They are far under its rounding, and three such
# factors still make a normal number.
_FLUSHED_EXPONENT = -200
FLUSHED_SHARE = 2.0**_FLUSHED_EXPONENT
_LEAST_EXPONENT = -(1 << 12)


def emit_advance(code: Code) -> None:
    """Takes the steps that are due at this time. Convolvers take turns, each in its share of a job's time."""
    address, index, time = code.arguments(3)
    params = address.record(Params)
    convolver = params.convolvers.record(Convolver, index)
    kernel = convolver.kernel.record(Kernel)
    for number in code.range(0, kernel.level_count):
        level = kernel.levels.record(Level, number)
        job = _Job(params, convolver, level, (time - 1) >> level.shift)
        elapsed = time - job.number * level.size
        progress = (elapsed * params.convolver_count - index * level.size).min(level.size)
        step = code.variable((convolver.levels + level.steps_done).load())
        with code.loop(lambda: (level.due + step.value * WORD).load() <= progress):  # noqa: B023
            job.take(step.value, kernel.is_non_negative != 0)
            step.value += 1
        (convolver.levels + level.steps_done).store((elapsed == level.size).select(0, step.value))
    code.finish()


def job_tile(convolver: Convolver[Value], level: Level[Value], number: Value) -> Value:
    """Once the job is done, the second half holds its sums."""
    return convolver.levels + level.jobs + (number & 1) * tile_bytes(level.size)


def header_of(tile: Value) -> Header[Value]:
    peak, bound, *others = tile.record(Header)
    return Header(peak.view("float64"), bound.view("float64"), *others)


def _put_header(tile: Value, header: Header[Value]) -> None:
    tile.put_record([each.view("int64") for each in header])


class _Job:
    def __init__(
        self, params: Params[Value], convolver: Convolver[Value], level: Level[Value], number: Value
    ) -> None:
        self._code, self._params, self._convolver, self._level = number.code, params, convolver, level
        self.number, self._tile = number, job_tile(convolver, level, number)
        self._half_bytes = level.size * WORD

    def take(self, step: Value, is_non_negative: Value) -> None:
        """A transform for each line, a product for each partition, and the inverse."""
        code, level = self._code, self._level
        partition = step - level.line_count
        with code.when(partition < 0):
            self._transform(level.lines.record(DelayLine, step))
        with code.when(partition == 0):
            self._open()
        with code.when((partition >= 0) & (partition < level.partition_count)):
            self._multiply(level.partitions.record(Partition, partition))
        with code.when(partition == level.partition_count):
            self._close(is_non_negative)

    def _slot(self, line: DelayLine[Value], age: Value | int) -> Value:
        slot = (self.number + line.slots - age) % line.slots
        return self._convolver.levels + line.tiles + slot * tile_bytes(self._level.size)

    def _met_by(self, partition: Partition[Value]) -> Value:
        return self._slot(self._level.lines.record(DelayLine, partition.line), partition.age)

    def _samples(self, line: DelayLine[Value]) -> Iterator[tuple[Value, Value]]:
        """The newest that a line needs, with their offsets in a tile. NaN and infinities are zero."""
        size, first = self._level.size, (self.number - line.first) * self._level.size
        for start in self._code.range(0, 2 * size, LANES):
            at = self._convolver.samples + ((first + start) & self._params.ring_mask) * WORD
            values = at.load("float64", LANES)
            yield start * WORD, values.is_finite().select(values, 0)

    def _transform(self, line: DelayLine[Value]) -> None:
        code, tile = self._code, self._slot(line, 0)
        zero = code.constant(0, "float64", LANES)
        most, least = code.variable(zero), code.variable(zero)
        for _, values in self._samples(line):
            most.value, least.value = values.max(most.value), values.min(least.value)
        lowest = across(Value.min, least.value)
        peak = across(Value.max, most.value).max(abs(lowest))
        exponent = exponent_of(peak).max(-1022).min(1022)  # so that its inverse is one normal number
        _put_header(tile, Header(peak, peak, exponent, (lowest < 0).to("int64")))
        with code.when(peak > 0):
            for offset, values in self._samples(line):
                (tile + HEADER_BYTES + offset).store(
                    flushed(values, peak * FLUSHED_SHARE) * two_to(-exponent)
                )
            correlate(self._level.plan, code.constant(0), tile + HEADER_BYTES, 0)

    def _open(self) -> None:
        """Chooses the units of the products' total, and clears it."""
        code, level = self._code, self._level
        peak, bound = (code.variable(code.constant(0, "float64")) for _ in range(2))
        exponent, is_signed = code.variable(_LEAST_EXPONENT), code.variable(0)
        for index in code.range(0, level.partition_count):
            partition = level.partitions.record(Partition, index)
            met = header_of(self._met_by(partition))
            with code.when(met.peak > 0):
                peak.value = met.peak.max(peak.value)
                bound.value += met.peak * partition.gain.view("float64")
                exponent.value = (met.exponent + partition.exponent).max(exponent.value)
                is_signed.value |= met.is_signed
        _put_header(self._tile, Header(peak.value, bound.value, exponent.value, is_signed.value))
        with code.when(peak.value > 0):
            (self._tile + HEADER_BYTES).fill(0, 2 * self._half_bytes)

    def _multiply(self, partition: Partition[Value]) -> None:
        code, slot, lanes = self._code, self._met_by(partition), self._code.lanes("float64")
        met = header_of(slot)
        exponent = met.exponent + partition.exponent - header_of(self._tile).exponent

        def load(at: Value) -> Complex:
            return Complex(at.load("float64", lanes), (at + self._half_bytes).load("float64", lanes))

        with code.when((met.peak > 0) & (exponent > _FLUSHED_EXPONENT)):
            (units,) = code.matched(two_to(exponent), lanes=lanes)
            for offset in code.range(0, self._half_bytes, code.vector_bytes):
                product = load(slot + HEADER_BYTES + offset).times(*load(partition.spectrum + offset))
                at = self._tile + HEADER_BYTES + offset
                total = load(at).plus_product(product, units)
                at.store(total.real)
                (at + self._half_bytes).store(total.imag)

    def _close(self, is_non_negative: Value) -> None:
        code, header, values = self._code, header_of(self._tile), self._tile + HEADER_BYTES
        with code.when(header.peak > 0):
            self._params.inverse.call(self._level.plan, self._params.joins, values)
            floor = (is_non_negative & (header.is_signed == 0)).select(code.constant(0, "float64"), -inf)
            units = two_to_in_halves(header.exponent)
            for at in code.range(values + self._half_bytes, values + 2 * self._half_bytes, LANES * WORD):
                at.store(at.load("float64", LANES).max(floor) * units[0] * units[1])
