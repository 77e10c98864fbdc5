"""Suspect sums, summed again without a transform: one by one where they are few, else band by band."""

from collections.abc import Iterator
from functools import lru_cache
from math import prod

import numpy as np
from numpy.lib.stride_tricks import as_strided

from faltung._arrays.numpy import address, scratch
from faltung._core.dtypes import is_complex, real_of
from faltung._core.method import Context, Program
from faltung._core.problem import Axis, Problem, packed_steps, plain_operands
from faltung._cpu import direct
from faltung._cpu.fft.bank import Array, Tiles
from faltung._cpu.fft.tiling import Tiling

ON_THIS_THREAD = Context(scratch, workers=1)

# A band is whole rows of a tile's sums: enough of them to fill the direct kernel's register blocks.
_LEAST_SUMS_PER_BAND = 2048
_LEAST_ROWS_PER_BAND = 8
_TAPS_GATHERED_AT_ONCE = 1 << 16
_SECONDS_PER_GATHERED_TAP = 1e-9


class Exact:
    def __init__(self, tiling: Tiling, weights: Array) -> None:
        problem, self._splits, self._weights = tiling.problem, tiling.filtered, weights
        self._rows, *row = (split.sums for split in self._splits)
        self._row = prod(row)
        self._band_rows = min(self._rows, max(_LEAST_ROWS_PER_BAND, _LEAST_SUMS_PER_BAND // self._row))
        self._bands = -(-self._rows // self._band_rows)
        self._type = problem.sum_type if is_complex(problem.weight_type) else real_of(problem.sum_type)
        self._band_bid = next(direct.bids(self._band_problem((self._band_rows, *row))))
        self._band_program = lru_cache(maxsize=8)(self._bind_band)
        self._gather_seconds = problem.taps * _SECONDS_PER_GATHERED_TAP

    def seconds(self, suspects: Array) -> Array:
        """What `fill` would cost, for each tile."""
        _, counts = self._by_band(np.flatnonzero(suspects), len(suspects))
        return np.minimum(counts * self._gather_seconds, self._band_bid.seconds).sum(1)

    def fill(self, sums: Array, tiles: Tiles, suspects: Array) -> None:
        places = np.flatnonzero(suspects)
        bands, counts = self._by_band(places, len(sums))
        crowded = counts * self._gather_seconds > self._band_bid.seconds
        for tile, band in np.argwhere(crowded).tolist():
            row = min(band * self._band_rows, self._rows - self._band_rows)
            samples = np.ascontiguousarray(tiles.samples[tile])[row * self._splits[0].axis.stride :]
            program = self._band_program(int(tiles.kernels[tile]))
            program(address(samples), address(sums[tile, row:]), ON_THIS_THREAD)
        for some, products in self._products(tiles, places[~crowded.ravel()[bands]]):
            sums.put(some, products.sum(1))

    def magnitudes(self, tiles: Tiles, places: Array) -> Array:
        """|weights| applied to |samples|, at some flat indices into the stack of sums."""
        return np.concatenate([np.abs(products).sum(1) for _, products in self._products(tiles, places)])

    def _by_band(self, places: Array, tile_count: int) -> tuple[Array, Array]:
        """The flat band that each place lies in, and how many lie in each band of each tile."""
        tiles, rows = np.divmod(places // self._row, self._rows)
        bands = tiles * self._bands + rows // self._band_rows
        return bands, np.bincount(bands, minlength=tile_count * self._bands).reshape(tile_count, -1)

    def _products(self, tiles: Tiles, places: Array) -> Iterator[tuple[Array, Array]]:
        """Some of the places at a time, with a row of sample times weight for each, in double precision."""
        tile_step, *steps = tiles.samples.strides
        shape = (len(tiles.samples), *(split.sums for split in self._splits))
        moves = [
            (step * s.axis.stride, step * s.axis.dilation)
            for step, s in zip(steps, self._splits, strict=True)
        ]
        window_steps, tap_steps = zip(*moves, strict=True)
        windows = as_strided(
            tiles.samples, shape + self._weights.shape[1:], (tile_step, *window_steps, *tap_steps)
        )
        at_once = max(1, _TAPS_GATHERED_AT_ONCE // self._weights[0].size)
        for start in range(0, len(places), at_once):
            some = places[start : start + at_once]
            index = np.unravel_index(some, shape)
            products = windows[index].astype(np.result_type(self._type, np.float64), copy=False)
            products *= self._weights[tiles.kernels[index[0]]]
            yield some, products.reshape(len(some), -1)

    def _band_problem(self, shape: tuple[int, ...]) -> Problem:
        widths, taps = [split.width for split in self._splits], self._weights.shape[1:]
        steps = zip(packed_steps(widths), packed_steps(shape), packed_steps(taps), strict=True)
        axes = (
            Axis(
                split.span(sums), sums, split.axis.taps, 0, split.axis.stride, split.axis.dilation,
                x_step=x_step, out_step=out_step, tap_step=tap_step,
            )
            for split, sums, (x_step, out_step, tap_step) in zip(self._splits, shape, steps, strict=True)
        )  # fmt: skip
        dtype = self._type
        return Problem(tuple(axes), dtype, dtype, dtype, dtype, x_aligned=False, out_aligned=False)

    def _bind_band(self, kernel: int) -> Program:
        return self._band_bid.bind(plain_operands((self._weights[kernel].ravel(),), 0, self._type))
