"""Takes hard tiles through NumPy: loads them into a stack, has their sums settled, and stores those."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from faltung._arrays.numpy import address
from faltung._cpu import jit
from faltung._cpu.builder import WORD, Code
from faltung._cpu.fft.layout import Layout
from faltung._cpu.fft.scans import Array
from faltung._cpu.tile import Tile

# For a stack of tiles, the kernel that each takes, and which of their window sums are wanted: those sums.
Summer: TypeAlias = Callable[[Array, Array, Array], Array]


def settle(
    layout: Layout, loader: int, storer: int, summer: Summer, numbers: Array, x: int, out: int
) -> None:
    """The summer sees each channel as a tile of its own; and, under real weights, each part."""
    kind = layout.kind
    element, count = kind.real if kind.planes == 1 else kind.sum_type, kind.parts // kind.planes
    samples = np.zeros((len(numbers), *layout.staged_shape, count), element)
    sums = np.zeros((len(numbers), *layout.sums_shape, count), element)
    kernels, wanted = layout.kernels_and_wanted(numbers)

    def by_part(stack: Array) -> Array:
        return np.moveaxis(stack.reshape(*stack.shape[:-1], kind.channels, -1), (-1, -2), (0, 1))

    def move(job: int, array: int, stack: Array) -> None:
        tables = np.empty(layout.table_bytes, np.uint8)
        listed = address(numbers), len(numbers), address(stack), stack.strides[0]
        jit.call(jit.routine(_emit_move, job == loader), job, address(tables), array, *listed)

    move(loader, x, samples)
    tiles = np.ascontiguousarray(by_part(samples)).reshape(-1, *layout.staged_shape)
    kept = by_part(sums)[..., : wanted.shape[-1]]
    kept[...] = summer(tiles, np.tile(kernels, count), np.concatenate([wanted] * count)).reshape(kept.shape)
    move(storer, out, sums)


def _emit_move(code: Code, loads: bool) -> None:
    """Loads tiles from x into a stack, or stores them from a stack to out."""
    job, tables, array, numbers, count, stack, tile_bytes = code.arguments(7)
    for index in code.range(0, count):
        tile = Tile(job, tables, array, array, (numbers + index * WORD).load())
        (tile.load if loads else tile.store)(stack + index * tile_bytes)
    code.finish()
