"""The fast path: a tile goes from x to out in compiled code, unless its rounding noise might show.

    x --load--> staged --unpack--> samples --fill, transform--> work --check--> planar --join--> sums

A single real channel needs no unpack or join, and plain sums go straight to out. The check lists suspects,
sums that are not well above the transform's noise, and a few of those are summed again from the samples. A
tile with many is rejected, as is one with samples that are not finite or of extreme size. Under a small
kernel it is then summed directly, and under a large one left to the guard.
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
from faltung._cpu.fft.reductions import ROW_WIDTHS, Energy, peak_and_energy
from faltung._cpu.records import UNBOUND
from faltung._cpu.tile import Tile

T = TypeVar("T")

RANK = 3  # a tile has this many axes, the outer ones perhaps one sample long
_ROWS_AHEAD = 4  # the processor does not foresee the next of a tile's short rows in out
_EXPONENT_BITS = 0x7FF << 52


class Variant(NamedTuple):
    """What a routine is compiled for."""

    acc_dtype: str
    precision: str
    channels: int
    planes: int  # of one transform: 2 for complex weights. Real ones take complex samples part by part.
    exact_integer: bool
    omits_nan: bool
    is_strided: bool  # along the last axis

    @property
    def real(self) -> str:
        return real_of(self.acc_dtype)

    @property
    def parts(self) -> int:
        """The real values at each position of a tile."""
        return self.channels * part_count(self.acc_dtype)

    @property
    def unpacks(self) -> bool:
        return self.parts > 1 or self.sample_dtype != self.acc_dtype

    @property
    def sample_dtype(self) -> str:
        return self.precision if is_integer(self.acc_dtype) else self.real


class FastPathParams(NamedTuple, Generic[T]):
    loader: T  # -> Params, at a stride of 1
    storer: T  # -> Params
    dim_steps: T  # -> DimSteps for each axis of a tile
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
    largest_sample: T  # -> a float64
    direct_params: T  # -> for each kernel, Params from `staged` to `sums`; or null
    driver: T  # -> where the routine for those will be
    # For summing single windows, which integer sums never need:
    most_suspects: T = UNBOUND  # of suspects in a tile
    taps: T = UNBOUND
    window_sums: T = UNBOUND  # -> routine
    window_magnitudes: T = UNBOUND  # -> routine
    runs: T = UNBOUND
    run_count: T = UNBOUND
    weights: T = UNBOUND


class DimSteps(NamedTuple, Generic[T]):
    points: T
    sample_step: T  # bytes
    work_step: T
    stride: T


class Suspect(NamedTuple, Generic[T]):
    target: T
    window: T  # an offset into the samples


def emit_fast_path(code: Code, variant: Variant) -> None:
    """Filters a list of tiles. Moves those that it could not to the list's front, and counts them.

    Sets the word at `any_rejected` if it rejected a tile, even one that it then summed directly.
    """
    params, scratch, x, out, numbers, count, any_rejected = code.arguments(7)
    rejected = code.variable(0)
    for index in code.range(0, count):
        number = (numbers + index * WORD).load()
        with code.when(
            ~_FastPath(variant, params.record(FastPathParams), scratch, x, out, number).run(any_rejected)
        ):
            (numbers + rejected.value * WORD).store(number)
            rejected.value += 1
    code.finish(rejected.value)


class _FastPath:
    def __init__(
        self,
        variant: Variant,
        params: FastPathParams[Value],
        scratch: Value,
        x: Value,
        out: Value,
        number: Value,
    ) -> None:
        code = self._code = scratch.code
        self._variant, self._params, self._scratch = variant, params, scratch
        self._source = Tile(params.loader, scratch, x, out, number)
        self._target = Tile(params.storer, scratch + params.storer_tables, x, out, number)
        self._dim_steps = [params.dim_steps.record(DimSteps, index) for index in range(RANK)]
        inner = [self._target.axis(self._target.params.rank - RANK + index) for index in range(RANK)]
        self._wanted = [span.sums for _, span in inner]
        in_place = params.writes_in_place != 0
        self._target_steps = [in_place.select(axis.out_step, axis.step // variant.parts) for axis, _ in inner]
        self._first_target = in_place.select(self._target.out, scratch + params.planar)
        self._is_accepted = code.flag(True)

    def run(self, any_rejected: Value) -> Value:
        code, params, variant = self._code, self._params, self._variant
        self._load()
        for part in code.range(0, variant.parts, variant.planes):
            with code.when(self._is_accepted.value):
                self._filter(part)
        with code.when(~self._is_accepted.value):
            any_rejected.store(1)
        is_buffered = code.variable(self._is_accepted.value & (params.writes_in_place == 0))
        with code.when(is_buffered.value):
            self._join()
        direct, sums = (params.direct_params + self._target.kernel * WORD).load(), self._scratch + params.sums
        with code.when(~self._is_accepted.value & (direct != 0)):
            is_done = params.driver.load().call(direct, self._scratch + params.staged, sums, 0) == DONE
            is_buffered.value = self._is_accepted.value = is_done
        with code.when(is_buffered.value):
            self._target.store(sums)
        return self._is_accepted.value

    def _load(self) -> None:
        code, params, variant, source = self._code, self._params, self._variant, self._source
        staged, size = self._scratch + params.staged, variant.parts * ITEMSIZE[variant.real]
        loaded = code.variable(1)
        for _, axis, span in source.axes(source.params.rank):
            loaded.value *= span.sums + axis.halo
        with code.when(loaded.value < params.sample_count):
            code.c_call("memset", staged, code.constant(0), params.sample_count * size)
        source.load(staged)
        for start, lanes in (
            code.vectors(params.sample_count, (code.lanes(variant.real), 1)) if variant.unpacks else ()
        ):
            together = (staged + start * size).load(variant.real, variant.parts * lanes)
            for part, values in enumerate(separated(together, variant.parts)):
                (self._samples(part) + start * ITEMSIZE[variant.sample_dtype]).store(
                    values.to(variant.sample_dtype)
                )

    def _join(self) -> None:
        params, variant, size = self._params, self._variant, ITEMSIZE[self._variant.real]
        planes = [
            self._scratch + params.planar + params.sum_count * part * size for part in range(variant.parts)
        ]
        sums = self._scratch + params.sums
        for start, lanes in (
            self._code.vectors(params.sum_count, (self._code.lanes(variant.real), 1))
            if variant.parts > 1
            else ()
        ):
            parts = [(plane + start * size).load(variant.real, lanes) for plane in planes]
            (sums + start * variant.parts * size).store(interleaved(parts))

    def _filter(self, part: Value) -> None:
        """Transforms are of samples that peak between 1 and 2, and `unit` gives their sums' true size."""
        code, params, variant = self._code, self._params, self._variant
        kernel = params.kernels + self._target.kernel * 2 * WORD
        peak, energy = peak_and_energy(
            self._samples(part), variant.planes * params.sample_count, variant.sample_dtype
        )
        power = (peak == 0).select(1, (peak.view("int64") & _EXPONENT_BITS).view("float64"))
        unit, limits = power * (kernel + WORD).load("float64"), np.finfo(variant.precision)
        is_in_range = (peak <= params.largest_sample.load("float64")) & (
            power >= 1 / LARGEST_SAMPLE[variant.sample_dtype]
        )
        is_in_range &= (energy < inf) & (unit >= float(limits.tiny)) & (unit <= float(limits.max))
        self._is_accepted.value = is_in_range
        with code.when(is_in_range):
            self._fill(part, (1 / power).to(variant.precision))
            self._transform()
            if variant.exact_integer:
                self._round(part, unit)
            else:
                self._check(part, unit, energy / (power * power) * kernel.load("float64"))

    def _fill(self, part: Value, gain: Value) -> None:
        code, variant, (depth, rows, row) = self._code, self._variant, self._dim_steps
        lanes = code.lanes(variant.precision)
        for plane in code.range(0, variant.planes):
            for outer in code.range(0, depth.points):
                for inner in code.range(0, rows.points):
                    source = (
                        self._samples(part + plane) + outer * depth.sample_step + inner * rows.sample_step
                    )
                    target = self._work(plane) + outer * depth.work_step + inner * rows.work_step
                    for start in code.range(0, row.points, lanes):
                        values = (source + start * ITEMSIZE[variant.sample_dtype]).load(
                            variant.sample_dtype, lanes
                        )
                        (target + start * ITEMSIZE[variant.precision]).store(
                            values.to(variant.precision) * gain
                        )

    def _transform(self) -> None:
        params, variant, spectrum = self._params, self._variant, self._code.stack(WORD)
        spectrum_bytes = params.point_count * (variant.planes * ITEMSIZE[variant.precision])
        spectrum.store(params.spectra + self._target.kernel * spectrum_bytes)
        params.transform.call(params.passes, self._work(0), spectrum, 1)

    def _round(self, part: Value, unit: Value) -> None:
        for (values,), target, _ in self._kept(part):
            target.store(((values * unit).intrinsic("rint") + 0).to(self._variant.real))

    def _check(self, part: Value, unit: Value, incoherent_energy: Value) -> None:
        code, params, variant = self._code, self._params, self._variant
        largest, energy = peak_and_energy(
            self._work(0), variant.planes * params.point_count, variant.precision
        )
        scale = (energy.max(incoherent_energy) / params.point_count.to("float64")).intrinsic("sqrt")
        noise = Noise.of(scale, largest, variant.precision, Value.max)
        least, most_suspects = noise.least_sum(SHARE_OF_A_SUM[variant.real]), params.most_suspects
        if variant.omits_nan:
            # Every second part is the weight that each window used. Dividing by little magnifies noise.
            least = (part % 2 == 1).select(least.max(largest * LEAST_WEIGHT_USED), least)
            most_suspects = (part % 2 == 1).select(0, most_suspects)
        suspects, kept_energy = self._write_sums(part, unit, least, most_suspects)
        self._is_accepted.value = suspects <= most_suspects
        needed = noise.least_energy(reduce(mul, self._wanted).to("float64"), variant.real)
        with code.when(self._is_accepted.value & (kept_energy < needed)):
            self._is_accepted.value = self._magnitudes_reach(part, unit, needed)
        for index in code.range(0, self._is_accepted.value.select(suspects, 0)):
            suspect = (self._scratch + params.suspects).record(Suspect, index)
            for plane in range(variant.planes):
                exact = self._window(params.window_sums, part, suspect.window, plane)
                (suspect.target + plane * params.sum_count * ITEMSIZE[variant.real]).store(
                    exact.to(variant.real)
                )

    def _write_sums(
        self, part: Value, unit: Value, least: Value, most_suspects: Value
    ) -> tuple[Value, Value]:
        """Writes the wanted sums. Gives their energy, and counts suspects until there are too many."""
        code, params, variant = self._code, self._params, self._variant
        size, across = ITEMSIZE[variant.real], self._dim_steps[-1]
        count, energy = code.variable(0), Energy(code, variant.precision)
        factor, least_square = unit.to(variant.precision), (least * least).to(variant.precision)
        for planes, target, window in self._kept(part):
            (target + _ROWS_AHEAD * self._target_steps[1]).prefetch()
            for plane, values in enumerate(planes):  # adding 0 turns -0 into 0
                restored = code.constant(0, variant.precision).plus_product(values, factor)
                (target + plane * params.sum_count * size).store(restored.to(variant.real))
            squares = reduce(add, (values * values for values in planes))
            energy.add(squares)
            with code.when((squares < least_square).any() & (count.value <= most_suspects)):
                spilled = code.stack(squares.lanes * ITEMSIZE[variant.precision])
                spilled.store(squares)
                for lane in code.range(0, squares.lanes):
                    with code.when(
                        (spilled + lane * ITEMSIZE[variant.precision]).load(variant.precision) < least_square
                    ):
                        suspect = Suspect(
                            target + lane * size, window + lane * across.stride * across.sample_step
                        )
                        (self._scratch + params.suspects).put_record(suspect, count.value.min(most_suspects))
                        count.value += 1
        return count.value, energy.total

    def _kept(self, part: Value) -> Iterator[tuple[list[Value], Value, Value]]:
        """Each vector of wanted sums: its planes, where it goes, and where its first window begins."""
        code, variant, (depth, rows, row) = self._code, self._variant, self._dim_steps
        size, work_step = ITEMSIZE[variant.real], row.stride * row.work_step

        def read(first: Value, start: Value, lanes: int) -> Value:
            if variant.is_strided:
                return gather(
                    [first + (start + lane) * work_step for lane in range(lanes)], variant.precision
                )
            return (first + start * ITEMSIZE[variant.precision]).load(variant.precision, lanes)

        for outer in code.range(0, self._wanted[0]):
            for inner in code.range(0, self._wanted[1]):
                work = outer * depth.stride * depth.work_step + inner * rows.stride * rows.work_step
                target = outer * self._target_steps[0] + inner * self._target_steps[1]
                target += self._first_target + part * self._params.sum_count * size
                for start, lanes in code.vectors(self._wanted[2], ROW_WIDTHS):
                    values = [read(self._work(plane) + work, start, lanes) for plane in range(variant.planes)]
                    yield values, target + start * size, self._window_offset(outer, inner, start)

    def _magnitudes_reach(self, part: Value, unit: Value, needed: Value) -> Value:
        """Whether a sample of windows, at about one tap for each sum, has magnitudes of that energy."""
        code, (_, rows, width) = self._code, self._wanted
        place, energy = code.variable(0), code.variable(code.constant(0, "float64"))
        with code.loop(lambda: (energy.value < needed) & (place.value < reduce(mul, self._wanted))):
            row = place.value // width
            window = self._window_offset(row // rows, row % rows, place.value % width)
            magnitude = self._window(self._params.window_magnitudes, part, window, 0) / unit
            energy.value += magnitude * magnitude
            place.value += self._params.taps
        return energy.value >= needed

    def _window(self, routine: Value, part: Value, offset: Value, plane: int) -> Value:
        """Under complex weights a window is read as it was staged, and each plane has weights of its own."""
        params, planes = self._params, self._variant.planes
        start, kernel, found = (self._code.stack(WORD) for _ in range(3))
        start.store(offset * planes)
        kernel.store(self._target.kernel * planes + plane)
        samples = self._samples(part) if planes == 1 else self._scratch + params.staged
        routine.call(samples, start, params.runs, params.weights, kernel, found, 1, params.run_count)
        return found.load("float64")

    def _window_offset(self, *place: Value) -> Value:
        moves = (at * each.stride * each.sample_step for at, each in zip(place, self._dim_steps, strict=True))
        return reduce(add, moves)

    def _samples(self, plane: Value | int) -> Value:
        params = self._params
        return (
            self._scratch
            + params.samples
            + params.sample_count * plane * ITEMSIZE[self._variant.sample_dtype]
        )

    def _work(self, plane: Value | int) -> Value:
        return (
            self._scratch
            + self._params.work
            + self._params.point_count * plane * ITEMSIZE[self._variant.precision]
        )
