"""How far off a transform's sums may be, and how much of that the promises on accuracy allow."""

from collections.abc import Callable
from typing import Any

EPSILON = {"float32": 2.0**-23, "float64": 2.0**-52}
# Rounding noise, in epsilons. Its root mean square follows a tile's scale: the larger of
# rms(samples) * norm(weights) and the rms of the circular sums. So does its peak, unless a few sums tower
# over the rest: their errors do not spread, but land on a few others.
_RMS_PER_SCALE = 3
_PEAK_PER_SCALE = 20
_PEAK_PER_SUM = 7
# A tone's errors land on a few other frequencies in the same way, and the kernel may pass one of those far
# better than most. So its norm counts as no less than this share of its greatest gain.
NORM_PER_GAIN = 1 / 16

# By the type of the sums. The noise is at most this share of any one sum,
SHARE_OF_A_SUM = {"float32": 1e-2, "float64": 1e-7}
# and, in the L2 norm, this share of |weights| applied to |samples|.
SHARE_OF_THE_MAGNITUDE = {"float32": 1.5e-6, "float64": 8e-15}
# With NaN omitted, a window is thin if it used less than this share of the most weight that any did.
THIN = 0.2


def rms_and_peak(scale: Any, largest_sum: Any, precision: str, larger: Callable[[Any, Any], Any]) -> Any:
    """The noise of tiles. The values are NumPy's arrays or a routine's scalars, and `larger` suits them."""
    peak = larger(scale * _PEAK_PER_SCALE, largest_sum * _PEAK_PER_SUM)
    return scale * (EPSILON[precision] * _RMS_PER_SCALE), peak * EPSILON[precision]


def largest_whole(precision: str) -> float:
    """The largest scale at which the noise stays under 0.25, so that whole sums can be rounded."""
    return 0.25 / (_PEAK_PER_SCALE * EPSILON[precision])
