"""Shares tiles out among threads, a chunk at a time. A chunk is a fixed run of tiles, whoever takes it."""

import ctypes
import threading
from collections.abc import Callable
from functools import cache
from math import prod
from typing import NamedTuple

import numpy as np

from faltung._arrays.numpy import address
from faltung._core.cache import cached_property
from faltung._core.guard import LARGEST_SAMPLE, largest_exact_scale
from faltung._core.method import Addresses, Context
from faltung._core.problem import Values
from faltung._core.threads import run_on, worker_count, workers_worth
from faltung._cpu import jit, load_store
from faltung._cpu.fft import requests
from faltung._cpu.fft.fallback import DirectFallback
from faltung._cpu.fft.fast_path import emit_fast_path
from faltung._cpu.fft.guard import emit_guard
from faltung._cpu.fft.integers import Limbs
from faltung._cpu.fft.kernels import Kernels
from faltung._cpu.fft.layout import Layout, layout_of
from faltung._cpu.fft.part import Report
from faltung._cpu.fft.records import TABLES, FftParams
from faltung._cpu.fft.reductions import Array, aligned
from faltung._cpu.fft.tiling import Tiling
from faltung._cpu.fft.transform import emit_transform

# A chunk is long enough that Python's share of the time is small, and short enough to fit the cache.
# Small problems get smaller chunks, so that there are a few to share out.
_MOST_CHUNK_BYTES = 1 << 20
_LEAST_CHUNK_BYTES = 1 << 16
_CHUNKS_WANTED = 16
# The threads' buffers stay within a budget, unless the threads are few. So do the limbs of wide integers.
_BUDGET_BYTES = 32 << 20
_THREADS_BEYOND_BUDGET = 4
_THREADS_WITH_LIMBS = 4


@cache
def _keep_freed_memory() -> None:
    """glibc hands freed memory back to the system, beyond twice the largest block it has seen freed.

    Faulting buffers in again for every call takes longer than transforming them. So show it a large block.
    """
    np.empty(16 << 20, np.uint8)


class _Bound(NamedTuple):
    kernels: Kernels
    params: int
    memory: load_store.Memory


class _Buffers:
    """The addresses of a worker's memory. It has none for the guard until its data needs that."""

    def __init__(self, layout: Layout) -> None:
        self._layout, self._held = layout, [aligned((layout.buffers[1],), "uint8")]
        self.scratch, self.guard = address(self._held[0]), 0

    def add_guard(self) -> int:
        (_, mask_bytes, *offsets), size = self._layout.guard_buffers
        routine = jit.routine(emit_guard, self._layout.variant)
        self._held.append(memory := aligned((size,), "uint8"))
        fields = routine, mask_bytes, *np.add(offsets, address(memory))
        np.ndarray(len(fields), np.int64, memory)[:] = fields
        self.guard = address(memory)
        return self.guard


