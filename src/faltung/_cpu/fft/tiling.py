"""How long the transforms are, how many a thread takes at a time, and what that costs."""

from collections.abc import Iterator
from itertools import count, product
from math import log2, prod
from typing import NamedTuple

from faltung._core.dtypes import ITEMSIZE, is_complex, real_of
from faltung._core.problem import Axis, Problem

_MOST_AXES = 3
_MOST_POINTS = 2**30
# A piece holds whole pooling windows. Larger ones are left to a second pass.
_MOST_POOLED = 2**16
# A piece's buffers stay in the cache, yet Python's share of the time is small. Small problems get smaller
# pieces, so that there are a few to share out.
_MOST_PIECE_BYTES = 1 << 20
_LEAST_PIECE_BYTES = 1 << 18
_PIECES_WANTED = 4
# scipy.fft fills its vectors with this many lines. One line alone takes twice as long for each point.
_LINES_PER_VECTOR = 4
# Under longer kernels, summing a float32 transform's suspects again costs more than float64 does.
_MOST_FLOAT32_TAPS = 2**14
# The spectra of many kernels are kept up to this size, or a multiple of the weights'; else made as needed.
_KEPT_SPECTRA_BYTES = 1 << 24
_KEPT_POINTS_PER_TAP = 8

# Seconds on two cores. Those for a point are a real float32's, there and back.
_PER_POINT_AND_LEVEL = 0.17e-9
_PER_POINT_AND_AXIS = 0.35e-9
_PER_POINT_GUARDED = 0.8e-9
_PER_PIECE = 120e-6
_FLOAT64_SLOWDOWN = 1.6
_CACHED_POINTS = 2**18
_SLOWDOWN_PER_UNCACHED_LEVEL = 0.15


