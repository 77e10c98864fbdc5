"""From weights to spectra, in compiled code: for a stack that is kept, or for one tile as it is filtered."""

from itertools import chain

import numpy as np

from faltung._arrays.numpy import address
from faltung._core.dtypes import ITEMSIZE, is_complex, name_of, real_of
from faltung._core.guard import NEAR_UNDERFLOW, NORM_PER_GAIN
from faltung._cpu import jit
from faltung._cpu.builder import WORD, Code, Value
from faltung._cpu.elements import part_count, separated
from faltung._cpu.fft.layout import Layout
from faltung._cpu.fft.part import box, exponent_of, flushed, taps_of, two_to_in_halves
from faltung._cpu.fft.records import RANK, DimSteps, Recipe, Spectrum
from faltung._cpu.fft.reductions import Array, Energy, peak_and_energy
from faltung._cpu.fft.requests import Requests
from faltung._cpu.fft.team import MOST_SLICES, Slice, Team, give_help
from faltung._cpu.fft.tiling import row_unit
from faltung._cpu.fft.transform import correlate, transform
from faltung._cpu.load_store import aligned


class SpectrumMaker:
    def __init__(self, layout: Layout, weight_dtype: str, precision: str) -> None:
        self.shape = shape = layout.tiling.shape(precision, is_complex(weight_dtype))
        self._layout, self.transform = layout, transform(shape)
        self._routine = jit.routine(emit_spectra, weight_dtype, precision)
        fields = self._routine, layout.params.dim_steps, self.transform.address, shape.slices
        self._recipe = np.array(Recipe(*fields, shape.values, shape.gain), np.int64)
        self.recipe = address(self._recipe)

    def make(self, weights: Array, records: Array, workers: int | None) -> None:
        """Fills in a `Spectrum` for each kernel, and the planes that it points to."""
        tiling = self._layout.tiling
        seconds = tiling.round_seconds(self.shape.real) * (len(weights) if self.shape.slices == 1 else 1)
        stack = address(weights), address(records), len(weights)
        if workers == 1 or self.shape.slices == len(weights) == 1:
            jit.call(self._routine, self.recipe, 0, *stack)
            return
        with Requests(lambda _, arguments: give_help(arguments, seconds, workers)) as requests:
            jit.call(self._routine, self.recipe, requests.of_caller, *stack)


class Spectra:
    """Those of a stack of kernels, of floats."""

    def __init__(self, layout: Layout, weights: Array, precision: str, workers: int | None = 1) -> None:
        maker = SpectrumMaker(layout, name_of(weights.dtype), precision)
        self.transform = maker.transform
        self._planes = planes = aligned((len(weights), maker.shape.values), precision)
        self.records = np.empty((len(weights), len(Spectrum._fields)), np.int64)
        self.columns = Spectrum(*self.records.T)
        self.columns.planes[:] = np.arange(len(planes)) * planes.strides[0] + address(planes)
        maker.make(np.ascontiguousarray(weights), self.records, workers)


def emit_spectra(code: Code, weight_dtype: str, precision: str) -> None:
    """A team shares out the steps of a large spectrum, or a stack of small ones."""
    recipe, callback, weights, records, count = code.arguments(5)

    def step(
        share: Slice, recipe: Value, callback: Value, weights: Value, records: Value, count: Value
    ) -> None:
        code.mark_cold()
        kernel = _Kernel(recipe, weight_dtype, precision)
        for index in code.range(*share.of(0, count, 1)):
            first = weights + index * kernel.taps * ITEMSIZE[weight_dtype]
            kernel.transform(callback, first, records + index * (len(Spectrum._fields) * WORD))

    team = Team(callback, (recipe.record(Recipe).slices == 1).select(count.min(MOST_SLICES), 1))
    team.share("spectra", step, recipe, callback, weights, records, count)
    code.finish()


class _Kernel:
    def __init__(self, address: Value, weight_dtype: str, precision: str) -> None:
        self._address, self._dtype, self._precision = address, weight_dtype, precision
        self._recipe = address.record(Recipe)
        self._dims = [self._recipe.dim_steps.record(DimSteps, index) for index in range(RANK)]
        self.taps = taps_of(self._dims)

    def transform(self, callback: Value, weights: Value, record: Value) -> None:
        """Scaled to peak between 1 and 2, and divided by the transform's gain."""
        recipe, real, precision = self._recipe, real_of(self._dtype), self._precision
        team, planes = Team(callback, recipe.slices), record.record(Spectrum).planes
        peak, _ = peak_and_energy(team, weights, self.taps * part_count(self._dtype), real)
        exponent = (peak == 0).select(0, exponent_of(peak))

        def place(share: Slice, address: Value, *where: Value) -> list[Value]:
            return [_Kernel(address, self._dtype, precision)._place(share, *where)]

        team.clear(planes, recipe.values * ITEMSIZE[precision])
        energy = team.share("place", place, self._address, weights, planes, exponent).total("float64")
        correlate(recipe.plan, callback, planes, 0)
        gain = peak_and_energy(team, planes, recipe.values, precision)[0] * recipe.gain.to("float64")
        bounded = energy.max(gain * gain * NORM_PER_GAIN**2)
        record.put_record(Spectrum(recipe.plan, planes, bounded.view("int64"), exponent))

    def _place(self, share: Slice, weights: Value, planes: Value, exponent: Value) -> Value:
        """Puts the taps' conjugates in a tile of zeros, and gives their energy."""
        code, precision, (depth, down, row) = planes.code, self._precision, self._dims
        parts, size, lanes = part_count(self._dtype), ITEMSIZE[precision], row_unit(code.vector_bytes)
        scales = two_to_in_halves(-exponent, precision)
        gain, plane_bytes = self._recipe.gain.to(precision), self._recipe.values // 2 * size
        energy = Energy(code, precision, lanes)
        outers, inners, (begin, end) = box(self._dims, [(0, dim.taps) for dim in self._dims], share)
        by_vectors = (row.dilation == 1).select((end - begin) & -4, 0)
        for outer in code.range(*outers):
            for inner in code.range(*inners):
                source = weights + ((outer * down.taps + inner) * row.taps + begin) * ITEMSIZE[self._dtype]
                point = outer * depth.dilation * depth.work_step + inner * down.dilation * down.work_step
                singles = ((start, 1) for start in code.range(by_vectors, end - begin))
                for start, count in chain(code.vectors(by_vectors, (lanes, 4)), singles):
                    stored = (source + start * ITEMSIZE[self._dtype]).load(
                        real_of(self._dtype), count * parts
                    )
                    target = planes + (point + (begin + start) * row.dilation) * size
                    for plane, each in enumerate(separated(stored.to(precision), parts)):
                        scaled = flushed(each * scales[0] * scales[1], NEAR_UNDERFLOW[precision])
                        energy.add(scaled * scaled)
                        (target + plane * plane_bytes).store((-scaled if plane else scaled) / gain)
        return energy.total
