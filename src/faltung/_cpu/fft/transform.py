"""Circular correlation of a tile in place: passes forward, the inner pass, and the same passes back.

Nothing is reordered, since a kernel's spectrum comes from the same passes. A tile of several axes takes each
axis's passes in turn over its flat index.

A real tile needs no unpacking either. Its first half is the real plane of a complex tile, and its second half
the imaginary one: with `t^n = i`, that is the real tile modulo `t^(2n) + 1`. So windows wrap around its first
axis with their sign changed, which overlap-save does not mind, as it keeps none that wrap onto samples.

A *circular* real tile must keep the sign. It is folded into *factors* of that kind, each half as long as the
last. What is left is transformed as complex, with zeros that follow the tile as its imaginary plane:

    | modulo t^4m + 1       | t^2m + 1  | t^m + 1 | t^m - 1 | zeros

A team takes the upper passes in *strips*, the same few columns of every block that those passes leave. Then
each of these blocks is one thread's, from its first pass to its last.
"""

from collections.abc import Iterator
from math import lcm, prod
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from faltung._core.cache import LRUCache
from faltung._core.dtypes import ITEMSIZE
from faltung._cpu import jit
from faltung._cpu.builder import WORD, Code, Operand, Value
from faltung._cpu.fft.butterflies import INNER_VECTORS, emit_fold, emit_inner_pass, emit_pass, inner_splits
from faltung._cpu.fft.reductions import Array
from faltung._cpu.fft.team import Slice, Team
from faltung._cpu.load_store import Memory

T = TypeVar("T")

# In each plane. Passes go depth first, so that a leaf of this size stays in the first-level cache.
_LEAF_BYTES = 8 << 10
# Of each block: whole pages for the prefetcher, but few enough that a strip stays in the cache.
_PAGE_BYTES = 4 << 10
_STRIP_BYTES = 16 << 10
_MOST_FOLDS = 3


