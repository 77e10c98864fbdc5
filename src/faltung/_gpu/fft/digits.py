"""How a tile that is larger than a block splits into passes: the host's half of `cuda/fft_digits.cuh`."""

from collections.abc import Sequence
from functools import cache, lru_cache
from math import cos, pi, sin
from typing import NamedTuple

from faltung._gpu.source import Config

MOST_RADIX = 32
# A warp's lanes hold adjacent columns, and the guard takes them as one word.
WORD_BITS = 5


class Digit(NamedTuple):
    radix: int
    side: int


class Split(NamedTuple):
    digits: tuple[Digit, ...]  # in the order of the forward passes
    box_bits: tuple[int, ...]


def twos(length: int) -> int:
    """How many times 2 divides it."""
    return (length & -length).bit_length() - 1


@lru_cache(maxsize=1024)
def split(lengths: tuple[int, ...], block_bits: int) -> Split | None:
    """With the fewest passes, then the most points for a thread of the top one, then the longest rows."""
    depth, rows, columns = map(twos, lengths)
    boxes = [
        (block_bits - down - across, down, across)
        for across in range(min(columns, block_bits), WORD_BITS - 1, -1)
        for down in range(min(rows, block_bits - across), max(block_bits - across - depth, 0) - 1, -1)
    ]
    splits = [Split(_digits(lengths, box), box) for box in boxes]
    return min(splits, key=lambda each: (len(each.digits), -each.digits[0].radix), default=None)


def _digits(lengths: Sequence[int], box_bits: Sequence[int]) -> tuple[Digit, ...]:
    by_side = [
        [Digit(radix, side) for radix in _radices(lengths[side] >> bits)]
        for side, bits in enumerate(box_bits)
    ]
    by_side.sort(key=lambda digits: -digits[0].radix if digits else 0)
    return tuple(digit for digits in by_side for digit in digits)


@lru_cache(maxsize=1024)
def _radices(product: int) -> tuple[int, ...]:
    """As few as will do, and about equal. The first takes the odd factor, which must be a radix itself."""
    radices = [product >> twos(product)] * (product > 1)
    while True:
        trial = list(radices)
        for _ in range(twos(product)):
            trial[trial.index(min(trial))] *= 2
        if max(trial, default=0) <= MOST_RADIX:
            return tuple(trial)
        radices.append(1)


@cache
def pass_config(radix: int) -> Config:
    """For a kernel whose threads each transform that many points."""
    # Angles are folded into the first eighth of a circle, where rounding them does least harm.
    roots = [_root(n, radix) for n in range(radix)]
    return {
        "radix": radix,
        "thread_bits": (radix - 1).bit_length(),
        "cosine": tuple(root.real for root in roots),
        "sine": tuple(root.imag for root in roots),
    }


def _root(n: int, radix: int) -> complex:
    quarters = round(4 * n / radix)
    angle = pi * (4 * n - quarters * radix) / (2 * radix)
    return complex(cos(angle), sin(angle)) * (1, 1j, -1, -1j)[quarters % 4]
