"""What the routines need to know of the weights: spectra, runs of taps, supports and witnesses."""

from collections.abc import Callable
from functools import lru_cache, reduce
from typing import Any

import numpy as np

from faltung._arrays.numpy import address
from faltung._core.axis import index_along, packed_steps
from faltung._core.cache import cached_property
from faltung._core.dtypes import complex_of
from faltung._core.guard import LARGEST_SAMPLE, largest_exact_scale
from faltung._cpu import jit
from faltung._cpu.fft.fallback import fallback_of
from faltung._cpu.fft.guard import emit_guard
from faltung._cpu.fft.layout import Layout
from faltung._cpu.fft.records import (
    BLOCK,
    MOST_SEGMENTS,
    RANK,
    TABLES,
    WITNESSES,
    Extent,
    Runs,
    Segment,
    Segments,
    Shift,
    Shifts,
    Witnesses,
)
from faltung._cpu.fft.reductions import Array
from faltung._cpu.fft.spectra import Spectra, SpectrumMaker
from faltung._cpu.fft.tiling import VALUES_PER_RUN

_MOST_SHIFTS = 1 << 14  # for a kernel: listing more takes longer than a transform

_DERIVED: dict[str, Callable[[Array], Array]] = {
    "sizes": np.abs,
    "nonzero": lambda weights: weights != 0,
    "positive": lambda weights: weights > 0,
    "negative": lambda weights: weights < 0,
}


@lru_cache(maxsize=64)
def guard_table(layout: Layout) -> Array:
    routine = jit.routine(emit_guard, layout.variant)
    return np.array(layout.guard_memory(routine, fallback_of(layout).price), np.int64)


def _hull(supports: Array, axis: int) -> tuple[int, int]:
    """The first and the end of the taps along this axis that any kernel uses."""
    taps = np.moveaxis(supports, axis, 0)
    if taps[0].any() and taps[-1].any():
        return 0, len(taps)
    used = np.asarray(taps.any(tuple(range(1, taps.ndim))))
    return int(used.argmax()), len(used) - int(used[::-1].argmax())


