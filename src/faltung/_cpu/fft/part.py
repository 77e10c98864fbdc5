"""One part of a tile, in a routine being written: a channel, or its real or imaginary half.

These are the steps that the fast path and the guard share. Transforms are of samples that peak between 1
and 2, and the noise is measured in those units. A window is named by the index of its first sample.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import reduce, wraps
from operator import mul
from typing import Any, Generic, NamedTuple, Self, TypeAlias, TypeVar

import numpy as np

from faltung._core.dtypes import ITEMSIZE
from faltung._core.guard import NEAR_UNDERFLOW
from faltung._cpu import parallel
from faltung._cpu.builder import WORD, Operand, Value
from faltung._cpu.expression import Parts
from faltung._cpu.fft import requests
from faltung._cpu.fft.records import RANK, TABLES, DimSteps, FftParams, Spectrum, Variant
from faltung._cpu.fft.reductions import peak_and_energy
from faltung._cpu.fft.team import SLICE_UNIT, Results, Slice, Team
from faltung._cpu.fft.tiling import VALUES_PER_RUN, row_unit
from faltung._cpu.fft.transform import correlate

R = TypeVar("R")
T = TypeVar("T")
Range: TypeAlias = tuple[Operand, Value]

_MANTISSA_BITS, _BIAS = 52, 1023


class Place(NamedTuple, Generic[T]):
    """Where a part lies. Its `State` follows in memory."""

    params: T
    callback: T  # for requests
    worker: T  # in a parallel job; or null, for the leader of a team
    scratch: T
    report: T  # -> Report
    ledger: T  # -> two float64: the norm that its magnitudes are known to have, and the one they need
    slot: T
    extents: T  # -> Extent for each axis
    first_sample: T  # of those that they span
    end_sample: T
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
    first_block: Cell  # from malloc
    second_block: Cell
    last_slot: Cell  # whose spectrum is in scratch memory
    spent: Cell  # work so far
    has_carry: Cell
    level_shift: Cell  # that of the segments, once `GuardMemory.levels` bounds their samples; else 0
    selects: Cell  # whether direct sums leave runs out
    ranges: Cell  # -> the runs that a block needs: the first and the end of each range
    range_count: Cell
    exponent: Cell  # of the last transform's sums
    peak: Cell  # of its samples; this and the rest are float64
    gain: Cell
    worth: Cell  # what a sample of 1 stands for: less, once samples near underflow have been raised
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


def two_to_in_halves(exponent: Value, real: str = "float64") -> tuple[Value, Value]:
    """Two factors whose product is that power of two, which may itself be out of range."""
    return two_to(exponent >> 1, real), two_to(exponent - (exponent >> 1), real)


def product(a: Parts, b: Parts) -> Parts:
    return [a[0] * b[0]] if len(a) == 1 else [a[0] * b[0] - a[1] * b[1], a[0] * b[1] + a[1] * b[0]]


def size(value: Parts) -> Value:
    """No more than the modulus."""
    return abs(value[0]) if len(value) == 1 else abs(value[0]).max(abs(value[1]))


def flushed(values: Value, floor: Operand) -> Value:
    return (abs(values) < floor).select(0, values)


def exponent_of(size: Value) -> Value:
    return (size.view("int64") >> _MANTISSA_BITS) - _BIAS


def taps_of(dims: Sequence[DimSteps[Value]]) -> Value:
    return reduce(mul, (dim.taps for dim in dims))


def box(dims: Sequence[DimSteps[Value]], ranges: Sequence[Range], share: Slice | None) -> list[Range]:
    """A slice's share of a range along each axis."""
    if share is None:
        return list(ranges)
    cuts = (Slice(share.number * dim.is_sliced, (dim.is_sliced != 0).select(share.slices, 1)) for dim in dims)
    units = [1] * (RANK - 1) + [SLICE_UNIT]
    return [cut.of(*whole, unit) for cut, whole, unit in zip(cuts, ranges, units, strict=True)]


def _outlined(method: Callable[..., Any], call: Callable[..., R]) -> Callable[..., R]:
    """The method is written once for each choice of its strings, as a function of its other arguments."""

    @wraps(method)
    def outlined(self: "Part", *arguments: str | Value | float) -> R:
        def body(leading: Sequence[Slice], address: Value, *values: Value) -> Any:
            given = iter(values)
            mixed = (each if isinstance(each, str) else next(given) for each in arguments)
            return method(type(self)(self.variant, address), *leading, *mixed)

        def typed(each: Operand) -> Value:
            dtype = "float64" if isinstance(each, float) else "int64"
            return each if isinstance(each, Value) else self.code.constant(each, dtype)

        name = " ".join([method.__name__, *(each for each in arguments if isinstance(each, str))])
        return call(self, name, body, self.address, *(typed(v) for v in arguments if not isinstance(v, str)))

    return outlined


