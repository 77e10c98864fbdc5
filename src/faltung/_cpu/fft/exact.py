"""Suspect sums, summed again without a transform: one by one where they are few, else band by band."""

from functools import cached_property, lru_cache, partial, reduce
from math import prod

import numpy as np

from faltung._arrays.numpy import address, scratch
from faltung._core.dtypes import is_complex, real_of
from faltung._core.method import Bid, Context, Program
from faltung._core.problem import Axis, Problem, packed_steps, plain_operands
from faltung._cpu import direct, jit
from faltung._cpu.fft.bank import Tiles
from faltung._cpu.fft.scans import Array, emit_dots
from faltung._cpu.fft.tiling import VALUES_PER_RUN, Tiling

# A band is whole rows of a tile's sums: enough of them to fill the direct kernel's register blocks.
_LEAST_SUMS_PER_BAND = 8192
_LEAST_ROWS_PER_BAND = 8
# The guard makes at least this many transforms of a hard tile: one to find its suspects, and a remedy.
_TRANSFORMS_IN_THE_GUARD = 2

_ON_THIS_THREAD = Context(scratch, workers=1)


# New weights bind everything again, and planning a small problem takes longer than solving it.
@lru_cache(maxsize=1024)
def direct_bid(problem: Problem) -> Bid:
    return next(direct.bids(problem._replace(x_aligned=False, out_aligned=False)))


