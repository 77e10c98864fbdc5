"""The rounding noise of a part's last transform: what its sums must reach, and its entry in the ledger."""

from operator import or_

import numpy as np

from faltung._core.dtypes import ITEMSIZE
from faltung._core.guard import EXPONENTS_PER_BIN, Noise
from faltung._cpu.builder import WORD, Value
from faltung._cpu.elements import part_count, separated
from faltung._cpu.expression import modulus
from faltung._cpu.fft.part import Cell, Part, size, sliced, two_to_in_halves
from faltung._cpu.fft.records import Spectrum
from faltung._cpu.fft.reductions import across, peak_and_energy
from faltung._cpu.fft.team import Slice
from faltung._cpu.fft.tiling import VALUES_PER_RUN, row_unit

_BINS = 32  # of sizes, a bit for each


class Thresholds(Part):
    def noise_in(
        self, work: Value, planes: int, precision: str, spectrum: Spectrum[Value], energy: Value
    ) -> tuple[Noise, Value]:
        """That of a transform whose samples had this energy; and the largest sum."""
        largest, coherent = peak_and_energy(self.team, work, planes * self.params.point_count, precision)
        incoherent = energy * spectrum.energy.view("float64")
        scale = (coherent.max(incoherent) / self.params.point_count.to("float64")).intrinsic("sqrt")
        return Noise.of(scale, largest, precision, Value.max), largest

    def set_thresholds(self, noise: Noise, spectrum: Spectrum[Value]) -> None:
        """What the magnitudes must reach under the last transform's noise."""
        state, real = self.state, self.variant.real
        state.least.value, state.least_alone.value = noise.least_magnitude(real), noise.least_alone(real)
        state.least_rms.value = noise.least_rms(real)
        if self.variant.fade_exception:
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
        code, variant, real = self.code, self.variant, self.variant.real
        integer, dropped, width = _ranks(real)
        worth = self.state.worth.value if variant.unpacks else 1  # of the samples, beside the staged ones
        peak = (self.state.peak.value * worth).to(real)
        top = code.variable(_rank(peak).min(2**31 - 1 - width) + (width - 1))

        def floor_of(bins: Value) -> Value:
            """The least size in so many."""
            first = (top.value - bins * width + 1).max(0)
            return (first.to(integer) << dropped).max(1).view(real).to("float64") / worth

        goes_on = code.flag(True)
        with code.loop(lambda: goes_on.value):
            found = code.variable(code.constant(-(1 << _BINS - 1), "int32"))
            for (occupied,) in self._occupied_bins(top.value).each("int32"):
                found.value |= occupied
            empty = -1 - found.value
            gaps = empty & (empty >> 1) if part_count(variant.acc_dtype) == 1 else empty
            length = gaps.trailing_zeros().min(_BINS - 2)
            self.state.foot.value = floor_of(length)
            self.state.below.value = floor_of(length + (found.value >> length).trailing_zeros())
            goes_on.value = length == _BINS - 2
            top.value -= (_BINS - 3) * width
            goes_on.value &= top.value >= 0

    @sliced
    def _occupied_bins(self, share: Slice, top: Value) -> list[Value]:
        code, variant, parts = self.code, self.variant, part_count(self.variant.acc_dtype)
        lanes, (*_, width) = row_unit(code.vector_bytes), _ranks(variant.real)
        first, end = (each * variant.channels for each in (self.place.first_sample, self.place.end_sample))
        occupied = code.variable(code.constant(0, "int32", lanes))
        for start in code.range(*share.of(first, end), lanes):
            at = self.place.scratch + self.params.staged + start * ITEMSIZE[variant.acc_dtype]
            depth = top - _rank(size(separated(at.load(variant.real, lanes * parts), parts)))
            number = (depth.view("uint32") >> (width.bit_length() - 1)).min(_BINS - 1)
            occupied.value |= code.constant(1, "int32") << number.view("int32")
        return [across(or_, occupied.value)]

    def units(self, precision: str) -> tuple[Value, Value]:
        """Two factors that bring a transform's sums to the samples' units."""
        return two_to_in_halves(self.state.exponent.value, precision)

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

    def in_units(self, value: Value) -> Value:
        """Those of the last transform."""
        units = self.units("float64")
        return value / units[0] / units[1]


def _ranks(real: str) -> tuple[str, int, int]:
    """The integer type of a size, the low bits that its rank leaves out, and the ranks in a bin."""
    dropped = 8 * ITEMSIZE[real] - _BINS
    return f"int{8 * ITEMSIZE[real]}", dropped, EXPONENTS_PER_BIN[real] << (np.finfo(real).nmant - dropped)


def _rank(sizes: Value) -> Value:
    integer, dropped, _ = _ranks(sizes.dtype)
    return (sizes.view(integer) >> dropped).to("int32")
