"""The lengths that a tile's sides may have, and how many sums each keeps."""

from collections.abc import Iterator
from itertools import product
from math import prod

from faltung._core.axis import Axis
from faltung._core.problem import Problem
from faltung._gpu.fft.digits import MOST_RADIX, WORD_BITS, twos
from faltung._gpu.frame import Frame

MOST_BITS = 29  # a point's index, doubled, is an int
# Lanes read adjacent columns; 16 of them make whole sectors of almost every access.
_COALESCED_BITS = 4
# Times powers of two, these leave at most a fifth of a side empty.
_ODD_FACTORS = 1, 3, 5, 7, 9
_MOST_BOXES_IN_TWO_PASSES = 1 << 13


def whole_length(axis: Axis, problem: Problem) -> int:
    """The least that keeps every sum. The zeros before x may serve as those after it too."""
    span = axis.span(axis.sums)
    if axis.boundary != "constant" or not problem.zero_cval or problem.mask_nan:
        return span
    return min(span, max(axis.extent, span - axis.extent + 1, axis.left + axis.length, span - axis.left))


def is_circular(axis: Axis, length: int) -> bool:
    """Whether a side of this length has the boundary of its own accord."""
    fits = max(axis.extent, axis.span(axis.sums) - axis.extent + 1) <= length
    return axis.boundary == "wrap" and length == axis.length and fits


def kept_sums(axis: Axis, length: int, problem: Problem, may_be_circular: bool = False) -> int:
    """Whole pooling windows of them."""
    inside = axis.sums_within(length) // axis.pool * axis.pool
    if inside < axis.sums and (
        length >= whole_length(axis, problem) or (may_be_circular and is_circular(axis, length))
    ):
        return axis.sums
    return inside


def holds_all(frame: Frame, lengths: tuple[int, ...]) -> bool:
    """Whether one tile has the whole array, along the axes that are filtered."""
    sides = zip(frame.problem.axes[-3:], lengths, strict=True)
    return all(a.taps == 1 or kept_sums(a, length, frame.problem, True) >= a.sums for a, length in sides)


def least_bits(axis: Axis) -> int:
    return (axis.span(axis.pool) - 1).bit_length()


def powers_of_two(frame: Frame, column_bits: int = 0, flat: bool = False) -> Iterator[tuple[int, ...]]:
    """A good shape for each size of tile. It grows bit by bit, where that saves most."""
    sides = frame.depth, frame.rows, frame.columns
    bits = [0 if flat else least_bits(frame.depth), least_bits(frame.rows), least_bits(frame.columns)]
    bits[2] = max(bits[2], column_bits, min(_COALESCED_BITS, (frame.columns.sums - 1).bit_length()))
    growing = (2, 1) if flat or frame.depth.is_batch else (2, 1, 0)

    def saving(side: int) -> float:
        axis = sides[side]
        now, then = (-(-axis.sums // kept_sums(axis, n << bits[side], frame.problem)) for n in (1, 2))
        return then / now

    savings = {side: saving(side) for side in growing}
    while sum(bits) <= MOST_BITS:
        yield 1 << bits[0], 1 << bits[1], 1 << bits[2]
        side = min(savings, key=savings.__getitem__)
        bits[side] += 1
        savings[side] = saving(side)


def smooth(frame: Frame, block_bits: int, least_points: int, most_points: int) -> list[tuple[int, ...]]:
    """Shapes whose sides have small odd factors, from the least traffic to the most."""
    choices = [_choices(frame, side, most_points) for side in range(3)]
    traffic = {}
    for sides in product(*choices):
        lengths, covered = zip(*sides, strict=True)
        points = prod(lengths)
        if least_points <= points <= most_points and twos(points) >= block_bits:
            odd = sum(length.bit_count() > 1 for length in lengths)
            boxes = points >> block_bits + 1
            passes = 1 + (odd > 1 or boxes > MOST_RADIX) + (boxes > _MOST_BOXES_IN_TWO_PASSES)
            traffic[lengths] = prod(covered) * (2 * passes + 1)
    found = sorted(traffic, key=traffic.__getitem__)
    return [each for each in found if sum((length - 1).bit_length() for length in each) <= MOST_BITS]


def _choices(frame: Frame, side: int, most: int) -> list[tuple[int, int]]:
    """The lengths that gain something along one side, each with the points that all its tiles have."""
    problem, axis = frame.problem, frame.problem.axes[side - 3]
    unit = 1 << WORD_BITS if side == 2 else 1
    if axis.taps == 1:
        return [(unit, -(-axis.span(axis.sums) // unit) * unit)]
    longest = min(2 * max(whole_length(axis, problem), unit), most)
    lengths = {odd * unit << bits for odd in _ODD_FACTORS for bits in range(longest.bit_length())}
    if axis.length % unit == 0 and axis.length >> twos(axis.length) <= MOST_RADIX:
        lengths.add(axis.length)
    found, fewest = [], {False: float("inf"), True: float("inf")}
    for length in sorted(each for each in lengths if axis.extent <= each <= longest):
        covered = -(-axis.sums // kept_sums(axis, length, problem, True)) * length
        # A power of two may save a pass, so it competes only with its like.
        is_power = length.bit_count() == 1
        if covered < 0.97 * (fewest[True] if is_power else min(fewest.values())):
            found.append((length, covered))
            fewest[is_power] = covered
    return found
