"""Moves boxes of a problem through memory, one box to a thread at a time.

Loading a box with its boundary, and storing its sums through the epilogue, are problems of one tap, which the
direct kernels solve.
"""

from collections.abc import Callable
from functools import lru_cache
from math import prod
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from faltung._arrays.numpy import address
from faltung._core.dtypes import ITEMSIZE, real_of
from faltung._core.method import Context, Program
from faltung._core.problem import Axis, Operands, Problem, packed_steps, plain_operands, simplified
from faltung._cpu import direct
from faltung._cpu.fft.bank import Array, Tiles, peaks
from faltung._cpu.fft.exact import ON_THIS_THREAD
from faltung._cpu.fft.tiling import Split, Tiling
from faltung._cpu.threads import run_on, worker_count

# A thread holds about this many copies of a piece. Together they stay within a budget, unless they are few.
_COPIES_PER_THREAD = 6
_BUDGET_BYTES = 48 << 20
_THREADS_AT_ANY_PRICE = 4
_PROGRAMS_KEPT = 64


class Cut(NamedTuple):
    """A piece's share of one axis."""

    split: Split
    start: int  # in sums
    sums: int

    @property
    def tiles(self) -> int:
        return -(-self.sums // self.split.sums)

    @property
    def room(self) -> int:
        """Samples under whole tiles."""
        return (self.tiles - 1) * self.split.hop + self.split.width

    def source(self) -> tuple[Axis, int]:
        """The axis that loads the samples, and the element of x it starts from. All inner cuts share one."""
        axis, samples = self.split.axis, self.split.span(self.sums)
        stride = 1 if axis.taps > 1 else axis.stride
        first, length = self.start * axis.stride - axis.left, (samples - 1) * stride + 1
        load = Axis(
            axis.length, samples, left=-first, stride=stride, boundary=axis.boundary, x_step=axis.x_step
        )
        if 0 <= first <= axis.length - length:
            return load._replace(length=length, left=0), first * axis.x_step
        return load, 0

    def target(self) -> Axis:
        """The axis that stores the sums."""
        axis = self.split.axis
        steps = {"out_step": axis.out_step, "scale_step": axis.scale_step, "bias_step": axis.bias_step}
        return Axis(self.sums, self.sums // axis.pool, pool=axis.pool, **steps)  # type: ignore[arg-type]


class Pieces:
    """`summer` takes tiles, and which of their window sums are wanted, to those sums."""

    def __init__(self, tiling: Tiling, operands: Operands, summer: Callable[[Tiles, Array], Array]) -> None:
        self._tiling, self._operands, self._summer = tiling, operands, summer
        self._problem = tiling.problem
        self._loader = lru_cache(_PROGRAMS_KEPT)(self._bind_load)
        self._storer = lru_cache(_PROGRAMS_KEPT)(self._bind_store)
        affordable = _BUDGET_BYTES // (_COPIES_PER_THREAD * tiling.piece_bytes)
        self._most_workers = min(tiling.pieces, max(affordable, _THREADS_AT_ANY_PRICE))

    def run(self, x: int, out: int, context: Context) -> None:
        numbers = iter(range(self._tiling.pieces))

        def step() -> bool:
            if (number := next(numbers, None)) is None:
                return False
            cuts = self._cuts(number)
            with np.errstate(all="ignore"):
                self._store(cuts, self._sum(cuts, self._load(cuts, x)), out)
            return True

        run_on(min(worker_count(context.workers), self._most_workers), step)

    def _cuts(self, number: int) -> list[Cut]:
        cuts = []
        for split in reversed(self._tiling.splits):
            number, index = divmod(number, split.pieces)
            sums = split.sums * split.tiles
            cuts.append(Cut(split, index * sums, min(sums, split.axis.sums - index * sums)))
        return cuts[::-1]

    def _load(self, cuts: list[Cut], x: int) -> Array:
        axes, offsets = zip(*(cut.source() for cut in cuts), strict=True)
        shape = tuple(cut.room for cut in cuts)
        is_filled = shape == tuple(axis.outputs for axis in axes)
        box = (np.empty if is_filled else np.zeros)(shape, self._problem.sum_type)
        self._loader(axes, shape)(
            x + sum(offsets) * ITEMSIZE[self._problem.x_type], address(box), ON_THIS_THREAD
        )
        return box

    def _sum(self, cuts: list[Cut], box: Array) -> Array:
        filtered = [cut.split for cut in cuts if cut.split.axis.taps > 1]
        windows = self._tiled(cuts, box, lambda split: (split.hop, split.width))
        grid = windows.shape[: -len(filtered)]
        samples = windows.reshape(prod(grid), *windows.shape[len(grid) :])

        kernels = np.zeros(grid, np.intp)
        wanted = np.ones((*grid, *(split.sums for split in filtered)), bool)
        inner = len(grid)
        for index, cut in enumerate(cuts, 1):
            axis = cut.split.axis
            if axis.kernel_step:
                own = np.arange(cut.start, cut.start + cut.sums) * (axis.kernel_step // self._problem.taps)
                kernels.swapaxes(index, -1)[...] += own
            if axis.taps > 1:
                last_tile_sums = cut.sums - (cut.tiles - 1) * cut.split.sums
                wanted.swapaxes(0, index).swapaxes(inner, -1)[-1, ..., last_tile_sums:] = False
                inner += 1

        tiles = Tiles(samples, kernels.ravel(), peaks(samples))
        sums = self._summer(tiles, wanted.reshape(len(samples), *wanted.shape[len(grid) :]))
        joined = np.empty([cut.tiles * cut.split.sums for cut in cuts], box.dtype)
        self._tiled(cuts, joined, lambda split: (split.sums, split.sums))[...] = sums.reshape(wanted.shape)
        return joined

    def _tiled(self, cuts: list[Cut], box: Array, hop_and_width: Callable[[Split], tuple[int, int]]) -> Array:
        """A view of a box by part, by tile along every axis, and by place in the tile along filtered ones."""
        parts = self._tiling.parts
        grid, inside = [(parts, box.itemsize // parts)], []
        for cut, step in zip(cuts, box.strides, strict=True):
            hop, width = hop_and_width(cut.split)
            grid.append((cut.tiles, hop * step))
            if cut.split.axis.taps > 1:
                inside.append((width, step))
        shape, steps = zip(*grid, *inside, strict=True)
        return as_strided(box.real if parts > 1 else box, shape, steps)

    def _store(self, cuts: list[Cut], box: Array, out: int) -> None:
        out += (
            sum(c.start // c.split.axis.pool * c.split.axis.out_step for c in cuts)
            * ITEMSIZE[self._problem.out_type]
        )
        scale = sum(cut.start * cut.split.axis.scale_step for cut in cuts)
        bias = sum(cut.start * cut.split.axis.bias_step for cut in cuts)
        self._storer(tuple(cut.target() for cut in cuts), box.shape, scale, bias)(
            address(box), out, ON_THIS_THREAD
        )

    def _bind_load(self, axes: tuple[Axis, ...], shape: tuple[int, ...]) -> Program:
        problem = self._problem
        placed = (axis._replace(out_step=step) for axis, step in zip(axes, packed_steps(shape), strict=True))
        types = problem.x_type, problem.weight_type, problem.sum_type, problem.sum_type
        load = Problem(simplified(placed), *types, whole=problem.whole, mask_nan=problem.mask_nan)
        return _one_tap(load, plain_operands((), self._operands.cval, problem.sum_type))

    def _bind_store(self, axes: tuple[Axis, ...], shape: tuple[int, ...], scale: int, bias: int) -> Program:
        problem, operands = self._problem, self._operands
        assert not isinstance(operands.scale, int) and not isinstance(operands.bias, int)
        placed = (axis._replace(x_step=step) for axis, step in zip(axes, packed_steps(shape), strict=True))
        store = problem._replace(axes=simplified(placed), x_type=problem.sum_type, mask_nan=False)
        return _one_tap(store, Operands((), 0, operands.scale[scale:], operands.bias[bias:]))


def _one_tap(problem: Problem, operands: Operands) -> Program:
    real = real_of(problem.sum_type)
    bid = next(direct.bids(problem._replace(weight_type=real, x_aligned=False, out_aligned=False)))
    return bid.bind(operands._replace(weights=(np.ones(1, real),)))
