"""Circular correlation of a stack of tiles with their kernels, and the size of its rounding noise."""

from math import prod
from typing import NamedTuple

import numpy as np

from faltung._core.guard import NORM_PER_GAIN, Noise, largest_exact_scale
from faltung._cpu.fft.reductions import Array, aligned, peaks_and_energies
from faltung._cpu.fft.tiling import Tiling
from faltung._cpu.fft.transform import Transform, transform

# Samples and weights that peak within 2 to the plus or minus this are transformed as they are.
_SAFE_EXPONENT = 20


class Tiles(NamedTuple):
    """A stack of packed tiles. Every array here and in the guard has the tile as its first axis."""

    samples: Array
    kernels: Array  # which kernel each tile takes
    peaks: Array
    energies: Array

    @staticmethod
    def of(samples: Array, kernels: Array) -> "Tiles":
        samples = np.ascontiguousarray(samples, np.result_type(samples, np.float32))
        return Tiles(samples, kernels, *peaks_and_energies(samples))

    def holding(self, samples: Array) -> "Tiles":
        return Tiles.of(samples, self.kernels)

    def only(self, chosen: Array) -> "Tiles":
        return Tiles(*(field[chosen] for field in self))

    def normalized(self) -> tuple["Tiles", Array]:
        """Tiles whose transforms neither overflow nor underflow, and the powers of two taken out of them."""
        exponents = np.frexp(self.peaks)[1]
        exponents *= np.abs(exponents) > _SAFE_EXPONENT
        return self.holding(_times_two_to(-exponents, self.samples)) if exponents.any() else self, exponents


class Estimate(NamedTuple):
    """A transform's result, in units of 2**exponent for each tile."""

    sums: Array
    noise: Noise
    exponents: Array

    def restored(self) -> Array:
        return _times_two_to(self.exponents, self.sums)


class Spectra(NamedTuple):
    planes: Array
    energies: Array  # of the kernels, as the noise sees them


def per_tile(values: Array, like: Array) -> Array:
    """One value for each tile, shaped to broadcast against `like`."""
    return values.reshape(-1, *[1] * (like.ndim - 1))


def _times_two_to(exponents: Array, stack: Array) -> Array:
    """`numpy.ldexp` for each tile, complex ones too, at the speed of a product."""
    while exponents.any():
        limits = np.finfo(stack.dtype)
        step = exponents.clip(limits.minexp, -limits.minexp)
        stack = stack * per_tile(np.ldexp(limits.dtype.type(1), step), stack)
        exponents = exponents - step
    return stack


class Correlator:
    """Finite kernels, with their spectra in each precision that has been asked for."""

    def __init__(self, tiling: Tiling, weights: Array) -> None:
        self._points, self._keeps_spectra = tiling.points, tiling.keeps_spectra
        self._transformed = (slice(None), *map(slice, self._points))
        both = slice(None), slice(None)  # tiles and planes
        self._taps = (*both, *(slice(0, dim.axis.extent, dim.axis.dilation) for dim in tiling.dims))
        self._kept = (*both, *(slice(0, dim.hop, dim.axis.stride) for dim in tiling.dims))
        self._is_complex = weights.dtype.kind == "c"
        self._weights, self.exponents = Tiles.of(weights, np.arange(len(weights))).normalized()
        self._transforms: dict[str, Transform] = {}
        self._spectra: dict[str, Spectra] = {}

    def transform(self, precision: str) -> Transform:
        found = self._transforms.get(precision)
        return found or self._transforms.setdefault(
            precision, transform(self._points, precision, self._is_complex)
        )

    def spectra(self, precision: str) -> Spectra:
        if precision not in self._spectra:
            self._spectra.setdefault(precision, self._spectra_of(self._weights, precision))
        return self._spectra[precision]

    def estimate(self, tiles: Tiles, precision: str) -> Estimate:
        """The window sums of finite tiles."""
        tiles, exponents = tiles.normalized()
        work = self._planes(len(tiles.samples), precision)
        self._put(work, tiles.samples[self._transformed])
        if self._keeps_spectra:
            spectra, kernels = self.spectra(precision), tiles.kernels
        else:
            spectra = self._spectra_of(self._weights.only(tiles.kernels), precision)
            kernels = np.arange(len(work))
        self.transform(precision).correlate(work, spectra.planes, kernels)
        peaks, energies = peaks_and_energies(work)
        incoherent = tiles.energies * spectra.energies[kernels]
        scale = np.sqrt(np.maximum(incoherent, energies) / prod(self._points))
        noise = Noise.of(scale, peaks, precision, np.maximum)
        kept = work[self._kept]
        sums = kept[:, 0] + 1j * kept[:, 1] if self._is_complex else kept[:, 0]
        return Estimate(sums, noise, exponents + self.exponents[tiles.kernels])

    def integer_sums(self, tiles: Tiles, largest: float) -> Array:
        """The exact window sums of integers, whose magnitudes are `largest` at most."""
        precision = "float32" if largest <= largest_exact_scale("float32") else "float64"
        return np.rint(self.estimate(tiles, precision).restored())

    def _spectra_of(self, weights: Tiles, precision: str) -> Spectra:
        planes, transform = self._planes(len(weights.samples), precision), self.transform(precision)
        planes[...] = 0
        self._put(planes[self._taps], weights.samples.conj())
        transform.to_spectra(planes)
        gains = peaks_and_energies(planes)[0] * transform.gain
        return Spectra(planes, np.maximum(weights.energies, (gains * NORM_PER_GAIN) ** 2))

    def _planes(self, tiles: int, precision: str) -> Array:
        return aligned((tiles, 1 + self._is_complex, *self._points), precision)

    def _put(self, planes: Array, values: Array) -> None:
        planes[:, 0] = values.real
        if self._is_complex:
            planes[:, 1] = values.imag
