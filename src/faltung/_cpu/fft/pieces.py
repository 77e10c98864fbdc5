"""Moves boxes of a problem through memory, one box to a thread at a time.

Loading a box with its boundary, and storing its sums through the epilogue, are problems of one tap, which the
direct kernels solve.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache
from math import prod
from typing import NamedTuple, TypeAlias

import numpy as np

from faltung._arrays.numpy import address
from faltung._core.dtypes import ITEMSIZE, real_of
from faltung._core.method import Context, Program
from faltung._core.problem import Axis, Operands, Problem, packed_steps, plain_operands, simplified
from faltung._cpu.fft.borrowed import ON_THIS_THREAD, one_tap
from faltung._cpu.fft.scans import Array
from faltung._cpu.fft.tiling import Split, Tiling
from faltung._cpu.threads import run_on, worker_count

# For a stack of tiles, the kernel that each takes, and which of their window sums are wanted: those sums.
Summer: TypeAlias = Callable[[Array, Array, Array], Array]

# A thread holds about this many copies of a piece. Together they stay within a budget, unless they are few.
_COPIES_PER_THREAD = 6
_BUDGET_BYTES = 48 << 20
_THREADS_AT_ANY_PRICE = 4
_PIECES_KEPT = 64

# glibc hands freed memory back to the system, beyond twice the largest block it has seen freed. Faulting the
# buffers in again for every piece takes longer than transforming them, so show it a large block, untouched.
np.empty(16 << 20, np.uint8)


class Cut(NamedTuple):
    """A piece's share of one axis."""

    split: Split
    start: int  # in sums
    sums: int

    def source(self) -> tuple[Axis, int]:
        """The axis that loads the samples, and the element of x it starts from. All inner cuts share one."""
        axis, samples = self.split.axis, self.split.span(self.sums)
        stride = 1 if axis.taps > 1 else axis.stride
        first, length = self.start * axis.stride - axis.left, (samples - 1) * stride + 1
        load = Axis(axis.length, samples, 1, -first, stride, boundary=axis.boundary, x_step=axis.x_step)
        if 0 <= first <= axis.length - length:
            return load._replace(length=length, left=0), first * axis.x_step
        return load, 0

    def target(self) -> tuple[Axis, int]:
        """The axis that stores the sums, and the element of out it starts from."""
        axis = self.split.axis
        store = Axis(self.sums, self.sums // axis.pool, pool=axis.pool, out_step=axis.out_step)
        store = store._replace(scale_step=axis.scale_step, bias_step=axis.bias_step)
        return store, self.start // axis.pool * axis.out_step


class Box:
    """A packed buffer with the problem's axes, which can be seen as a grid of tiles.

    Along each axis it has `tiles` of `width` elements, `hop` apart. The grid's first axis is the part.
    """

    def __init__(self, tiling: Tiling, axes: Sequence[tuple[int, int, int]]) -> None:
        self._type = tiling.problem.sum_type
        self._part_type = real_of(self._type) if tiling.parts > 1 else self._type
        self.shape = tuple((tiles - 1) * hop + width for tiles, hop, width in axes)
        grid, inside = [(tiling.parts, ITEMSIZE[self._part_type])], []
        for split, (tiles, hop, width), step in zip(
            tiling.splits, axes, packed_steps(self.shape), strict=True
        ):
            grid.append((tiles, hop * step * ITEMSIZE[self._type]))
            if split.axis.taps > 1:
                inside.append((width, step * ITEMSIZE[self._type]))
        self.tiled_shape, self._tiled_steps = zip(*grid, *inside, strict=True)
        self.grid, self.tile = self.tiled_shape[: len(grid)], self.tiled_shape[len(grid) :]

    def allocate(self, zeroed: bool = False) -> Array:
        """New memory, seen as the grid."""
        memory = (np.zeros if zeroed else np.empty)(self.shape, self._type)
        return np.ndarray(self.tiled_shape, self._part_type, memory, strides=self._tiled_steps)


class Layout(NamedTuple):
    """What all pieces of one size share."""

    samples: Box
    sums: Box
    is_ragged: bool  # the samples do not fill their tiles
    wanted: Array  # by tile, the sums that lie inside the piece


class Piece(NamedTuple):
    layout: Layout
    kernels: Array  # by tile
    load: Program
    x_offset: int  # bytes
    store: Program
    out_offset: int


class Pieces:
    def __init__(self, tiling: Tiling, operands: Operands, summer: Summer) -> None:
        self._tiling, self._problem, self._operands, self._summer = tiling, tiling.problem, operands, summer
        self._count = tiling.pieces
        affordable = _BUDGET_BYTES // (_COPIES_PER_THREAD * tiling.piece_bytes)
        self._most_workers = min(self._count, max(affordable, _THREADS_AT_ANY_PRICE))
        remembered = lru_cache(_PIECES_KEPT)
        self._piece, self._layout = remembered(self._plan_piece), remembered(self._plan_layout)
        self._loader, self._storer = remembered(self._bind_load), remembered(self._bind_store)

    def run(self, x: int, out: int, context: Context) -> None:
        numbers = iter(range(self._count))

        def step() -> bool:
            if (number := next(numbers, None)) is not None:
                with np.errstate(all="ignore"):
                    self._filter(self._piece(number), x, out)
            return number is not None

        run_on(min(worker_count(context.workers), self._most_workers), step)

    def _filter(self, piece: Piece, x: int, out: int) -> None:
        layout = piece.layout
        samples = layout.samples.allocate(zeroed=layout.is_ragged)
        piece.load(x + piece.x_offset, address(samples), ON_THIS_THREAD)
        samples = samples.reshape(-1, *layout.samples.tile)
        sums = self._summer(samples, piece.kernels, layout.wanted)
        joined = layout.sums.allocate()
        joined[...] = sums.reshape(joined.shape)
        piece.store(address(joined), out + piece.out_offset, ON_THIS_THREAD)

    def _plan_piece(self, number: int) -> Piece:
        problem, cuts = self._problem, list[Cut]()
        for split in reversed(self._tiling.splits):
            number, index = divmod(number, split.pieces)
            sums = split.sums * split.tiles
            cuts.insert(0, Cut(split, index * sums, min(sums, split.axis.sums - index * sums)))
        layout = self._layout(tuple(cut.sums for cut in cuts))
        kernels = np.zeros(layout.sums.grid, np.int64)
        for index, (split, start, sums) in enumerate(cuts, 1):
            if step := split.axis.kernel_step // problem.taps:
                kernels.swapaxes(index, -1)[...] += step * np.arange(start, start + sums)
        sources, x_offsets = zip(*(cut.source() for cut in cuts), strict=True)
        targets, out_offsets = zip(*(cut.target() for cut in cuts), strict=True)
        scale = sum(cut.start * cut.split.axis.scale_step for cut in cuts)
        bias = sum(cut.start * cut.split.axis.bias_step for cut in cuts)
        return Piece(
            layout,
            kernels.ravel(),
            self._loader(sources, layout.samples.shape),
            sum(x_offsets) * ITEMSIZE[problem.x_type],
            self._storer(targets, layout.sums.shape, scale, bias),
            sum(out_offsets) * ITEMSIZE[problem.out_type],
        )

    def _plan_layout(self, counts: tuple[int, ...]) -> Layout:
        axes = [
            (split, count, -(-count // split.sums))
            for split, count in zip(self._tiling.splits, counts, strict=True)
        ]
        samples = Box(self._tiling, [(tiles, split.hop, split.width) for split, _, tiles in axes])
        sums = Box(self._tiling, [(tiles, split.sums, split.sums) for split, _, tiles in axes])
        wanted, inner = np.ones(sums.tiled_shape, bool), len(sums.grid)
        for outer, (split, count, tiles) in enumerate(axes, 1):
            if split.axis.taps > 1:
                wanted.swapaxes(0, outer).swapaxes(inner, -1)[-1, ..., count - (tiles - 1) * split.sums :] = (
                    False
                )
                inner += 1
        is_ragged = samples.shape != tuple(split.span(count) for split, count, _ in axes)
        return Layout(samples, sums, is_ragged, wanted.reshape(prod(sums.grid), *sums.tile))

    def _bind_load(self, axes: tuple[Axis, ...], shape: tuple[int, ...]) -> Program:
        problem = self._problem
        placed = (axis._replace(out_step=step) for axis, step in zip(axes, packed_steps(shape), strict=True))
        types = problem.x_type, problem.weight_type, problem.sum_type, problem.sum_type
        load = Problem(simplified(placed), *types, whole=problem.whole, mask_nan=problem.mask_nan)
        return one_tap(load, plain_operands((), self._operands.cval, problem.sum_type))

    def _bind_store(self, axes: tuple[Axis, ...], shape: tuple[int, ...], scale: int, bias: int) -> Program:
        problem, operands = self._problem, self._operands
        assert not isinstance(operands.scale, int) and not isinstance(operands.bias, int)
        placed = (axis._replace(x_step=step) for axis, step in zip(axes, packed_steps(shape), strict=True))
        store = problem._replace(axes=simplified(placed), x_type=problem.sum_type, mask_nan=False)
        return one_tap(store, Operands((), 0, operands.scale[scale:], operands.bias[bias:]))
