"""What a file holds, and what is wanted of the one to write, in terms that every format shares."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from faltung._core import dtypes
from faltung._core.axis import index_along
from faltung._files import coding, limits

# Axes go by tifffile's letters: Z, Y and X are space, T is time, C and S are channels (S where they are the
# colours of one pixel), and Q and I are axes that the file does not explain.
_SPACE = "ZYXQI"


@dataclass(frozen=True)
class Contents:
    samples: Any  # has `shape` and `dtype`, and gives NumPy arrays when sliced
    letters: str  # one for each axis
    alpha: bool = False  # the last of the channels is opacity
    rate: int | None = None  # of sound, in hertz
    # What a writer may want to keep, under names that belong to the formats.
    details: Mapping[str, Any] = field(default_factory=dict)
    # All that it holds besides samples, in words for the user. A warning names those not in `Sink.kept`.
    metadata: Collection[str] = ()
    scaling: coding.Scaling | None = None
    missing: float | None = None  # the stored sample that stands for no data
    valid: Any = None  # a mask that broadcasts over the samples, and is 0 where there is no data
    bits: int | None = None  # of a picture's samples, where they have fewer than their type
    premultiplied: bool = False  # each colour is stored times its opacity

    @property
    def dtype(self) -> str:
        """The type that holds the values."""
        return self.scaling.dtype if self.scaling else self.samples.dtype.name

    @property
    def has_missing(self) -> bool:
        """A marker that the samples' type cannot hold marks nothing."""
        has_marker = self.missing is not None and coding.holds(self.samples.dtype.name, self.missing)
        return has_marker or self.valid is not None

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.samples.shape)

    @property
    def is_unlabelled(self) -> bool:
        return set(self.letters) == {"Q"}

    @property
    def natural_axes(self) -> tuple[int, ...]:
        """The axes of space; where there are none, that of time."""
        return self.axes_among(_SPACE) or self.axes_among("T")

    @property
    def channel_axis(self) -> int | None:
        """Of several, as a cube's Stokes and spectral axes, the first that has more than one."""
        axes = self.axes_among("S") or self.axes_among("C")
        return max(axes, key=lambda axis: self.shape[axis] > 1, default=None)

    def axes_among(self, letters: str) -> tuple[int, ...]:
        return tuple(axis for axis, letter in enumerate(self.letters) if letter in letters)

    def channels(self, which: slice) -> Any:
        """A view of some channels. Only formats whose samples are a NumPy array have `alpha`, and need it."""
        return self.samples[index_along(self.channel_axis or 0, which)]

    @property
    def opacity(self) -> Any:
        return self.channels(slice(-1, None))

    @cached_property
    def opaque(self) -> int:
        """The alpha that hides all behind it. Floats that were made from integers still have their range."""
        if self.bits:
            return 2**self.bits - 1
        if dtypes.is_integer(self.samples.dtype.name):
            return dtypes.limits(self.samples.dtype.name)[1]
        most = np.fmax.reduce(self.opacity.real, None)
        return 2**16 - 1 if most >= 2**8 else 2**8 - 1 if most >= 2 else 1

    @property
    def without_alpha(self) -> Any:
        """The values to filter: in their real units, NaN where they are missing, and not premultiplied."""
        samples = self.channels(slice(-1)) if self.alpha else self.samples
        if self.scaling or self.has_missing:
            samples = coding.Values(samples, self.scaling, self.missing, self.valid)
        if self.premultiplied:
            opaque, dtype = self.opaque, np.promote_types(samples.dtype, dtypes.float_for(samples.dtype.name))
            return coding.Derived(
                lambda c, a: np.where(a > 0, c * (opaque / a), c), dtype, samples, self.opacity
            )
        return samples


@dataclass(frozen=True)
class Wanted:
    """The result, as a writer has to know it before there is one."""

    source: Contents
    folder: Path  # where it will lie in the end
    shape: tuple[int, ...]
    asked_dtype: str | None  # None keeps the source's
    ratios: tuple[Fraction, ...]  # by axis, the source's samples from one result to the next
    origins: tuple[float, ...]  # by axis, where the first result lies among the source's samples
    member: str = ""  # its name in a FITS or HDF5 file, whose other members then stay

    @property
    def dtype(self) -> str:
        return self.asked_dtype or self.source.dtype

    @property
    def steps(self) -> tuple[float, ...]:
        """`ratios` as plain numbers."""
        return tuple(int(each) if each.denominator == 1 else float(each) for each in self.ratios)

    @property
    def rate(self) -> int:
        """Of a sound, in hertz."""
        if self.source.rate is None:
            raise ValueError(
                "a sound needs a sample rate, and the input has none; it takes a WAV or FLAC input"
            )
        rate = self.source.rate / (ratio := self.ratios[0])
        if rate.denominator != 1:
            raise ValueError(
                f"--up, --stride and --pool leave {ratio.denominator} of every {ratio.numerator} frames, and "
                f"{self.source.rate} Hz is no multiple of {ratio.numerator}; see --rate"
            )
        if rate > limits.HIGHEST_RATE:
            raise ValueError(f"the result has a rate of {rate} Hz; the limit is {limits.HIGHEST_RATE:,}")
        return int(rate)

    def missing(self, dtype: str | None = None) -> float | None:
        """The marker for missing results, which is the source's where `dtype`, or the result's, holds it."""
        if not self.source.has_missing:
            return None
        own = self.source.missing
        return coding.marker_for(dtype or self.dtype, float("nan") if own is None else own)

    def storage(self, can_pack: bool) -> tuple[str, coding.Scaling | None, float | None]:
        """The type, scaling and marker to store. Packed values stay so, unless floats are asked for."""
        source, asked = self.source, self.asked_dtype
        is_packed = source.scaling and can_pack and (not asked or np.dtype(asked).kind in "iu")
        own = source.samples.dtype
        dtype = np.dtype(asked or own.name if is_packed else self.dtype)
        marker = self.missing(dtype.name)
        if (
            marker is not None
            and dtype.kind in "fc"
            and (own.kind not in "fc" or (source.scaling and not is_packed))
        ):
            marker = np.nan  # the source's marker is a value like any other here
        return dtype.name, source.scaling if is_packed else None, marker

    def moves(self, axis: int) -> bool:
        """Whether the results lie elsewhere along it than the source's samples."""
        return (
            self.shape[axis] != self.source.shape[axis] or self.ratios[axis] != 1 or self.origins[axis] != 0
        )

    @property
    def has_new_grid(self) -> bool:
        return any(map(self.moves, range(len(self.shape))))

    def step_along(self, letter: str) -> float:
        return dict(zip(self.source.letters, self.steps, strict=True)).get(letter, 1)

    def origin_along(self, letter: str) -> float:
        return dict(zip(self.source.letters, self.origins, strict=True)).get(letter, 0)

    def resolution(self, source: Any) -> tuple[float, float]:
        """The results to a unit of length along X and Y, from the source's samples to it."""
        return float(source[0]) / self.step_along("X"), float(source[1]) / self.step_along("Y")
