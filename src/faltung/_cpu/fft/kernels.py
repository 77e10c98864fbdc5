"""What the routines need to know of the weights: spectra, runs of taps, supports and witnesses."""

from collections.abc import Callable
from functools import reduce
from math import prod
from typing import Any

import numpy as np

from faltung._arrays.numpy import address
from faltung._core.axis import packed_steps
from faltung._core.guard import NORM_PER_GAIN
from faltung._cpu.fft.records import (
    BLOCK,
    MOST_SEGMENTS,
    TABLES,
    WITNESSES,
    Segment,
    Segments,
    Shift,
    Shifts,
    Spectrum,
    Witnesses,
)
from faltung._cpu.fft.reductions import Array, aligned, peaks_and_energies
from faltung._cpu.fft.tiling import VALUES_PER_RUN, Tiling
from faltung._cpu.fft.transform import transform

# Weights that peak within 2 to the plus or minus this are transformed as they are.
_SAFE_EXPONENT = 20
_MOST_SHIFTS = 1024  # which cost about as much as a transform

_DERIVED: dict[str, Callable[[Array], Array]] = {
    "sizes": np.abs,
    "nonzero": lambda weights: weights != 0,
    "positive": lambda weights: weights > 0,
    "negative": lambda weights: weights < 0,
}


class Spectra:
    """Those of a stack of kernels."""

    def __init__(self, tiling: Tiling, weights: Array, precision: str) -> None:
        is_complex = weights.dtype.kind == "c"
        weights = weights.astype(np.result_type(weights, precision), copy=False)
        peaks, energies = peaks_and_energies(weights)
        self.exponents = _exponents(peaks)
        if self.exponents.any():
            parts = weights.view(weights.real.dtype).reshape(len(weights), -1)
            weights = np.ldexp(parts, -self.exponents[:, None]).view(weights.dtype).reshape(weights.shape)
            energies = peaks_and_energies(weights)[1]
        self.transform = transform(tiling.points, precision, is_complex)
        self.planes = aligned((len(weights), 1 + is_complex, *tiling.points), precision)
        self.planes[...] = 0
        steps = (slice(0, dim.axis.extent, dim.axis.dilation) for dim in tiling.dims)
        taps = self.planes[(slice(None), slice(None), *steps)]
        taps[:, 0] = weights.real
        if is_complex:
            taps[:, 1] = -weights.imag
        self.transform.to_spectra(self.planes)
        gains = peaks_and_energies(self.planes)[0] * self.transform.gain
        self.energies = np.maximum(energies, (gains * NORM_PER_GAIN) ** 2)


