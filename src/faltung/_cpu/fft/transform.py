"""Circular correlation of a tile in place: passes forward, the inner pass, and the same passes back.

Nothing is reordered, since a kernel's spectrum comes from the same passes. A tile of several axes takes each
axis's passes in turn over its flat index.

A real tile needs no unpacking either. Its first half is the real plane of a complex tile, and its second half
the imaginary one: with `t^n = i`, that is the real tile modulo `t^(2n) + 1`. So windows wrap around its first
axis with their sign changed, which overlap-save does not mind, as it keeps none that wrap onto samples.
"""

from collections.abc import Iterator
from math import lcm, prod
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from faltung._arrays.numpy import address
from faltung._core.cache import LRUCache
from faltung._core.dtypes import ITEMSIZE
from faltung._cpu import jit
from faltung._cpu.builder import WORD, Code, Value
from faltung._cpu.fft.butterflies import INNER_VECTORS, emit_inner_pass, emit_pass, inner_splits
from faltung._cpu.fft.reductions import Array
from faltung._cpu.load_store import Memory

T = TypeVar("T")

# In each plane. Passes go depth first, so that a leaf of this size stays in the first-level cache.
_LEAF_BYTES = 8 << 10


class _Passes(NamedTuple, Generic[T]):
    plane_bytes: T
    leaf_bytes: T
    levels: T
    table: T  # -> _Pass for each, and then for the inner pass


class _Pass(NamedTuple, Generic[T]):
    forward: T  # -> routine
    back: T  # -> routine
    run_bytes: T  # taken in one call: a block, or a leaf if that is longer
    block_bytes: T
    part_bytes: T
    twiddles: T  # -> an entry for each block along the pass's axis
    entries: T
    entry_bytes: T


def units(rank: int, lanes: int) -> tuple[int, ...]:
    """What a tile's lengths must be multiples of, for rows of whole vectors and whole inner-pass blocks."""
    if rank == 1:
        return (2 * INNER_VECTORS * lanes,)
    return (2 * INNER_VECTORS, lanes) if rank == 2 else (2, INNER_VECTORS, lanes)