class Split(NamedTuple):
    """One axis, cut into tiles. Along an axis of one tap a tile is one sample, after the stride."""

    axis: Axis
    points: int = 1  # of the transform
    sums: int = 1  # that a tile yields
    tiles: int = 1  # in a piece

    @property
    def hop(self) -> int:
        """Samples from one tile to the next."""
        return self.sums * self.axis.stride if self.axis.taps > 1 else 1

    @property
    def width(self) -> int:
        """Samples in a tile. Any beyond the transform's length are zeros, as are those they wrap onto."""
        return max(self.points, self.span(self.sums))

    @property
    def pieces(self) -> int:
        return -(-self.axis.sums // (self.sums * self.tiles))

    def span(self, sums: int) -> int:
        """Samples under that many windows in a row."""
        return (sums - 1) * self.axis.stride + self.axis.extent if self.axis.taps > 1 else sums


class Tiling(NamedTuple):
    problem: Problem
    splits: tuple[Split, ...]  # one for each axis

    @property
    def filtered(self) -> list[Split]:
        return [split for split in self.splits if split.axis.taps > 1]

    @property
    def points(self) -> tuple[int, ...]:
        return tuple(split.points for split in self.filtered)

    @property
    def parts(self) -> int:
        """Real weights take the two parts of a complex sample as separate real tiles."""
        return 2 if is_complex(self.problem.sum_type) and not is_complex(self.problem.weight_type) else 1

    @property
    def precision(self) -> str:
        """The real type of a tile's first transform."""
        problem = self.problem
        return "float64" if problem.whole or problem.taps > _MOST_FLOAT32_TAPS else real_of(problem.sum_type)

    @property
    def tile_bytes(self) -> int:
        return prod(self.points) * ITEMSIZE[self.precision] * (1 + is_complex(self.problem.sum_type))

    @property
    def piece_bytes(self) -> int:
        return self.tile_bytes * prod(split.tiles for split in self.splits)

    @property
    def pieces(self) -> int:
        return prod(split.pieces for split in self.splits)

    @property
    def keeps_spectra(self) -> bool:
        kernels = self.problem.kernels
        return (
            kernels <= _LINES_PER_VECTOR
            or kernels * self.tile_bytes <= _KEPT_SPECTRA_BYTES
            or prod(self.points) <= _KEPT_POINTS_PER_TAP * self.problem.taps
        )

    def tile_seconds(self, precision: str) -> float:
        """For one tile of one part: forward, multiply, back, and the guard's look at it."""
        points, axes = prod(self.points), len(self.points)
        transform = _PER_POINT_AND_LEVEL * log2(points) + _PER_POINT_AND_AXIS * (axes - 1)
        if axes == 1 and prod(split.tiles for split in self.splits) * self.parts < _LINES_PER_VECTOR:
            transform *= 2
        slowdown = 1 + _SLOWDOWN_PER_UNCACHED_LEVEL * max(0, log2(points / _CACHED_POINTS))
        slowdown *= _FLOAT64_SLOWDOWN if precision == "float64" else 1
        return (
            points * (transform + _PER_POINT_GUARDED) * slowdown * (1 + is_complex(self.problem.weight_type))
        )

    @property
    def seconds(self) -> float:
        tiles = self.parts * prod(-(-split.axis.sums // split.sums) for split in self.splits)
        transforms = tiles * self.tile_seconds(self.precision) * (1 if self.keeps_spectra else 1.5)
        # One core idles through a lone piece, and through half of the last of many.
        idle = 1 if self.pieces == 1 else 0.5
        return (transforms / self.pieces + _PER_PIECE) * (self.pieces + idle)


def best_tiling(problem: Problem, zero_outside: bool = False) -> Tiling | None:
    """The cheapest tiling, if there is one. With `zero_outside`, a constant boundary is known to be 0."""
    if sum(axis.taps > 1 for axis in problem.axes) > _MOST_AXES or problem.pool > _MOST_POOLED:
        return None
    if prod(axis.extent for axis in problem.axes) > _MOST_POINTS:
        return None
    choices = product(*(_splits(axis, zero_outside) for axis in problem.axes))
    tilings = (Tiling(problem, splits) for splits in choices)
    least = prod(_span_of_a_pool(axis) for axis in problem.axes if axis.taps > 1)
    # Tiles grow with the kernel, and never with the input.
    most = min(_MOST_POINTS, max(_CACHED_POINTS, 20 * least))
    fitting = (_filled(tiling) for tiling in tilings if prod(tiling.points) <= most)
    return min(fitting, key=lambda tiling: tiling.seconds, default=None)


def _span_of_a_pool(axis: Axis) -> int:
    return Split(axis).span(axis.pool)


def _fast_length(least: int) -> int:
    """The shortest even length of at least `least` among those that transform quickly."""
    return min(odd << max(1, (-(-least // odd) - 1).bit_length()) for odd in (1, 3, 5, 9, 15))


def _splits(axis: Axis, zero_outside: bool) -> Iterator[Split]:
    """The ways to cut an axis: into tiles of a few lengths, or not at all."""
    if axis.taps == 1:
        yield Split(axis, tiles=axis.pool)
        return
    whole = Split(axis).span(axis.sums)
    if zero_outside and axis.boundary == "constant":
        # The zeros before x serve as those after it, as the transform wraps around.
        shared = max(0, min(axis.left, whole - axis.left - axis.length))
        whole = max(whole - shared, axis.extent, axis.sums * axis.stride)
    least = _span_of_a_pool(axis)
    for doublings in count(1):
        points = _fast_length(least << doublings)
        if points >= whole or (doublings > 4 and points > 1024):
            break
        # As many tiles as that length needs, all of one size and no longer than they then have to be.
        tiles = -(-axis.outputs // (((points - axis.extent) // axis.stride + 1) // axis.pool))
        sums = -(-axis.outputs // tiles) * axis.pool
        points = _fast_length(Split(axis).span(sums))
        yield Split(axis, points, ((points - axis.extent) // axis.stride + 1) // axis.pool * axis.pool)
    yield Split(axis, _fast_length(whole), axis.sums)


def _filled(tiling: Tiling) -> Tiling:
    """The tiling with enough tiles to a piece, taken along the innermost axes first."""
    lines = _LINES_PER_VECTOR // tiling.parts if len(tiling.points) == 1 else 1
    share = tiling.piece_bytes * tiling.pieces // _PIECES_WANTED
    piece_bytes = min(max(share, _LEAST_PIECE_BYTES), _MOST_PIECE_BYTES)
    room = max(piece_bytes // tiling.piece_bytes // lines, 1) * lines
    splits = []
    for split in reversed(tiling.splits):
        times = max(1, min(room, split.pieces))
        splits.append(split._replace(tiles=split.tiles * times))
        room //= times
    return tiling._replace(splits=tuple(reversed(splits)))
