"""Shares tiles out among threads, a chunk at a time. A chunk is a fixed run of tiles, whoever takes it."""

import ctypes
import threading
from functools import cache
from math import prod

import numpy as np

from faltung._arrays.numpy import address, view
from faltung._core.cache import cached_property
from faltung._core.guard import LARGEST_SAMPLE, largest_exact_scale
from faltung._core.method import Addresses, Context
from faltung._core.problem import Values
from faltung._core.threads import run_on, worker_count, workers_worth
from faltung._cpu import jit, load_store
from faltung._cpu.fft.correlator import Correlator
from faltung._cpu.fft.fallback import DirectFallback, SumTiles, run_fallback
from faltung._cpu.fft.fast_path import FastPathParams, emit_fast_path
from faltung._cpu.fft.guard import Guard
from faltung._cpu.fft.integers import Limbs
from faltung._cpu.fft.layout import layout_of
from faltung._cpu.fft.recompute import Recompute, WindowSums
from faltung._cpu.fft.reductions import Array, aligned
from faltung._cpu.fft.tiling import Tiling
from faltung._cpu.fft.transform import emit_transform

# A chunk is long enough that Python's share of the time is small, and short enough to fit the cache.
# Small problems get smaller chunks, so that there are a few to share out.
_MOST_CHUNK_BYTES = 1 << 20
_LEAST_CHUNK_BYTES = 1 << 16
_CHUNKS_WANTED = 16
# The threads' buffers stay within a budget, unless the threads are few. So do the guard's copies of a chunk.
_BUDGET_BYTES = 32 << 20
_THREADS_BEYOND_BUDGET = 4
_THREADS_IN_THE_GUARD = 4


@cache
def _keep_freed_memory() -> None:
    """glibc hands freed memory back to the system, beyond twice the largest block it has seen freed.

    Faulting buffers in again for every chunk takes longer than transforming them. So show it a large block.
    """
    np.empty(16 << 20, np.uint8)