def subroutine(method: Callable[..., Any]) -> Callable[..., Value]:
    """The method is called, and gives an int64."""

    def call(part: "Part", name: str, body: Callable[..., Any], *values: Value) -> Value:
        return part.code.subroutine(name, lambda *given: body((), *given), *values)

    return _outlined(method, call)


def sliced(method: Callable[..., Any]) -> Callable[..., Results]:
    """The method is called for each `Slice`, which it takes first."""

    def call(part: "Part", name: str, body: Callable[..., Any], *values: Value) -> Results:
        return part.team.share(name, lambda share, *given: body([share], *given), *values)

    return _outlined(method, call)


class Part:
    def __init__(self, variant: Variant, address: Value) -> None:
        self.code, self.variant, self.address = address.code, variant, address
        place = self.place = address.record(Place)
        self.params = place.params.record(FftParams)
        self.dims = [self.params.dim_steps.record(DimSteps, index) for index in range(RANK)]
        self.work, self.state = place.scratch + self.params.work, state_of(address)
        self.team = Team((place.worker == 0).select(place.callback, 0), self.params.slices)

    def detached(self, share: Slice) -> Self:
        """With a state of its own, for a slice that changes it or listens for Ctrl-C."""
        copy = self.code.stack(PLACE_BYTES)
        copy.store(self.address.load("int64", PLACE_BYTES // WORD))
        copy.fields(Place).worker.store(self.place.worker | share.worker)  # one of them is null
        return type(self)(self.variant, copy)

    def ask(self, request: str, argument: Operand = 0) -> Value:
        """Python's answer, or null once it has said to stop."""
        self.listen()
        answer = self.code.variable(0)
        with self.code.when(self.state.is_stopped.value == 0):
            answer.value = requests.ask(self.place.callback, request, argument)
            self.state.is_stopped.value = (answer.value == 0).to("int64")
        return answer.value

    @subroutine
    def listen(self) -> None:
        """For Ctrl-C, or an error on another thread."""
        with self.code.when(self.state.is_stopped.value == 0):
            for leads in self.code.branches(self.place.worker == 0):
                if leads:
                    stops = requests.ask(self.place.callback, "leave to go on") == 0
                else:
                    stops = parallel.is_cancelled(self.place.worker)
                self.state.is_stopped.value = stops.to("int64")

    @property
    def kernel(self) -> Value:
        size = self.variant.planes * ITEMSIZE[self.variant.sample_dtype]
        return self.params.weights + self.place.slot * taps_of(self.dims) * size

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

    @property
    def wanted(self) -> list[Range]:
        return [(0, count) for count in (self.place.planes, self.place.rows, self.place.width)]

    def rows(self, share: Slice | None = None) -> Iterator[tuple[Value, Value, Value]]:
        """Each row of wanted sums: its first window, its index in a transform, and where it goes."""
        place, (depth, down, _), (planes, rows, _) = self.place, self.dims, box(self.dims, self.wanted, share)
        for outer in self.code.range(*planes):
            for inner in self.code.range(*rows):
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
        dtype, first = self.variant.sample_dtype, self.place.first_sample
        count = (self.variant.planes - 1) * self.params.sample_count + self.place.end_sample - first
        peak, energy = peak_and_energy(self.team, self.place.samples + first * ITEMSIZE[dtype], count, dtype)
        self.state.peak.value, self.state.gain.value = peak, two_to(-exponent_of(peak), dtype).to("float64")
        return energy

    def fill(self, work: Value, precision: str, read: Callable[[Value, int], Parts], share: Slice) -> None:
        code, (depth, down, _), lanes = self.code, self.dims, row_unit(self.code.vector_bytes)
        planes, rows, columns = box(self.dims, [(0, dim.points) for dim in self.dims], share)
        for outer in code.range(*planes):
            for inner in code.range(*rows):
                source = outer * depth.sample_step + inner * down.sample_step
                target = outer * depth.work_step + inner * down.work_step
                for start in code.range(*columns, lanes):
                    for plane, values in enumerate(read(source + start, lanes)):
                        index = self.params.point_count * plane + target + start
                        (work + index * ITEMSIZE[precision]).store(values)

    def fill_with_samples(self, work: Value, precision: str, spectrum: Spectrum[Value]) -> None:
        self.state.exponent.value = spectrum.exponent - exponent_of(self.state.gain.value)
        self._fill_with_samples(work, precision)

    @sliced
    def _fill_with_samples(self, share: Slice, work: Value, precision: str) -> None:
        gain = self.state.gain.value
        floor, gain = (NEAR_UNDERFLOW[precision] / gain).to(precision), gain.to(precision)

        def read(index: Value, lanes: int) -> Parts:
            return [flushed(each.to(precision), floor) * gain for each in self.samples(index, lanes)]

        self.fill(work, precision, read, share)

    def correlate(self, work: Value, spectrum: Spectrum[Value]) -> None:
        correlate(spectrum.plan, self.team.callback, work, spectrum.planes)
