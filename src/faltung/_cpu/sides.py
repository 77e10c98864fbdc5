"""A tile along one axis: how many sums it makes, how their samples are staged, and where tiles begin."""

from collections.abc import Callable, Sequence
from math import gcd, lcm, prod
from typing import NamedTuple

from faltung._core.problem import Axis
from faltung._cpu.builder import CACHE_LINE

UNIT = Axis(1, 1, x_step=1, out_step=1)

# A tile with a halo of more than this share of some side does better to spill into the next cache.
_HEAVY_HALO = 0.3
_HEAVY_GROWTH = 6
# Along an axis of this many blocks but few tiles, thin tiles at the two ends let the rest be read in place.
_BLOCKS_WORTH_EDGES = 16
_TILES_WITHOUT_EDGES = 16


def rounded_up(count: int, unit: int) -> int:
    return -(-count // unit) * unit


def odd_lines(size: int) -> int:
    """An odd number of cache lines spreads a buffer's rows over all of the cache's sets."""
    return rounded_up(size, CACHE_LINE) | CACHE_LINE


def has_channels(axes: Sequence[Axis], most: int) -> bool:
    """Whether the load and store steps can take the last axis as channels, riding along the one before."""
    if len(axes) < 2:
        return False
    across, last = axes[-2:]
    is_few = last.is_batch and last.is_uniform and last.outputs <= most
    is_evenly_spaced = across.out_step == last.outputs * last.out_step
    return is_few and is_evenly_spaced and across.is_uniform and across.pool == 1


class Cuts(NamedTuple):
    """Tiles begin every side's length from `first` on, but not before 0 or after `last`."""

    first: int
    last: int
    tiles: int


class Side(NamedTuple):
    """Samples are staged as `strands` that start `spacing` apart. Those of one strand lie `stride` apart."""

    axis: Axis
    sums: int
    unit: int  # whole blocks and whole pooling windows, where both can be had
    least: int  # sums that the smallest block covers, wanted or not
    strands: int
    spacing: int
    reach: int  # positions in a strand, beyond one for each sum
    has_edges: bool = False  # the sums near a boundary get thin tiles of their own

    @classmethod
    def smallest(cls, axis: Axis, block: int, least: int) -> "Side":
        unit = lcm(axis.pool, block) if axis.pool < block else axis.pool
        return cls(axis, 0, unit, least, 0, 0, 0).resized(unit)

    def resized(self, sums: int) -> "Side":
        """One strand for each phase of the stride; or, where the taps lie far apart, one for each tap."""
        axis = self.axis
        sums, spacing = min(sums, axis.sums), gcd(axis.stride, axis.dilation)
        phases, reach = axis.stride // spacing, (axis.extent - 1) // axis.stride
        is_sparse = axis.taps * sums < phases * (sums + reach)
        strands = (axis.taps, axis.dilation, 0) if is_sparse else (phases, spacing, reach)
        return Side(axis, sums, self.unit, self.least, *strands)

    def evened(self) -> "Side":
        """The shortest side that needs no more tiles."""
        tiles = -(-self.axis.sums // self.sums)
        return self.resized(rounded_up(-(-self.axis.sums // tiles), self.unit))

    @property
    def positions(self) -> int:
        """Staged samples."""
        return self.strands * (self.sums + self.reach)

    @property
    def room(self) -> int:
        """Positions in a buffer."""
        return self.positions + max(0, self.least - self.sums)

    @property
    def halo_share(self) -> float:
        """Samples that a longer side would stage less often, for each sum."""
        axis = self.axis
        return max(0, self.positions / (self.sums * min(axis.stride, axis.taps)) - 1)

    @property
    def is_worth_edges(self) -> bool:
        is_middling = _BLOCKS_WORTH_EDGES * self.unit <= self.axis.sums < _TILES_WITHOUT_EDGES * self.sums
        return is_middling and 0 < 2 * self.axis.overhang < self.sums

    @property
    def is_mostly_inside(self) -> bool:
        """Whether most sums lie in tiles that need no boundary."""
        return not self.axis.overhang or self.is_worth_edges or self.axis.sums > 4 * self.sums

    @property
    def cuts(self) -> Cuts:
        axis = self.axis
        first, last = 0, axis.sums
        if self.has_edges:
            first = -(-rounded_up(max(0, -(-axis.left // axis.stride)), self.unit) % self.sums)
            inside = (axis.length + axis.left - axis.extent) // axis.stride + 1
            last = max(0, last - rounded_up(max(0, axis.sums - inside), self.unit))
        return Cuts(first, last, (last and -(-(last - first) // self.sums)) + (last < axis.sums))


def grown(
    smallest: Sequence[Side],
    row_starts: Sequence[float],
    budget: int,
    most_sums: int,
    is_allowed: Callable[[Sequence[Side]], bool],
) -> list[Side]:
    """Doubles the side with the most overhead, while the tile keeps to `budget` positions and `most_sums`.

    Along each axis, a tile's start costs as much as `row_starts` more positions. A heavy halo
    loosens both limits, but never `is_allowed`.
    """
    sides = list(smallest)
    budget = max(budget, _size(sides))
    growing = {index for index, side in enumerate(sides) if side.sums < side.axis.sums}
    while growing:
        index = max(growing, key=lambda i: (sides[i].halo_share + row_starts[i] / sides[i].sums, i))
        leeway = _HEAVY_GROWTH if any(sides[other].halo_share > _HEAVY_HALO for other in growing) else 1
        larger = [side.resized(2 * side.sums) if at == index else side for at, side in enumerate(sides)]
        fits = _size(larger) <= budget * leeway and prod(side.sums for side in larger) <= most_sums * leeway
        fits = fits and is_allowed(larger)
        if fits:
            sides = larger
        if not fits or sides[index].sums == sides[index].axis.sums:
            growing.remove(index)
    return [side.evened() for side in sides]


def _size(sides: Sequence[Side]) -> int:
    row = sides[-1].room + sides[-1].least  # rows are padded
    return row * prod(side.room for side in sides[:-1])