def radices(length: int) -> list[int]:
    """Four is the most whose points and twiddles fit 16 registers. Odd ones go first, above the leaves."""
    for radix in (5, 3, 4, 2):
        if length % radix == 0:
            return [radix, *radices(length // radix)]
    return []


class Transform:
    def __init__(self, points: tuple[int, ...], real: str, is_complex: bool) -> None:
        self._real, self._memory = real, Memory()
        self._lanes = jit.host().vector_bytes // ITEMSIZE[real]
        self._lengths = points if is_complex else (points[0] // 2, *points[1:])
        self.gain = prod(self._lengths)  # of a trip there and back
        *passes, inner = self._passes(first_root=0 if is_complex else 1)
        # A leaf is a block of some pass, so that every later pass fits it, the inner pass included.
        leaves = [each.block_bytes for each in passes if each.block_bytes % inner.block_bytes == 0]
        leaf_bytes = next((size for size in leaves if size <= _LEAF_BYTES), leaves[-1])
        table = [each._replace(run_bytes=max(each.block_bytes, leaf_bytes)) for each in (*passes, inner)]
        hold = self._memory.hold
        self.address = hold(_Passes(self.gain * ITEMSIZE[real], leaf_bytes, len(passes), hold(table)))

    def to_spectra(self, stack: Array) -> None:
        self._run(stack, np.zeros(len(stack), np.int64))
        stack /= self.gain

    def correlate(self, stack: Array, spectra: Array, kernels: Array) -> None:
        self._run(stack, address(spectra) + kernels * spectra.strides[0])

    def _run(self, stack: Array, spectra: Array) -> None:
        jit.call(jit.routine(emit_transform), self.address, address(stack), address(spectra), len(stack))

    def _passes(self, first_root: int) -> Iterator[_Pass[int]]:
        """Each block has a root `c` on the unit circle. `roots` counts angles in `2 pi / circle`."""
        real, lanes, block_bytes = self._real, self._lanes, self.gain * ITEMSIZE[self._real]
        for axis, length in enumerate((*self._lengths[:-1], self._lengths[-1] // lanes)):
            roots, circle = np.array([0 if axis else first_root]), 4
            for radix in radices(length):
                twiddles = _twiddles(roots, circle, radix)
                forward, back = (jit.routine(emit_pass, real, radix, way) for way in (True, False))
                yield self._pass(forward, back, block_bytes, block_bytes // radix, twiddles)
                roots, circle = np.add.outer(roots, circle * np.arange(radix)).ravel(), circle * radix
                block_bytes //= radix
        yield self._inner_pass(np.tile(roots, lcm(len(roots), INNER_VECTORS) // len(roots)), circle)

    def _inner_pass(self, roots: Array, circle: int) -> _Pass[int]:
        """Follows each lane's root through the inner pass's shuffles."""
        lanes, groups, entries = self._lanes, len(roots) // INNER_VECTORS, []
        vector_bytes, roots = lanes * ITEMSIZE[self._real], roots.repeat(lanes)
        for radix, part in inner_splits(vector_bytes, self._real):
            cells = roots.reshape(-1, radix, lanes // (radix * part), radix, part)
            firsts = cells[:, :, :, 0, 0].swapaxes(1, 2).reshape(-1, lanes // part)
            twiddles = _twiddles(firsts.ravel(), circle, radix).astype(self._real).reshape(*firsts.shape, -1)
            entries.append(twiddles.swapaxes(1, 2).repeat(part, 2).reshape(groups, -1))
            roots = firsts.repeat(part, 1)[:, None] + circle * np.arange(radix)[:, None]
            circle *= radix
        routine = jit.routine(emit_inner_pass, self._real)
        return self._pass(routine, 0, INNER_VECTORS * vector_bytes, 0, np.hstack(entries))

    def _pass(self, forward: int, back: int, block_bytes: int, part_bytes: int, entries: Array) -> _Pass[int]:
        twiddles = self._memory.hold(entries, self._real)
        entry_bytes = entries[0].size * ITEMSIZE[self._real]
        return _Pass(forward, back, 0, block_bytes, part_bytes, twiddles, len(entries), entry_bytes)


# A long line's twiddles are as large as a tile, and take longer to make than to use.
_made: LRUCache[Transform] = LRUCache(16 << 20)


def transform(points: tuple[int, ...], real: str, is_complex: bool) -> Transform:
    key = points, real, is_complex, jit.host().vector_bytes
    size = prod(points) * ITEMSIZE[real]
    return _made[key] or _made.put(key, Transform(points, real, is_complex), size)


def _twiddles(roots: Array, circle: int, radix: int) -> Array:
    """For each root `c`, the parts of `c^(j / radix)` from j = 1 on. Small angles round least."""
    steps, quarter = np.outer(roots, np.arange(1, radix)), circle * radix // 4
    quarters, rest = np.divmod(steps + quarter // 2, quarter)
    angles = (rest - quarter // 2) / quarter * (np.pi / 2)
    return (np.exp(1j * angles) * np.array([1, 1j, -1, -1j])[quarters % 4]).view(np.float64)


def emit_transform(code: Code) -> None:
    """Correlates each tile of a stack with the spectrum that a table names; or makes it one, for null."""
    passes_address, stack, spectra, count = code.arguments(4)
    passes = passes_address.record(_Passes)
    for index in code.range(0, count):
        _transform(passes, stack + 2 * index * passes.plane_bytes, (spectra + index * WORD).load())
    code.finish()


def _transform(passes: _Passes[Value], tile: Value, spectrum: Value) -> None:
    """Leaf by leaf: a block is split before its first leaf, and joined after its last."""
    code = tile.code

    def run(routine: Value, each: _Pass[Value], start: Value, argument: Value) -> None:
        entry = each.twiddles + start // each.block_bytes % each.entries * each.entry_bytes
        table = each.twiddles, each.twiddles + each.entries * each.entry_bytes
        routine.call(tile + start, tile + start + each.run_bytes, passes.plane_bytes, argument, entry, *table)

    for leaf in code.range(0, passes.plane_bytes, passes.leaf_bytes):
        for index in code.range(0, passes.levels):
            each = passes.table.record(_Pass, index)
            with code.when(leaf % each.run_bytes == 0):
                run(each.forward, each, leaf, each.part_bytes)
        inner = passes.table.record(_Pass, passes.levels)
        run(inner.forward, inner, leaf, (spectrum == 0).select(0, spectrum + leaf))
        for back in code.range(0, (spectrum == 0).select(0, passes.levels)):
            each = passes.table.record(_Pass, passes.levels - 1 - back)
            with code.when((leaf + passes.leaf_bytes) % each.run_bytes == 0):
                run(each.back, each, leaf + passes.leaf_bytes - each.run_bytes, each.part_bytes)
