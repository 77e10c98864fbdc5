"""Cuts a real kernel into partitions and direct taps, and makes the tables for them.

Partition k of a size P has the taps from k * P on. By overlap-save, the rounding of its sums comes from the
samples at lags (k - 1) * P to (k + 2) * P, its *reach*. That must lie within the kernel, and must not meet a
long run of zeros in it, such as a reverb's pre-delay.
"""

from math import log2

import numpy as np

from faltung._arrays.numpy import address
from faltung._core.guard import GAP_EXPONENTS, SHARE_OF_A_SUM, SHARE_OF_THE_MAGNITUDE, Noise
from faltung._cpu.builder import CACHE_LINE
from faltung._cpu.fft.partitioned.levels import FLUSHED_SHARE
from faltung._cpu.fft.partitioned.records import (
    SEGMENT,
    TICK,
    DelayLine,
    Kernel,
    Level,
    Partition,
    float_field,
    tile_bytes,
)
from faltung._cpu.fft.reductions import Array
from faltung._cpu.fft.transform import Shape, Transform, transform
from faltung._cpu.load_store import Memory, aligned

_GROWTH = 4  # from one level's size to the next
_FIRST = 2  # one partition's time goes to collecting a level's samples, and another to its job
_LONG_GAP = 256  # zeros. The samples under a shorter run are left to the check.
_LEAST_TAPS = 16  # that are worth a product of spectra
# Fewer partitions do not pay for a level's transforms. A large level needs more, as its steps are long.
_LEAST_PARTITIONS, _TAPS_PER_PARTITION_NEEDED = 8, 1024
# Between two partitions of one delay line. Across a wider gap, a second line's transform is worth it.
_MOST_IDLE_SLOTS = 8
_PRODUCTS_PER_DOUBLING = 0.4  # a transform takes as long as so many products, for each bit of its size


class PartitionedKernel:
    """`real` is the type whose bounds its results must meet; None for integers, which are rounded instead."""

    def __init__(self, weights: Array, real: str | None, fade_exception: bool) -> None:
        self._memory, self._transforms = Memory(), list[Transform]()
        self.level_bytes = 0  # that a convolver needs for it
        rest, levels, has_holes = weights.copy(), [], False
        gaps, zeros = (np.append(0, each.cumsum()) for each in (_in_long_gaps(weights), weights == 0))
        for size in _sizes(len(weights)):
            count = len(weights) // size - 1
            parts, numbers = rest[: count * size].reshape(count, size), np.arange(_FIRST, count)
            is_clear = gaps[(numbers + 2) * size] == gaps[(numbers - 1) * size]
            numbers = numbers[is_clear & (np.count_nonzero(parts[_FIRST:], 1) >= _LEAST_TAPS)]
            if len(numbers) >= max(_LEAST_PARTITIONS, size // _TAPS_PER_PARTITION_NEEDED):
                levels.append(self._level(parts[numbers], numbers))
                has_holes |= (zeros[(numbers + 2) * size] > zeros[(numbers - 1) * size]).any()
                parts[numbers] = 0
        lags, hold = np.flatnonzero(rest), self._memory.hold
        is_checked = real is not None and (has_holes or not fade_exception)
        backwards = np.pad(weights[::-1], (SEGMENT, SEGMENT + -len(weights) % SEGMENT))
        gain = float(_gains(weights))
        kernel = Kernel(
            taps=len(weights),
            backwards=hold(backwards, "float64"),
            has_weights=hold(backwards.reshape(-1, SEGMENT).any(1), "uint8"),
            direct=hold(np.column_stack([lags, rest[lags].view(np.int64)])),
            direct_count=len(lags),
            levels=hold(levels),
            level_count=len(levels),
            is_non_negative=int(weights.min() >= 0),
            gain=float_field(gain),
            negligible=float_field(float(np.finfo(real or "float64").tiny) / max(gain, 1)),
            risk_share=float_field(_risk_share(real, fade_exception) if real and is_checked else 0),
        )
        self.address = hold(kernel)

    def _level(self, parts: Array, numbers: Array) -> Level[int]:
        size, hold = parts.shape[1], self._memory.hold
        self._transforms.append(made := transform(Shape((2 * size,), "float64", False, False, 1)))
        self._memory.append(spectra := aligned((len(parts), 2 * size), "float64"))
        exponents = np.frexp(np.abs(parts).max(1))[1]
        scaled = np.ldexp(parts, -exponents[:, None])
        spectra[:, :size], spectra[:, size:] = np.where(np.abs(scaled) < FLUSHED_SHARE, 0, scaled) / size, 0
        for spectrum in spectra:
            made.run(address(spectrum), 0)

        lines, partitions = list[DelayLine[int]](), list[Partition[int]]()
        facts = zip(map(address, spectra), exponents.tolist(), map(float_field, _gains(parts)), strict=True)
        for run in np.split(numbers, np.flatnonzero(np.diff(numbers) > _MOST_IDLE_SLOTS) + 1):
            ages = (run - run[0]).tolist()
            partitions += [Partition(len(lines), age, *next(facts)) for age in ages]
            lines.append(DelayLine(int(run[0]), ages[-1] + 1, self._place((ages[-1] + 1) * tile_bytes(size))))
        return Level(
            size=size,
            shift=size.bit_length() - 1,
            plan=made.address,
            lines=hold(lines),
            line_count=len(lines),
            partitions=hold(partitions),
            partition_count=len(partitions),
            due=hold(_due(size, len(lines), len(partitions))),
            steps_done=self._place(CACHE_LINE),
            jobs=self._place(2 * tile_bytes(size)),
        )

    def _place(self, size: int) -> int:
        self.level_bytes += size
        return self.level_bytes - size


def _gains(weights: Array) -> Array:
    with np.errstate(over="ignore"):
        return np.abs(weights).sum(-1)


def _sizes(taps: int) -> list[int]:
    """From the largest down."""
    sizes = (TICK * _GROWTH**power for power in reversed(range(taps.bit_length())))
    return [size for size in sizes if size * _LEAST_PARTITIONS < taps]


def _in_long_gaps(weights: Array) -> Array:
    """Which taps lie in a long run of zeros, or in one at either end."""
    edges = np.concatenate([[-_LONG_GAP - 1], np.flatnonzero(weights), [len(weights) + _LONG_GAP]])
    lengths = np.diff(edges)
    return np.repeat(lengths > _LONG_GAP, lengths)[_LONG_GAP:][: len(weights)] & (weights == 0)


def _due(size: int, lines: int, partitions: int) -> Array:
    """Each step comes in the middle of its share of the time, so the levels' transforms seldom coincide."""
    one_transform = _PRODUCTS_PER_DOUBLING * log2(size)
    costs = np.array([one_transform] * lines + [1] * partitions + [one_transform])
    return np.append(np.ceil((costs.cumsum() - costs / 2) / costs.sum() * size), np.iinfo(np.int32).max)


def _risk_share(real: str, fade_exception: bool) -> float:
    noise = Noise.of(1, 1, "float64", max).peak
    if not fade_exception:
        return noise / SHARE_OF_A_SUM[real]
    # A sample this large is in the peak's group, or has a bound that allows the peak's noise anyway.
    return min(2 / 2 ** GAP_EXPONENTS[real], noise / SHARE_OF_THE_MAGNITUDE[real])