class Kernels:
    """Finite kernels. Each table is made when it is first needed; if two calls make one, both are kept."""

    def __init__(self, layout: Layout, weights: Array, slots: Array, spectra: dict[str, Spectra]) -> None:
        """`spectra` serve every layout of a tiling, and so may be shared."""
        self._layout, self.weights, self.slots, self.spectra = layout, weights, slots, spectra
        self._kept: list[object] = []
        variant = layout.variant
        steps = zip(layout.tiling.dims, packed_steps(layout.staged_shape), strict=True)
        self._tap_steps = [dim.axis.dilation * step for dim, step in steps]
        dtype = complex_of(variant.real) if variant.planes > 1 else variant.sample_dtype
        self._floats = weights.astype(dtype, copy=False)
        self._maker = SpectrumMaker(layout, dtype, variant.precision)
        self._tables, self._direct_sums = np.zeros(len(TABLES), np.int64), np.zeros(len(weights), np.int64)
        params = layout.params._replace(
            largest_sample=self._keep(np.array(self._largest_sample(), np.float64)),
            weights=address(self._floats),
            slots=address(slots),
            tables=address(self._tables),
            recipe=self._maker.recipe,
            direct_sums=address(self._direct_sums),
        )
        self.params = self._keep(np.array(params, np.int64))

    @property
    def has_spectra(self) -> bool:
        return self._layout.variant.precision in self.spectra

    def keep_spectra(self, workers: int) -> None:
        self.table(self._layout.variant.precision, workers)

    def table(self, name: str, workers: int = 1) -> int:
        index = TABLES.index(name)
        if not self._tables[index]:
            support, _, shifts = name.partition(" ")
            makers = {"witnesses": self._witnesses, "segments": self._segments, "runs": self._runs}
            make = self._guard if name == "guard" else makers.get(name)
            made = make() if make else self._shifts(support) if shifts else self._spectra(name, workers)
            self._tables[index] = self._keep(made)
        return int(self._tables[index])

    def direct_sums(self, slot: int) -> int:
        if not self._direct_sums[slot]:
            self._direct_sums[slot] = fallback_of(self._layout).prepare(self.weights[slot], self._kept)
        return int(self._direct_sums[slot])

    def _largest_sample(self) -> float:
        """For the fast path. A tile gets a halo only once that has failed."""
        variant = self._layout.variant
        if self._layout.tiling.has_halo:
            return -1
        if not variant.exact_integer:
            return LARGEST_SAMPLE[variant.sample_dtype]
        gain = np.abs(self._floats).reshape(len(self._floats), -1).sum(1, np.float64).max()
        return largest_exact_scale(variant.precision) / max(1, float(gain))

    def _guard(self) -> Array:
        self.table("runs")
        return guard_table(self._layout)

    def _keep(self, array: Array) -> int:
        self._kept.append(array)
        return address(array)

    def _rows(self, array: Array) -> Array:
        """The address of each."""
        return self._keep(array) + np.arange(len(array)) * array[0].nbytes

    def _table(self, *fields: Any) -> Array:
        table = np.empty((len(self.weights), len(fields)), np.int64)
        for index, field in enumerate(fields):
            table[:, index] = field
        return table

    @cached_property
    def _in_runs(self) -> tuple[Array, Array]:
        """The offsets and the weights of `Runs`."""
        *outer, taps = self.weights.shape[1:]
        *steps, step = self._tap_steps
        weights = self.weights[:, None]
        if weights.dtype.kind == "c":
            weights = np.concatenate([weights.real, weights.imag], 1)
        places: slice | Array
        if step < VALUES_PER_RUN:
            starts, places = np.arange(0, (taps - 1) * step + 1, VALUES_PER_RUN), slice(0, taps * step, step)
        else:
            starts, lanes = np.divmod(np.arange(taps) * step, VALUES_PER_RUN)
            starts, places = starts * VALUES_PER_RUN, np.arange(taps) * VALUES_PER_RUN + lanes
        if taps < len(starts) * VALUES_PER_RUN:
            packed = np.zeros((*weights.shape[:-1], len(starts) * VALUES_PER_RUN), weights.dtype)
            packed[..., places] = weights
            weights = packed
        rows = [np.arange(count) * step for count, step in zip(outer, steps, strict=True)]
        return reduce(np.add.outer, [*rows, starts]).ravel(), weights.reshape(*weights.shape[:2], -1)

    def _runs(self) -> Array:
        offsets, weights = self._in_runs
        return self._table(*Runs(address(offsets), self._rows(weights)))

    def _spectra(self, name: str, workers: int) -> Array:
        if name not in self.spectra:
            weights, precision = self._floats, name
            if name in _DERIVED:
                weights, precision = _DERIVED[name](weights).astype(weights.real.dtype, copy=False), "float64"
            self.spectra.setdefault(name, Spectra(self._layout, weights, precision, workers))
        return self.spectra[name].records

    def _shifts(self, name: str) -> Array:
        """A box takes a few doublings along each axis. This one is the least that holds every support."""
        supports, box, start = _DERIVED[name](self.weights), [], 0
        inside = supports
        for axis, step in enumerate(self._tap_steps, 1):
            first, end = _hull(inside, axis)
            taps, inside = end - first, inside[index_along(axis, slice(first, end))]
            box += [min(1 << power, taps - (1 << power)) * step for power in range((taps - 1).bit_length())]
            start += first * step
        is_box = inside.all(tuple(range(1, inside.ndim)))
        lists = np.zeros((2, len(supports)), np.int64)
        if not is_box.all():
            lists[0, ~is_box], lists[1, ~is_box] = self._shifts_by_runs(supports[~is_box])
        return self._table(
            *Shifts(start, self._keep(np.array(box or [0], np.int64)), len(box) or 1, is_box, *lists)
        )

    def _shifts_by_runs(self, supports: Array) -> tuple[Any, Any]:
        """Any other shape takes two for each run, once the marks are doubled to over half its length."""
        padded = np.zeros((*supports.shape[:-1], supports.shape[-1] + 2), bool)
        padded[..., 1:-1] = supports
        is_edge, step = padded[..., 1:] != padded[..., :-1], self._tap_steps[-1]
        if np.count_nonzero(is_edge) > _MOST_SHIFTS * len(supports):
            return 0, -1
        edges = np.flatnonzero(is_edge)
        (kernels, *taps), lengths = np.unravel_index(edges[::2], is_edge.shape), edges[1::2] - edges[::2]
        starts = sum(map(np.multiply, taps, self._tap_steps))
        powers = np.frexp(lengths)[1].astype(np.int64) - 1
        doubled, doublings = np.indices((len(supports), powers.max(initial=0))).reshape(2, -1)
        # Within a kernel, the doubling to 2^(p + 1) comes after the runs that need only 2^p.
        sequence = np.concatenate([2 * doublings + 1, 2 * powers, 2 * powers])
        owners = np.concatenate([doubled, kernels, kernels])
        bits = np.concatenate([step << doublings, starts, starts + (lengths - (1 << powers)) * step])
        order = np.argsort(owners * (sequence.max(initial=0) + 1) + sequence)
        counts = np.bincount(owners, minlength=len(supports))
        shifts = np.column_stack(Shift(sequence % 2 == 0, bits))[order]
        firsts = self._keep(shifts) + (counts.cumsum() - counts) * shifts.itemsize * len(Shift._fields)
        return firsts, counts

    def _segments(self) -> Array:
        """About as many as each has taps, so that looking at all costs little beside summing a few."""
        runs, weights = self._in_runs
        most = np.clip(2 * (VALUES_PER_RUN * len(runs)) ** 0.5, MOST_SEGMENTS // 4, MOST_SEGMENTS)
        shift = max(BLOCK.bit_length() - 1, int(len(runs) * VALUES_PER_RUN // most).bit_length() - 1)
        while len(firsts := np.flatnonzero(np.diff(runs >> shift, prepend=-1))) > most:
            shift += 1
        ends = np.append(firsts[1:], len(runs))
        table = np.column_stack(Segment(runs[firsts] >> shift, firsts, ends))
        with np.errstate(over="ignore"):
            gains = np.add.reduceat(np.abs(weights), firsts * VALUES_PER_RUN, 2, np.float64).sum(1)
        gains = np.ascontiguousarray(gains.clip(max=np.finfo(np.float64).max))
        return self._table(*Segments(shift, self._keep(table), self._rows(gains), len(table)))

    def _witnesses(self) -> Array:
        weights, kernels = self.weights.reshape(len(self.weights), -1), np.arange(len(self.weights))
        is_complex = weights.dtype.kind == "c"
        sizes = np.maximum(np.abs(weights.real), np.abs(weights.imag)) if is_complex else np.abs(weights)
        exponents = self.spectra[self._layout.variant.precision].columns.exponent
        spares = [
            (dim.axis.taps, max(dim.axis.taps - dim.sums // 2, 0) // 2) for dim in self._layout.tiling.dims
        ]
        middle = [Extent(spare, taps - spare) for taps, spare in spares]
        inside = sizes.reshape(self.weights.shape)[:, *(slice(*each) for each in middle)]
        with np.errstate(over="ignore"):
            totals = np.ldexp(inside.sum(tuple(range(1, inside.ndim)), np.float64), -exponents)
        places, largest = (np.empty((len(weights), WITNESSES), dtype) for dtype in (np.int64, sizes.dtype))
        for rank in range(WITNESSES):
            places[:, rank] = found = sizes.argmax(1)
            largest[:, rank], sizes[kernels, found] = sizes[kernels, found], 0
        peaks, taps = largest[:, 0].astype(np.float64), np.unravel_index(places, self.weights.shape[1:])
        shares = largest / np.where(peaks, peaks, 1)[:, None] / WITNESSES
        return self._table(
            *Witnesses(
                offsets=self._rows(sum(map(np.multiply, taps, self._tap_steps), np.zeros_like(places))),
                sizes=self._rows(shares.astype(sizes.dtype)),
                largest=np.ldexp(peaks, -exponents).view(np.int64),
                middle=self._keep(np.array([Extent(0, 1)] * (RANK - len(middle)) + middle, np.int64)),
                total=np.where(totals < np.inf, totals, 0).view(np.int64),
                is_non_negative=not is_complex and weights.min(1) >= 0,
            )
        )
