"""`--rate`: the filter of `scipy.signal.resample_poly`, as the kernel and the flags that would apply it."""

from collections.abc import Collection
from math import gcd
from typing import Any

from faltung._files import limits
from faltung._files.kernel import Kernel
from faltung._front.dropins.fir import design

_FLAGS_OF_A_KERNEL = ("op", "mode", "pad", "up", "stride", "dilation", "pool", "normalize")


def check_flags(given: Collection[str]) -> None:
    for name in _FLAGS_OF_A_KERNEL:
        if name in given:
            raise ValueError(f"--{name} is given with --rate, whose filter sets its own; it needs --kernel")


def resampler(old: int, new: int) -> tuple[Kernel, dict[str, Any]]:
    """From one rate to another."""
    if not 1 <= new <= limits.HIGHEST_RATE:
        raise ValueError(f"--rate is {new}; it takes from 1 to {limits.HIGHEST_RATE:,} Hz")
    up, down = new // gcd(old, new), old // gcd(old, new)
    taps = design.resampler_taps(up, down)
    limits.check_samples(f"the filter from {old} to {new} Hz", [taps], limits.MOST_WEIGHTS)
    return Kernel(design.resampler(up, down)), {"up": up, "stride": down}
