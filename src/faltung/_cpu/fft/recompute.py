"""Suspect sums, summed again without a transform: one by one where they are few, else band by band."""

from collections.abc import Sequence
from functools import lru_cache, partial, reduce
from math import prod

import numpy as np

from faltung._arrays.numpy import address, scratch
from faltung._core.axis import Axis, packed_steps, simplified
from faltung._core.dtypes import is_complex, real_of
from faltung._core.method import Bid, Context, Program
from faltung._core.problem import Problem, Values
from faltung._core.threads import check_cancelled
from faltung._cpu import direct, jit
from faltung._cpu.fft.correlator import Tiles
from faltung._cpu.fft.reductions import Array, emit_dots
from faltung._cpu.fft.tiling import VALUES_PER_RUN, Tiling

# A band is whole rows of a tile's sums: enough of them to fill the direct kernel's register blocks.
_LEAST_SUMS_PER_BAND = 8192
_LEAST_ROWS_PER_BAND = 8
# Single windows are summed this many products at a time, so that Ctrl-C is heard in between.
_PRODUCTS_PER_CALL = 1 << 26

_ON_THIS_THREAD = Context(scratch, workers=1)


class WindowSums:
    """Single windows of a stack of tiles, by their flat index among its sums."""

    def __init__(self, tiling: Tiling, weights: Array) -> None:
        dims = tiling.dims
        self._sums = tuple(dim.sums for dim in dims)
        steps = [weights.itemsize * step for step in packed_steps(dim.width for dim in dims)]
        self._steps = [step * dim.axis.stride for step, dim in zip(steps, dims, strict=True)]
        taps = [np.arange(s.axis.taps) * s.axis.dilation * step for step, s in zip(steps, dims, strict=True)]
        self._is_complex = weights.dtype.kind == "c"
        if self._is_complex:
            # Each part of a complex sum is a real one over both parts of the samples.
            taps.append(np.array([0, weights.itemsize // 2]))
            weights = np.stack([weights.conj(), 1j * weights.conj()], 1).view(weights.real.dtype)
        offsets = reduce(np.add.outer, taps).ravel()
        self.runs, self.weights = _in_runs(offsets, weights.reshape(-1, offsets.size))

    def routine(self, magnitudes: bool) -> int:
        return jit.routine(emit_dots, self.weights.dtype.name, self.weights.shape[-1], magnitudes)

    def sums(self, tiles: Tiles, places: Array, magnitudes: bool = False) -> Array:
        """With `magnitudes`, |weights| applied to |samples|; for complex values, no more than that."""
        index = np.unravel_index(places, (len(tiles.samples), *self._sums))
        starts, kernels = np.dot([tiles.samples.strides[0], *self._steps], index), tiles.kernels[index[0]]
        if not self._is_complex:
            return self._dots(tiles.samples, starts, kernels, magnitudes)
        parts = self._dots(
            tiles.samples, starts.repeat(2), np.add.outer(2 * kernels, [0, 1]).ravel(), magnitudes
        )
        return parts.reshape(-1, 2).max(1) if magnitudes else parts.view(np.complex128)

    def _dots(self, samples: Array, starts: Array, kernels: Array, magnitudes: bool) -> Array:
        found = np.empty(len(starts))
        count = max(1, _PRODUCTS_PER_CALL // self.weights[0].size)
        for first in range(0, len(starts), count):
            now = slice(first, first + count)
            addresses = map(
                address, (samples, starts[now], self.runs, self.weights, kernels[now], found[now])
            )
            jit.call(self.routine(magnitudes), *addresses, len(starts[now]), len(self.runs))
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


class Recompute:
    def __init__(self, tiling: Tiling, weights: Array, windows: WindowSums) -> None:
        problem, self.windows, self._window_seconds = tiling.problem, windows, tiling.window_seconds
        self._rows, *row = (dim.sums for dim in tiling.dims)
        self._row_step = tiling.dims[0].axis.stride
        bands = max(1, self._rows // max(_LEAST_ROWS_PER_BAND, _LEAST_SUMS_PER_BAND // prod(row)))
        self._band = -(-self._rows // bands), *row
        self._type = problem.acc_dtype if is_complex(problem.weight_dtype) else real_of(problem.acc_dtype)
        self._band_bid = direct.cached_bid(tile_problem(tiling, self._band, self._band, self._type))
        self._band_program = lru_cache(maxsize=8)(partial(bind_kernel, self._band_bid, weights, self._type))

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
                check_cancelled()
                first = min(band * self._band[0], self._rows - self._band[0])
                rows = tile, slice(first, first + self._band[0])
                sums[rows], suspects[rows] = self._band_sums(tiles, tile, first), False
        if (places := np.flatnonzero(suspects)).size:
            sums.flat[places] = self.windows.sums(tiles, places)

    def _one_by_one(self, suspects: Array) -> Array:
        """The seconds that single windows would take, by tile and band."""
        flags = suspects.reshape(len(suspects), -1)
        starts = np.arange(0, flags.shape[1], prod(self._band))
        return np.add.reduceat(flags, starts, 1, np.int32) * self._window_seconds

    def _band_sums(self, tiles: Tiles, tile: int, row: int) -> Array:
        samples, sums = tiles.samples[tile, row * self._row_step :], np.empty(self._band, self._type)
        self._band_program(int(tiles.kernels[tile]))(
            {"x": address(samples), "out": address(sums)}, _ON_THIS_THREAD
        )
        return sums


def tile_problem(
    tiling: Tiling, sums: Sequence[int], room: Sequence[int], dtype: str, channels: int = 1
) -> Problem:
    """From a tile's packed samples to its first `sums`, in a buffer of the shape `room`."""
    shapes = [dim.width for dim in tiling.dims], room, [dim.axis.taps for dim in tiling.dims]
    axes = []
    for dim, count, x_step, out_step, tap_step in zip(
        tiling.dims, sums, *map(packed_steps, shapes), strict=True
    ):
        window = dim.axis.taps, 0, dim.axis.stride, dim.axis.dilation
        axis = Axis(dim._replace(sums=count).span, count, *window, tap_step=tap_step)
        axes.append(axis._replace(x_step=x_step * channels, out_step=out_step * channels))
    axes.append(Axis(channels, channels, x_step=1, out_step=1))
    return Problem(simplified(axes), dtype, tiling.problem.weight_dtype, dtype, dtype)


def bind_kernel(bid: Bid, weights: Array, dtype: str, kernel: int) -> Program:
    return bid.bind(Values((weights[kernel].ravel(),)))
