"""The kinds of data and weights that people measure or simulate, in any rank.

A kind of data changes an array of floating-point noise in place, so kinds mix by following one another.
A kind of weights is made from a shape, in float64.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, TypeAlias

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from scipy import ndimage, signal

Array: TypeAlias = NDArray[Any]
Kind: TypeAlias = Callable[[Array, Generator], None]

_COARSE_CELLS = 512  # along an axis: blobs are drawn on a grid no finer, and enlarged
_SYLLABLE_SAMPLES = 9600  # 0.2 s at 48 kHz; shorter on a line that would hold only a few


def mixture(*kinds: Kind, seed: int = 0) -> Callable[[Array], None]:
    """The kinds in turn, as `Case.data` takes them."""

    def apply(x: Array) -> None:
        rng = np.random.default_rng(seed)
        for kind in kinds:
            kind(x, rng)

    return apply


def _spots(x: Array, rng: Generator, share: float) -> tuple[Array, ...]:
    """The indices of about that share of the samples, and of one at least."""
    return np.unravel_index(rng.integers(x.size, size=max(round(share * x.size), 1)), x.shape)


def _region(x: Array, rng: Generator) -> tuple[slice, ...]:
    """A box that spans a quarter to a half of each axis."""
    starts = [int(rng.integers(n // 2 + 1)) for n in x.shape]
    sides = [int(rng.integers(n // 4, n // 2 + 1)) + 1 for n in x.shape]
    return tuple(slice(start, start + side) for start, side in zip(starts, sides, strict=True))


def _along_longest(x: Array) -> Array:
    """A view with the longest axis last."""
    return np.moveaxis(x, int(np.argmax(x.shape)), -1)


def sparse(x: Array, rng: Generator, share: float = 1e-3) -> None:
    """Points of unequal brightness on zeros, as stars or beads."""
    spots = _spots(x, rng, share)
    x.fill(0)
    x[spots] = rng.lognormal(size=len(spots[0]))


def blobs(x: Array, rng: Generator) -> None:
    """Zeros outside rounded patches, which cover a third of the array."""
    cells = [min(n, _COARSE_CELLS) for n in x.shape]
    field = ndimage.gaussian_filter(rng.random(cells), np.divide(cells, 40))
    outside = field < np.quantile(field, 2 / 3)
    for axis, n in enumerate(x.shape):
        outside = outside.take(np.arange(n) * cells[axis] // n, axis)
    np.copyto(x, 0, where=outside)


def mask(x: Array, rng: Generator) -> None:
    """Blobs of ones, as a segmentation gives."""
    x.fill(1)
    blobs(x, rng)


def offset(x: Array, rng: Generator) -> None:
    x += 1000


def tonal(x: Array, rng: Generator) -> None:
    """A pure tone, in the stop band of `low_pass`."""
    line = _along_longest(x)
    line[...] = np.sin(2 * np.pi * rng.uniform(0.2, 0.4) * np.arange(line.shape[-1]))


def sweep(x: Array, rng: Generator) -> None:
    """A sine that rises through three decades at an even pace: 20 Hz to 20 kHz, at 48 kHz."""
    line = _along_longest(x)
    line[...] = np.sin(2 * np.pi * np.geomspace(1 / 2400, 1 / 2.4, line.shape[-1]).cumsum())


def fading(x: Array, rng: Generator, decades: float = 12) -> None:
    line = _along_longest(x)
    line *= np.logspace(0, -decades, line.shape[-1])


def burst(x: Array, rng: Generator) -> None:
    """A hundredth of noise and then silence, through a low-pass IIR filter that rings until it underflows."""
    line = _along_longest(x)
    line[..., line.shape[-1] // 100 + 1 :] = 0
    line[...] = signal.sosfilt(signal.butter(4, 1 / 240, output="sos"), line)


def bell(x: Array, rng: Generator) -> None:
    """One Gaussian, out to eight sigmas."""
    x[...] = skirt(x.shape, sigmas=8)


def speech(x: Array, rng: Generator) -> None:
    """Syllables that swell and die away, each at its own level, in phrases with digital silence between."""
    line = _along_longest(x)
    syllable = min(line.shape[-1] // 40 + 3, _SYLLABLE_SAMPLES)
    count = line.shape[-1] // syllable + 1
    is_spoken = np.repeat(np.arange(count) % 2 == 0, rng.integers(1, 12, count))[:count]
    levels = is_spoken * 10 ** rng.uniform(-1.5, 0, count)
    line *= np.outer(levels, np.hanning(syllable)).ravel()[: line.shape[-1]]


def holed(x: Array, rng: Generator, share: float = 0.05) -> None:
    x[_spots(x, rng, share)] = np.nan


def hot_pixels(x: Array, rng: Generator, share: float = 1e-5) -> None:
    """Lone samples, from ten thousand to ten million times the noise."""
    spots = _spots(x, rng, share)
    x[spots] = 10 ** rng.uniform(4, 7, len(spots[0]))


def filled(x: Array, rng: Generator, value: float = 1e30) -> None:
    """A value that stands for missing data, over a region."""
    x[_region(x, rng)] = value


def _coordinates(shape: Sequence[int]) -> tuple[Array, ...]:
    """From -1 to 1 along each axis, ready to broadcast."""
    return np.ix_(*(np.linspace(-1, 1, n) * (n > 1) for n in shape))


def skirt(shape: Sequence[int], sigmas: float = 4) -> Array:
    """A Gaussian that sums to 1, skewed so that it is not separable."""
    axes = _coordinates(shape)
    squares = 0.7 * sum(axis**2 for axis in axes) + 0.3 * sum(axes) ** 2
    weights = np.exp(-(sigmas**2) / 2 * squares)
    return np.asarray(weights / weights.sum())


def disc(shape: Sequence[int]) -> Array:
    """The mean over a ball, with zeros in the corners."""
    squares = np.asarray(sum(axis**2 for axis in _coordinates(shape)))
    inside = squares <= max(squares.min(), 1)
    return inside / inside.sum()


def zero_sum(shape: Sequence[int]) -> Array:
    """A difference of Gaussians."""
    return skirt(shape, 6) - skirt(shape, 3)


def low_pass(shape: Sequence[int]) -> Array:
    """A windowed sinc that passes up to 0.05 cycles a sample, and stops the rest by 100 dB if it is long."""
    factors = [np.sinc(0.1 * (np.arange(n) - (n - 1) / 2)) * np.kaiser(n, 10) for n in shape]
    return reduce(np.multiply.outer, [factor / factor.sum() for factor in factors])


def reverb(shape: Sequence[int]) -> Array:
    """Noise that dies away by 60 dB along the last axis."""
    return np.random.default_rng(shape).standard_normal(shape) * np.logspace(0, -3, shape[-1])


_SIGNALS = mask, tonal, sweep, bell, sparse  # each replaces the noise
_CHANGES = offset, burst, fading, speech, blobs, hot_pixels, filled, holed
DATA: dict[str, Kind] = {kind.__name__: kind for kind in (*_SIGNALS, *_CHANGES)}
WEIGHTS: dict[str, Callable[[Sequence[int]], Array]] = {
    kind.__name__: kind for kind in (skirt, disc, zero_sum, low_pass, reverb)
}


def some(rng: Generator) -> tuple[str, ...]:
    """The names of one to three kinds of data, in an order in which none wipes out another."""
    signals = int(rng.integers(2))
    changes = rng.choice(len(_CHANGES), rng.integers(1 - signals, 3), replace=False)
    chosen = [_SIGNALS[rng.integers(len(_SIGNALS))]] * signals + [_CHANGES[i] for i in sorted(changes)]
    return tuple(kind.__name__ for kind in chosen)
