"""The guard's notes on transforms that go through memory, and so how many of those fit in a batch."""

from itertools import accumulate
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from faltung._core import dtypes
from faltung._core.axis import round_up
from faltung._core.cache import cached_property
from faltung._gpu import cost
from faltung._gpu.arguments import divisor, struct
from faltung._gpu.fft.transform import Transform

# Smaller batches leave too few waves of blocks between launches.
SCRATCH_BYTES = 192 << 20

# Of the kernels' structs. The twin checks the size of each argument, and every access.
_TALLY_BYTES, _SEGMENT_BYTES, _CHORE_BYTES, _SPOT_BYTES, _REACHED_BYTES = 416, 8, 8, 16, 8
_HARD_RUN_BYTES, _KINDS, _SEGMENT_TAPS = 8, 4, 1024
# A result may take a product for every so many taps, before the direct kernel would be cheaper. One
# warp adds them in turn, so their number has a limit too.
_TAPS_PER_PRODUCT, _FEWEST_PRODUCTS, _MOST_PRODUCTS = 8, 256, 4096
# Under faint weights, a blob's rim is cheaper by the direct kernel. So a sample in a run counts as this many.
_COST_OF_SOLID = 32
# A lane of `fft_products` holds this many bytes of sums.
_STACK_BYTES = 64
# With more samples in reach of a stack, a transform is quicker; by the number of filtered axes. Under faint
# weights it takes more, until hardly a window meets its samples under those alone.
_SAMPLES_PER_STACK, _UNDER_FAINT_WEIGHTS = (0, 6, 16, 28), (0, 16, 48, 128)
# A few quiet samples are not worth a second round, unless their windows have more taps than a warp can add.
_POINTS_PER_QUIET, _TAPS_WORTH_ANY_ROUND = 512, 1 << 16
# Under this many taps, a few outliers' products cost more than the round that the fade exception allows.
_TAPS_BEYOND_PRODUCTS = 1 << 19
# With so many NaN to a window, hardly any window is without one.
_HOLES_PER_WINDOW = 4
# `fft_scatter` takes samples and taps that are at least so far apart, on average. With more pairs of them
# to a result, few windows are empty.
_SAMPLES_PER_SPOT, _TAPS_PER_SPOT, _PAIRS_PER_RESULT = 128, 32, 16


class _Covering(NamedTuple):
    """Equal boxes that cover a tile's results."""

    boxes: int
    across: int
    down: int


