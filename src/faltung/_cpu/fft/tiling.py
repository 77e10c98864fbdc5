"""How long the transforms are, how many a thread takes at a time, and what that costs."""

from itertools import product
from math import log2, prod
from typing import NamedTuple

from faltung._core.dtypes import ITEMSIZE, is_complex, real_of
from faltung._core.problem import Axis, Problem

_MOST_POINTS = 2**29
# The tiles tried, by their length over the kernel's. Longer ones spend less on the overlap, and more memory.
_GROWTHS = (2, 3, 4, 6, 8, 10, 12, 16, 24)
_SHORTEST_TILE = 64
# A tile may always be this large; and, by its rank, so many times the kernel, up to a point.
_SMALL_TILE_BYTES = 1 << 21
_AMPLE_GROWTH = {1: 8, 2: 20, 3: 80}
_AMPLE_POINTS = 2**23
# A piece holds whole pooling windows. Larger ones are left to a second pass.
_MOST_POOLED = 2**16
# A piece's buffers stay in the cache, yet Python's share of the time is small. Small problems get smaller
# pieces, so that there are a few to share out.
_MOST_PIECE_BYTES = 1 << 20
_LEAST_PIECE_BYTES = 1 << 18
_PIECES_WANTED = 4
# scipy.fft fills its vectors with this many lines. One line alone takes twice as long for each point.
_LINES_PER_VECTOR = 4
# The share of a float32 transform's sums that are suspect, if they are noise around zero. Under a long kernel
# it costs more to sum them again than to transform in float64.
_SUSPECT_SHARE = 3e-4
_TAPS_SURELY_FLOAT32 = 2**12
# The spectra of many kernels are kept up to this size, or a multiple of the weights'; else made as needed.
_KEPT_SPECTRA_BYTES = 1 << 24
_KEPT_POINTS_PER_TAP = 8
# A single window is read in runs of this many adjacent values.
VALUES_PER_RUN = 8

# Seconds on two cores. Those for a point are a real float32's, there and back.
_PER_POINT_AND_LEVEL = 0.11e-9
_PER_POINT_AND_AXIS = 1e-9
_PER_POINT_GUARDED = 1.1e-9
_PER_SUSPECT = 20e-9
_PER_SUSPECT_TAP = 0.15e-9
_PER_PIECE = 150e-6
_FLOAT64_SLOWDOWN = 1.6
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
        """Samples in a tile. Any beyond the transform's length are padding, like those they wrap onto."""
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
    precision: str  # the real type of a tile's first transform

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
        transform = _PER_POINT_AND_LEVEL * log2(points) + _PER_POINT_AND_AXIS * axes
        if axes == 1 and prod(split.tiles for split in self.splits) * self.parts < _LINES_PER_VECTOR:
            transform *= 2
        slowdown = 1 + _SLOWDOWN_PER_UNCACHED_LEVEL * max(0, log2(self.piece_bytes / _MOST_PIECE_BYTES))
        slowdown *= _FLOAT64_SLOWDOWN if precision == "float64" else 1
        return (
            points * (transform + _PER_POINT_GUARDED) * slowdown * (1 + is_complex(self.problem.weight_type))
        )

    @property
    def seconds(self) -> float:
        tiles = self.parts * prod(-(-split.axis.sums // split.sums) for split in self.splits)
        work = tiles * self.tile_seconds(self.precision) * (1 if self.keeps_spectra else 1.5)
        if self.precision == "float32":
            work += _SUSPECT_SHARE * self.problem.sums * self.parts * self.window_seconds
        # One core idles through a lone piece, and through half of the last of many.
        idle = 1 if self.pieces == 1 else 0.5
        return (work / self.pieces + _PER_PIECE) * (self.pieces + idle)

    @property
    def window_seconds(self) -> float:
        """For summing one window again, on its own. The gaps between a row's taps are read too, if short."""
        last = self.filtered[-1].axis
        reads = (
            self.problem.taps // last.taps * (min(last.extent, last.taps * VALUES_PER_RUN) + VALUES_PER_RUN)
        )
        return _PER_SUSPECT + _PER_SUSPECT_TAP * reads * (4 if is_complex(self.problem.weight_type) else 1)


def best_tiling(problem: Problem) -> Tiling | None:
    rank, least = sum(axis.taps > 1 for axis in problem.axes), prod(map(_least_points, problem.axes))
    if rank not in _AMPLE_GROWTH or problem.pool > _MOST_POOLED or least > _MOST_POINTS:
        return None
    choices = list(dict.fromkeys(tuple(_split(axis, growth) for axis in problem.axes) for growth in _GROWTHS))
    precisions = ["float64" if problem.whole else real_of(problem.sum_type)]
    if precisions == ["float32"] and problem.taps > _TAPS_SURELY_FLOAT32:
        precisions.append("float64")
    # Tiles grow with the kernel, and never with the input.
    ample = min(_AMPLE_GROWTH[rank] * least, _AMPLE_POINTS)
    fitting = (
        _filled(tiling)
        for tiling in (Tiling(problem, *choice) for choice in product(choices, precisions))
        if tiling.tile_bytes <= _SMALL_TILE_BYTES
        or prod(tiling.points) <= ample
        or tiling.splits is choices[0]
    )
    return min(fitting, key=lambda tiling: tiling.seconds)


def _least_points(axis: Axis) -> int:
    """The samples under one pooling window."""
    return Split(axis).span(axis.pool) if axis.taps > 1 else 1


def _fast_length(least: int) -> int:
    """The shortest even length of at least `least` among those that transform quickly."""
    return min(odd << max(1, (-(-least // odd) - 1).bit_length()) for odd in (1, 3, 5, 9, 15))


def _split(axis: Axis, growth: int) -> Split:
    """The axis cut into tiles of about `growth` times the least length, or left whole if it is no longer."""
    if axis.taps == 1:
        return Split(axis, tiles=axis.pool)
    whole = Split(axis).span(axis.sums)
    if axis.boundary == "constant":
        # The padding before x serves as that after it, as the transform wraps around.
        shared = max(0, min(axis.left, whole - axis.left - axis.length))
        whole = max(whole - shared, axis.extent, axis.sums * axis.stride)

    def outputs_from(points: int) -> int:
        return ((points - axis.extent) // axis.stride + 1) // axis.pool

    points = _fast_length(max(growth * _least_points(axis), _SHORTEST_TILE))
    if points >= whole:
        return Split(axis, _fast_length(whole), axis.sums)
    # As many tiles as that length needs, but no longer than they then have to be.
    tiles = -(-axis.outputs // outputs_from(points))
    points = _fast_length(Split(axis).span(-(-axis.outputs // tiles) * axis.pool))
    return Split(axis, points, outputs_from(points) * axis.pool)


def _filled(tiling: Tiling) -> Tiling:
    """The tiling with enough tiles to a piece, taken along the innermost axes first."""
    lines = _LINES_PER_VECTOR // tiling.parts if len(tiling.points) == 1 else 1
    share = tiling.piece_bytes * tiling.pieces // _PIECES_WANTED
    piece_bytes = min(max(share, _LEAST_PIECE_BYTES), _MOST_PIECE_BYTES)
    room = max(round(piece_bytes / tiling.piece_bytes / lines), 1) * lines
    splits = []
    for split in reversed(tiling.splits):
        # A piece is loaded whole, with any gaps that a long stride leaves between its tiles.
        times = max(1, min(room * split.width // max(split.hop, split.width), split.pieces))
        splits.append(split._replace(tiles=split.tiles * times))
        room //= times
    return tiling._replace(splits=tuple(reversed(splits)))
