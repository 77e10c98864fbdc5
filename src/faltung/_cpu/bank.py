"""A bank of kernels over one signal, as a matrix product: windows by taps, times taps by kernels.

    panel     tap 0: k0 k1 k2 ... k15      a vector holds one tap of adjacent kernels
              tap 1: k0 k1 k2 ... k15

A block is six windows under one panel. Samples are read one at a time, where they lie, and broadcast. So a
long stride and a short row cost nothing, where `direct`, whose vectors run along the row, has to gather.
"""

from collections.abc import Iterator, Sequence
from functools import cache, reduce
from math import prod
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from faltung._core.axis import Axis, packed_steps, simplified
from faltung._core.cache import cached_property
from faltung._core.chain import Chain, Slab
from faltung._core.dtypes import ITEMSIZE
from faltung._core.method import Addresses, Bid, Context, Program
from faltung._core.problem import Problem, Values
from faltung._cpu import direct, jit, parallel
from faltung._cpu.builder import WORD, Code, Value, Variable
from faltung._cpu.compensated import CompensatedSum, end_run
from faltung._cpu.load_store import Memory, aligned, offsets
from faltung._cpu.sums import TAPS_PER_RUN

T = TypeVar("T")

# Twelve sums, two vectors of weights and a sample fit sixteen registers.
_BLOCK_WINDOWS, _PANEL_VECTORS = 6, 2
_WINDOWS_PER_TASK = 8 * _BLOCK_WINDOWS
_TAPS_PER_STRETCH = 2 * TAPS_PER_RUN
_LEAST_KERNELS = 4
_SLAB_BYTES = 8 << 20  # of sums that wait in the last-level cache for a second pass
_MOST_TAPS = 1 << 22  # so that Ctrl-C need not wait long for a task

# Nanoseconds on two cores, as in `cost`.
_CALL = 20_000.0
_BLOCK = 60.0
_TAP = 1.15


class _Params(NamedTuple, Generic[T]):
    """Steps and offsets count bytes."""

    tasks: T
    rows: T  # -> _Row for each
    windows: T  # in a row
    x_step: T  # from one of them to the next
    out_step: T
    kernels: T
    kernel_offsets: T  # -> in out, for each
    taps: T
    tap_offsets: T  # -> in x, for each
    panels: T  # -> the weights


class _Row(NamedTuple, Generic[T]):
    """Offsets of its first sample, its first result and its bank's first panel."""

    x: T
    out: T
    panels: T


def bids(problem: Problem) -> Iterator[Bid]:
    kernels = prod(axis.outputs for axis in problem.axes if axis.is_bank)
    if kernels < _LEAST_KERNELS or problem.taps > _MOST_TAPS or problem.prologue or problem.separable:
        return
    if problem.acc_dtype in ("float32", "float64"):
        yield _Product(problem).bid if problem.stores_sums else _with_a_second_pass(problem)


def _with_a_second_pass(problem: Problem) -> Bid:
    """For the steps after the sums. There are far fewer results than products, so it costs little."""
    dtype = problem.acc_dtype
    summing = tuple(axis.unpooled._replace(operand_steps=()) for axis in problem.axes)
    finishing = tuple(axis.pooling._replace(operand_steps=axis.operand_steps) for axis in problem.axes)
    chain = Chain(
        problem._replace(axes=summing, out_dtype=dtype, epilogue=None, pool_op="max"),
        problem._replace(axes=finishing, x_dtype=dtype, finite_weights=True),
        _SLAB_BYTES,
    )

    def pair(slab: Slab) -> tuple[Bid, Bid]:
        return _Product(slab.first).bid, direct.cached_bid(slab.second)

    by_slab, one = cache(lambda: list(map(pair, chain.slabs))), (np.ones(1, dtype),)
    first, second = pair(chain.typical)
    return first._replace(
        seconds=(first.seconds + second.seconds) * chain.slab_count,
        bind=lambda values: chain.bind(by_slab(), values, values._replace(weights=one)),
        passes=first.passes + second.passes,
    )


