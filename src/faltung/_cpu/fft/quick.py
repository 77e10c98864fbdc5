"""A tile's whole way from x to out in compiled code, for the tiles that give no trouble.

    x --load--> staged --unpack--> samples --fill, transform--> work --sift--> planar --join--> sums

A single real channel needs no unpack or join, and plain sums are sifted straight into out. The sift notes the
sums that do not stand well clear of the transform's noise, and a few of those are summed again from the
samples. A tile with many, or with samples that are not finite or of extreme size, is hard. Under a small
kernel it is summed directly instead, and under a large one left to the guard.
"""

from collections.abc import Iterator
from functools import reduce
from math import inf
from operator import add, mul
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from faltung._core.dtypes import ITEMSIZE, is_integer, real_of
from faltung._core.guard import LARGEST_SAMPLE, LEAST_WEIGHT_USED, SHARE_OF_A_SUM, Noise
from faltung._cpu.builder import WORD, Code, Value
from faltung._cpu.driver import DONE
from faltung._cpu.elements import gather, interleaved, part_count, separated
from faltung._cpu.fft.scans import ROW_WIDTHS, Energy, surveyed
from faltung._cpu.records import UNBOUND
from faltung._cpu.tile import Tile

T = TypeVar("T")

RANK = 3  # a tile has this many axes, the outer ones perhaps one sample long
_ROWS_AHEAD = 4  # the processor does not foresee the next of a tile's short rows in out
_EXPONENT_BITS = 0x7FF << 52


class Kind(NamedTuple):
    """What a routine is compiled for."""

    sum_type: str
    precision: str
    channels: int
    planes: int  # of one transform: 2 for complex weights. Real ones take complex samples part by part.
    is_whole: bool
    omits_nan: bool
    is_strided: bool  # along the last axis

    @property
    def real(self) -> str:
        return real_of(self.sum_type)

    @property
    def parts(self) -> int:
        """The real values at each position of a tile."""
        return self.channels * part_count(self.sum_type)

    @property
    def unpacks(self) -> bool:
        return self.parts > 1 or self.sample_type != self.sum_type

    @property
    def sample_type(self) -> str:
        return self.precision if is_integer(self.sum_type) else self.real


class Quick(NamedTuple, Generic[T]):
    loader: T  # -> Job, at a stride of 1
    storer: T  # -> Job
    extents: T  # -> Extent for each axis of a tile
    writes_in_place: T
    # Offsets into scratch memory, which begins with the loader's tables. Some are the same buffer.
    storer_tables: T
    staged: T
    samples: T
    work: T
    planar: T
    sums: T
    suspects: T
    # Values in each plane of the buffers:
    sample_count: T
    point_count: T
    sum_count: T
    transform: T  # -> routine
    passes: T
    spectra: T
    kernels: T  # -> for each, as float64: its energy, and the power of two that its spectrum leaves out
    loudest: T  # -> a float64
    directs: T  # -> for each kernel, a Job from `staged` to `sums`; or null
    driver: T  # -> where the routine for those will be
    # For summing single windows, which whole sums never need:
    allowance: T = UNBOUND  # of suspects in a tile
    taps: T = UNBOUND
    window_sums: T = UNBOUND  # -> routine
    window_sizes: T = UNBOUND  # -> routine
    runs: T = UNBOUND
    run_count: T = UNBOUND
    weights: T = UNBOUND


class Extent(NamedTuple, Generic[T]):
    points: T
    sample_step: T  # bytes
    work_step: T
    stride: T


class Suspect(NamedTuple, Generic[T]):
    target: T
    window: T  # an offset into the samples


def emit_quick(code: Code, kind: Kind) -> None:
    """Filters a list of tiles. Moves those that it could not to the list's front, and counts them.

    Sets the word at `any_hard` if a tile was hard, even one that it then summed directly.
    """
    quick, scratch, x, out, numbers, count, any_hard = code.arguments(7)
    hard = code.variable(0)
    for index in code.range(0, count):
        number = (numbers + index * WORD).load()
        with code.when(~_Attempt(kind, quick.record(Quick), scratch, x, out, number).run(any_hard)):
            (numbers + hard.value * WORD).store(number)
            hard.value += 1
    code.finish(hard.value)


