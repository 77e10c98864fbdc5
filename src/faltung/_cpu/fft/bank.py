"""Circular correlation of a stack of tiles with a bank of kernels, and how far off it may be."""

from typing import Any, NamedTuple, TypeAlias

import numpy as np
import scipy.fft
from numpy.typing import NDArray

from faltung._core.dtypes import complex_of
from faltung._cpu.fft.tiling import Tiling

Array: TypeAlias = NDArray[Any]

# Rounding noise, in units of the type's epsilon. Its root mean square follows a tile's scale: the larger of
# rms(samples) * norm(weights) and the rms of the circular sums. Its peak follows the scale too, unless a few
# sums tower over the rest: their errors do not spread, and land on a few others.
_RMS_NOISE_PER_SCALE = 3
_PEAK_NOISE_PER_SCALE = 16
_PEAK_NOISE_PER_SUM = 4


class Tiles(NamedTuple):
    """A stack of tiles. Every array here and in the guard has the tile as its first axis."""

    samples: Array
    kernels: Array  # which of the bank's each tile takes
    peaks: Array  # the size of the largest real or imaginary part; NaN if there is one

    def only(self, chosen: Array) -> "Tiles":
        return Tiles(*(field[chosen] for field in self))

    def holding(self, samples: Array) -> "Tiles":
        return Tiles(samples, self.kernels, peaks(samples))


class Estimate(NamedTuple):
    """A transform's result, each tile's in units of 2**exponent, in which no square overflows."""

    sums: Array
    rms_noise: Array
    peak_noise: Array
    exponents: Array

    def restored(self) -> Array:
        return _times_two_to(self.exponents, self.sums, self.sums.dtype)


def per_tile(values: Array, like: Array) -> Array:
    """One value for each tile, shaped to broadcast against `like`."""
    return values.reshape(-1, *[1] * (like.ndim - 1))


def peaks(stack: Array) -> Array:
    reals = _reals(stack)
    return np.maximum(reals.max(1).astype(float), -reals.min(1).astype(float))


def energies(stack: Array) -> Array:
    reals = _reals(stack)
    return np.einsum("ij,ij->i", reals, reals).astype(float)


def _reals(stack: Array) -> Array:
    rows = stack.reshape(len(stack), -1)
    return np.ascontiguousarray(rows).view(rows.real.dtype) if rows.dtype.kind == "c" else rows


def _times_two_to(exponents: Array, stack: Array, dtype: Any) -> Array:
    """`numpy.ldexp` for each tile, at the speed of a product."""
    limits = np.finfo(dtype)
    scaled = None
    while scaled is None or exponents.any():
        step = exponents.clip(limits.minexp, -limits.minexp)
        factors = per_tile(np.ldexp(limits.dtype.type(1), step), stack)
        scaled = np.multiply(stack if scaled is None else scaled, factors, dtype=dtype, order="C")
        exponents = exponents - step
    return scaled


class Bank:
    """Finite kernels, with their spectra in each precision that has been asked for."""

    def __init__(self, tiling: Tiling, weights: Array) -> None:
        self._points, self._keeps_spectra = tiling.points, tiling.keeps_spectra
        axes = [split.axis for split in tiling.filtered]
        self._transformed = (slice(None), *map(slice, self._points))
        self._taps = (slice(None), *(slice(0, axis.extent, axis.dilation) for axis in axes))
        self._kept = (slice(None), *(slice(0, split.hop, split.axis.stride) for split in tiling.filtered))
        self._is_complex = weights.dtype.kind == "c"
        self._weights = weights
        self._exponents = np.frexp(peaks(weights))[1]
        self._energies = energies(_times_two_to(-self._exponents, weights, self._type("float64")))
        self._spectra: dict[str, Array] = {}

    def estimate(self, tiles: Tiles, precision: str) -> Estimate:
        """The window sums of finite tiles."""
        exponents = np.frexp(tiles.peaks)[1]
        samples = _times_two_to(-exponents, tiles.samples[self._transformed], self._type(precision))
        incoherent = energies(samples) * self._energies[tiles.kernels]
        spectrum = self._forward(samples)
        del samples
        spectrum *= self._spectrum(tiles.kernels, precision)
        circular = self._inverse(spectrum)
        scale = np.sqrt(np.maximum(incoherent, energies(circular)) / circular[0].size)
        epsilon = float(np.finfo(precision).eps)
        return Estimate(
            circular[self._kept],
            epsilon * _RMS_NOISE_PER_SCALE * scale,
            epsilon * np.maximum(_PEAK_NOISE_PER_SCALE * scale, _PEAK_NOISE_PER_SUM * peaks(circular)),
            exponents + self._exponents[tiles.kernels],
        )

    def whole_sums(self, tiles: Tiles, largest: float) -> Array:
        """The window sums of whole numbers, exactly, given that their sizes add up to `largest` at most."""
        precision = "float32" if largest <= largest_whole("float32") else "float64"
        return np.rint(self.estimate(tiles, precision).restored())

    def _type(self, precision: str) -> str:
        return complex_of(precision) if self._is_complex else precision

    def _spectrum(self, kernels: Array, precision: str) -> Array:
        if not self._keeps_spectra:
            return self._spectra_of(kernels, precision)
        if precision not in self._spectra:
            self._spectra[precision] = self._spectra_of(np.arange(len(self._weights)), precision)
        spectra = self._spectra[precision]
        return spectra[kernels[0]] if (kernels == kernels[0]).all() else spectra[kernels]

    def _spectra_of(self, kernels: Array, precision: str) -> Array:
        padded = np.zeros((len(kernels), *self._points), self._type(precision))
        padded[self._taps] = _times_two_to(
            -self._exponents[kernels], self._weights[kernels], padded.dtype
        ).conj()
        spectra = self._forward(padded)
        return np.conjugate(spectra, out=spectra)

    # `workers` is given because its default is the caller's to change, and threads here share out tiles.
    def _forward(self, stack: Array) -> Array:
        transform = scipy.fft.fftn if self._is_complex else scipy.fft.rfftn
        return transform(stack, axes=range(1, stack.ndim), overwrite_x=True, workers=1)

    def _inverse(self, stack: Array) -> Array:
        in_place = range(1, stack.ndim - (not self._is_complex))
        if in_place:
            stack = scipy.fft.ifftn(stack, axes=in_place, overwrite_x=True, workers=1)
        return stack if self._is_complex else scipy.fft.irfft(stack, self._points[-1], workers=1)


def largest_whole(precision: str) -> float:
    """The largest scale at which the noise stays under 0.25, so that whole sums can be rounded."""
    return 0.25 / (_PEAK_NOISE_PER_SCALE * float(np.finfo(precision).eps))
