"""A few results under a long kernel, as dot products: the vectors run along the taps.

Each row of the kernel is cut into segments, which stay in the first-level cache while every result takes its
share of them. A task adds a few segments to partial sums of its own, and a second problem adds those up.
"""

from collections.abc import Iterator
from functools import partial
from math import prod
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from faltung._arrays.numpy import address
from faltung._core.axis import Axis, packed_steps, simplified
from faltung._core.cache import cached_property
from faltung._core.dtypes import ITEMSIZE, is_complex, is_integer, real_of
from faltung._core.method import Addresses, Bid, Context, Program
from faltung._core.problem import Problem, Values
from faltung._cpu import cost, direct, jit, parallel
from faltung._cpu.builder import WORD, Code, Value
from faltung._cpu.elements import part_count, stored_dtype, widened
from faltung._cpu.load_store import Memory, offsets
from faltung._cpu.sums import TAPS_PER_RUN

T = TypeVar("T")

_VECTORS_AT_ONCE = 4
_LEAST_ROW_TAPS = 64
_MOST_RESULTS = 1024
_MOST_PARTIAL_SUMS = 1 << 20
_TASKS_WANTED = 64
_MOST_SEGMENTS_PER_TASK = 16  # which are added one after another, so the error grows with them

# Nanoseconds on two cores, as in `cost`.
_CALL = 10_000.0
_SEGMENT = 8.0
_VECTOR = 0.35
_INTEGER_VECTOR = 1.4


class _Params(NamedTuple, Generic[T]):
    """Offsets count bytes."""

    tasks: T
    segments_per_task: T
    segments: T
    segments_per_row: T
    row_taps: T
    rows: T  # -> the offset in x of each row of the kernel
    results: T
    windows: T  # -> the offset in x of each result's first sample
    kernels: T  # -> and in the weights, of its kernel
    weights: T


def bids(problem: Problem) -> Iterator[Bid]:
    row = problem.axes[-1]
    if row.taps < _LEAST_ROW_TAPS or problem.sums > _MOST_RESULTS or row.x_step != 1 or row.dilation != 1:
        return
    is_plain = not (problem.separable or problem.prologue or problem.epilogue or problem.pool > 1)
    is_inside = not any(axis.overhang for axis in problem.axes)
    is_mixed = len({is_complex(t) for t in (problem.x_dtype, problem.weight_dtype, problem.acc_dtype)}) > 1
    # The second problem is in float64, where truncation would not forgive an error of float32's.
    truncates = is_integer(problem.out_dtype) and problem.rounding == "wrap" and not problem.exact_integer
    if is_plain and is_inside and not is_mixed and not truncates:
        products = _DotProducts(problem)
        if products.tasks * problem.sums <= _MOST_PARTIAL_SUMS:
            yield Bid(
                products.seconds, "direct", "dot_products", "dot products along the taps", products.bind
            )


def _segment_taps(acc_dtype: str, vector_bytes: int) -> int:
    return TAPS_PER_RUN * _VECTORS_AT_ONCE * vector_bytes // ITEMSIZE[acc_dtype]


def _partial_dtype(acc_dtype: str) -> str:
    return {"float32": "float64", "complex64": "complex128"}.get(acc_dtype, acc_dtype)