class Shape(NamedTuple):
    """What a transform is made for."""

    points: tuple[int, ...]
    real: str
    is_complex: bool
    is_circular: bool  # along its first axis, as it always is along the others
    slices: int

    @property
    def folds(self) -> int:
        if self.is_complex or not self.is_circular:
            return 0
        unit = units(len(self.points), jit.host().vector_bytes // ITEMSIZE[self.real])[0]
        return sum(self.points[0] % (unit << fold) == 0 for fold in range(1, _MOST_FOLDS + 1))

    @property
    def values(self) -> int:
        """In a buffer that it works on."""
        points = prod(self.points)
        return points + (points >> self.folds if self.is_complex or self.is_circular else 0)

    @property
    def gain(self) -> int:
        """Of a trip there and back."""
        return prod(self.points) // (1 if self.is_complex or (self.is_circular and not self.folds) else 2)


class _Plan(NamedTuple, Generic[T]):
    routine: T  # -> `emit_transform`
    slices: T
    factors: T  # -> _Passes for each
    folds: T  # one fewer than the factors
    fold: T  # -> routine
    unfold: T
    zero_bytes: T  # that follow the tile


class _Passes(NamedTuple, Generic[T]):
    offset: T  # in the tile
    plane_bytes: T
    leaf_bytes: T
    upper_levels: T  # that go by strips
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
    for radix in (7, 5, 3, 4, 2):
        if length % radix == 0:
            return [radix, *radices(length // radix)]
    return []


class Transform:
    def __init__(self, shape: Shape) -> None:
        self._real, self._memory, self._slices = shape.real, Memory(), shape.slices
        self._lanes = jit.host().vector_bytes // ITEMSIZE[shape.real]
        (first, *others), folds, size = shape.points, shape.folds, prod(shape.points) * ITEMSIZE[shape.real]
        factors = [self._factor(size - (size >> n), (first >> n + 2, *others), 1) for n in range(folds)]
        if shape.is_complex or shape.is_circular:
            factors.append(self._factor(size - (size >> folds), (first >> folds, *others), 0))
        else:
            factors.append(self._factor(0, (first // 2, *others), 1))
        fold, unfold = (folds and jit.routine(emit_fold, shape.real, way) for way in (True, False))
        zero_bytes = 0 if shape.is_complex else shape.values * ITEMSIZE[shape.real] - size
        routine, hold = jit.routine(emit_transform, self._slices > 1 or zero_bytes > 0), self._memory.hold
        self.address = hold(_Plan(routine, self._slices, hold(factors), folds, fold, unfold, zero_bytes))
        self.table_bytes = sum(each.nbytes for each in self._memory)

    def run(self, tile: int, spectrum: int) -> None:
        """On this thread alone."""
        jit.call(_Plan(*self._memory[-1].tolist()).routine, self.address, 0, tile, spectrum)

    def _factor(self, offset: int, lengths: tuple[int, ...], first_root: int) -> _Passes[int]:
        plane_bytes = prod(lengths) * ITEMSIZE[self._real]
        *passes, inner = self._passes(lengths, first_root)
        # A leaf is a block of some pass, so that every later pass fits it, the inner pass included.
        leaves = [each.block_bytes for each in passes if each.block_bytes % inner.block_bytes == 0]
        leaf_bytes = next((size for size in leaves if size <= _LEAF_BYTES), leaves[-1])
        upper = sum(size > leaf_bytes and plane_bytes // size < self._slices // 2 for size in leaves)
        table = [each._replace(run_bytes=max(each.block_bytes, leaf_bytes)) for each in (*passes, inner)]
        return _Passes(offset, plane_bytes, leaf_bytes, upper, len(passes), self._memory.hold(table))

    def _passes(self, lengths: tuple[int, ...], first_root: int) -> Iterator[_Pass[int]]:
        """Each block has a root `c` on the unit circle. `roots` counts angles in `2 pi / circle`."""
        real, lanes, block_bytes = self._real, self._lanes, prod(lengths) * ITEMSIZE[self._real]
        for axis, length in enumerate((*lengths[:-1], lengths[-1] // lanes)):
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


def transform(shape: Shape) -> Transform:
    key = shape, jit.host().vector_bytes
    return _made[key] or _made.put(key, made := Transform(shape), made.table_bytes)


def _twiddles(roots: Array, circle: int, radix: int) -> Array:
    """For each root `c`, the parts of `c^(j / radix)` from j = 1 on. Small angles round least."""
    steps, quarter = np.outer(roots, np.arange(1, radix)), circle * radix // 4
    quarters, rest = np.divmod(steps + quarter // 2, quarter)
    angles = (rest - quarter // 2) / quarter * (np.pi / 2)
    return (np.exp(1j * angles) * np.array([1, 1j, -1, -1j])[quarters % 4]).view(np.float64)


def correlate(plan: Value, callback: Value, tile: Value, spectrum: Value | int) -> None:
    """With this spectrum; or, for null, makes the tile one. `callback` is a `Team`'s."""
    plan.record(_Plan).routine.call(plan, callback, tile, spectrum)


def emit_transform(code: Code, is_general: bool) -> None:
    """Most tiles have one factor and one slice, and need not wait for the rest to compile."""
    address, callback, tile, spectrum = code.arguments(4)
    plan, goes_back = address.record(_Plan), spectrum != 0
    if not is_general:
        _blocks(Slice(code.constant(0), code.constant(1)), plan.factors, tile, spectrum)
        return code.finish()
    team = Team(callback, plan.slices)
    with code.when(plan.zero_bytes != 0):
        team.share("folds", _folds, address, tile)
    for number in code.range(0, plan.folds + 1):
        passes = plan.factors + number * (len(_Passes._fields) * WORD)
        offset, has_strips = passes.record(_Passes).offset, passes.record(_Passes).upper_levels != 0
        with code.when(has_strips):
            team.share("split strips", _split_strips, passes, tile + offset)
        team.share("blocks", _blocks, passes, tile + offset, goes_back.select(spectrum + offset, 0))
        with code.when(has_strips & goes_back):
            team.share("join strips", _join_strips, passes, tile + offset)
    with code.when((plan.folds != 0) & goes_back):
        team.share("unfolds", _unfolds, address, tile)
    return code.finish()


def _strips(share: Slice, block_bytes: Value) -> Iterator[tuple[Value, Value]]:
    """The offset of each in a block, and its width."""
    begin, end = share.of(0, block_bytes, _PAGE_BYTES)
    for offset in block_bytes.code.range(begin, end, _STRIP_BYTES):
        yield offset, (end - offset).min(_STRIP_BYTES)


def _folds(share: Slice, address: Value, tile: Value) -> None:
    plan = address.record(_Plan)
    for offset, width in _strips(share, plan.zero_bytes):
        for number in tile.code.range(0, plan.folds):
            _fold(plan.fold, plan, number, tile + offset, width)
        (tile + (plan.zero_bytes << plan.folds) + offset).fill(0, width)


def _unfolds(share: Slice, address: Value, tile: Value) -> None:
    plan = address.record(_Plan)
    for offset, width in _strips(share, plan.zero_bytes):
        for back in tile.code.range(0, plan.folds):
            _fold(plan.unfold, plan, plan.folds - 1 - back, tile + offset, width)


def _fold(routine: Value, plan: _Plan[Value], number: Value, strip: Value, width: Value) -> None:
    """The complex factor has twice the gain of the real one that is as long."""
    factor = plan.factors.record(_Passes, number)
    first, half_bytes = strip + factor.offset, 2 * factor.plane_bytes
    for start in strip.code.range(first, first + half_bytes, plan.zero_bytes):
        routine.call(start, half_bytes, width, (number == plan.folds - 1).select(2, 1))


def _split_strips(share: Slice, address: Value, tile: Value) -> None:
    """A strip that is all padding is its own transform."""
    code, passes = tile.code, address.record(_Passes)
    block_bytes = passes.table.record(_Pass, passes.upper_levels).block_bytes
    for offset, width in _strips(share, block_bytes):
        block, found = code.variable(0), code.variable(code.constant(0, "int64", code.lanes("int64")))
        with code.loop(lambda: (block.value < 2 * passes.plane_bytes) & ~(found.value != 0).any()):  # noqa: B023
            for at in code.range(offset, offset + width, code.vector_bytes):
                found.value |= (tile + block.value + at).load("int64", found.value.lanes)
            block.value += block_bytes
        for level in code.range(0, (found.value != 0).any().select(passes.upper_levels, 0)):
            each = passes.table.record(_Pass, level)
            _strip_pass(each.forward, each, passes, tile + offset, block_bytes, width)


def _join_strips(share: Slice, address: Value, tile: Value) -> None:
    passes = address.record(_Passes)
    block_bytes = passes.table.record(_Pass, passes.upper_levels).block_bytes
    for offset, width in _strips(share, block_bytes):
        for back in tile.code.range(0, passes.upper_levels):
            each = passes.table.record(_Pass, passes.upper_levels - 1 - back)
            _strip_pass(each.back, each, passes, tile + offset, block_bytes, width)


def _strip_pass(
    routine: Value, each: _Pass[Value], passes: _Passes[Value], strip: Value, step: Value, width: Value
) -> None:
    table = each.twiddles, each.twiddles, each.twiddles + each.entries * each.entry_bytes
    for start in strip.code.range(strip, strip + each.part_bytes, step):
        routine.call(start, strip + passes.plane_bytes, passes.plane_bytes, each.part_bytes, *table, width)


def _blocks(share: Slice, address: Value, tile: Value, spectrum: Value) -> None:
    """Leaf by leaf: a block is split before its first leaf, and joined after its last."""
    code, passes = tile.code, address.record(_Passes)
    block_bytes = passes.table.record(_Pass, passes.upper_levels).block_bytes
    for leaf in code.range(*share.of(0, passes.plane_bytes, block_bytes), passes.leaf_bytes):
        for index in code.range(passes.upper_levels, passes.levels):
            each = passes.table.record(_Pass, index)
            with code.when(leaf % each.run_bytes == 0):
                _run(each.forward, each, passes, tile, leaf, each.part_bytes)
        inner = passes.table.record(_Pass, passes.levels)
        _run(inner.forward, inner, passes, tile, leaf, (spectrum == 0).select(0, spectrum + leaf))
        _join(passes, tile, leaf, (spectrum == 0).select(0, passes.levels - passes.upper_levels))


def emit_inverse(code: Code) -> None:
    """From a spectrum back to its tile, for a plan of one factor and one slice.

    `joins` is the inner pass that has only those.
    """
    address, joins, tile = code.arguments(3)
    passes = address.record(_Plan).factors.record(_Passes)
    for leaf in code.range(0, passes.plane_bytes, passes.leaf_bytes):
        _run(joins, passes.table.record(_Pass, passes.levels), passes, tile, leaf, 0)
        _join(passes, tile, leaf, passes.levels)
    code.finish()


def _join(passes: _Passes[Value], tile: Value, leaf: Value, levels: Value) -> None:
    """The blocks that end with this leaf, on so many of the lowest levels."""
    for back in tile.code.range(0, levels):
        each = passes.table.record(_Pass, passes.levels - 1 - back)
        with tile.code.when((leaf + passes.leaf_bytes) % each.run_bytes == 0):
            _run(each.back, each, passes, tile, leaf + passes.leaf_bytes - each.run_bytes, each.part_bytes)


def _run(
    routine: Value, each: _Pass[Value], passes: _Passes[Value], tile: Value, start: Value, argument: Operand
) -> None:
    entry = each.twiddles + start // each.block_bytes % each.entries * each.entry_bytes
    table = entry, each.twiddles, each.twiddles + each.entries * each.entry_bytes
    first = tile + start
    routine.call(first, first + each.run_bytes, passes.plane_bytes, argument, *table, each.part_bytes)