class OverlapSave:
    def __init__(self, tiling: Tiling, values: Values, weights: Array) -> None:
        _keep_freed_memory()
        self._tiling, self._weights, self._memory = tiling, weights, load_store.Memory()
        layout = self._layout = layout_of(tiling)
        self._loader, self._storer = (
            self._memory.hold(load_store.with_values(params, tiling.problem, values, self._memory))
            for params in (layout.loader, layout.storer)
        )
        self._correlator, self._direct = Correlator(tiling, weights), DirectFallback(tiling, layout, weights)
        self._most_suspects = int(self._direct.fallback_seconds / tiling.window_seconds)
        buffers, self._scratch_bytes = layout.buffers(self._most_suspects)
        self._params = self._memory.hold(self._bind(buffers)) if tiling.keeps_spectra else 0
        self._fast_path = jit.routine(emit_fast_path, layout.variant)
        self._guards: dict[bool, SumTiles] = {}

        tiles, tile_bytes = layout.loader.tiles, tiling.tile_bytes * layout.variant.channels
        chunk_bytes = min(max(tiles * tile_bytes // _CHUNKS_WANTED, _LEAST_CHUNK_BYTES), _MOST_CHUNK_BYTES)
        self._firsts = range(0, tiles, max(1, chunk_bytes // tile_bytes))
        affordable = max(_BUDGET_BYTES // self._scratch_bytes, _THREADS_BEYOND_BUDGET)
        self._most_workers = min(len(self._firsts), affordable, workers_worth(tiling.seconds))

    def run(self, arrays: Addresses, context: Context) -> None:
        """The guard allows noise beside an outlier, because the outlier's results dominate the L2 norm.

        Later pooling can hide those behind a NaN from any tile, so then all tiles are redone strictly.
        """
        problem, x, out = self._tiling.problem, arrays["x"], arrays["out"]
        if self._filter(x, out, context, strict=False) and problem.pooled_later and not problem.exact_integer:
            shape, steps = zip(*((axis.outputs, axis.out_step) for axis in problem.axes), strict=True)
            if not np.isfinite(view(out, np.dtype(problem.out_dtype), shape, steps)).all():
                self._filter(x, out, context, strict=True)

    def _filter(self, x: int, out: int, context: Context, strict: bool) -> bool:
        """Tells whether the fast path rejected any tile."""
        firsts, guarding = iter(self._firsts), threading.Semaphore(_THREADS_IN_THE_GUARD)
        any_rejected = ctypes.c_int64(not self._params)

        def step() -> bool:
            if (first := next(firsts, None)) is None:
                return False
            numbers = np.arange(first, min(first + self._firsts.step, self._firsts.stop))
            if self._params and not strict:
                numbers = self._rejected(numbers, x, out, any_rejected)
                if len(numbers) and self._direct.prepare(numbers):
                    numbers = self._rejected(numbers, x, out, any_rejected)
            if len(numbers):
                with guarding, np.errstate(all="ignore"):
                    run_fallback(
                        self._layout, self._loader, self._storer, self._sum_tiles(strict), numbers, x, out
                    )
            return True

        run_on(min(worker_count(context.workers), self._most_workers), step)
        return bool(any_rejected.value)

    def _rejected(self, numbers: Array, x: int, out: int, any_rejected: ctypes.c_int64) -> Array:
        scratch = aligned((self._scratch_bytes,), "uint8")
        listed = address(numbers), len(numbers), ctypes.addressof(any_rejected)
        return numbers[: jit.call(self._fast_path, self._params, address(scratch), x, out, *listed)]

    def _bind(self, buffers: dict[str, int]) -> FastPathParams[int]:
        tiling, layout, variant, hold = self._tiling, self._layout, self._layout.variant, self._memory.hold
        spectra = self._correlator.spectra(variant.precision)
        largest_sample = LARGEST_SAMPLE[variant.sample_dtype]
        if variant.exact_integer:
            gain = np.abs(self._weights.astype(np.float64)).reshape(len(self._weights), -1).sum(1).max()
            largest_sample = largest_exact_scale(variant.precision) / max(1, gain)
        with np.errstate(over="ignore"):
            units = np.ldexp(1.0, self._correlator.exponents)
        params = FastPathParams(
            loader=self._loader,
            storer=self._storer,
            dim_steps=hold(layout.dim_steps),
            writes_in_place=layout.writes_in_place,
            **buffers,
            sample_count=prod(layout.staged_shape),
            point_count=prod(tiling.points),
            sum_count=prod(layout.sums_shape),
            transform=jit.routine(emit_transform),
            passes=self._correlator.transform(variant.precision).address,
            spectra=address(spectra.planes),
            kernels=hold(np.stack([spectra.energies, units], 1), "float64"),
            largest_sample=hold(largest_sample, "float64"),
            direct_params=address(self._direct.params),
            driver=address(self._direct.driver),
        )
        if variant.exact_integer:
            return params
        windows = self._windows
        return params._replace(
            most_suspects=self._most_suspects,
            taps=tiling.problem.taps,
            window_sums=windows.routine(magnitudes=False),
            window_magnitudes=windows.routine(magnitudes=True),
            runs=address(windows.runs),
            run_count=len(windows.runs),
            weights=address(windows.weights),
        )

    @cached_property
    def _windows(self) -> WindowSums:
        return WindowSums(self._tiling, self._weights)

    def _sum_tiles(self, strict: bool) -> SumTiles:
        if strict not in self._guards:
            tiling, weights = self._tiling, self._weights
            if tiling.problem.exact_integer:
                return self._guards.setdefault(strict, Limbs(tiling, weights).sums)
            recompute = Recompute(tiling, weights, self._windows)
            self._guards.setdefault(strict, Guard(tiling, weights, self._correlator, recompute, strict).sums)
        return self._guards[strict]
