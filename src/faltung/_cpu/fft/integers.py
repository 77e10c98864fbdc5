"""Exact integer sums, modulo 2^64: samples and weights are cut into limbs small enough to round."""

from collections.abc import Iterator
from math import log2, prod

import numpy as np

from faltung._arrays.numpy import address
from faltung._core.guard import largest_exact_scale
from faltung._cpu import jit
from faltung._cpu.builder import WORD, Code
from faltung._cpu.fft.layout import Layout
from faltung._cpu.fft.reductions import Array
from faltung._cpu.fft.spectra import Spectra
from faltung._cpu.load_store import aligned
from faltung._cpu.tile import Tile

_WORD_BITS = 64


class Limbs:
    """For tiles whose samples are too large for the fast path."""

    def __init__(self, layout: Layout, weights: Array) -> None:
        self._layout, tiling = layout, layout.tiling
        # The weights take half of the bits that a sum can spare. What they do not need goes to the samples.
        spare_bits = int(log2(largest_exact_scale("float64") / tiling.problem.taps))
        self._limbs = list(_limbs(weights, spare_bits // 2))
        gain = max(float(np.abs(limb).reshape(len(limb), -1).sum(1).max()) for _, limb in self._limbs)
        self._sample_bits = int(log2(largest_exact_scale("float64") / max(1, gain)))
        self._kept = self._spectra(slice(None)) if len(weights) == 1 or tiling.keeps_spectra else None

    def run(self, movers: tuple[int, int], numbers: Array, slots: Array, x: int, out: int) -> None:
        """Loads, sums and stores a stack of tiles, with their channels last."""
        layout, variant, (loader, storer) = self._layout, self._layout.variant, movers
        samples, sums = (
            np.zeros((len(numbers), *shape, variant.parts), variant.real)
            for shape in ([layout.params.sample_count], layout.sums_shape)
        )

        def move(params: int, array: int, stack: Array, loads: bool) -> None:
            tables = np.empty(layout.table_bytes, np.uint8)
            listed = address(numbers), len(numbers), address(stack), stack.strides[0]
            jit.call(jit.routine(_emit_move, loads), params, address(tables), array, *listed)

        move(loader, x, samples, loads=True)
        for part in range(variant.parts):
            staged = samples[:, : prod(layout.staged_shape), part].reshape(-1, *layout.staged_shape)
            found = self._sums(staged[(slice(None), *map(slice, layout.tiling.points))], slots)
            sums[..., : found.shape[-1], part] = found
        move(storer, out, sums, loads=False)

    def _spectra(self, slots: Array | slice) -> list[tuple[int, Spectra]]:
        return [
            (shift, Spectra(self._layout, limb[slots].astype(np.float64), "float64"))
            for shift, limb in self._limbs
        ]

    def _sums(self, samples: Array, slots: Array) -> Array:
        tiling, total = self._layout.tiling, np.zeros((), np.int64)
        limbs, slots = (self._kept, slots) if self._kept else (self._spectra(slots), np.arange(len(slots)))
        buffers = aligned((len(samples), tiling.shape("float64", False).values), "float64")
        work = buffers[:, : prod(tiling.points)].reshape(samples.shape)
        kept = work[(slice(None), *(slice(0, dim.hop, dim.axis.stride) for dim in tiling.dims))]
        for sample_shift, limb in _limbs(samples, self._sample_bits):
            for weight_shift, spectra in limbs:
                if (shift := sample_shift + weight_shift) < _WORD_BITS:
                    work[...] = limb
                    for tile, planes in zip(buffers, spectra.columns.planes[slots].tolist(), strict=True):
                        spectra.transform.run(address(tile), planes)
                    units = np.ldexp(1.0, spectra.columns.exponent[slots]).reshape(
                        -1, *[1] * len(tiling.dims)
                    )
                    total = total + (np.rint(kept * units).astype(np.int64) << shift)
        return total


def _emit_move(code: Code, loads: bool) -> None:
    """Loads tiles from x into a stack, or stores them from a stack to out."""
    params, tables, array, numbers, count, stack, tile_bytes = code.arguments(7)
    for index in code.range(0, count):
        tile = Tile(params, tables, array, array, (numbers + index * WORD).load())
        (tile.load if loads else tile.store)(stack + index * tile_bytes)
    code.finish()


def _limbs(values: Array, bits: int) -> Iterator[tuple[int, Array]]:
    """Shifts, and limbs no larger than 2**bits, that add up to `values`."""
    shift = 0
    while max(int(values.max()), -int(values.min())) > 2**bits:
        values = values.astype(np.int64, copy=False)
        yield shift, values & (2**bits - 1)
        values, shift = values >> bits, shift + bits
    yield shift, values
