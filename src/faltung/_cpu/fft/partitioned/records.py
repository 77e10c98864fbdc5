"""The tables that the routines read, and the state that they keep. Times count samples from the first."""

from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from faltung._cpu.builder import CACHE_LINE, WORD, Value

T = TypeVar("T")
Size = TypeVar("Size", int, Value)

# Samples in the smallest partition. Levels go on with their work whenever the time is a multiple.
TICK = 64
# Results that are summed together. The ring of samples repeats its start for as many after its end.
WIDTH = 32
# A search for samples of some size skips whole segments, by their peaks, of which it reads WIDTH at a time.
SEGMENT = 256


class Params(NamedTuple, Generic[T]):
    load: T  # -> routine
    sums: T
    store: T
    advance: T
    inverse: T
    joins: T
    convolvers: T  # -> Convolver for each term, of each phase, of each channel
    convolver_count: T
    channels: T
    up: T
    stride: T
    terms: T  # -> Term for each
    term_count: T
    ring_mask: T  # one less than the length of a ring of samples
    history: T  # -> a ring of the samples as they came, for each channel of x
    dims: T  # -> Dim for time, and then for each axis of channels from the last
    rank: T


class Dim(NamedTuple, Generic[T]):
    """Steps are in bytes."""

    length: T
    history_step: T
    x_step: T
    out_step: T


class Term(NamedTuple, Generic[T]):
    """Which part of a sample a convolver takes, and where its sums go."""

    sample_offset: T  # in bytes: of an imaginary part
    sample_shift: T  # of a limb
    sample_mask: T
    result_part: T
    factor: T  # of the type that the terms are added in


class Convolver(NamedTuple, Generic[T]):
    kernel: T  # -> Kernel
    samples: T  # -> their ring
    peaks: T  # -> a ring with the largest size in each segment; infinite for a NaN
    sums: T  # -> those of the current tick
    spoiled_until: T  # -> the time at which the last NaN or infinity leaves the window
    levels: T  # -> the memory that a Level's offsets refer to


class Kernel(NamedTuple, Generic[T]):
    taps: T
    backwards: T  # -> a segment of zeros, the weights from the last to the first, and zeros again
    has_weights: T  # -> a byte for each segment of those
    direct: T  # -> Tap for each that is in no partition
    direct_count: T
    levels: T  # -> Level for each
    level_count: T
    is_non_negative: T
    gain: T  # float64: sum(|weights|)
    negligible: T  # float64: samples below this together make no more than an underflow
    risk_share: T  # float64: see `sums`; zero where no result needs a check


class Tap(NamedTuple, Generic[T]):
    lag: T
    weight: T  # float64


class Level(NamedTuple, Generic[T]):
    """Its *job* n runs from time n * size on, and gives the sums from (n + 1) * size on."""

    size: T
    shift: T  # its logarithm
    plan: T  # -> that of a `Transform`
    lines: T  # -> DelayLine for each
    line_count: T
    partitions: T  # -> Partition for each
    partition_count: T
    due: T  # -> for each step of a job, the time into it by which it is done; then a time that never comes
    steps_done: T  # an offset
    jobs: T  # the offset of two tiles, which the jobs take in turns


class DelayLine(NamedTuple, Generic[T]):
    """The signal's last spectra, for a run of partitions."""

    first: T  # the number of its first partition, counted from tap 0
    slots: T
    tiles: T  # the offset of one for each slot


class Partition(NamedTuple, Generic[T]):
    line: T  # its index
    age: T  # of the spectrum that it meets, in jobs
    spectrum: T  # -> of the weights over 2^exponent, and over the transform's gain
    exponent: T
    gain: T  # float64: sum(|weights|)


class Header(NamedTuple, Generic[T]):
    """Comes before each tile. A tile of zeros has a header of zeros, and then its values mean nothing."""

    peak: T  # float64: the largest sample that went into it
    bound: T  # float64: of a job, the most that its circular sums can be
    exponent: T  # the values are in units of 2^exponent
    is_signed: T  # a sample was negative


HEADER_BYTES = CACHE_LINE


def float_field(number: Any) -> int:
    """A float64 as a record holds it."""
    return np.array(number, np.float64).view(np.int64).item()


def tile_bytes(size: Size) -> Size:
    """With its header."""
    return size * (2 * WORD) + HEADER_BYTES