class _DotProducts:
    def __init__(self, problem: Problem) -> None:
        self._problem, self._memory, row = problem, Memory(), problem.axes[-1]
        self._per_row = -(-row.taps // _segment_taps(problem.acc_dtype, jit.host().vector_bytes))
        self._segments = problem.taps // row.taps * self._per_row
        self._per_task = min(-(-self._segments // _TASKS_WANTED), _MOST_SEGMENTS_PER_TASK)
        self.tasks = -(-self._segments // self._per_task)

        weight_bytes = problem.taps * ITEMSIZE[problem.acc_dtype]
        vectors = weight_bytes / jit.host().vector_bytes * part_count(problem.acc_dtype)
        per_vector = _INTEGER_VECTOR if is_integer(problem.acc_dtype) else _VECTOR
        shared = problem.sums * (self._segments * _SEGMENT + vectors * per_vector)
        shared += cost.moving(problem.samples * ITEMSIZE[problem.x_dtype] + problem.kernels * weight_bytes)
        self.seconds = (_CALL + shared + min(shared, cost.WAKING)) * 1e-9

    def bind(self, values: Values) -> Program:
        (multiply, unbound, add_up), dtype = self._prepared, np.dtype(_partial_dtype(self._problem.acc_dtype))
        weights: Any = values.weights[0]
        params = np.array(unbound._replace(weights=address(weights)), np.int64)
        zeros = partial(np.zeros, self.tasks * self._problem.sums, dtype)

        def run(arrays: Addresses, context: Context, _held: object = (self, weights)) -> None:
            partial_sums = address(_owner := zeros())
            multiply(address(params), arrays["x"], partial_sums, context.workers)
            add_up({"x": partial_sums, "out": arrays["out"]}, context)

        return run

    @cached_property
    def _prepared(self) -> tuple[parallel.Parallel, _Params[int], Program]:
        problem, hold = self._problem, self._memory.hold
        axes, size = problem.axes, ITEMSIZE[problem.x_dtype]
        first = -sum(axis.left * axis.x_step for axis in axes)
        params = _Params(
            tasks=self.tasks,
            segments_per_task=self._per_task,
            segments=self._segments,
            segments_per_row=self._per_row,
            row_taps=axes[-1].taps,
            rows=hold(offsets((a.taps, a.dilation * a.x_step * size) for a in axes[:-1])),
            results=problem.sums,
            windows=hold(offsets((a.outputs, a.stride * a.x_step * size) for a in axes) + first * size),
            kernels=hold(offsets((a.outputs, a.kernel_step * ITEMSIZE[problem.acc_dtype]) for a in axes)),
            weights=0,
        )
        routine = jit.routine(emit_dot_products, problem.x_dtype, problem.acc_dtype)
        second = self._second_problem()
        add_up = direct.cached_bid(second).bind(Values((np.ones(self.tasks, second.weight_dtype),)))
        return parallel.Parallel(routine, self.tasks, self.seconds), params, add_up

    def _second_problem(self) -> Problem:
        problem, dtype = self._problem, _partial_dtype(self._problem.acc_dtype)
        shape = [axis.outputs for axis in problem.axes]
        axes = [Axis(self.tasks, 1, self.tasks, x_step=prod(shape), tap_step=1)]
        for axis, step in zip(problem.axes, packed_steps(shape), strict=True):
            axes.append(Axis(axis.outputs, axis.outputs, x_step=step, out_step=axis.out_step))
        return problem._replace(
            axes=simplified(axes), x_dtype=dtype, weight_dtype=real_of(dtype), acc_dtype=dtype
        )


def emit_dot_products(code: Code, x_dtype: str, acc_dtype: str) -> None:
    """Adds to the partial sums, which have a row of results for each task."""
    params_address, x, partial_sums, worker = code.arguments(4)
    params, most_taps = params_address.record(_Params), _segment_taps(acc_dtype, code.vector_bytes)
    lane_dtype, wide, parts = real_of(acc_dtype), real_of(_partial_dtype(acc_dtype)), part_count(acc_dtype)
    for task in parallel.tasks(worker, params.tasks):
        first = task * params.segments_per_task
        for segment in code.range(first, (first + params.segments_per_task).min(params.segments)):
            row, tap = segment // params.segments_per_row, segment % params.segments_per_row * most_taps
            samples = x + (params.rows + row * WORD).load() + tap * ITEMSIZE[x_dtype]
            weights = params.weights + (row * params.row_taps + tap) * ITEMSIZE[acc_dtype]
            for result in code.range(0, params.results):
                own = _Segment(
                    samples + (params.windows + result * WORD).load(),
                    weights + (params.kernels + result * WORD).load(),
                    (params.row_taps - tap).min(most_taps),
                    x_dtype,
                    lane_dtype,
                )
                total = code.variable(own.product(lane_dtype).to(wide))
                if not is_integer(acc_dtype):
                    with code.when((~total.value.is_finite()).any()):
                        total.value = own.product(wide, skips_zeros=True)
                place = partial_sums + (task * params.results + result) * (parts * ITEMSIZE[wide])
                place.store(place.load(wide, parts) + total.value)
    code.finish()


class _Segment(NamedTuple):
    samples: Value
    weights: Value
    taps: Value
    x_dtype: str
    lane_dtype: str

    def product(self, dtype: str, skips_zeros: bool = False) -> Value:
        """Summed in this type; as a vector of one lane, or of a real and an imaginary one."""
        code, parts, vector = self.taps.code, part_count(self.x_dtype), self.taps.code.lanes(self.lane_dtype)
        widths = sorted({_VECTORS_AT_ONCE * vector, vector, parts}, reverse=True)
        # Complex samples meet the weights as they are, and with their parts swapped.
        sums = {n: [code.variable(code.constant(0, dtype, n)) for _ in range(parts)] for n in widths}
        for start, lanes in code.vectors(self.taps * parts, widths):
            stored = stored_dtype(self.x_dtype)
            samples = (self.samples + start * ITEMSIZE[stored]).load(stored, lanes)
            samples = widened(samples, self.x_dtype, self.lane_dtype).to(dtype)
            weights = (
                (self.weights + start * ITEMSIZE[self.lane_dtype]).load(self.lane_dtype, lanes).to(dtype)
            )
            for swap, each in enumerate(sums[lanes]):
                factor = weights.shuffled(lane ^ swap for lane in range(lanes))
                used = (factor != 0).select(samples, 0) if skips_zeros else samples
                each.value = each.value.plus_product(used, factor)
        totals = [_folded([each[swap].value for each in sums.values()], parts) for swap in range(parts)]
        if parts == 1:
            return totals[0]
        straight, swapped = totals
        return code.vector([straight[0] - straight[1], swapped[0] + swapped[1]])


def _folded(vectors: list[Value], lanes: int) -> Value:
    """The sum of ever narrower vectors, with halves added until so many lanes are left."""
    total, *narrower = vectors
    while total.lanes > lanes:
        half = total.lanes // 2
        total = total.shuffled(range(half)) + total.shuffled(range(half, 2 * half))
        if narrower and narrower[0].lanes == half:
            total += narrower.pop(0)
    return total
