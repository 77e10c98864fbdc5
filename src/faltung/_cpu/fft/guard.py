"""Keeps a transform's rounding noise and NaN out of the results that they do not belong to.

A transform spreads its rounding noise over the whole tile, and a NaN too. So samples that are not finite are
taken out first, and a sum that does not stand well clear of the noise is suspect. A few suspects are
summed again exactly. Where there are so many that another transform costs less, the remedies below are tried
in turn, each for one cause.
"""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from faltung._core.dtypes import real_of
from faltung._core.guard import LEAST_WEIGHT_USED, OUTLIER_SHARE, SHARE_OF_A_SUM, SHARE_OF_THE_MAGNITUDE
from faltung._cpu.fft.correlator import Correlator, Estimate, Tiles, per_tile
from faltung._cpu.fft.recompute import Recompute
from faltung._cpu.fft.reductions import Array, find_suspects, peaks_and_energies
from faltung._cpu.fft.tiling import Tiling

# For tiles and their suspects: new sums, and which of the suspects they resolve.
Remedy: TypeAlias = Callable[[Tiles, Array], tuple[Array, Array]]


class Guard:
    def __init__(
        self, tiling: Tiling, weights: Array, correlator: Correlator, recompute: Recompute, strict: bool
    ) -> None:
        """A `strict` guard holds each sum to the L2 bound, and not only each tile's sums together."""
        self._tiling, self._weights = tiling, weights
        self._correlator, self._recompute = correlator, recompute
        self._taps, self._real = tiling.problem.taps, real_of(tiling.problem.acc_dtype)
        self._omits_nan = tiling.problem.omits_nan
        self._share = (SHARE_OF_THE_MAGNITUDE if strict else SHARE_OF_A_SUM)[self._real]
        self._share_of_a_suspect = SHARE_OF_THE_MAGNITUDE[self._real] if self._omits_nan else self._share
        self._derived: dict[Callable[[Array], Array], Correlator] = {}
        counting, wide = map(tiling.guard_seconds, ("float32", "float64"))
        self._remedies: list[tuple[Remedy, float]] = [
            (self._zero_windows, counting),
            *[(self._more_precise, wide)] * (tiling.precision == "float32"),
            (self._without_outliers, counting + wide),
            (self._cancelling, 2 * wide),
        ]

    def sums(self, samples: Array, kernels: Array, wanted: Array) -> Array:
        """The window sums. Those that are not wanted may be anything."""
        tiles = Tiles.of(samples, kernels)
        non_finite = np.isinf(tiles.peaks) | np.isnan(tiles.energies)
        if not non_finite.any():
            return self._finite_sums(tiles, wanted)
        marks = np.zeros(wanted.shape, samples.dtype)
        marks[non_finite] = self._non_finite_sums(tiles.only(non_finite))
        unmarked = marks == 0
        cleaned = tiles.holding(np.where(np.isfinite(samples), samples, 0))
        return np.where(unmarked, self._finite_sums(cleaned, wanted & unmarked, ~unmarked), marks)

    def _non_finite_sums(self, tiles: Tiles) -> Array:
        """NaN or an infinity for the windows that hold one, and zero for the others."""
        samples = tiles.samples
        marks = np.where(self._count(tiles, np.isnan(samples)), np.nan, 0).astype(samples.dtype)
        if (infinite := np.isinf(samples)).any():
            terms = self._count(tiles, infinite)
            if samples.dtype.kind == "c":
                return marks + np.where(terms, complex(np.inf, np.nan), 0)
            signs = tiles.holding(np.where(infinite, np.sign(samples), 0))
            net = self._correlator_of(np.sign).integer_sums(signs, self._taps)
            marks += np.where(terms, np.where(np.abs(net) == terms, net * np.inf, np.nan), 0)
        return marks

    def _finite_sums(self, tiles: Tiles, wanted: Array, lost: Array | None = None) -> Array:
        """`lost` flags the windows that held a sample that was not finite."""
        estimate = self._correlator.estimate(tiles, self._tiling.precision)
        suspects = self._suspects(tiles, estimate, wanted, self._share)
        sums = estimate.restored().astype(tiles.samples.dtype, copy=False)
        if self._omits_nan:
            # The second half of the stack holds the weight that each window used. Dividing by a small one
            # magnifies the noise in both halves.
            used = sums[len(sums) // 2 :]
            few_weights = used < per_tile(peaks_and_energies(used)[0] * LEAST_WEIGHT_USED, used)
            few_weights = wanted & np.concatenate([few_weights, few_weights])
            suspects |= few_weights
            lost = few_weights if lost is None else lost | few_weights  # an empty window gives NaN
        if self._tiling.problem.pool > 1 and lost is not None and lost.any():
            # Pooling may hide an outlier's results behind a NaN, so the others must pass without them.
            suspects |= self._suspects(tiles, estimate, wanted & ~self._pooled(lost), self._share)
        return self._resolved(tiles, sums, suspects)

    def _pooled(self, flags: Array) -> Array:
        """The sums that share a pooling window with a flagged one."""
        for index, dim in enumerate(self._tiling.dims, 1):
            if (pool := dim.axis.pool) > 1:
                flags = np.logical_or.reduceat(flags, range(0, dim.sums, pool), index).repeat(pool, index)
        return flags

    def _resolved(self, tiles: Tiles, sums: Array, suspects: Array) -> Array:
        # Never more is spent on remedies than the exact sums would cost.
        spent = 0.0
        for remedy, seconds in self._remedies:
            spent += seconds
            if self._recompute.are_few(suspects):
                break
            costly = self._recompute.seconds(suspects) > spent
            if not costly.any():
                break
            better, resolved = remedy(tiles.only(costly), suspects[costly])
            sums[costly] = np.where(resolved, better, sums[costly])
            suspects[costly] &= ~resolved
        self._recompute.fill(sums, tiles, suspects)
        return sums

    def _in_float64(self, tiles: Tiles, wanted: Array) -> tuple[Array, Array]:
        """The sums by a float64 transform, and which of the wanted ones are still suspect."""
        estimate = self._correlator.estimate(tiles, "float64")
        suspects = self._suspects(tiles, estimate, wanted, self._share_of_a_suspect)
        return estimate.restored().astype(tiles.samples.dtype, copy=False), suspects

    def _suspects(self, tiles: Tiles, estimate: Estimate, wanted: Array, share: float) -> Array:
        suspects, counts, energies = find_suspects(estimate.sums, estimate.noise.least_sum(share), wanted)
        needed = estimate.noise.least_energy(counts, self._real)
        if (doubtful := energies < needed).any():
            sampled = self._sampled_energies(tiles, wanted & per_tile(doubtful, wanted), estimate.exponents)
            suspects |= wanted & per_tile(doubtful & (sampled < needed), wanted)
        return suspects

    def _sampled_energies(self, tiles: Tiles, wanted: Array, exponents: Array) -> Array:
        """A lower bound on the squared magnitudes of each tile's windows, from about one tap for each.

        It clears a zero-sum kernel on data with an offset. An outlier that the wanted windows barely see
        adds to the noise and not to this.
        """
        places = np.flatnonzero(wanted)[:: self._taps]
        owners = places // wanted[0].size
        magnitudes = self._recompute.windows.sums(tiles, places, magnitudes=True)
        return np.bincount(owners, np.ldexp(magnitudes, -exponents[owners]) ** 2, len(wanted))

    def _zero_windows(self, tiles: Tiles, suspects: Array) -> tuple[Array, Array]:
        """Windows of zeros."""
        non_zero = tiles.samples != 0
        resolved = np.zeros_like(suspects) if non_zero.all() else self._count(tiles, non_zero) == 0
        return np.zeros((), tiles.samples.dtype), resolved

    def _more_precise(self, tiles: Tiles, suspects: Array) -> tuple[Array, Array]:
        """Sums that a float64 transform can resolve."""
        sums, still = self._in_float64(tiles, suspects)
        return sums, suspects & ~still

    def _without_outliers(self, tiles: Tiles, suspects: Array) -> tuple[Array, Array]:
        """Windows that hold none of the outliers that set the tile's noise."""
        outliers = np.abs(tiles.samples) > per_tile(tiles.peaks * OUTLIER_SHARE, tiles.samples)
        resolved = suspects & (self._count(tiles, outliers) == 0)
        if not resolved.any():
            return np.zeros(()), resolved
        rest = tiles.holding(np.where(outliers, 0, tiles.samples))
        return self._resolved(rest, *self._in_float64(rest, resolved)), resolved

    def _cancelling(self, tiles: Tiles, suspects: Array) -> tuple[Array, Array]:
        """Sums that are small because large terms cancel, and that direct summation would know no better."""
        estimate = self._correlator.estimate(tiles, "float64")
        magnitudes = self._correlator_of(np.abs).estimate(tiles.holding(np.abs(tiles.samples)), "float64")
        noise = np.ldexp(estimate.noise.peak, estimate.exponents - magnitudes.exponents)
        least = noise / SHARE_OF_THE_MAGNITUDE[self._real] + magnitudes.noise.peak
        return estimate.restored(), suspects & (magnitudes.sums > per_tile(least, suspects))

    def _count(self, tiles: Tiles, flags: Array) -> Array:
        """How many flagged samples each window holds under weights other than zero."""
        return self._correlator_of(_support).integer_sums(tiles.holding(flags), self._taps)

    def _correlator_of(self, change: Callable[[Array], Array]) -> Correlator:
        if change not in self._derived:
            self._derived[change] = Correlator(self._tiling, change(self._weights))
        return self._derived[change]


def _support(weights: Array) -> Array:
    return weights != 0
