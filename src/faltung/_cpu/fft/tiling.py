"""How long the transforms are, and what that costs."""

from bisect import bisect_left
from dataclasses import dataclass, replace
from functools import cache, lru_cache, reduce
from math import ceil, log2, prod
from typing import Any, NamedTuple

import numpy as np

from faltung._core.axis import Axis
from faltung._core.cache import cached_property
from faltung._core.dtypes import ITEMSIZE, is_complex, real_of
from faltung._core.problem import Problem
from faltung._cpu import jit
from faltung._cpu.dims import UNIT_AXIS, has_channels
from faltung._cpu.fft.team import MOST_SLICES
from faltung._cpu.fft.transform import Shape, radices, units

_MOST_POINTS = 2**29
_ODD_FACTORS = (1, 3, 5, 9, 15)
# These too, to fit a whole axis closely. Not a lone one, whose twiddles take long to make.
_FURTHER_ODD_FACTORS = (7, 21, 25, 27, 35, 45)
# A tile may always be this large; and, by its rank, so many times the kernel, up to a point.
_SMALL_TILE_BYTES = 1 << 21
_AMPLE_GROWTH = {1: 8, 2: 20, 3: 80}
_AMPLE_BYTES = 64 << 20
# Beyond that, a tile is no more than this much larger than two inputs of the kernel's size need.
_MOST_SPARE = 1.5
# A smaller tile is one thread's work.
_LEAST_SLICED_BYTES = 1 << 20
_SLICE_BYTES = 64 << 10
# A tile holds whole pooling windows. Larger ones are left to a second pass.
_MOST_POOLED = 2**16
# The share of a float32 transform's sums that are suspect, if they are noise around zero.
_SUSPECT_SHARE = 3e-4
_SPARE_SUSPECTS = 8
# Where one tile holds all of x, the windows at its edges hold few samples. Many are suspect, and cheap.
_SUSPECT_SHARE_AT_EDGES = 1 / 64
_SUSPECT_TERMS_PER_POINT = 8
# The spectra of many kernels are kept up to this size, or a multiple of the weights'; else made as needed.
_KEPT_SPECTRA_BYTES = 1 << 24
_KEPT_POINTS_PER_TAP = 8
# So many interleaved channels are loaded and stored together, and so by vectors.
_MOST_CHANNELS = 4
# A single window is read in runs of this many adjacent values. A tile's rows are whole runs.
VALUES_PER_RUN = 8

# Nanoseconds on two Zen 3 cores, fitted over random tiles. A point is a real float32's.
_CALL = 50000.0
_TILE = 75.0
_ROW = 8.0
_POINT = 0.32
_POINT_AND_PASS = 0.075  # there and back
_POINT_AND_UNCACHED_LEVEL = 0.055
_CACHED_TILE_BYTES = 128 << 10
_POINT_INTERLEAVED = 0.3  # with other channels, or with its imaginary part
_FOLDED = 1.3  # a real tile that is circular along its first axis, beside one that is not
_IDLE_IN_A_TEAM = 0.2
_SUM = 0.45
_SAMPLE_APART = 0.5  # for each doubling of the step between those of a row in x
_MOST_DOUBLINGS = 9
_POINT_GUARDED = 0.3  # for each transform that the guard makes
_SPECTRUM = 0.6  # of a tile's transform, there and back
_SUSPECT = 25.0
_SUSPECT_TAP = 0.1


