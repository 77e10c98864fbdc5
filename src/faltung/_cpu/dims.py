"""A tile along one axis: how many sums it makes, how their samples are staged, and where tiles begin."""

from collections.abc import Callable, Container, Sequence
from math import gcd, lcm, prod
from typing import NamedTuple

from faltung._core.axis import Axis, round_up
from faltung._cpu.builder import CACHE_LINE

UNIT_AXIS = Axis(1, 1, x_step=1, out_step=1)

# A tile with a halo of more than this share of its length does better to spill into the next cache: where the
# halo is only loaded, and where a sweep has to sum it too.
_HEAVY_HALO, _HEAVY_SUMMED_HALO = 1.0, 0.3
HEAVY_GROWTH = 6
# Along an axis of this many blocks but few tiles, thin tiles at the two ends let the rest be read in place.
_BLOCKS_WORTH_EDGES = 16
_TILES_WITHOUT_EDGES = 16


def padded_pitch(size: int) -> int:
    """An odd number of cache lines spreads a buffer's rows over all of the cache's sets."""
    return round_up(size, CACHE_LINE) | CACHE_LINE


def has_channels(axes: Sequence[Axis], most: int) -> bool:
    """Whether the load and store steps can take the last axis as interleaved channels of the one before."""
    if len(axes) < 2:
        return False
    across, last = axes[-2:]
    is_few = last.is_batch and last.is_uniform and last.outputs <= most
    is_evenly_spaced = across.out_step == last.outputs * last.out_step
    return is_few and is_evenly_spaced and across.is_uniform and across.pool == 1


class Cuts(NamedTuple):
    """Tiles begin a tile's length apart from `first` on, but not before 0 or after `last`."""

    first: int
    last: int
    tiles: int


class TileDim(NamedTuple):
    """Samples are staged as polyphase `components`, which start `spacing` apart and step by the stride."""

    axis: Axis
    sums: int
    unit: int  # whole blocks and whole pooling windows, where both can be had
    least: int  # sums that the smallest block covers, wanted or not
    components: int
    spacing: int
    halo: int  # positions in a component, beyond one for each sum
    has_edges: bool = False  # the sums near a boundary get thin tiles of their own

    @classmethod
    def smallest(cls, axis: Axis, block: int, least: int) -> "TileDim":
        unit = lcm(axis.pool, block) if axis.pool < block else axis.pool
        return cls(axis, 0, unit, least, 0, 0, 0).resized(unit)

    def resized(self, sums: int) -> "TileDim":
        """One component for each phase of the stride; or, where the taps lie far apart, one for each tap."""
        axis = self.axis
        sums, spacing = min(sums, axis.sums), gcd(axis.stride, axis.dilation)
        phases, halo = axis.stride // spacing, (axis.extent - 1) // axis.stride
        is_sparse = axis.taps * sums < phases * (sums + halo)
        components = (axis.taps, axis.dilation, 0) if is_sparse else (phases, spacing, halo)
        return TileDim(axis, sums, self.unit, self.least, *components)

    def evened(self) -> "TileDim":
        """The shortest length that needs no more tiles."""
        tiles = -(-self.axis.sums // self.sums)
        return self.resized(round_up(-(-self.axis.sums // tiles), self.unit))

    @property
    def positions(self) -> int:
        """Staged samples."""
        return self.components * (self.sums + self.halo)

    @property
    def room(self) -> int:
        """Positions in a buffer."""
        return self.positions + max(0, self.least - self.sums)

    @property
    def halo_share(self) -> float:
        """Samples that a longer tile would stage less often, for each sum."""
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
            first = -(-round_up(max(0, -(-axis.left // axis.stride)), self.unit) % self.sums)
            inside = (axis.length + axis.left - axis.extent) // axis.stride + 1
            last = max(0, last - round_up(max(0, axis.sums - inside), self.unit))
        return Cuts(first, last, (last and -(-(last - first) // self.sums)) + (last < axis.sums))


def grown(
    smallest: Sequence[TileDim],
    row_starts: Sequence[float],
    summed_halos: Container[int],
    budget: int,
    most_sums: int,
    is_allowed: Callable[[Sequence[TileDim]], bool] | None,
) -> list[TileDim]:
    """Doubles the length with the most overhead, while the tile keeps to `budget` positions and `most_sums`.

    Along each axis, a tile's start costs as much as `row_starts` more positions. A heavy halo
    loosens both limits, but never `is_allowed`.
    """
    dims = list(smallest)
    rooms, sums = [dim.room for dim in dims], [dim.sums for dim in dims]
    rooms[-1] += (margin := dims[-1].least)  # rows are padded
    budget = max(budget, prod(rooms))
    heavy = [_HEAVY_SUMMED_HALO if index in summed_halos else _HEAVY_HALO for index in range(len(dims))]
    # For the axes that may still grow:
    halos = {index: dim.halo_share for index, dim in enumerate(dims) if dim.sums < dim.axis.sums}
    while halos:
        _, index = max([(halo + row_starts[i] / sums[i], i) for i, halo in halos.items()])
        leeway = HEAVY_GROWTH if any(halo > heavy[i] for i, halo in halos.items()) else 1
        longer = dims[index].resized(2 * sums[index])
        room = longer.room + margin * (index == len(dims) - 1)
        fits = prod(rooms) // rooms[index] * room <= budget * leeway
        fits = fits and prod(sums) // sums[index] * longer.sums <= most_sums * leeway
        if fits := fits and (not is_allowed or is_allowed([*dims[:index], longer, *dims[index + 1 :]])):
            dims[index], rooms[index] = longer, room
            sums[index], halos[index] = longer.sums, longer.halo_share
        if not fits or longer.sums == longer.axis.sums:
            del halos[index]
    return [dim.evened() for dim in dims]