class Kernels:
    """Finite kernels. Any thread may ask for a table; if two make it at once, both are kept."""

    def __init__(self, tiling: Tiling, weights: Array) -> None:
        self._tiling, self._weights = tiling, weights
        self._kept: list[object] = []
        self.tables = np.zeros(len(TABLES), np.int64)
        steps = zip(tiling.dims, packed_steps(dim.width for dim in tiling.dims), strict=True)
        self._tap_steps = [dim.axis.dilation * step for dim, step in steps]
        self.runs, self.run_weights = self._in_runs()
        real_parts = self.run_weights[:, 0].reshape(len(weights), -1)
        self.heaviest_runs = np.abs(real_parts).argmax(1) // VALUES_PER_RUN
        self.table(tiling.precision)

    def table(self, name: str) -> int:
        index = TABLES.index(name)
        if not self.tables[index]:
            support, _, shifts = name.partition(" ")
            make = {"witnesses": self._witnesses, "segments": self._segments}.get(name)
            made = make() if make else self._shifts(support) if shifts else self._spectra(name)
            self.tables[index] = self._keep(made)
        return int(self.tables[index])

    def _keep(self, array: Array) -> int:
        self._kept.append(array)
        return address(array)

    def _rows(self, array: Array) -> Array:
        """The address of each."""
        return self._keep(array) + np.arange(len(array)) * array[0].nbytes

    def _table(self, *fields: Any) -> Array:
        table = np.empty((len(self._weights), len(fields)), np.int64)
        for index, field in enumerate(fields):
            table[:, index] = field
        return table

    def _offsets(self) -> Array:
        """Of the taps, in a tile's samples."""
        each = [np.arange(n) * step for n, step in zip(self._weights.shape[1:], self._tap_steps, strict=True)]
        return reduce(np.add.outer, each).ravel()

    def _in_runs(self) -> tuple[Array, Array]:
        """The taps as runs of adjacent values, in which zeros fill the gaps."""
        weights, offsets = self._weights.reshape(len(self._weights), 1, -1), self._offsets()
        if weights.dtype.kind == "c":
            weights = np.concatenate([weights.real, weights.imag], 1)
        starts = offsets & -VALUES_PER_RUN
        opens = np.diff(starts, prepend=-1) > 0
        taps = np.full(np.count_nonzero(opens) * VALUES_PER_RUN, -1)
        taps[(opens.cumsum() - 1) * VALUES_PER_RUN + offsets - starts] = np.arange(len(offsets))
        packed = weights.take(taps, -1)
        packed *= taps >= 0
        return starts[opens], packed

    def _spectra(self, name: str) -> Array:
        if name in _DERIVED:
            spectra = Spectra(self._tiling, _DERIVED[name](self._weights), "float64")
        else:
            spectra = Spectra(self._tiling, self._weights, name)
        self._kept.append(spectra)
        planes, energies = self._rows(spectra.planes), spectra.energies.view(np.int64)
        return self._table(*Spectrum(spectra.transform.address, planes, energies, spectra.exponents))

    def _shifts(self, name: str) -> Array:
        made: dict[bytes, Shifts[int]] = {}
        records = []
        for support in _DERIVED[name](self._weights):
            if (key := support.tobytes()) not in made:
                shifts = self._shifts_for(support)
                made[key] = Shifts(0, -1) if shifts is None else Shifts(self._keep(shifts), len(shifts))
            records.append(made[key])
        return np.array(records, np.int64)

    def _shifts_for(self, support: Array) -> Array | None:
        """A box takes a few doublings along each axis. Any other shape takes two shifts for each run."""
        shifts: list[Shift[int]] = []
        if support.all():
            for taps, step in zip(support.shape, self._tap_steps, strict=True):
                spans = (1 << power for power in range((taps - 1).bit_length()))
                shifts += [Shift(False, min(span, taps - span) * step) for span in spans]
            return np.array([*shifts, Shift(True, 0)], np.int64)
        edges = np.argwhere(np.diff(support, prepend=False, append=False))
        if len(edges) > _MOST_SHIFTS:
            return None
        starts, lengths = edges[::2] @ self._tap_steps, edges[1::2, -1] - edges[::2, -1]
        span, step = 1, self._tap_steps[-1]
        for length, start in sorted(zip(lengths.tolist(), starts.tolist(), strict=True)):
            while 2 * span <= length:
                shifts.append(Shift(False, span * step))
                span *= 2
            shifts += [Shift(True, bits) for bits in {start, start + (length - span) * step}]
        return np.array(shifts, np.int64)

    def _segments(self) -> Array:
        """About as many as each has taps, so that looking at all costs little beside summing a few."""
        most = np.clip(2 * (VALUES_PER_RUN * len(self.runs)) ** 0.5, MOST_SEGMENTS // 4, MOST_SEGMENTS)
        shift = BLOCK.bit_length() - 1
        while len(firsts := np.flatnonzero(np.diff(self.runs >> shift, prepend=-1))) > most:
            shift += 1
        ends = np.append(firsts[1:], len(self.runs))
        table = np.column_stack(Segment(self.runs[firsts] >> shift, firsts, ends))
        with np.errstate(over="ignore"):
            sizes = np.abs(self.run_weights).sum(1, np.float64)
            gains = np.add.reduceat(sizes, firsts * VALUES_PER_RUN, 1)
        gains = np.ascontiguousarray(gains.clip(max=np.finfo(np.float64).max))
        return self._table(*Segments(shift, self._keep(table), self._rows(gains), len(table)))

    def _witnesses(self) -> Array:
        weights, taps = self._weights.reshape(len(self._weights), -1), prod(self._weights.shape[1:])
        sizes = np.maximum(np.abs(weights.real), np.abs(weights.imag))
        sizes = np.pad(sizes, [(0, 0), (0, max(0, WITNESSES - taps))])
        places, peaks = np.argpartition(sizes, -WITNESSES)[:, -WITNESSES:], sizes.max(1).astype(np.float64)
        shares = np.take_along_axis(sizes, places, 1) / np.where(peaks, peaks, 1)[:, None] / WITNESSES
        return self._table(
            *Witnesses(
                offsets=self._rows(self._offsets().take(places, mode="clip")),
                sizes=self._rows(np.ascontiguousarray(shares, sizes.dtype)),
                largest=np.ldexp(peaks, -_exponents(peaks)).view(np.int64),
                is_non_negative=(weights.real >= 0).all(1) & (weights.dtype.kind != "c"),
            )
        )


def _exponents(peaks: Array) -> Array:
    exponents: Array = np.frexp(peaks)[1]
    return exponents * (np.abs(exponents) > _SAFE_EXPONENT)