class FftDim(NamedTuple):
    """A tile along an axis of more than one tap."""

    axis: Axis
    points: int  # of the transform
    sums: int  # that a tile yields
    is_circular: bool = False  # the transform's own wrapping around is the boundary

    @property
    def hop(self) -> int:
        """Samples from one tile to the next."""
        return self.sums * self.axis.stride

    @property
    def span(self) -> int:
        """Samples under a tile's windows."""
        return self.axis.span(self.sums)

    @property
    def tiles(self) -> int:
        return -(-self.axis.sums // self.sums)


@dataclass(frozen=True, eq=False)
class Tiling:
    problem: Problem
    dims: tuple[FftDim, ...]
    precision: str  # the real type of a tile's first transform
    seconds: float
    has_halo: bool = False  # circular axes are staged with one, as the guard needs

    @cached_property
    def is_circular(self) -> bool:
        return any(dim.is_circular for dim in self.dims)

    @cached_property
    def with_halo(self) -> "Tiling":
        return replace(self, has_halo=True) if self.is_circular else self

    def shape(self, precision: str, has_complex_weights: bool) -> Shape:
        return Shape(self.points, precision, has_complex_weights, self.dims[0].is_circular, self.slices)

    @cached_property
    def slices(self) -> int:
        size = self.tile_bytes
        return min(size // _SLICE_BYTES, MOST_SLICES) if size >= _LEAST_SLICED_BYTES else 1

    @cached_property
    def points(self) -> tuple[int, ...]:
        return tuple(dim.points for dim in self.dims)

    @cached_property
    def tile_bytes(self) -> int:
        return prod(self.points) * _point_bytes(self.problem, self.precision)

    @property
    def keeps_spectra(self) -> bool:
        is_small = self.problem.kernels * self.tile_bytes <= _KEPT_SPECTRA_BYTES
        return is_small or prod(self.points) <= _KEPT_POINTS_PER_TAP * self.problem.taps

    def round_seconds(self, precision: str) -> float:
        """For one transform of a tile that the guard makes, and its look at the result."""
        lengths, point_bytes = tuple((n,) for n in self.points), _point_bytes(self.problem, precision)
        points, each = _prices(lengths, precision, point_bytes, jit.host().vector_bytes)
        planes = 1 + is_complex(self.problem.weight_dtype)
        return float((each.item() + points.item() * _POINT_GUARDED) * planes * 1e-9)

    @property
    def run_seconds(self) -> float:
        """For one run of a window that is summed on its own."""
        products = VALUES_PER_RUN * (4 if is_complex(self.problem.weight_dtype) else 1)
        return _SUSPECT_TAP * products * (2 if real_of(self.problem.acc_dtype) == "float64" else 1) * 1e-9

    @cached_property
    def most_suspects(self) -> int:
        """In a slice. So many cost the fast path less than the guard would; or noise may well have them."""
        sums = prod(dim.sums for dim in self.dims) / self.slices
        usual = sums * _SUSPECT_SHARE * (self.precision == "float32")
        cheap = prod(self.points) / self.slices * _POINT_GUARDED / _window(self.problem)
        at_edges = sums * _SUSPECT_SHARE_AT_EDGES * all(dim.tiles == 1 for dim in self.dims)
        return int(max(_SPARE_SUSPECTS + 3 * usual + at_edges, cheap))

    @property
    def most_terms(self) -> int:
        """That a slice's suspects may take, to be summed again."""
        return _SUSPECT_TERMS_PER_POINT * prod(self.points) // self.slices + 2 * self.problem.taps


class _Choices(NamedTuple):
    """The lengths worth pricing along an axis."""

    axis: Axis
    lengths: tuple[int, ...]
    sums: list[int]  # that each yields
    ends_circular: bool

    def dim(self, index: int) -> FftDim:
        is_circular = self.ends_circular and index == len(self.lengths) - 1
        return FftDim(self.axis, self.lengths[index], self.sums[index], is_circular)


def row_unit(vector_bytes: int) -> int:
    return max(VALUES_PER_RUN, vector_bytes // ITEMSIZE["float32"])


def channels_of(problem: Problem) -> Axis:
    axes = problem.axes
    has_few = has_channels(axes, _MOST_CHANNELS) and axes[-2].taps > 1
    return axes[-1] if has_few and not is_complex(problem.weight_dtype) else UNIT_AXIS


@lru_cache(maxsize=64)
def best_tiling(problem: Problem, pads_with_zeros: bool) -> Tiling | None:
    axes = [axis for axis in problem.axes if axis.taps > 1]
    least = prod(axis.span(axis.pool) for axis in axes)
    pools_others = problem.pool > prod(axis.pool for axis in axes)
    if len(axes) not in _AMPLE_GROWTH or pools_others or problem.pool > _MOST_POOLED or least > _MOST_POINTS:
        return None
    precision = "float64" if problem.exact_integer else real_of(problem.acc_dtype)
    # Tiles grow with the kernel, and never with the input.
    most = max(_AMPLE_BYTES / _point_bytes(problem, precision), _MOST_SPARE * 2 ** len(axes) * least)
    ample = min(_AMPLE_GROWTH[len(axes)] * least, int(most), _MOST_POINTS)
    longest = max(ample, _SMALL_TILE_BYTES // ITEMSIZE["float32"]) / least
    choices = [
        _choices(axis, unit, longest, pads_with_zeros, is_alone=len(axes) == 1)
        for axis, unit in zip(axes, units(len(axes), row_unit(jit.host().vector_bytes)), strict=True)
    ]
    return _best(problem, choices, precision, ample)


def _best(problem: Problem, choices: list[_Choices], precision: str, ample: int) -> Tiling:
    """Prices every combination of the axes' choices at once."""
    point_bytes, planes = _point_bytes(problem, precision), 1 + is_complex(problem.weight_dtype)
    lengths = tuple(each.lengths for each in choices)
    points, each_tile = _prices(lengths, precision, point_bytes, jit.host().vector_bytes)
    channels, parts = channels_of(problem).outputs, 1 + is_complex(problem.acc_dtype)
    if channels * parts > 1:
        each_tile = each_tile + points * _POINT_INTERLEAVED
    if choices[0].ends_circular and planes == 1:
        each_tile = np.concatenate([each_tile[:-1], each_tile[-1:] * _FOLDED])
    counts = (np.array([-(-each.axis.sums // sums) for sums in each.sums], float) for each in choices)
    lines = prod(axis.sums for axis in problem.axes if axis.taps == 1) / channels
    tiles = reduce(np.multiply.outer, counts) * lines
    transforming = (tiles * (channels * parts) + problem.kernels * planes * _SPECTRUM) * each_tile
    storing = problem.sums * _SUM * ITEMSIZE[problem.acc_dtype] / ITEMSIZE["float32"]
    step = max(1, abs(choices[-1].axis.x_step) / channels)
    gathering = problem.samples * _SAMPLE_APART * min(log2(step), _MOST_DOUBLINGS)
    # One core idles through a lone tile, and through half of the last of many, unless it can join a team.
    # That does less for the guard, which takes many rounds over a large tile to keep a float64 fade's digits.
    idle = np.maximum(tiles == 1, 0.5)
    if real_of(problem.acc_dtype) == "float32" or problem.fade_exception:
        idle[points >= _LEAST_SLICED_BYTES / point_bytes] = _IDLE_IN_A_TEAM
    nanoseconds = (transforming + (storing + gathering)) * (1 + idle / tiles)
    nanoseconds[points > max(ample, _SMALL_TILE_BYTES // point_bytes, 2 * prod(map(min, lengths)))] = np.inf
    best = np.unravel_index(nanoseconds.argmin(), points.shape)
    dims = tuple(map(_Choices.dim, choices, map(int, best)))
    return Tiling(problem, dims, precision, (_CALL + float(nanoseconds[best])) * 1e-9)


@lru_cache(maxsize=128)
def _prices(lengths: tuple[tuple[int, ...], ...], precision: str, point_bytes: int, vector_bytes: int) -> Any:
    """For every combination of these lengths, its points, and the nanoseconds of one real tile."""
    # The factor of each length that takes no pass: a real tile's two halves, and a vector's lanes.
    shrinkage = [2] + [1] * (len(lengths) - 1)
    shrinkage[-1] *= vector_bytes // ITEMSIZE[precision]
    counts = (np.array([_passes(n // by) for n in each]) for each, by in zip(lengths, shrinkage, strict=True))
    points = reduce(np.multiply.outer, (np.array(each, float) for each in lengths))
    levels = np.maximum(0, np.log2(points * (point_bytes / _CACHED_TILE_BYTES)))
    per_point = _POINT + _POINT_AND_PASS * reduce(np.add.outer, counts) + _POINT_AND_UNCACHED_LEVEL * levels
    width = ITEMSIZE[precision] // ITEMSIZE["float32"]
    return points, _TILE + points * (per_point * width + _ROW / np.array(lengths[-1]))


@cache
def _passes(length: int) -> int:
    """One of radix 5 or 7 spills, and counts twice."""
    return sum(1 + (radix >= 5) for radix in radices(length))


def _window(problem: Problem) -> float:
    """For summing one window again, on its own. The gaps between a row's taps are read too, if short."""
    last = [axis for axis in problem.axes if axis.taps > 1][-1]
    reads = problem.taps // last.taps * (min(last.extent, last.taps * VALUES_PER_RUN) + VALUES_PER_RUN)
    return _SUSPECT + _SUSPECT_TAP * reads * (4 if is_complex(problem.weight_dtype) else 1)


def _point_bytes(problem: Problem, precision: str) -> int:
    return ITEMSIZE[precision] * (1 + is_complex(problem.acc_dtype))


def _choices(axis: Axis, unit: int, growth: float, pads_with_zeros: bool, is_alone: bool) -> _Choices:
    """Up to about `growth` times the least."""
    least, enough = axis.span(axis.pool), axis.span(axis.sums)
    if axis.boundary == "constant" and pads_with_zeros:
        # The padding before x serves as that after it, as the transform wraps around. It must still hold the
        # kernel, and a place for each window's start.
        shared = max(0, min(axis.left, enough - axis.left - axis.length))
        enough = max(enough - shared, axis.extent, enough - axis.extent + 1)
    # A little more than enough may take fewer passes.
    limit = 2 * max(unit, min(enough, ceil(max(growth / 2, 1) * least)))
    lengths = _lengths(unit, _ODD_FACTORS, min(least, enough), limit)
    if not is_alone and (closer := _lengths(unit, _FURTHER_ODD_FACTORS, enough, limit)):
        lengths += closer[:1]
    sums = [axis.sums if n >= enough else axis.sums_within(n) // axis.pool * axis.pool for n in lengths]
    wraps = axis.boundary == "wrap" and max(axis.extent, enough - axis.extent + 1) <= axis.length < enough
    if wraps and axis.length % unit == 0 and prod(radices(axis.length)) == axis.length:
        return _Choices(axis, (*lengths, axis.length), [*sums, axis.sums], ends_circular=True)
    return _Choices(axis, lengths, sums, ends_circular=False)


def _lengths(unit: int, odd_factors: tuple[int, ...], least: int, most: int) -> tuple[int, ...]:
    every = _every_length(unit, odd_factors)
    return every[bisect_left(every, least) : bisect_left(every, most + 1)]


@cache
def _every_length(unit: int, odd_factors: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(
        sorted(unit * odd << twos for odd in odd_factors for twos in range(_MOST_POINTS.bit_length()))
    )