class _Attempt:
    def __init__(
        self, kind: Kind, job: Quick[Value], scratch: Value, x: Value, out: Value, number: Value
    ) -> None:
        code = self._code = scratch.code
        self._kind, self._job, self._scratch = kind, job, scratch
        self._source = Tile(job.loader, scratch, x, out, number)
        self._target = Tile(job.storer, scratch + job.storer_tables, x, out, number)
        self._extents = [job.extents.record(Extent, index) for index in range(RANK)]
        inner = [self._target.axis(self._target.job.rank - RANK + index) for index in range(RANK)]
        self._wanted = [span.sums for _, span in inner]
        in_place = job.writes_in_place != 0
        self._target_steps = [in_place.select(axis.out_step, axis.step // kind.parts) for axis, _ in inner]
        self._first_target = in_place.select(self._target.out, scratch + job.planar)
        self._is_settled = code.flag(True)

    def run(self, any_hard: Value) -> Value:
        code, job, kind = self._code, self._job, self._kind
        self._load()
        for part in code.range(0, kind.parts, kind.planes):
            with code.when(self._is_settled.value):
                self._filter(part)
        with code.when(~self._is_settled.value):
            any_hard.store(1)
        is_buffered = code.variable(self._is_settled.value & (job.writes_in_place == 0))
        with code.when(is_buffered.value):
            self._join()
        direct, sums = (job.directs + self._target.kernel * WORD).load(), self._scratch + job.sums
        with code.when(~self._is_settled.value & (direct != 0)):
            is_done = job.driver.load().call(direct, self._scratch + job.staged, sums, 0) == DONE
            is_buffered.value = self._is_settled.value = is_done
        with code.when(is_buffered.value):
            self._target.store(sums)
        return self._is_settled.value

    def _load(self) -> None:
        code, job, kind, source = self._code, self._job, self._kind, self._source
        staged, size, loaded = self._scratch + job.staged, kind.parts * ITEMSIZE[kind.real], code.variable(1)
        for _, axis, span in source.axes(source.job.rank):
            loaded.value *= span.sums + axis.reach
        with code.when(loaded.value < job.sample_count):
            code.c_call("memset", staged, code.constant(0), job.sample_count * size)
        source.load(staged)
        for start, lanes in (
            code.vectors(job.sample_count, (code.lanes(kind.real), 1)) if kind.unpacks else ()
        ):
            together = (staged + start * size).load(kind.real, kind.parts * lanes)
            for part, values in enumerate(separated(together, kind.parts)):
                (self._samples(part) + start * ITEMSIZE[kind.sample_type]).store(values.to(kind.sample_type))

    def _join(self) -> None:
        job, kind, size = self._job, self._kind, ITEMSIZE[self._kind.real]
        planes = [self._scratch + job.planar + job.sum_count * part * size for part in range(kind.parts)]
        sums = self._scratch + job.sums
        for start, lanes in (
            self._code.vectors(job.sum_count, (self._code.lanes(kind.real), 1)) if kind.parts > 1 else ()
        ):
            parts = [(plane + start * size).load(kind.real, lanes) for plane in planes]
            (sums + start * kind.parts * size).store(interleaved(parts))

    def _filter(self, part: Value) -> None:
        """Transforms are of samples that peak between 1 and 2, and `unit` gives their sums' true size."""
        code, job, kind = self._code, self._job, self._kind
        kernel = job.kernels + self._target.kernel * 2 * WORD
        peak, energy = surveyed(self._samples(part), kind.planes * job.sample_count, kind.sample_type)
        power = (peak == 0).select(1, (peak.view("int64") & _EXPONENT_BITS).view("float64"))
        unit, limits = power * (kernel + WORD).load("float64"), np.finfo(kind.precision)
        is_moderate = (peak <= job.loudest.load("float64")) & (power >= 1 / LARGEST_SAMPLE[kind.sample_type])
        is_moderate &= (energy < inf) & (unit >= float(limits.tiny)) & (unit <= float(limits.max))
        self._is_settled.value = is_moderate
        with code.when(is_moderate):
            self._fill(part, (1 / power).to(kind.precision))
            self._transform()
            if kind.is_whole:
                self._round(part, unit)
            else:
                self._judge(part, unit, energy / (power * power) * kernel.load("float64"))

    def _fill(self, part: Value, gain: Value) -> None:
        code, kind, (depth, rows, row) = self._code, self._kind, self._extents
        lanes = code.lanes(kind.precision)
        for plane in code.range(0, kind.planes):
            for outer in code.range(0, depth.points):
                for inner in code.range(0, rows.points):
                    source = (
                        self._samples(part + plane) + outer * depth.sample_step + inner * rows.sample_step
                    )
                    target = self._work(plane) + outer * depth.work_step + inner * rows.work_step
                    for start in code.range(0, row.points, lanes):
                        values = (source + start * ITEMSIZE[kind.sample_type]).load(kind.sample_type, lanes)
                        (target + start * ITEMSIZE[kind.precision]).store(values.to(kind.precision) * gain)

    def _transform(self) -> None:
        job, kind, spectrum = self._job, self._kind, self._code.stack(WORD)
        spectrum_bytes = job.point_count * (kind.planes * ITEMSIZE[kind.precision])
        spectrum.store(job.spectra + self._target.kernel * spectrum_bytes)
        job.transform.call(job.passes, self._work(0), spectrum, 1)

    def _round(self, part: Value, unit: Value) -> None:
        for (values,), target, _ in self._kept(part):
            target.store(((values * unit).intrinsic("rint") + 0).to(self._kind.real))

    def _judge(self, part: Value, unit: Value, incoherent_energy: Value) -> None:
        code, job, kind = self._code, self._job, self._kind
        largest, energy = surveyed(self._work(0), kind.planes * job.point_count, kind.precision)
        scale = (energy.max(incoherent_energy) / job.point_count.to("float64")).intrinsic("sqrt")
        noise = Noise.of(scale, largest, kind.precision, Value.max)
        least, allowance = noise.least_sum(SHARE_OF_A_SUM[kind.real]), job.allowance
        if kind.omits_nan:
            # Every second part is the weight that each window used. A thin window needs both parts again.
            least = (part % 2 == 1).select(least.max(largest * LEAST_WEIGHT_USED), least)
            allowance = (part % 2 == 1).select(0, allowance)
        suspects, kept_energy = self._sift(part, unit, least, allowance)
        self._is_settled.value = suspects <= allowance
        needed = noise.least_energy(reduce(mul, self._wanted).to("float64"), kind.real)
        with code.when(self._is_settled.value & (kept_energy < needed)):
            self._is_settled.value = self._magnitudes_reach(part, unit, needed)
        for index in code.range(0, self._is_settled.value.select(suspects, 0)):
            suspect = (self._scratch + job.suspects).record(Suspect, index)
            for plane in range(kind.planes):
                exact = self._window(job.window_sums, part, suspect.window, plane)
                (suspect.target + plane * job.sum_count * ITEMSIZE[kind.real]).store(exact.to(kind.real))

    def _sift(self, part: Value, unit: Value, least: Value, allowance: Value) -> tuple[Value, Value]:
        """Writes the wanted sums. Gives their energy, and counts suspects until there are too many."""
        code, job, kind = self._code, self._job, self._kind
        size, across = ITEMSIZE[kind.real], self._extents[-1]
        count, energy = code.variable(0), Energy(code, kind.precision)
        factor, least_square = unit.to(kind.precision), (least * least).to(kind.precision)
        for planes, target, window in self._kept(part):
            (target + _ROWS_AHEAD * self._target_steps[1]).prefetch()
            for plane, values in enumerate(planes):  # adding 0 turns -0 into 0
                restored = code.constant(0, kind.precision).plus_product(values, factor)
                (target + plane * job.sum_count * size).store(restored.to(kind.real))
            squares = reduce(add, (values * values for values in planes))
            energy.add(squares)
            with code.when((squares < least_square).any() & (count.value <= allowance)):
                spilled = code.stack(squares.lanes * ITEMSIZE[kind.precision])
                spilled.store(squares)
                for lane in code.range(0, squares.lanes):
                    with code.when(
                        (spilled + lane * ITEMSIZE[kind.precision]).load(kind.precision) < least_square
                    ):
                        suspect = Suspect(
                            target + lane * size, window + lane * across.stride * across.sample_step
                        )
                        (self._scratch + job.suspects).put_record(suspect, count.value.min(allowance))
                        count.value += 1
        return count.value, energy.total

    def _kept(self, part: Value) -> Iterator[tuple[list[Value], Value, Value]]:
        """Each vector of wanted sums: its planes, where it goes, and where its first window begins."""
        code, kind, (depth, rows, row) = self._code, self._kind, self._extents
        size, work_step = ITEMSIZE[kind.real], row.stride * row.work_step

        def read(first: Value, start: Value, lanes: int) -> Value:
            if kind.is_strided:
                return gather([first + (start + lane) * work_step for lane in range(lanes)], kind.precision)
            return (first + start * ITEMSIZE[kind.precision]).load(kind.precision, lanes)

        for outer in code.range(0, self._wanted[0]):
            for inner in code.range(0, self._wanted[1]):
                work = outer * depth.stride * depth.work_step + inner * rows.stride * rows.work_step
                target = outer * self._target_steps[0] + inner * self._target_steps[1]
                target += self._first_target + part * self._job.sum_count * size
                for start, lanes in code.vectors(self._wanted[2], ROW_WIDTHS):
                    values = [read(self._work(plane) + work, start, lanes) for plane in range(kind.planes)]
                    yield values, target + start * size, self._window_offset(outer, inner, start)

    def _magnitudes_reach(self, part: Value, unit: Value, needed: Value) -> Value:
        """Whether a sample of windows, at about one tap for each sum, has magnitudes of that energy."""
        code, (_, rows, width) = self._code, self._wanted
        place, energy = code.variable(0), code.variable(code.constant(0, "float64"))
        with code.loop(lambda: (energy.value < needed) & (place.value < reduce(mul, self._wanted))):
            row = place.value // width
            window = self._window_offset(row // rows, row % rows, place.value % width)
            magnitude = self._window(self._job.window_sizes, part, window, 0) / unit
            energy.value += magnitude * magnitude
            place.value += self._job.taps
        return energy.value >= needed

    def _window(self, routine: Value, part: Value, offset: Value, plane: int) -> Value:
        """Under complex weights a window is read as it was staged, and each plane has weights of its own."""
        job, planes = self._job, self._kind.planes
        start, kernel, found = (self._code.stack(WORD) for _ in range(3))
        start.store(offset * planes)
        kernel.store(self._target.kernel * planes + plane)
        samples = self._samples(part) if planes == 1 else self._scratch + job.staged
        routine.call(samples, start, job.runs, job.weights, kernel, found, 1, job.run_count)
        return found.load("float64")

    def _window_offset(self, *place: Value) -> Value:
        moves = (at * each.stride * each.sample_step for at, each in zip(place, self._extents, strict=True))
        return reduce(add, moves)

    def _samples(self, plane: Value | int) -> Value:
        job = self._job
        return self._scratch + job.samples + job.sample_count * plane * ITEMSIZE[self._kind.sample_type]

    def _work(self, plane: Value | int) -> Value:
        return self._scratch + self._job.work + self._job.point_count * plane * ITEMSIZE[self._kind.precision]
