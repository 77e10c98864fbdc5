"""Exact integer sums, modulo 2^64: samples and weights are cut into limbs small enough to round."""

from collections.abc import Iterator
from math import log2

import numpy as np

from faltung._core.guard import largest_exact_scale
from faltung._cpu.fft.correlator import Correlator, Tiles
from faltung._cpu.fft.reductions import Array
from faltung._cpu.fft.tiling import Tiling

_WORD_BITS = 64


class Limbs:
    def __init__(self, tiling: Tiling, weights: Array) -> None:
        # The weights take half of the bits that a sum can spare. What they do not need goes to the samples.
        spare_bits = int(log2(largest_exact_scale("float64") / tiling.problem.taps))
        self._correlators = [
            (
                shift,
                Correlator(tiling, limb),
                max(1.0, float(np.abs(limb).reshape(len(limb), -1).sum(1).max())),
            )
            for shift, limb in _limbs(weights, spare_bits // 2)
        ]
        self._sample_bits = int(
            log2(largest_exact_scale("float64") / max(gain for *_, gain in self._correlators))
        )

    def sums(self, samples: Array, kernels: Array, wanted: Array) -> Array:
        total = np.zeros(wanted.shape, np.int64)
        for sample_shift, limb in _limbs(samples, self._sample_bits):
            part = Tiles.of(limb, kernels)
            for weight_shift, correlator, gain in self._correlators:
                if (shift := sample_shift + weight_shift) < _WORD_BITS:
                    total += correlator.integer_sums(part, part.peaks.max() * gain).astype(np.int64) << shift
        return total


def _limbs(values: Array, bits: int) -> Iterator[tuple[int, Array]]:
    """Shifts, and limbs no larger than 2**bits, that add up to `values`."""
    shift = 0
    while max(int(values.max()), -int(values.min())) > 2**bits:
        values = values.astype(np.int64, copy=False)
        yield shift, values & (2**bits - 1)
        values, shift = values >> bits, shift + bits
    yield shift, values
