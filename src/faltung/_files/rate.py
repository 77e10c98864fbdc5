"""`--rate`: the filter of `scipy.signal.resample_poly`, as the kernel and the flags that would apply it."""

from collections.abc import Collection
from math import gcd
from typing import Any

from faltung._files import limits
from faltung._files.contents import Contents
from faltung._front.dropins.fir import design

_WINDOW_KEYWORDS = ("op", "mode", "pad", "up", "stride", "dilation", "pool", "normalize")


def check(rate: int, source: Contents) -> None:
    if source.rate is None:
        raise ValueError(
            "--rate resamples a sound, and the input has no sample rate; it takes a WAV or FLAC file. "
            "For others, see --up and --stride"
        )
    if not 1 <= rate <= limits.HIGHEST_RATE:
        raise ValueError(f"--rate is {rate}; it takes from 1 to {limits.HIGHEST_RATE:,} Hz")


def resampler(rate: int, source: Contents, given: Collection[str]) -> tuple[Any, dict[str, Any]]:
    """The weights, and the keywords that they need. `given` names those that the user has set."""
    if clashing := [name for name in _WINDOW_KEYWORDS if name in given]:
        raise ValueError(
            f"--{clashing[0]} is given with --rate, whose filter sets its own; it needs --kernel"
        )
    assert source.rate is not None
    up, down = rate // gcd(rate, source.rate), source.rate // gcd(rate, source.rate)
    reach = design.resampler_taps(up, down) // 2
    limits.check_samples(f"the filter from {source.rate} to {rate} Hz", [2 * reach + 1], limits.MOST_WEIGHTS)
    # The last result lies before the place of a sample after the last.
    return design.resampler(up, down), {"pad": (reach, reach + up - 1), "up": up, "stride": down}
