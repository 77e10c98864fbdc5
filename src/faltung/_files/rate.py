"""`--rate`: the filter of `scipy.signal.resample_poly`, as the kernel and the flags that would apply it."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from math import gcd
from typing import Any

from faltung._call.filter import Filter
from faltung._files import limits, sound_blocks
from faltung._files.contents import Contents
from faltung._files.kernel import Kernel
from faltung._front.dropins.fir import design

_FLAGS_OF_A_KERNEL = ("op", "mode", "pad", "up", "stride", "dilation", "pool", "normalize")
_FLAGS_OF_BOTH = ("dtype", "device", "workers")


def of(source: Contents) -> int:
    if source.rate is None:
        raise ValueError(
            "--rate resamples a sound, and the input has no sample rate; it takes a WAV or FLAC file. "
            "For others, see --up and --stride"
        )
    return source.rate


def check_flags(given: Collection[str]) -> None:
    for name in _FLAGS_OF_A_KERNEL:
        if name in given:
            raise ValueError(f"--{name} is given with --rate, whose filter sets its own; it needs --kernel")


def after(
    filter: Filter, source: Contents, rate: int, keywords: Mapping[str, Any]
) -> tuple[Contents, dict[str, Any]]:
    """The sound that a kernel leaves, at `rate`, and the flags that apply to its resampling too."""
    filtered = replace(source, samples=sound_blocks.Filtered(filter, source.without_alpha), rate=rate)
    return filtered, {name: keywords[name] for name in _FLAGS_OF_BOTH if name in keywords}


def resampler(old: int, new: int) -> tuple[Kernel, dict[str, Any]]:
    """From one rate to another."""
    if not 1 <= new <= limits.HIGHEST_RATE:
        raise ValueError(f"--rate is {new}; it takes from 1 to {limits.HIGHEST_RATE:,} Hz")
    up, down = new // gcd(old, new), old // gcd(old, new)
    taps = design.resampler_taps(up, down)
    limits.check_samples(f"the filter from {old} to {new} Hz", [taps], limits.MOST_WEIGHTS)
    return Kernel(design.resampler(up, down)), {"up": up, "stride": down}