class Census:
    def __init__(self, transform: Transform) -> None:
        self._transform, problem = transform, transform.problem
        self._words = transform.planes * transform.points // 32
        self._first, self._extent = zip(*(self._masked(side) for side in range(3)), strict=True)
        self._pitch_bits = (self._extent[2] - 1).bit_length()
        lines = prod(self._extent[:2])
        self._mask_words = round_up((lines - 1 << self._pitch_bits) + self._extent[2], 32)
        self._segments = problem.taps // problem.axes[-1].taps * -(-problem.axes[-1].taps // _SEGMENT_TAPS)
        self._segment_words = -(-min(problem.axes[-1].taps, _SEGMENT_TAPS) // 32)
        self.patch_rows = 8 if transform.frame.rows.taps > 1 else 1
        self._patches = self._covering(self.patch_rows, 32, cost.WARP // self.patch_rows)
        self._result_words = self._patches.boxes * self.patch_rows  # of a tile
        self.stack_words = words = _STACK_BYTES // dtypes.ITEMSIZE[problem.acc_dtype]
        self._stack = (words, 32) if self.patch_rows > 1 else (1, 32 * words)
        self._samples = samples = 32 * self._words * transform.tiles_per_transform
        spots = samples // _SAMPLES_PER_SPOT, problem.taps // _TAPS_PER_SPOT
        self._most_spots = spots if transform.has_scatter else (0, 0)

        each = transform.planes * transform.size_bytes + sum(self._sizes())
        total = transform.tiling.tiles
        count = -(-total // max((SCRATCH_BYTES - transform.size_bytes) // each, 1))
        self.batch_size = -(-total // count)  # an even share

    def _span(self, side: int) -> int:
        axis = self._transform.problem.axes[side - 3]
        return axis.span(min(self._transform.kept[side], axis.sums))

    def _covering(self, rows: int, columns: int, multiple: int = 1) -> _Covering:
        axes = self._transform.problem.axes
        planes, height, width = (self._span(side) - axes[side - 3].extent + 1 for side in range(3))
        across, down = -(-width // columns), -(-height // rows)
        return _Covering(round_up(planes * down * across, multiple), across, down)

    @cached_property
    def _stacks(self) -> _Covering:
        return self._covering(*self._stack)

    def _most_nonzeros(self, has_faint_weights: bool) -> int:
        axes = self._transform.problem.axes[-3:]
        reach = prod(axis.taps + side - 1 for axis, side in zip(axes, (1, *self._stack), strict=True))
        by_rank = _UNDER_FAINT_WEIGHTS if has_faint_weights else _SAMPLES_PER_STACK
        per_stack = by_rank[sum(axis.taps > 1 for axis in axes)]
        return min(per_stack * self._samples // reach, self._samples - 1)

    def _masked(self, side: int) -> tuple[int, int]:
        """A side's first sample that may be other than zero, and their number. Columns go by words."""
        problem = self._transform.problem
        axis, start, stop = problem.axes[side - 3], 0, self._span(side)
        if self._transform.kept[side] >= axis.sums and axis.boundary == "constant" and problem.zero_cval:
            start = min(max(axis.left, 0), stop - 1)
            stop = max(min(axis.left + axis.length, stop), start + 1)
        unit = 32 if side == 2 else 1
        return start // unit, -(-stop // unit) - start // unit

    def _sizes(self) -> tuple[int, ...]:
        """The bytes of each part, for one transform, in the order of the kernels' `Rounds`."""
        transform = self._transform
        tiles, words = transform.tiles_per_transform, self._words * transform.rounds
        parts = (
            words,
            words * (8 * tiles + 4),
            tiles * _KINDS * 4 * (self._mask_words * 33 // 32 + self._mask_words // 1024 + 1),
            self._segments * (_SEGMENT_BYTES + 4 * self._segment_words),
            tiles * self._result_words * _CHORE_BYTES,
            tiles * self._patches.boxes * 4,
            tiles * self._result_words // cost.WARP * _HARD_RUN_BYTES * (self.patch_rows == 1),
            sum(self._most_spots) * _SPOT_BYTES,
            tiles * self._result_words * _REACHED_BYTES * transform.has_scatter,
        )
        return _TALLY_BYTES * transform.rounds, *(size * transform.has_census for size in parts)

    def offsets(self, start: int) -> list[int]:
        """Where each part starts, and where the last ends. The first two must be clear before each batch."""
        return list(
            accumulate((round_up(size * self.batch_size, 16) for size in self._sizes()), initial=start)
        )

    def agenda(self, start: int, number: int) -> tuple[int, int]:
        """Where a round's two words lie: what its transforms still need, and whether any is passed on."""
        offset = start + number * self.batch_size * _TALLY_BYTES
        return offset, offset + 4

    @property
    def batches(self) -> dict[int, int]:
        """The first transform of each batch, and how many it has."""
        total, size = self._transform.tiling.tiles, self.batch_size
        return {first: min(size, total - first) for first in range(0, total, size)}

    @property
    def warps(self) -> dict[str, int]:
        """The most that each kernel can keep busy."""
        tiles = self.batch_size * self._transform.tiles_per_transform
        return {
            "fft_masks": tiles * self._mask_words // 32 + self.batch_size * self._segments,
            "fft_products": tiles * self._stacks.boxes,
            "fft_scatter": self.batch_size * self._most_spots[0] // cost.WARP * 8 + 1,
            "fft_settle": tiles * self._result_words // cost.WARP,
            "fft_sparse": tiles * self._result_words,
        }

    def packed(self, start: int, has_faint_weights: bool) -> list[NDArray[Any]]:
        """The kernels' `Rounds`, for each round."""
        transform, taps, samples = self._transform, self._transform.problem.taps, self._samples
        in_the_first: dict[str, Any] = {
            "keeps_outliers": taps >= _TAPS_BEYOND_PRODUCTS,
            "most_spots": self._most_spots,
            "most_scattered": min(_PAIRS_PER_RESULT * samples, 2**31) * transform.has_scatter,
        }
        in_all: dict[str, Any] = {
            "count": transform.rounds,
            "batch_size": self.batch_size,
            "words": self._words,
            "most_nonzeros": self._most_nonzeros(has_faint_weights),
            "least_holed": max(_HOLES_PER_WINDOW * samples // taps, 1),
            "least_quiet": 32 * self._words // _POINTS_PER_QUIET if taps < _TAPS_WORTH_ANY_ROUND else 1,
            "most_products": min(max(int(taps / _TAPS_PER_PRODUCT), _FEWEST_PRODUCTS), _MOST_PRODUCTS),
            "cost_of_solid": _COST_OF_SOLID if has_faint_weights else 1,
            "first, extent": [*self._first, *self._extent],
            "pitch_bits, mask_words, segments": [self._pitch_bits, self._mask_words, self._segments],
            "patches, stacks": [word for n in (*self._patches, *self._stacks) for word in divisor(n)],
        }
        offsets = np.array(self.offsets(start)[:-1], np.int64)
        first, rest = (np.hstack(list(each.values())).astype(np.uint32) for each in (in_the_first, in_all))
        return [
            struct(offsets, np.array([number], np.uint32), first * (number == 0), rest)
            for number in range(transform.rounds)
        ]


# For a transform that one block holds.
NO_ROUNDS = np.zeros(1, "V240")
