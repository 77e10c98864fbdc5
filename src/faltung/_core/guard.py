"""The thresholds of the FFT's guard on every device: how large the rounding noise is, and how much may pass.

Noise follows a tile's *scale*: the larger of rms(samples) * norm(weights) and the rms of the circular sums.
Samples are *loud* or *quiet* beside the others in their tile, and weights *faint* beside a kernel's peak.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

# By the type of the sums. The noise is at most this share of any one sum,
SHARE_OF_A_SUM = {"float32": 1e-2, "float64": 1e-7}
# and, in the L2 norm, this share of |weights| applied to |samples|.
SHARE_OF_THE_MAGNITUDE = {"float32": 1.5e-6, "float64": 8e-15}
# Under the fade exception, two groups of samples lie at least so many exponents apart.
GAP_EXPONENTS = {"float32": 12, "float64": 24}
# A histogram with such bins has two empty ones in every gap.
EXPONENTS_PER_BIN = {real: gap // 3 for real, gap in GAP_EXPONENTS.items()}

# On the CPU:

_EPSILON = {"float32": 2.0**-23, "float64": 2.0**-52}
# Rounding noise, in epsilons. Its peak follows the scale too, unless a few sums are far larger than the rest:
# their errors do not spread, but land on a few others.
_RMS_PER_SCALE = 3
_PEAK_PER_SCALE = 20
_PEAK_PER_SUM = 7
# A tone's errors land on a few other frequencies in the same way, and the kernel may pass one of those far
# better than most. So its norm counts as no less than this share of its greatest gain.
NORM_PER_GAIN = 1 / 16
# With NaN omitted, a sum is suspect if it used less than this share of the most weight that any did.
LEAST_WEIGHT_USED = 0.2
# Samples above this share of a tile's largest are outliers, if they are few.
OUTLIER_SHARE = 2.0**-8
# Between the inverse of this and this, the squares of a tile's samples add up without overflow or underflow.
LARGEST_SAMPLE = {"float32": 2.0**45, "float64": 2.0**450}
# Multiplying a subnormal number takes some processors a hundred times as long. So the guard raises samples
# that peak below this halfway to 1, and a transform takes those below this share of its peak as zero.
NEAR_UNDERFLOW = {"float32": 2.0**-80, "float64": 2.0**-600}


class Noise(NamedTuple):
    """The CPU's test of a tile. The values are numbers, or scalars in a routine being written."""

    rms: Any
    peak: Any

    @staticmethod
    def of(scale: Any, largest_sum: Any, precision: str, maximum: Callable[[Any, Any], Any]) -> "Noise":
        peak = maximum(scale * _PEAK_PER_SCALE, largest_sum * _PEAK_PER_SUM)
        return Noise(scale * (_EPSILON[precision] * _RMS_PER_SCALE), peak * _EPSILON[precision])

    def least_magnitude(self, real: str) -> Any:
        """A sum stands if its magnitude is known to be no less."""
        return self.peak / SHARE_OF_A_SUM[real]

    def least_rms(self, real: str) -> Any:
        """What the magnitudes must reach together, for the L2 bound."""
        return self.rms / SHARE_OF_THE_MAGNITUDE[real]

    def least_alone(self, real: str) -> Any:
        """What a magnitude must reach to meet the L2 bound without the others. Few errors near the peak."""
        return self.peak / 4 / SHARE_OF_THE_MAGNITUDE[real]

    def least_by_groups(self, real: str, quieter: Any) -> Any:
        """The same under the fade exception, if no window of quieter groups has more than that magnitude."""
        return (quieter + self.peak).min(self.peak / SHARE_OF_THE_MAGNITUDE[real])


def largest_exact_scale(precision: str) -> float:
    """The largest scale at which the noise stays under 0.25, so that integer sums can be rounded."""
    return 0.25 / (_PEAK_PER_SCALE * _EPSILON[precision])


# On the GPU:

# As a share of the scale.
_GPU_NOISE_PEAK = {"float32": 1e-6, "float64": 2e-15}
# A twiddle errs alike on the way in and on the way back. Where part of a tile is smooth and loud, those
# errors add up to so many times that: in one block, and in passes through memory.
_COHERENCE = {False: 1.5, True: 3.0}
# By the transform's type and the sums':
# the share of the scale at which a sum meets `SHARE_OF_A_SUM`, and an rms `SHARE_OF_THE_MAGNITUDE`.
_SUSPECT = {("float32", "float32"): 2**-13, ("float64", "float32"): 2**-41, ("float64", "float64"): 2**-25}
_QUIET = {("float32", "float32"): 2**-3, ("float64", "float32"): 2**-28, ("float64", "float64"): 2**-4}
# Under the fade exception, the noise is at most this share of sum(|weights|) times a window's loudest group.
_SHARE_OF_A_GROUP = {"float32": 2e-6, "float64": 1e-14}
_LEAST_SAMPLE = {"float32": 2.0**-149, "float64": 2.0**-1074}
# A sample at the edge is cropped if the weights that reach it hold less than this share of their energy.
LEAST_ENERGY_AT_AN_EDGE = 1 / 4


def gpu_thresholds(precision: str, real: str, in_passes: bool) -> dict[str, float]:
    """Members of an FFT kernel's `Config`, for the types of its transform and its sums."""
    quiet, coherence = _QUIET[precision, real], _COHERENCE[in_passes]
    return {
        # Shares of the scale:
        "suspect": _SUSPECT[precision, real] * coherence,  # a result below this
        "few_weights": quiet / 2,  # where NaN is omitted, a sum of the weights used below this
        "quiet": quiet,  # results whose rms is below this, where an outlier may have no result of its own
        "coherence": coherence,  # or up to so many times that
        # A mean square outside this and its inverse may have overflowed or underflowed.
        "least_square": 1e-30 if precision == "float32" else 1e-280,
        # Up to this energy in a tile, even the sum of all the noise stays below a quarter.
        "most_exact_energy": 2.0**95,
        # The ghosts of a spike: as a share of its result, and of the scale times the samples' crest factor.
        "strong_ghosts": 1 / 3,
        "weak_ghosts": 1 / 4,
        "noise_peak": _GPU_NOISE_PEAK[precision],
        # A sample this many times the background is an outlier, whose products are added directly.
        "outlier_ratio": 2.0**7,
        # In a transform through memory, one this many times the background, which would make suspects of it.
        "excluded_ratio": 1 / (4 * _SUSPECT[real, real]),
        # Under the fade exception, the share of the scale that the bound on a result's error must stand on.
        "fade_suspect": _GPU_NOISE_PEAK[precision] * coherence / _SHARE_OF_A_GROUP[real],
        **gpu_groups(real),
        # Samples below this share of a level's largest make the next level.
        "level_ratio": _SUSPECT[precision, real] ** 0.75,
    }


def gpu_groups(real: str) -> dict[str, float]:
    """The thresholds that `fft_survey` needs, to find the groups of sizes."""
    return {
        "gap": 2.0 ** GAP_EXPONENTS[real],
        "exponents_per_bin": EXPONENTS_PER_BIN[real],
        "least_sample": _LEAST_SAMPLE[real],
    }
