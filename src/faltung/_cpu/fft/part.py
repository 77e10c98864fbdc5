"""One part of a tile, in a routine being written: a channel, or its real or imaginary half.

These are the steps that the fast path and the guard share. Transforms are of samples that peak between 1
and 2, and the noise is measured in those units. A window is named by the index of its first sample.
"""

from collections.abc import Callable, Iterable, Iterator
from operator import add, or_
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from faltung._core.dtypes import ITEMSIZE
from faltung._core.guard import EXPONENTS_PER_BIN, FAINT, Noise
from faltung._cpu.builder import WORD, Operand, Value
from faltung._cpu.compensated import CompensatedSum
from faltung._cpu.elements import part_count, separated
from faltung._cpu.expression import Parts, modulus
from faltung._cpu.fft.records import RANK, REQUESTS, TABLES, DimSteps, FftParams, Spectrum, Variant
from faltung._cpu.fft.reductions import across, peak_and_energy
from faltung._cpu.fft.tiling import VALUES_PER_RUN, row_unit

T = TypeVar("T")

_MANTISSA_BITS, _BIAS = 52, 1023
_BINS = 32  # of sizes, a bit for each


class Place(NamedTuple, Generic[T]):
    """Where a part lies. Its `State` follows in memory."""

    params: T
    ask: T  # -> routine
    scratch: T
    report: T  # -> Report
    ledger: T  # -> two float64: the norm that its magnitudes are known to have, and the one they need
    slot: T
    samples: T
    target: T
    target_plane_step: T  # bytes
    target_row_step: T
    planes: T  # of wanted sums
    rows: T
    width: T


class Report(NamedTuple, Generic[T]):
    """Flags that the tiles of a call share."""

    in_deficit: T  # in some part's ledger
    any_lost: T  # some sum is not finite, or some window is empty once NaN is omitted


class Cell:
    """A variable in memory, which subroutines share."""

    def __init__(self, address: Value, dtype: str = "int64") -> None:
        self._address, self._dtype = address, dtype

    @property
    def value(self) -> Value:
        return self._address.load(self._dtype)

    @value.setter
    def value(self, value: Operand) -> None:
        is_number = not isinstance(value, Value)
        self._address.store(self._address.code.constant(value, self._dtype) if is_number else value)  # type: ignore[arg-type]


class State(NamedTuple):
    is_stopped: Cell  # by Python
    is_strict: Cell  # each sum must meet the L2 bound alone
    owes_norm: Cell  # whether the ledger is kept
    has_lost: Cell  # some part of this tile, as `Report.any_lost` means it
    memory: Cell  # -> GuardMemory
    spent: Cell  # work so far
    has_carry: Cell
    level_shift: Cell  # that of the segments, once `GuardMemory.levels` bounds their samples; else 0
    selects: Cell  # whether direct sums leave runs out
    range_count: Cell  # in `GuardMemory.ranges`
    exponent: Cell  # of the last transform's sums
    peak: Cell  # of its samples; this and the rest are float64
    gain: Cell
    worth: Cell  # what a sample of 1 stands for: less, once faint samples have been raised
    foot: Cell  # under the fade exception: no sample of their loudest group is smaller
    below: Cell  # and none of another is larger
    least: Cell  # a sum stands if its magnitude reaches this
    least_alone: Cell  # or this, if it is strict
    least_rms: Cell  # and the magnitudes owe this together


PLACE_BYTES = (len(Place._fields) + len(State._fields)) * WORD


def state_of(place: Value) -> State:
    first, floats = place + len(Place._fields) * WORD, State._fields.index("peak")
    dtypes = ["int64"] * floats + ["float64"] * (len(State._fields) - floats)
    return State._make(Cell(first + index * WORD, dtype) for index, dtype in enumerate(dtypes))


def two_to(exponent: Value, real: str = "float64") -> Value:
    """As near as the type's normal numbers come."""
    limits = np.finfo(real)
    biased = exponent.max(limits.minexp).min(limits.maxexp - 1) + _BIAS
    return (biased << _MANTISSA_BITS).view("float64").to(real)


def product(a: Parts, b: Parts) -> Parts:
    return [a[0] * b[0]] if len(a) == 1 else [a[0] * b[0] - a[1] * b[1], a[0] * b[1] + a[1] * b[0]]


def size(value: Parts) -> Value:
    """No more than the modulus."""
    return abs(value[0]) if len(value) == 1 else abs(value[0]).max(abs(value[1]))


def flushed(values: Value, floor: Operand) -> Value:
    return (abs(values) < floor).select(0, values)