class Windows:
    """Single windows of a stack of tiles, by their flat index among its sums."""

    def __init__(self, tiling: Tiling, weights: Array) -> None:
        splits = tiling.splits
        self._sums = tuple(split.sums for split in splits)
        steps = [weights.itemsize * step for step in packed_steps(split.width for split in splits)]
        self._steps = [step * split.axis.stride for step, split in zip(steps, splits, strict=True)]
        taps = [
            np.arange(s.axis.taps) * s.axis.dilation * step for step, s in zip(steps, splits, strict=True)
        ]
        self._is_complex = weights.dtype.kind == "c"
        if self._is_complex:
            # Each part of a complex sum is a real one over both parts of the samples.
            taps.append(np.array([0, weights.itemsize // 2]))
            weights = np.stack([weights.conj(), 1j * weights.conj()], 1).view(weights.real.dtype)
        offsets = reduce(np.add.outer, taps).ravel()
        self.runs, self.weights = _in_runs(offsets, weights.reshape(-1, offsets.size))

    def routine(self, sizes: bool) -> int:
        return jit.routine(emit_dots, self.weights.dtype.name, self.weights.shape[-1], sizes)

    def sums(self, tiles: Tiles, places: Array, sizes: bool = False) -> Array:
        """With `sizes`, |weights| applied to |samples|; for complex values, no more than that."""
        index = np.unravel_index(places, (len(tiles.samples), *self._sums))
        starts, kernels = np.dot([tiles.samples.strides[0], *self._steps], index), tiles.kernels[index[0]]
        if not self._is_complex:
            return self._dots(tiles.samples, starts, kernels, sizes)
        parts = self._dots(tiles.samples, starts.repeat(2), np.add.outer(2 * kernels, [0, 1]).ravel(), sizes)
        return parts.reshape(-1, 2).max(1) if sizes else parts.view(np.complex128)

    def _dots(self, samples: Array, starts: Array, kernels: Array, sizes: bool) -> Array:
        found = np.empty(len(starts))
        addresses = map(address, (samples, starts, self.runs, self.weights, kernels, found))
        jit.call(self.routine(sizes), *addresses, len(starts), len(self.runs))
        return found


def _in_runs(offsets: Array, weights: Array) -> tuple[Array, Array]:
    """Taps at ascending offsets, as runs of adjacent values that stay inside the window; zeros fill gaps."""
    window_bytes = offsets[-1] + weights.itemsize
    length = VALUES_PER_RUN if window_bytes >= VALUES_PER_RUN * weights.itemsize else 1
    run_bytes = length * weights.itemsize
    starts = np.minimum(offsets - offsets % run_bytes, window_bytes - run_bytes)
    opens = np.diff(starts, prepend=-1) > 0
    packed = np.zeros((len(weights), np.count_nonzero(opens), length), weights.dtype)
    packed[:, opens.cumsum() - 1, (offsets - starts) // weights.itemsize] = weights
    return starts[opens], packed


class Exact:
    def __init__(self, tiling: Tiling, weights: Array) -> None:
        problem, self._splits, self._weights = tiling.problem, tiling.splits, weights
        self._tiling, self._window_seconds = tiling, tiling.window_seconds
        self._rows, *row = (split.sums for split in self._splits)
        bands = max(1, self._rows // max(_LEAST_ROWS_PER_BAND, _LEAST_SUMS_PER_BAND // prod(row)))
        self._band = -(-self._rows // bands), *row
        self._type = problem.sum_type if is_complex(problem.weight_type) else real_of(problem.sum_type)
        self._band_bid = direct_bid(self._band_problem())
        self._band_program = lru_cache(maxsize=8)(partial(_bind_band, self._band_bid, weights))
        directly = self._band_bid.seconds * bands / 2  # a band's bid is for one thread, not two
        guarded = _TRANSFORMS_IN_THE_GUARD * tiling.guard_seconds(tiling.precision)
        self.beats_the_guard = directly < guarded
        self.spare_seconds = min(directly, guarded)  # what settling a hard tile costs at least

    @cached_property
    def windows(self) -> Windows:
        return Windows(self._tiling, self._weights)

    def everywhere(self, samples: Array, kernels: Array) -> Array:
        """All the sums of a stack of tiles."""
        sums = np.empty((len(samples), self._rows, *self._band[1:]), self._type)
        for tile, band in np.ndindex(len(samples), -(-self._rows // self._band[0])):
            rows = self._band_rows(band)
            self._sum_band(samples[tile], kernels[tile], rows, sums[tile, rows])
        return sums

    def seconds(self, suspects: Array) -> Array:
        """What `fill` would cost, for each tile."""
        return np.minimum(self._one_by_one(suspects), self._band_bid.seconds).sum(1)

    def are_few(self, suspects: Array) -> bool:
        """Whether summing them one by one costs next to nothing."""
        return int(np.count_nonzero(suspects)) * self._window_seconds <= self._band_bid.seconds

    def fill(self, sums: Array, tiles: Tiles, suspects: Array) -> None:
        """Overwrites the suspects, and perhaps their neighbours."""
        if not self.are_few(suspects):
            for tile, band in np.argwhere(self._one_by_one(suspects) > self._band_bid.seconds).tolist():
                rows, packed = self._band_rows(band), np.empty(self._band, self._type)
                self._sum_band(tiles.samples[tile], tiles.kernels[tile], rows, packed)
                sums[tile, rows], suspects[tile, rows] = packed, False
        if (places := np.flatnonzero(suspects)).size:
            sums.flat[places] = self.windows.sums(tiles, places)

    def _one_by_one(self, suspects: Array) -> Array:
        """The seconds that single windows would take, by tile and band."""
        flags = suspects.reshape(len(suspects), -1)
        starts = np.arange(0, flags.shape[1], prod(self._band))
        return np.add.reduceat(flags, starts, 1, np.int32) * self._window_seconds

    def _band_rows(self, band: int) -> slice:
        first = min(band * self._band[0], self._rows - self._band[0])
        return slice(first, first + self._band[0])

    def _sum_band(self, tile: Array, kernel: Array, rows: slice, sums: Array) -> None:
        samples = tile[rows.start * self._splits[0].axis.stride :]
        self._band_program(int(kernel))(address(samples), address(sums), _ON_THIS_THREAD)

    def _band_problem(self) -> Problem:
        widths, taps = [split.width for split in self._splits], self._weights.shape[1:]
        steps = zip(packed_steps(widths), packed_steps(self._band), packed_steps(taps), strict=True)
        axes = []
        for split, sums, (x_step, out_step, tap_step) in zip(self._splits, self._band, steps, strict=True):
            windows = split.axis.taps, 0, split.axis.stride, split.axis.dilation
            length = split._replace(sums=sums).span
            axes.append(Axis(length, sums, *windows, x_step=x_step, out_step=out_step, tap_step=tap_step))
        dtype = self._type
        return Problem(tuple(axes), dtype, dtype, dtype, dtype)


def _bind_band(bid: Bid, weights: Array, kernel: int) -> Program:
    return bid.bind(plain_operands((weights[kernel].ravel(),), 0, weights.dtype.name))
