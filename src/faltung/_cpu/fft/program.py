"""Runs a call's tiles as jobs: each thread on tiles of its own, or all as a team on one after another.

The first job takes every tile. Where that is spared the guard's halo or the guard's tables, to save memory,
it leaves the tiles that need them to further jobs. Wide integers are left to `Limbs`.
"""

from collections.abc import Iterator

import numpy as np

from faltung._arrays.numpy import address
from faltung._core.cache import cached_property
from faltung._core.method import Addresses, Context
from faltung._core.problem import Values
from faltung._core.threads import run_on, worker_count
from faltung._cpu import jit, load_store
from faltung._cpu.fft import scratch
from faltung._cpu.fft.fast_path import STOPPED, emit_fast_path
from faltung._cpu.fft.integers import Limbs
from faltung._cpu.fft.kernels import Kernels
from faltung._cpu.fft.layout import Layout, layout_of
from faltung._cpu.fft.part import Report
from faltung._cpu.fft.records import Call
from faltung._cpu.fft.reductions import Array
from faltung._cpu.fft.requests import Requests
from faltung._cpu.fft.team import give_help
from faltung._cpu.fft.tiling import Tiling
from faltung._cpu.parallel import Parallel

# The threads' buffers stay within a budget, unless the threads are few.
_BUDGET_BYTES = 32 << 20
_THREADS_BEYOND_BUDGET = 4
# Threads take large tiles of their own only if all get as many, or at least this many.
_TILES_PER_THREAD = 4
# A task has the tiles that share a kernel, so that its spectrum is made once, while that leaves this many.
_LEAST_TASKS = 128
# Further jobs take so many bytes of spectra at a time, and limbs so many of tiles.
_BATCH_BYTES = 8 << 20
_LIMB_BYTES = 1 << 20