class Part:
    def __init__(self, variant: Variant, address: Value) -> None:
        self.code, self.variant, self.address = address.code, variant, address
        place = self.place = address.record(Place)
        self.params = place.params.record(FftParams)
        self.dims = [self.params.dim_steps.record(DimSteps, index) for index in range(RANK)]
        self.work, self.state = place.scratch + self.params.work, state_of(address)

    def ask(self, request: str) -> Value:
        """Python's answer, or null once it has said to stop."""
        answer = self.code.variable(0)
        with self.code.when(self.state.is_stopped.value == 0):
            answer.value = self.place.ask.call(REQUESTS.index(request))
            self.state.is_stopped.value = (answer.value == 0).to("int64")
        return answer.value

    def table(self, name: str) -> Value:
        return (self.params.tables + TABLES.index(name) * WORD).load()

    def report(self, flag: str) -> None:
        (self.place.report + Report._fields.index(flag) * WORD).store(1)

    def report_loss(self) -> None:
        self.report("any_lost")
        self.state.has_lost.value = 1

    def read(
        self, first: Value, plane_step: Value, index: Value, dtype: str, lanes: int, volatile: bool = False
    ) -> Parts:
        planes = range(self.variant.planes)
        return [
            (first + (plane_step * each + index) * ITEMSIZE[dtype]).load(dtype, lanes, volatile=volatile)
            for each in planes
        ]

    def samples(self, index: Value, lanes: int = VALUES_PER_RUN) -> Parts:
        return self.read(
            self.place.samples, self.params.sample_count, index, self.variant.sample_dtype, lanes
        )

    def rows(self) -> Iterator[tuple[Value, Value, Value]]:
        """Each row of wanted sums: its first window, its index in a transform, and where it goes."""
        place, (depth, down, _) = self.place, self.dims
        for outer in self.code.range(0, place.planes):
            for inner in self.code.range(0, place.rows):
                plane, row = outer * depth.stride, inner * down.stride
                yield (
                    plane * depth.sample_step + row * down.sample_step,
                    plane * depth.work_step + row * down.work_step,
                    place.target + outer * place.target_plane_step + inner * place.target_row_step,
                )

    def write(self, target: Value, value: Parts) -> None:
        real = self.variant.real
        for plane, each in enumerate(value):
            (target + self.params.sum_count * (plane * ITEMSIZE[real])).store(each.to(real))

    def measure(self) -> Value:
        """Finds the samples' peak and the gain for it. Gives their energy, which may be out of range."""
        dtype, count = self.variant.sample_dtype, self.variant.planes * self.params.sample_count
        peak, energy = peak_and_energy(self.place.samples, count, dtype)
        exponent = (peak.view("int64") >> _MANTISSA_BITS) - _BIAS
        self.state.peak.value, self.state.gain.value = peak, two_to(-exponent, dtype).to("float64")
        return energy

    def fill(self, work: Value, precision: str, read: Callable[[Value, int], Parts]) -> None:
        code, (depth, down, row), lanes = self.code, self.dims, row_unit(self.code.vector_bytes)
        for outer in code.range(0, depth.points):
            for inner in code.range(0, down.points):
                source = outer * depth.sample_step + inner * down.sample_step
                target = outer * depth.work_step + inner * down.work_step
                for start in code.range(0, row.points, lanes):
                    for plane, values in enumerate(read(source + start, lanes)):
                        index = self.params.point_count * plane + target + start
                        (work + index * ITEMSIZE[precision]).store(values)

    def fill_with_samples(self, work: Value, precision: str, spectrum: Spectrum[Value]) -> None:
        gain = self.state.gain.value
        self.state.exponent.value = spectrum.exponent + _BIAS - (gain.view("int64") >> _MANTISSA_BITS)
        floor, gain = (FAINT[precision] / gain).to(precision), gain.to(precision)

        def read(index: Value, lanes: int) -> Parts:
            return [flushed(each.to(precision), floor) * gain for each in self.samples(index, lanes)]

        self.fill(work, precision, read)

    def correlate(self, work: Value, spectrum: Spectrum[Value]) -> None:
        table = self.code.stack(WORD)
        table.store(spectrum.planes)
        self.params.transform.call(spectrum.passes, work, table, 1)

    def noise_in(
        self, work: Value, planes: int, precision: str, spectrum: Spectrum[Value], energy: Value
    ) -> tuple[Noise, Value]:
        """That of a transform whose samples had this energy; and the largest sum."""
        largest, coherent = peak_and_energy(work, planes * self.params.point_count, precision)
        incoherent = energy * spectrum.energy.view("float64")
        scale = (coherent.max(incoherent) / self.params.point_count.to("float64")).intrinsic("sqrt")
        return Noise.of(scale, largest, precision, Value.max), largest

    def set_thresholds(self, noise: Noise, spectrum: Spectrum[Value]) -> None:
        """What the magnitudes must reach under the last transform's noise."""
        state, real = self.state, self.variant.real
        state.least.value, state.least_alone.value = noise.least_magnitude(real), noise.least_alone(real)
        state.least_rms.value = noise.least_rms(real)
        with self.code.when(self.params.fade_exception != 0):
            self._find_the_loudest_group()
            # The weights' sizes add up to no more than this, by Cauchy and Schwarz.
            taps = (self.params.run_count * VALUES_PER_RUN * self.variant.planes).to("float64")
            total = (taps * spectrum.energy.view("float64")).intrinsic("sqrt")
            quieter = state.below.value * state.gain.value * total
            state.least.value = state.least.value.max(noise.least_by_groups(real, quieter))

    @property
    def least(self) -> Value:
        state = self.state
        return (state.is_strict.value != 0).select(state.least_alone.value, 0).max(state.least.value)

    def _find_the_loudest_group(self) -> None:
        """As integers, sizes go by their logarithms. Bin 0 starts at the peak, and the others lie below.

        A word says which bins are occupied; the last takes all that fits no other. Samples two bins apart are
        still in one group. Complex sizes are only known roughly, and must be in adjacent bins.
        """
        code, variant, parts = self.code, self.variant, part_count(self.variant.acc_dtype)
        real, lanes = variant.real, VALUES_PER_RUN
        integer, dropped = f"int{8 * ITEMSIZE[real]}", 8 * ITEMSIZE[real] - _BINS
        width = EXPONENTS_PER_BIN[real] << (np.finfo(real).nmant - dropped)

        def rank(sizes: Value) -> Value:
            return (sizes.view(integer) >> dropped).to("int32")

        worth = self.state.worth.value if variant.unpacks else 1  # of the samples, beside the staged ones
        peak = (self.state.peak.value * worth).to(real)
        top = code.variable(rank(peak).min(2**31 - 1 - width) + (width - 1))

        def floor_of(bins: Value) -> Value:
            """The least size in so many."""
            first = (top.value - bins * width + 1).max(0)
            return (first.to(integer) << dropped).max(1).view(real).to("float64") / worth

        goes_on = code.flag(True)
        with code.loop(lambda: goes_on.value):
            occupied = code.variable(code.constant(-(1 << _BINS - 1), "int32", lanes))
            for start in code.range(0, self.params.sample_count * variant.channels, lanes):
                at = self.place.scratch + self.params.staged + start * ITEMSIZE[variant.acc_dtype]
                depth = top.value - rank(size(separated(at.load(real, lanes * parts), parts)))
                number = (depth.view("uint32") >> (width.bit_length() - 1)).min(_BINS - 1)
                occupied.value |= code.constant(1, "int32") << number.view("int32")
            empty = -1 - (found := across(or_, occupied.value))
            length = (empty & (empty >> 1) if parts == 1 else empty).trailing_zeros().min(_BINS - 2)
            self.state.foot.value = floor_of(length)
            self.state.below.value = floor_of(length + (found >> length).trailing_zeros())
            goes_on.value = length == _BINS - 2
            top.value -= (_BINS - 3) * width
            goes_on.value &= top.value >= 0

    def units(self, precision: str) -> tuple[Value, Value]:
        """Two factors that bring a transform's sums to the samples' units. One might be out of range."""
        exponent = self.state.exponent.value
        return two_to(exponent >> 1, precision), two_to(exponent - (exponent >> 1), precision)

    def energy_needed(self, sums: Value) -> Value:
        least = self.state.least_rms.value
        return (sums * self.state.owes_norm.value).to("float64") * least * least

    def enter(self, known: Value, needed: Value) -> None:
        """Adds energies, in the last transform's units, to the ledger."""
        with self.code.when(known < needed):
            self.report("in_deficit")
        units, worth = self.units("float64"), self.state.worth.value
        for column, energy in enumerate((known, needed)):
            norm = Cell(self.place.ledger + column * WORD, "float64")
            (norm.value,) = modulus([norm.value, energy.intrinsic("sqrt") * units[0] * units[1] * worth])

    def run_at(self, index: Value, dtype: str = "float64") -> tuple[Value, Parts]:
        """Its offset and its weights."""
        params, variant = self.params, self.variant
        count = params.run_count * VALUES_PER_RUN
        weights = params.weights + self.place.slot * count * (variant.planes * ITEMSIZE[variant.real])
        stored = self.read(weights, count, index * VALUES_PER_RUN, variant.real, VALUES_PER_RUN)
        return (params.runs + index * WORD).load(), [each.to(dtype) for each in stored]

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

    def in_units(self, value: Value) -> Value:
        """Those of the last transform."""
        units = self.units("float64")
        return value / units[0] / units[1]
