"""Circular correlation of a stack of tiles with a bank of kernels, and how far off it may be."""

from math import prod
from typing import Any, NamedTuple

import numpy as np
import scipy.fft

from faltung._core.dtypes import complex_of
from faltung._cpu.fft.scans import Array, packed, survey
from faltung._cpu.fft.tiling import Tiling

_EPSILON = {"float32": 2.0**-23, "float64": 2.0**-52}
# Rounding noise, in epsilons. Its root mean square follows a tile's scale: the larger of
# rms(samples) * norm(weights) and the rms of the circular sums. So does its peak, unless a few sums tower
# over the rest: their errors do not spread, but land on a few others.
_RMS_NOISE_PER_SCALE = 3
_PEAK_NOISE_PER_SCALE = 20
_PEAK_NOISE_PER_SUM = 5
# Samples and weights that peak within 2 to the plus or minus this are transformed as they are.
_SAFE_EXPONENT = 30


class Tiles(NamedTuple):
    """A stack of packed tiles. Every array here and in the guard has the tile as its first axis."""

    samples: Array
    kernels: Array  # which of the bank's each tile takes
    peaks: Array
    energies: Array

    @staticmethod
    def of(samples: Array, kernels: Array) -> "Tiles":
        samples = packed(samples.astype(np.result_type(samples, np.float32), copy=False))
        return Tiles(samples, kernels, *survey(samples))

    def holding(self, samples: Array) -> "Tiles":
        return Tiles.of(samples, self.kernels)

    def only(self, chosen: Array) -> "Tiles":
        return Tiles(*(field[chosen] for field in self))

    def moderated(self) -> tuple["Tiles", Array]:
        """Tiles whose transforms neither overflow nor underflow, and the powers of two taken out of them."""
        exponents = np.frexp(self.peaks)[1]
        exponents *= np.abs(exponents) > _SAFE_EXPONENT
        return self.holding(_times_two_to(-exponents, self.samples)) if exponents.any() else self, exponents


class Estimate(NamedTuple):
    """A transform's result, in units of 2**exponent for each tile."""

    sums: Array
    rms_noise: Array
    peak_noise: Array
    exponents: Array

    def restored(self) -> Array:
        return _times_two_to(self.exponents, self.sums)


def per_tile(values: Array, like: Array) -> Array:
    """One value for each tile, shaped to broadcast against `like`."""
    return values.reshape(-1, *[1] * (like.ndim - 1))


def largest_whole(precision: str) -> float:
    """The largest scale at which the noise stays under 0.25, so that whole sums can be rounded."""
    return 0.25 / (_PEAK_NOISE_PER_SCALE * _EPSILON[precision])


def _times_two_to(exponents: Array, stack: Array) -> Array:
    """`numpy.ldexp` for each tile, complex ones too, at the speed of a product."""
    while exponents.any():
        limits = np.finfo(stack.dtype)
        step = exponents.clip(limits.minexp, -limits.minexp)
        stack = stack * per_tile(np.ldexp(limits.dtype.type(1), step), stack)
        exponents = exponents - step
    return stack


class Bank:
    """Finite kernels, with their spectra in each precision that has been asked for."""

    def __init__(self, tiling: Tiling, weights: Array) -> None:
        self._points, self._keeps_spectra = tiling.points, tiling.keeps_spectra
        axes = [split.axis for split in tiling.filtered]
        self._transformed = (slice(None), *map(slice, self._points))
        self._taps = (slice(None), *(slice(0, axis.extent, axis.dilation) for axis in axes))
        self._kept = (slice(None), *(slice(0, split.hop, split.axis.stride) for split in tiling.filtered))
        self._is_complex = weights.dtype.kind == "c"
        self._weights, self._exponents = Tiles.of(weights, np.arange(len(weights))).moderated()
        self._spectra: dict[str, Array] = {}

    def estimate(self, tiles: Tiles, precision: str) -> Estimate:
        """The window sums of finite tiles."""
        tiles, exponents = tiles.moderated()
        spectrum = self._forward(tiles.samples[self._transformed].astype(self._type(precision), copy=False))
        spectrum *= self._spectrum(tiles.kernels, precision)
        circular = self._inverse(spectrum)
        peaks, energies = survey(circular)
        incoherent = tiles.energies * self._weights.energies[tiles.kernels]
        scale, epsilon = np.sqrt(np.maximum(incoherent, energies) / prod(self._points)), _EPSILON[precision]
        return Estimate(
            circular[self._kept],
            epsilon * _RMS_NOISE_PER_SCALE * scale,
            epsilon * np.maximum(_PEAK_NOISE_PER_SCALE * scale, _PEAK_NOISE_PER_SUM * peaks),
            exponents + self._exponents[tiles.kernels],
        )

    def whole_sums(self, tiles: Tiles, largest: float) -> Array:
        """The exact window sums of whole numbers, whose terms' sizes add up to `largest` at most."""
        precision = "float32" if largest <= largest_whole("float32") else "float64"
        return np.rint(self.estimate(tiles, precision).restored())

    def _type(self, precision: str) -> str:
        return complex_of(precision) if self._is_complex else precision

    def _spectrum(self, kernels: Array, precision: str) -> Any:
        if not self._keeps_spectra:
            return self._spectra_of(kernels, precision)
        if precision not in self._spectra:
            self._spectra[precision] = self._spectra_of(self._weights.kernels, precision)
        spectra = self._spectra[precision]
        return spectra[kernels[0]] if len(spectra) == 1 or len(kernels) == 1 else spectra[kernels]

    def _spectra_of(self, kernels: Array, precision: str) -> Array:
        padded = np.zeros((len(kernels), *self._points), self._type(precision))
        padded[self._taps] = self._weights.samples[kernels].conj()
        spectra = self._forward(padded)
        return np.conjugate(spectra, out=spectra)

    # `workers` is given because its default is the caller's to change, and threads here share out tiles.
    def _forward(self, stack: Array) -> Array:
        transform = scipy.fft.fftn if self._is_complex else scipy.fft.rfftn
        return transform(stack, axes=range(1, stack.ndim), workers=1)

    def _inverse(self, stack: Array) -> Array:
        if in_place := range(1, stack.ndim - (not self._is_complex)):
            stack = scipy.fft.ifftn(stack, axes=in_place, overwrite_x=True, workers=1)
        return stack if self._is_complex else scipy.fft.irfft(stack, self._points[-1], workers=1)