class _Product:
    def __init__(self, problem: Problem) -> None:
        self._dtype, self._taps, self._tables = problem.acc_dtype, problem.taps, Memory()
        self._bank = [axis for axis in problem.axes if axis.is_bank]
        self._axes = [axis for axis in problem.axes if not axis.is_bank]
        self._staging: Problem | None = None  # x with its boundary, in the sums' type
        if problem.x_dtype != problem.acc_dtype or any(axis.overhang for axis in self._axes):
            self._staging, self._axes = _staged(problem, self._axes)
        self._outer = [Axis(1, 1), *self._axes]
        uniform = [index for index, axis in enumerate(self._outer) if axis.is_uniform]
        along = max(uniform, key=lambda index: (min(self._outer[index].outputs, _WINDOWS_PER_TASK), index))
        self._row = self._outer.pop(along)

        self._panel_kernels = _PANEL_VECTORS * jit.host().vector_bytes // ITEMSIZE[self._dtype]
        self._kernels = prod(axis.outputs for axis in self._bank)
        self._panels = -(-self._kernels // self._panel_kernels)
        rows_of_panels = prod(axis.outputs for axis in self._outer) * self._panels
        self._tasks = rows_of_panels * -(-self._row.outputs // _WINDOWS_PER_TASK)
        block = _BLOCK + self._taps * _TAP
        self._seconds = (_CALL + rows_of_panels * -(-self._row.outputs // _BLOCK_WINDOWS) * block) * 1e-9
        self._seconds += direct.cached_bid(self._staging).seconds if self._staging else 0

    @property
    def bid(self) -> Bid:
        summary = f"a matrix product, {_BLOCK_WINDOWS} windows x {self._panel_kernels} kernels"
        return Bid(self._seconds, "direct", "bank", summary, self._bind, 1 + bool(self._staging))

    def _bind(self, values: Values) -> Program:
        (weights,), memory = values.weights, Memory()
        assert not isinstance(weights, int)
        params = memory.hold(self._params._replace(panels=memory.hold(self._packed(weights), self._dtype)))
        staging = self._staging
        stage = staging and direct.cached_bid(staging).bind(Values((np.ones(1, self._dtype),), values.cval))

        def run(arrays: Addresses, context: Context, _held: Memory = memory) -> None:
            x = arrays["x"]
            if staging and stage:
                x, _owner = context.scratch(staging.outputs * ITEMSIZE[self._dtype])
                stage({"x": arrays["x"], "out": x}, context)
            self._multiply(params, x, arrays["out"], context.workers)

        return run

    @cached_property
    def _multiply(self) -> parallel.Parallel:
        return parallel.Parallel(jit.routine(emit_product, self._dtype), self._tasks, self._seconds)

    @cached_property
    def _params(self) -> _Params[int]:
        """All but the panels."""
        size, outer, hold = ITEMSIZE[self._dtype], self._outer, self._tables.hold
        banks = packed_steps(axis.outputs if axis.kernel_step else 1 for axis in outer)
        bank_size = self._panels * self._taps * self._panel_kernels
        rows = _Row(
            offsets((a.outputs, a.stride * a.x_step) for a in outer)
            - sum(a.left * a.x_step for a in self._axes),
            offsets((a.outputs, a.out_step) for a in outer),
            offsets((a.outputs, a.kernel_step and n * bank_size) for a, n in zip(outer, banks, strict=True)),
        )
        return _Params(
            tasks=self._tasks,
            rows=hold(np.stack(rows, 1) * size),
            windows=self._row.outputs,
            x_step=self._row.stride * self._row.x_step * size,
            out_step=self._row.out_step * size,
            kernels=self._kernels,
            kernel_offsets=hold(offsets((a.outputs, a.out_step) for a in self._bank) * size),
            taps=self._taps,
            tap_offsets=hold(offsets((a.taps, a.dilation * a.x_step) for a in self._axes) * size),
            panels=0,
        )

    def _packed(self, weights: NDArray[Any]) -> NDArray[Any]:
        """By bank, panel, tap and kernel. The last panel of a bank is filled up with zeros."""
        axes = [*(axis for axis in self._outer if axis.kernel_step), *self._bank]
        shape, steps = [axis.outputs for axis in axes], [axis.kernel_step for axis in axes]
        kernels = np.lib.stride_tricks.as_strided(
            weights, (*shape, self._taps), [step * weights.itemsize for step in (*steps, 1)]
        ).reshape(-1, self._kernels, self._taps)
        if missing := -self._kernels % self._panel_kernels:
            kernels = np.pad(kernels, ((0, 0), (0, missing), (0, 0)))
        by_tap = kernels.reshape(-1, self._panel_kernels, self._taps).transpose(0, 2, 1)
        panels = aligned(by_tap.shape, self._dtype)
        panels[...] = by_tap
        return panels


def _staged(problem: Problem, axes: Sequence[Axis]) -> tuple[Problem, list[Axis]]:
    """The copy of all that the windows cover, and the windows over that copy."""
    spans = [axis.span(axis.outputs) for axis in axes]
    copying, inside = [], []
    for axis, span, step in zip(axes, spans, packed_steps(spans), strict=True):
        copying.append(
            Axis(axis.length, span, left=axis.left, boundary=axis.boundary, x_step=axis.x_step, out_step=step)
        )
        inside.append(axis._replace(length=span, left=0, x_step=step))
    return problem._replace(axes=simplified(copying), finite_weights=True), inside


def emit_product(code: Code, dtype: str) -> None:
    """A task is some of a row's windows under one panel. Adjacent tasks read the same samples."""
    params_address, x, out, worker = code.arguments(4)
    params = params_address.record(_Params)
    sums = _Sums(code, params, dtype)
    panels = (params.kernels + sums.kernels - 1) // sums.kernels
    tasks_per_panel = (params.windows + _WINDOWS_PER_TASK - 1) // _WINDOWS_PER_TASK
    for task in parallel.tasks(worker, params.tasks):
        panel, begin = task % panels, task // panels % tasks_per_panel * _WINDOWS_PER_TASK
        row = params.rows.record(_Row, task // panels // tasks_per_panel)
        weights = params.panels + row.panels + panel * params.taps * sums.tap_bytes
        end = (begin + _WINDOWS_PER_TASK).min(params.windows)
        sums.clear()
        # Every block takes a stretch of taps in turn, while the first-level cache holds their weights.
        for first_tap in code.range(0, params.taps, _TAPS_PER_STRETCH):
            for first in code.range(begin, end, _BLOCK_WINDOWS):
                sums.add(x + row.x, first, weights, first_tap)
        for first in code.range(begin, end, _BLOCK_WINDOWS):
            with code.when(sums.any_spoiled(first)):
                sums.repair(x + row.x, first, weights)
            sums.store(out + row.out, first, panel * sums.kernels)
    code.finish()


class _Sums:
    """A task's sums, on the stack, one block after another. Past the row's end, its last window repeats."""

    def __init__(self, code: Code, params: _Params[Value], dtype: str) -> None:
        self._code, self._params, self._dtype, self._lanes = code, params, dtype, code.lanes(dtype)
        self.kernels, self.tap_bytes = _PANEL_VECTORS * self._lanes, _PANEL_VECTORS * code.vector_bytes
        self._bytes = _WINDOWS_PER_TASK * self.tap_bytes  # of the totals, which their remainders follow
        self._memory = code.stack(2 * self._bytes)

    def _windows(self, first: Value) -> list[Value]:
        return [(first + each).min(self._params.windows - 1) for each in range(_BLOCK_WINDOWS)]

    def _block(self, first: Value) -> Value:
        return self._memory + first % _WINDOWS_PER_TASK * self.tap_bytes

    def _totals(self, first: Value) -> list[Value]:
        block, count = self._block(first), _BLOCK_WINDOWS * _PANEL_VECTORS
        return [block + index * self._code.vector_bytes for index in range(count)]

    def clear(self) -> None:
        for offset in self._code.range(0, 2 * self._bytes, self._code.vector_bytes):
            (self._memory + offset).store(self._code.constant(0, self._dtype, self._lanes))

    def add(self, x: Value, first: Value, weights: Value, first_tap: Value) -> None:
        code, params, dtype, lanes = self._code, self._params, self._dtype, self._lanes
        starts, totals = [x + window * params.x_step for window in self._windows(first)], self._totals(first)
        runs = [Variable((total + self._bytes).load(dtype, lanes)) for total in totals]
        for begin in code.range(first_tap, (first_tap + _TAPS_PER_STRETCH).min(params.taps), TAPS_PER_RUN):
            for tap in code.range(begin, (begin + TAPS_PER_RUN).min(params.taps)):
                offset, own = (params.tap_offsets + tap * WORD).load(), weights + tap * self.tap_bytes
                vectors = [(own + n * code.vector_bytes).load(dtype, lanes) for n in range(_PANEL_VECTORS)]
                for window, start in enumerate(starts):
                    sample = (start + offset).load(dtype)
                    for run, vector in zip(runs[window * _PANEL_VECTORS :], vectors, strict=False):
                        run.value = run.value.plus_product(sample, vector)
            for run, total in zip(runs, totals, strict=True):
                end_run(run, total)
        for run, total in zip(runs, totals, strict=True):
            (total + self._bytes).store(run.value)

    def any_spoiled(self, first: Value) -> Value:
        """Whether some sum of a block is not finite."""
        remainders = ((total + self._bytes).load(self._dtype, self._lanes) for total in self._totals(first))
        return (~reduce(Value.__add__, remainders).is_finite()).any()

    def repair(self, x: Value, first: Value, weights: Value) -> None:
        """Sums those again in float64, where a weight of zero ignores its sample."""
        code, params, dtype, lanes = self._code, self._params, self._dtype, self._lanes
        for index in code.range(0, _BLOCK_WINDOWS * _PANEL_VECTORS):
            place = self._block(first) + index * code.vector_bytes
            start = x + (first + index // _PANEL_VECTORS).min(params.windows - 1) * params.x_step
            own, sums = weights + index % _PANEL_VECTORS * code.vector_bytes, place.load(dtype, lanes)
            with code.when((~sums.is_finite()).any()):
                total = CompensatedSum(code.constant(0, "float64", lanes))
                for tap in code.range(0, params.taps):
                    sample = (start + (params.tap_offsets + tap * WORD).load()).load(dtype).to("float64")
                    vector = (own + tap * self.tap_bytes).load(dtype, lanes).to("float64")
                    total.add((vector != 0).select(vector * sample, 0))
                place.store(sums.is_finite().select(sums, total.value.to(dtype)))

    def store(self, out: Value, first: Value, first_kernel: Value) -> None:
        params, size = self._params, ITEMSIZE[self._dtype]
        targets = [out + window * params.out_step for window in self._windows(first)]
        for kernel in self._code.range(0, (params.kernels - first_kernel).min(self.kernels)):
            offset = (params.kernel_offsets + (first_kernel + kernel) * WORD).load()
            for window, target in enumerate(targets):
                (target + offset).store(
                    (self._block(first) + window * self.tap_bytes + kernel * size).load(self._dtype)
                )
