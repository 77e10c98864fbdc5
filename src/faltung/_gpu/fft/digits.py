"""How a tile that is larger than a block splits into passes: the host's half of `cuda/fft_digits.cuh`."""

from collections.abc import Sequence
from functools import cache, lru_cache
from math import cos, lcm, pi, prod, sin
from typing import NamedTuple

from faltung._gpu.source import Config

MOST_RADIX = 32
# A warp's lanes hold adjacent columns, and the guard takes them as one word.
WORD_BITS = 5
_MOST_STAGED_BYTES = 64 << 10


class Digit(NamedTuple):
    radix: int
    side: int


class Split(NamedTuple):
    digits: tuple[Digit, ...]  # in the order of the forward transform
    box_bits: tuple[int, ...]
    passes: tuple[range, ...]  # through memory, each over one digit or two


def twos(length: int) -> int:
    """How many times 2 divides it."""
    return (length & -length).bit_length() - 1


@lru_cache(maxsize=1024)
def split(lengths: tuple[int, ...], block_bits: int, point_bytes: int) -> Split | None:
    """With the fewest passes, then the most points for a thread of the top one, then the longest rows."""
    depth, rows, columns = map(twos, lengths)
    boxes = [
        (block_bits - down - across, down, across)
        for across in range(min(columns, block_bits), WORD_BITS - 1, -1)
        for down in range(min(rows, block_bits - across), max(block_bits - across - depth, 0) - 1, -1)
    ]
    found = [(_digits(lengths, box), box) for box in boxes]
    splits = [Split(digits, box, _passes(digits, point_bytes)) for digits, box in found]
    return min(
        splits, key=lambda each: (len(each.passes), -each.digits[0].radix, len(each.digits)), default=None
    )


def staged_bytes(digits: Sequence[Digit], point_bytes: int) -> int:
    """The shared memory of a pass over these."""
    return prod(digit.radix for digit in digits) * point_bytes << WORD_BITS if len(digits) > 1 else 0


def _passes(digits: Sequence[Digit], point_bytes: int) -> tuple[range, ...]:
    passes = [range(1)]
    while (first := passes[-1].stop) < len(digits):
        takes_two = 0 < staged_bytes(digits[first : first + 2], point_bytes) <= _MOST_STAGED_BYTES
        passes.append(range(first, first + 1 + takes_two))
    return tuple(passes)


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
def pass_config(*radices: int) -> Config:
    """For threads that transform so many points at a time. Powers of two need no table of roots."""
    count = lcm(*(radix for radix in radices if radix.bit_count() > 1))
    roots = [_root(n, count) for n in range(count)]
    return {
        "radix": radices[0],
        "thread_bits": (radices[0] - 1).bit_length(),
        "root_count": count,
        "cosine": tuple(root.real for root in roots),
        "sine": tuple(root.imag for root in roots),
    }


def _root(n: int, radix: int) -> complex:
    """Its angle is folded into an eighth of a circle, where rounding it does least harm."""
    quarters = round(4 * n / radix)
    angle = pi * (4 * n - quarters * radix) / (2 * radix)
    return complex(cos(angle), sin(angle)) * (1, 1j, -1, -1j)[quarters % 4]