class OverlapSave:
    def __init__(self, tiling: Tiling, values: Values, weights: Array) -> None:
        _keep_freed_memory()
        self._tiling, self._weights, self._memory = tiling, weights, load_store.Memory()
        layout = self._layout = layout_of(tiling)
        self._loader, self._storer = (
            self._memory.hold(load_store.with_values(params, tiling.problem, values, self._memory))
            for params in (layout.loader, layout.storer)
        )
        self._direct = DirectFallback(tiling, layout, weights)
        self._limb_threads = threading.Semaphore(_THREADS_WITH_LIMBS)
        self._fast_path = jit.routine(emit_fast_path, layout.variant)
        self._kept = self._bind(weights, np.arange(len(weights))) if tiling.keeps_spectra else None

        tiles, tile_bytes = layout.loader.tiles, tiling.tile_bytes * layout.variant.channels
        chunk_bytes = min(max(tiles * tile_bytes // _CHUNKS_WANTED, _LEAST_CHUNK_BYTES), _MOST_CHUNK_BYTES)
        self._firsts = range(0, tiles, max(1, chunk_bytes // tile_bytes))
        affordable = max(_BUDGET_BYTES // layout.buffers[1], _THREADS_BEYOND_BUDGET)
        self._most_workers = min(len(self._firsts), affordable, workers_worth(tiling.seconds))

    def run(self, arrays: Addresses, context: Context) -> None:
        """Noise may pass beside an outlier, because the outlier's results dominate the L2 norm.

        Those may lie in another tile, so each enters in a ledger the norm that it has and the one that it
        needs. Where a line of tiles falls short, those in deficit are redone strictly. So are all, if a later
        pass may hide an outlier's results behind a NaN.
        """
        problem, layout = self._tiling.problem, self._layout
        report = (ctypes.c_int64 * len(Report._fields))()
        ledger = np.zeros((layout.loader.tiles, layout.variant.parts, 2))
        movers = [self._loader, self._storer]
        if load_store.has_masks(arrays):
            _held = [load_store.with_masks(params, problem, arrays) for params in movers]
            movers = list(map(address, _held))
        shared = *movers, arrays["x"], arrays["out"], ctypes.addressof(report), address(ledger)

        def may_hide() -> bool:
            return bool(problem.pooled_later and Report(*report).any_lost)

        self._filter(shared, context, None, may_hide)
        if may_hide():
            self._filter(shared, context, np.ones(len(ledger), bool))
        elif Report(*report).in_deficit and (short := layout.short_tiles(ledger)).any():
            self._filter(shared, context, short)

    def _filter(
        self,
        shared: tuple[int, ...],
        context: Context,
        strictly: Array | None,
        is_futile: Callable[[], bool] = bool,
    ) -> None:
        firsts, (loader, storer, x, out, *_) = iter(self._firsts), shared
        by_thread: dict[int, _Buffers] = {}

        def step() -> bool:
            if (first := next(firsts, None)) is None or is_futile():
                return False
            numbers = np.arange(first, min(first + self._firsts.step, self._firsts.stop))
            if strictly is not None and not len(numbers := numbers[strictly[numbers]]):
                return True
            bound, words = self._kept or self._bind_for(numbers), (*shared, strictly is not None)
            thread = threading.get_ident()
            buffers = by_thread.get(thread) or by_thread.setdefault(thread, _Buffers(self._layout))
            numbers = self._rejected(bound, buffers, numbers, words)
            if len(numbers) and self._direct.prepare(numbers):
                numbers = self._rejected(bound, buffers, numbers, words)
            if len(numbers) and not self._tiling.problem.exact_integer:
                raise MemoryError("there is no room for a tile's buffers")
            if len(numbers):
                with self._limb_threads:
                    self._limbs.run(loader, storer, numbers, x, out)
            return True

        run_on(min(worker_count(context.workers), self._most_workers), step)

    def _rejected(self, bound: _Bound, buffers: _Buffers, numbers: Array, words: tuple[int, ...]) -> Array:
        def answer(request: str) -> int:
            if request == "guard":
                return buffers.add_guard()
            return bound.kernels.table(request) if request in TABLES else 1

        listed = buffers.scratch, buffers.guard, address(numbers), len(numbers)
        return numbers[: requests.call(self._fast_path, answer, bound.params, *listed, *words)]

    def _bind_for(self, numbers: Array) -> _Bound:
        """Where the kernels are too many to keep their spectra."""
        used, slots = np.unique(self._layout.kernels(numbers)), np.empty(len(self._weights), np.int64)
        slots[used] = np.arange(len(used))
        return self._bind(self._weights[used], slots)

    def _bind(self, weights: Array, slots: Array) -> _Bound:
        tiling, layout, variant = self._tiling, self._layout, self._layout.variant
        memory = load_store.Memory()
        kernels, largest_sample = Kernels(tiling, weights), LARGEST_SAMPLE[variant.sample_dtype]
        if variant.exact_integer:
            gain = np.abs(weights.astype(np.float64)).reshape(len(weights), -1).sum(1).max()
            largest_sample = largest_exact_scale(variant.precision) / max(1, gain)
        round_price, wide_round_price = layout.round_prices
        params = FftParams(
            dim_steps=memory.hold(layout.dim_steps),
            writes_in_place=layout.writes_in_place,
            fade_exception=tiling.problem.fade_exception and not variant.omits_nan,
            loss_spreads=tiling.problem.pool > 1
            or (variant.parts > variant.channels * variant.planes and not variant.omits_nan),
            **layout.buffers[0],
            sample_count=prod(layout.staged_shape),
            point_count=prod(tiling.points),
            sum_count=prod(layout.sums_shape),
            transform=jit.routine(emit_transform),
            largest_sample=memory.hold(largest_sample, "float64"),
            direct_params=address(self._direct.params),
            driver=address(self._direct.driver),
            round_price=round_price,
            wide_round_price=wide_round_price,
            direct_price=self._direct.price,
            most_suspects=tiling.most_suspects,
            most_listed=round_price // len(kernels.runs),
            slots=memory.hold(slots),
            tables=address(kernels.tables),
            runs=address(kernels.runs),
            run_count=len(kernels.runs),
            weights=address(kernels.run_weights),
            heaviest_runs=address(kernels.heaviest_runs),
        )
        return _Bound(kernels, memory.hold(params), memory)

    @cached_property
    def _limbs(self) -> Limbs:
        return Limbs(self._tiling, self._layout, self._weights)
