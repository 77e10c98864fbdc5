"""Shares tiles out among threads, a piece at a time. A piece is a fixed run of tiles, whoever takes it."""

import ctypes
import threading
from functools import cache
from math import prod

import numpy as np

from faltung._arrays.numpy import address, view
from faltung._core.guard import LARGEST_SAMPLE, largest_exact_scale
from faltung._core.method import Context
from faltung._core.once import once
from faltung._core.problem import Operands
from faltung._core.threads import run_on, worker_count, workers_worth
from faltung._cpu import ends, jit
from faltung._cpu.fft.bank import Bank
from faltung._cpu.fft.exact import Exact, Windows
from faltung._cpu.fft.guard import Guard
from faltung._cpu.fft.hard import Directly, Summer, settle
from faltung._cpu.fft.integers import Limbs
from faltung._cpu.fft.layout import layout_of
from faltung._cpu.fft.quick import Quick, emit_quick
from faltung._cpu.fft.scans import Array, aligned
from faltung._cpu.fft.tiling import Tiling
from faltung._cpu.fft.transform import emit_transform

# A piece is long enough that Python's share of the time is small, and its hard tiles fit the cache together.
# Small problems get smaller pieces, so that there are a few to share out.
_MOST_PIECE_BYTES = 1 << 20
_LEAST_PIECE_BYTES = 1 << 16
_PIECES_WANTED = 16
# The threads' buffers stay within a budget, unless the threads are few. So do the guard's copies of a piece.
_BUDGET_BYTES = 32 << 20
_THREADS_AT_ANY_PRICE = 4
_THREADS_IN_THE_GUARD = 4


@cache
def _keep_freed_memory() -> None:
    """glibc hands freed memory back to the system, beyond twice the largest block it has seen freed.

    Faulting buffers in again for every piece takes longer than transforming them. So show it a large block.
    """
    np.empty(16 << 20, np.uint8)


class Pieces:
    def __init__(self, tiling: Tiling, operands: Operands, weights: Array) -> None:
        _keep_freed_memory()
        self._tiling, self._weights, self._memory = tiling, weights, ends.Memory()
        layout = self._layout = layout_of(tiling)
        self._loader, self._storer = (
            self._memory.hold(ends.with_operands(job, tiling.problem, operands, self._memory))
            for job in (layout.loader, layout.storer)
        )
        self._bank, self._directly = Bank(tiling, weights), Directly(tiling, layout, weights)
        self._allowance = int(self._directly.seconds_for_a_hard_tile / tiling.window_seconds)
        buffers, self._scratch_bytes = layout.buffers(self._allowance)
        self._quick = self._memory.hold(self._bind(buffers)) if tiling.keeps_spectra else 0
        self._attempt = jit.routine(emit_quick, layout.kind)
        self._summers: dict[bool, Summer] = {}

        tiles, tile_bytes = layout.loader.tiles, tiling.tile_bytes * layout.kind.channels
        piece_bytes = min(max(tiles * tile_bytes // _PIECES_WANTED, _LEAST_PIECE_BYTES), _MOST_PIECE_BYTES)
        self._firsts = range(0, tiles, max(1, piece_bytes // tile_bytes))
        affordable = max(_BUDGET_BYTES // self._scratch_bytes, _THREADS_AT_ANY_PRICE)
        self._most_workers = min(len(self._firsts), affordable, workers_worth(tiling.seconds))

    def run(self, x: int, out: int, context: Context) -> None:
        """Noise may pass beside an outlier, whose results dominate the L2 norm; unless a NaN hides those."""
        problem = self._tiling.problem
        if self._filter(x, out, context, strict=False) and problem.pooled_later and not problem.whole:
            shape, steps = zip(*((axis.outputs, axis.out_step) for axis in problem.axes), strict=True)
            if not np.isfinite(view(out, np.dtype(problem.out_type), shape, steps)).all():
                self._filter(x, out, context, strict=True)

    def _filter(self, x: int, out: int, context: Context, strict: bool) -> bool:
        """Tells whether any tile was hard."""
        firsts, guarding = iter(self._firsts), threading.Semaphore(_THREADS_IN_THE_GUARD)
        any_hard = ctypes.c_int64(not self._quick)

        def step() -> bool:
            if (first := next(firsts, None)) is None:
                return False
            hard = np.arange(first, min(first + self._firsts.step, self._firsts.stop))
            if self._quick and not strict:
                hard = self._left_over(hard, x, out, any_hard)
                if len(hard) and self._directly.prepare(hard):
                    hard = self._left_over(hard, x, out, any_hard)
            if len(hard):
                with guarding, np.errstate(all="ignore"):
                    settle(self._layout, self._loader, self._storer, self._summer(strict), hard, x, out)
            return True

        run_on(min(worker_count(context.workers), self._most_workers), step)
        return bool(any_hard.value)

    def _left_over(self, numbers: Array, x: int, out: int, any_hard: ctypes.c_int64) -> Array:
        scratch = aligned((self._scratch_bytes,), "uint8")
        listed = address(numbers), len(numbers), ctypes.addressof(any_hard)
        return numbers[: jit.call(self._attempt, self._quick, address(scratch), x, out, *listed)]

    def _bind(self, buffers: dict[str, int]) -> Quick[int]:
        tiling, layout, kind, hold = self._tiling, self._layout, self._layout.kind, self._memory.hold
        spectra, loudest = self._bank.spectra(kind.precision), LARGEST_SAMPLE[kind.sample_type]
        if kind.is_whole:
            gain = np.abs(self._weights.astype(np.float64)).reshape(len(self._weights), -1).sum(1).max()
            loudest = largest_exact_scale(kind.precision) / max(1, gain)
        with np.errstate(over="ignore"):
            units = np.ldexp(1.0, self._bank.exponents)
        quick = Quick(
            loader=self._loader,
            storer=self._storer,
            extents=hold(layout.extents),
            writes_in_place=layout.writes_in_place,
            **buffers,
            sample_count=prod(layout.staged_shape),
            point_count=prod(tiling.points),
            sum_count=prod(layout.sums_shape),
            transform=jit.routine(emit_transform),
            passes=self._bank.transform(kind.precision).address,
            spectra=address(spectra.planes),
            kernels=hold(np.stack([spectra.energies, units], 1), "float64"),
            loudest=hold(loudest, "float64"),
            directs=address(self._directly.jobs),
            driver=address(self._directly.driver),
        )
        if kind.is_whole:
            return quick
        windows = self._windows
        return quick._replace(
            allowance=self._allowance,
            taps=tiling.problem.taps,
            window_sums=windows.routine(sizes=False),
            window_sizes=windows.routine(sizes=True),
            runs=address(windows.runs),
            run_count=len(windows.runs),
            weights=address(windows.weights),
        )

    @once
    def _windows(self) -> Windows:
        return Windows(self._tiling, self._weights)

    def _summer(self, strict: bool) -> Summer:
        if strict not in self._summers:
            tiling, weights = self._tiling, self._weights
            if tiling.problem.whole:
                return self._summers.setdefault(strict, Limbs(tiling, weights).sums)
            exact = Exact(tiling, weights, self._windows)
            self._summers.setdefault(strict, Guard(tiling, weights, self._bank, exact, strict).sums)
        return self._summers[strict]
