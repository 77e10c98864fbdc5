"""For tiles that the fast path rejects: direct sums in compiled code, or else the guard, through NumPy."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from faltung._arrays.numpy import address
from faltung._cpu import direct, jit
from faltung._cpu.builder import WORD, Code
from faltung._cpu.driver import emit_driver
from faltung._cpu.fft.layout import Layout
from faltung._cpu.fft.recompute import bind_kernel, tile_problem
from faltung._cpu.fft.reductions import Array
from faltung._cpu.fft.tiling import Tiling
from faltung._cpu.tile import Tile

# For a stack of tiles, the kernel that each takes, and which of their window sums are wanted: those sums.
SumTiles: TypeAlias = Callable[[Array, Array, Array], Array]

# The guard makes at least this many transforms of a rejected tile: one to find its suspects, and a remedy.
_TRANSFORMS_IN_THE_GUARD = 2


class DirectFallback:
    """The tables through which the fast path sums a tile directly. They are filled in on demand."""

    def __init__(self, tiling: Tiling, layout: Layout, weights: Array) -> None:
        self._layout, self._weights, variant = layout, weights, layout.variant
        sums = [dim.sums for dim in tiling.dims]
        problem = tile_problem(tiling, sums, layout.sums_shape, variant.acc_dtype, variant.channels)
        self._bid = direct.cached_bid(problem)
        # That bid is for a thread on its own, and the other prices for two.
        direct_seconds = self._bid.seconds / 2 / (variant.parts // variant.planes)
        guarded = _TRANSFORMS_IN_THE_GUARD * tiling.guard_seconds(tiling.precision)
        self._pays, self.fallback_seconds = direct_seconds < guarded, min(direct_seconds, guarded)
        self._programs: dict[int, object] = {}
        self.params, self.driver = np.zeros(len(weights), np.int64), np.zeros(1, np.int64)

    def prepare(self, numbers: Array) -> bool:
        """Fills the tables in for these tiles, if that pays."""
        if self._pays:
            self.driver[0] = jit.routine(emit_driver)
            for kernel in set(self._layout.kernels(numbers).tolist()):
                new = bind_kernel(self._bid, self._weights, self._layout.variant.acc_dtype, kernel)
                program = self._programs.setdefault(kernel, new)  # another thread may have been first
                assert isinstance(program, direct.DirectProgram)
                self.params[kernel] = program.params
        return self._pays


def run_fallback(
    layout: Layout, loader: int, storer: int, sum_tiles: SumTiles, numbers: Array, x: int, out: int
) -> None:
    """Loads, sums and stores a stack. Each channel is a tile there; under real weights, so is each part."""
    variant = layout.variant
    element = variant.real if variant.planes == 1 else variant.acc_dtype
    count = variant.parts // variant.planes
    samples = np.zeros((len(numbers), *layout.staged_shape, count), element)
    sums = np.zeros((len(numbers), *layout.sums_shape, count), element)
    kernels, wanted = layout.kernels(numbers), layout.wanted(numbers)

    def by_part(stack: Array) -> Array:
        return np.moveaxis(stack.reshape(*stack.shape[:-1], variant.channels, -1), (-1, -2), (0, 1))

    def move(params: int, array: int, stack: Array, loads: bool) -> None:
        tables = np.empty(layout.table_bytes, np.uint8)
        listed = address(numbers), len(numbers), address(stack), stack.strides[0]
        jit.call(jit.routine(_emit_move, loads), params, address(tables), array, *listed)

    move(loader, x, samples, loads=True)
    tiles = np.ascontiguousarray(by_part(samples)).reshape(-1, *layout.staged_shape)
    kept = by_part(sums)[..., : wanted.shape[-1]]
    kept[...] = sum_tiles(tiles, np.tile(kernels, count), np.concatenate([wanted] * count)).reshape(
        kept.shape
    )
    move(storer, out, sums, loads=False)


def _emit_move(code: Code, loads: bool) -> None:
    """Loads tiles from x into a stack, or stores them from a stack to out."""
    params, tables, array, numbers, count, stack, tile_bytes = code.arguments(7)
    for index in code.range(0, count):
        tile = Tile(params, tables, array, array, (numbers + index * WORD).load())
        (tile.load if loads else tile.store)(stack + index * tile_bytes)
    code.finish()