class OverlapSave:
    def __init__(self, tiling: Tiling, values: Values, weights: Array) -> None:
        scratch.keep_freed_memory()
        self._values, self._weights, self._layout = values, weights, layout_of(tiling)
        self._first = _Stage(
            self._layout, values, Kernels(self._layout, weights, np.arange(len(weights)), {})
        )
        self._has_run = False

    def run(self, arrays: Addresses, context: Context) -> None:
        """Noise may pass beside an outlier, because the outlier's results dominate the L2 norm.

        Those may lie in another tile, so each enters in a ledger the norm that it has and the one that it
        needs. Where a line of tiles falls short, those in deficit are redone strictly. So are all, if a later
        pass may hide an outlier's results behind a NaN.
        """
        layout, run = self._layout, _Run(self._layout, arrays, worker_count(context.workers))
        # The spectra of many kernels are cheaper to make on the way, for weights that are used once.
        if layout.tiling.problem.kernels == 1 or (self._has_run and layout.tiling.keeps_spectra):
            self._first.kernels.keep_spectra(run.workers)
        self._has_run = True
        numbers = np.arange(layout.loader.tiles) if self._first.kernels.has_spectra else layout.by_kernel
        self._filter(run, numbers, is_strict=False)
        report = Report(*run.report.tolist())
        if layout.tiling.problem.pooled_later and report.any_lost:
            self._filter(run, numbers, is_strict=True)
        elif report.in_deficit and len(short := layout.short_tiles(run.ledger)):
            self._filter(run, short, is_strict=True)

    def _filter(self, run: "_Run", numbers: Array, is_strict: bool) -> None:
        is_futile = is_strict and not self._first.is_final  # strict sums are the guard's
        if len(left := numbers if is_futile else run.job(self._first, numbers, is_strict)):
            for stage, batch in self._further(left):
                stage.kernels.keep_spectra(run.workers)
                run.job(stage, batch, is_strict)

    def _further(self, numbers: Array) -> Iterator[tuple["_Stage", Array]]:
        if self._first.kernels.has_spectra:
            yield self._with_halo, numbers
            return
        layout, kernels = layout_of(self._layout.tiling.with_halo), self._layout.kernels(numbers)
        used, at_once = np.unique(kernels), max(1, _BATCH_BYTES // layout.tiling.tile_bytes)
        for some in np.split(used, range(at_once, len(used), at_once)):
            slots = np.zeros(len(self._weights), np.int64)
            slots[some] = np.arange(len(some))
            stage = _Stage(layout, self._values, Kernels(layout, self._weights[some], slots, {}))
            yield stage, numbers[(kernels >= some[0]) & (kernels <= some[-1])]

    @cached_property
    def _with_halo(self) -> "_Stage":
        layout, first = layout_of(self._layout.tiling.with_halo), self._first.kernels
        return _Stage(layout, self._values, Kernels(layout, first.weights, first.slots, first.spectra))


class _Stage:
    """A layout, bound to the values."""

    def __init__(self, layout: Layout, values: Values, kernels: Kernels) -> None:
        self.layout, self.kernels, self._memory = layout, kernels, load_store.Memory()
        self._movers = [
            self._memory.hold(load_store.with_values(params, layout.tiling.problem, values, self._memory))
            for params in (layout.loader, layout.storer)
        ]
        self.routine = jit.routine(emit_fast_path, layout.variant)

    @property
    def is_final(self) -> bool:
        return self.kernels.has_spectra and self.layout.can_guard

    def movers(self, arrays: Addresses, memory: load_store.Memory) -> tuple[int, int]:
        """The loader and the storer, for one call."""
        problem = self.layout.tiling.problem
        loader, storer = (
            load_store.for_call(each, problem, arrays, memory) if len(arrays) > 2 or problem.merge else each
            for each in self._movers
        )
        return loader, storer

    @cached_property
    def limbs(self) -> Limbs:
        return Limbs(self.layout, self.kernels.weights)


class _Run:
    """One call."""

    def __init__(self, layout: Layout, arrays: Addresses, workers: int) -> None:
        self._arrays, self.workers = arrays, workers
        self.report = np.zeros(len(Report._fields), np.int64)
        self.ledger = np.empty((layout.loader.tiles, layout.variant.parts, 2))

    def job(self, stage: _Stage, numbers: Array, is_strict: bool) -> Array:
        """Gives the tiles that it leaves to further jobs."""
        layout, kernels, memory = stage.layout, stage.kernels, load_store.Memory()
        seconds = layout.tiling.seconds / layout.loader.tiles
        affordable = max(_BUDGET_BYTES // layout.params.scratch_bytes, _THREADS_BEYOND_BUDGET)
        is_even = len(numbers) % self.workers == 0 or len(numbers) >= _TILES_PER_THREAD * self.workers
        is_affordable = self.workers <= affordable and layout.params.scratch_bytes <= _BUDGET_BYTES
        is_team = layout.params.slices > 1 and not (is_even and is_affordable)
        is_final, marks = stage.is_final, numbers.copy()
        per_task = (
            1 if kernels.has_spectra else min(layout.tiles_per_kernel, len(numbers) // _LEAST_TASKS + 1)
        )
        blocks: list[Array] = []

        def answer(request: str, arguments: list[int]) -> int:
            if request == "help":
                return give_help(arguments, seconds, self.workers)
            if request == "memory":
                blocks.append(scratch.take(arguments[0]))
                return address(blocks[-1])
            if request == "direct sums":
                return kernels.direct_sums(arguments[0])
            return (
                1 if request == "leave to go on" else kernels.table(request, self.workers if is_team else 1)
            )

        with Requests(answer) as requests:
            tiles = address(marks), len(marks), per_task, is_strict, is_final
            shared = address(self.report), address(self.ledger), requests.of_caller, requests.of_helpers
            call = memory.hold(Call(kernels.params, *stage.movers(self._arrays, memory), *tiles, *shared))
            arguments = call, self._arrays["x"], self._arrays["out"]
            if is_team:
                status = jit.call(stage.routine, *arguments, 0)
            else:
                job = Parallel(stage.routine, -(-len(marks) // per_task), seconds * len(marks))
                status = job(*arguments, min(self.workers, affordable))
        scratch.give_back(blocks)
        left: Array = marks[marks >= 0]
        if status == STOPPED or (len(left) and is_final and not layout.variant.exact_integer):
            raise MemoryError("there is no room for a tile's buffers")
        if len(left) and is_final:
            self._by_limbs(stage, left)
            return left[:0]
        return left

    def _by_limbs(self, stage: _Stage, numbers: Array) -> None:
        layout, limbs, memory = stage.layout, stage.limbs, load_store.Memory()
        movers, at_once = stage.movers(self._arrays, memory), max(1, _LIMB_BYTES // layout.tiling.tile_bytes)
        firsts = iter(range(0, len(numbers), at_once))

        def step() -> bool:
            if (first := next(firsts, None)) is not None:
                some = numbers[first : first + at_once]
                slots = stage.kernels.slots[layout.kernels(some)]
                limbs.run(movers, some, slots, self._arrays["x"], self._arrays["out"])
            return first is not None

        run_on(min(self.workers, _THREADS_BEYOND_BUDGET, -(-len(numbers) // at_once)), step)
