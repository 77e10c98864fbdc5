"""The weight gradient, a box of sums at a time, as dot products of two flat buffers.

    samples   a b c d e | f g h i j | k l m n o      a box of x with its boundary, row after row
    g         p q r 0 0 | s t u 0 0 |                its gradients, in rows of the same length

A tap's gradient is the dot product of g with the samples from that tap's offset on. With a stride, each phase
of the samples has a buffer of its own. The boxes' partial sums are added in a fixed order, in float64.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce
from itertools import count, product
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from faltung._arrays.numpy import address
from faltung._core.axis import Axis, packed_steps
from faltung._core.dtypes import ITEMSIZE, is_complex, real_of
from faltung._core.method import Addresses, Bid, Context, Program
from faltung._core.problem import Problem, Values, WeightGradient
from faltung._core.runs import runs
from faltung._core.threads import run_on, worker_count
from faltung._cpu import jit
from faltung._cpu.builder import WORD, Code, Value, Variable
from faltung._cpu.views import numbers, view

_BOX_SAMPLES = 1 << 18
# Nanoseconds on two cores, as in `cost`.
_CALL, _SAMPLE_STAGED, _PRODUCT = 100_000.0, 1.2, 0.017
_TAPS_AT_ONCE = 4
_VECTORS_AT_ONCE = 2
_TERMS_PER_CHAIN = 64
# Each kernel's g goes on for this many zeros, so that the routine needs no loop for a last, partial vector.
_SLACK = 32


def emit_dots(code: Code, lane_dtype: str, careful: bool) -> None:
    """For each kernel and tap, adds a dot product of `length` elements to a float64 total.

    The `careful` routine multiplies in float64, and a gradient of zero ignores its sample.
    """
    samples, g, length, offsets, taps, kernels, kernel_bytes, totals = code.arguments(8)
    lanes, size = code.lanes(lane_dtype), code.vector_bytes
    acc_dtype = "float64" if careful else lane_dtype
    end, chain_bytes = length * ITEMSIZE[lane_dtype], _TERMS_PER_CHAIN * _VECTORS_AT_ONCE * size

    def add_chains(own_samples: Value, own_g: Value, start: Value, tap: Value, own_totals: Value) -> None:
        lines = [own_samples + (offsets + (tap + each) * WORD).load() for each in range(_TAPS_AT_ONCE)]
        sums = [
            [Variable(code.constant(0, acc_dtype, lanes)) for _ in range(_VECTORS_AT_ONCE)] for _ in lines
        ]
        for at in code.range(start, (start + chain_bytes).min(end), _VECTORS_AT_ONCE * size):
            for vector in range(_VECTORS_AT_ONCE):
                factor = (own_g + at + vector * size).load(lane_dtype, lanes).to(acc_dtype)
                for line, chains in zip(lines, sums, strict=True):
                    sample = (line + at + vector * size).load(lane_dtype, lanes).to(acc_dtype)
                    sample = (factor != 0).select(sample, 0) if careful else sample
                    chains[vector].value = chains[vector].value.plus_product(factor, sample)
        for each, chains in enumerate(sums):
            total = own_totals + (tap + each) * WORD
            total.store(total.load("float64") + _sum_of_lanes(chains).to("float64"))

    for kernel in code.range(0, kernels):
        for start in code.range(0, end, chain_bytes):
            for tap in code.range(0, taps, _TAPS_AT_ONCE):
                skip = kernel * kernel_bytes
                add_chains(samples + skip, g + skip, start, tap, totals + kernel * taps * WORD)
    code.finish()


def _sum_of_lanes(chains: Sequence[Variable]) -> Value:
    vector = reduce(Value.__add__, (chain.value for chain in chains))
    while (half := vector.lanes // 2) > 0:
        vector = vector.shuffled(range(half)) + vector.shuffled(range(half, 2 * half))
    return vector[0]


def bids(gradient: WeightGradient) -> Iterator[Bid]:
    problem = gradient.correlation
    seconds = _Boxes(problem).seconds
    yield Bid(seconds, "direct", "weight_gradient", "dot products, a box at a time", partial(_bind, problem))


def _bind(problem: Problem, values: Values) -> Program:
    boxes = _Boxes(problem)
    axes, kernel_axes = boxes.axes, boxes.axes[: boxes.kernel_rank]
    shape = [axis.outputs for axis in kernel_axes] + [axis.taps for axis in axes]
    steps = [axis.kernel_step for axis in kernel_axes] + [axis.tap_step for axis in axes]

    def run(arrays: Addresses, context: Context) -> None:
        x = view(arrays["x"], problem.x_dtype, [a.length for a in axes], [a.x_step for a in axes])
        g = view(arrays["g"], problem.out_dtype, [a.outputs for a in axes], [a.out_step for a in axes])
        corners, claims = list(boxes.corners()), count()
        partials: list[Any] = [None] * len(corners)

        def step() -> bool:
            if (number := next(claims)) < len(corners):
                with np.errstate(all="ignore"):
                    partials[number] = boxes.partial_sums(x, g, values.cval, corners[number])
            return number + 1 < len(corners)

        run_on(min(worker_count(context.workers), len(corners)), step)
        totals = np.zeros(shape, np.result_type(problem.acc_dtype, np.float64))
        with np.errstate(all="ignore"):
            for corner, partial_sum in zip(corners, partials, strict=True):
                place = totals[tuple(slice(at, at + n) for at, n in zip(corner, boxes.kernels, strict=False))]
                place += partial_sum[tuple(map(slice, place.shape))]
            view(arrays["out"], problem.acc_dtype, shape, steps)[...] = totals

    return run


class _Boxes:
    """Cuts a problem's sums into boxes of one shape. The axes along which the kernel changes come first."""

    def __init__(self, problem: Problem) -> None:
        self.axes = sorted(problem.axes, key=lambda axis: not axis.kernel_step)
        self.kernel_rank = sum(axis.kernel_step != 0 for axis in self.axes)
        if self.kernel_rank == len(self.axes):
            self.axes.append(Axis(1, 1))
        self._lane_type, self._is_complex = real_of(problem.acc_dtype), is_complex(problem.acc_dtype)
        self._sums = self._box_shape()
        self.kernels = self._sums[: self.kernel_rank]
        # In each phase, along each axis:
        self._positions = [n + _halo(axis) for axis, n in zip(self.axes, self._sums, strict=True)]
        self._positions[self.kernel_rank] += -(-_SLACK // prod(self._positions[self.kernel_rank + 1 :]))

        steps = packed_steps(self._positions)
        phase_steps = packed_steps([*(axis.stride for axis in self.axes), prod(self._positions)])
        shifts = (divmod(np.arange(axis.taps) * axis.dilation, axis.stride) for axis in self.axes)
        offsets = (
            shift * step + phase * phase_step
            for (shift, phase), step, phase_step in zip(shifts, steps, phase_steps, strict=False)
        )
        by_tap = reduce(np.add.outer, offsets) * ITEMSIZE[self._lane_type]
        self._taps = by_tap.shape
        self._offsets = np.pad(by_tap.ravel(), (0, -by_tap.size % _TAPS_AT_ONCE)).astype(np.int64)
        inner = zip(self._sums[self.kernel_rank :], steps[self.kernel_rank :], strict=True)
        self._length = 1 + sum((n - 1) * step for n, step in inner)

    def _box_shape(self) -> list[int]:
        """Halves the outermost side that is still long beside its halo, until the samples are few enough."""
        sums = [axis.outputs for axis in self.axes]

        def samples() -> int:
            return prod((n + _halo(axis)) * axis.stride for axis, n in zip(self.axes, sums, strict=True))

        for margin in (16, 2):
            for index in sorted(range(len(sums)), key=lambda index: -abs(self.axes[index].x_step)):
                while samples() > _BOX_SAMPLES and sums[index] > max(margin * _halo(self.axes[index]), 1):
                    sums[index] = -(-sums[index] // 2)
        return sums

    @property
    def seconds(self) -> float:
        """The zeros that pad g's rows are multiplied too."""
        staged = prod(n * axis.stride for axis, n in zip(self.axes, self._positions, strict=True))
        products = prod(self.kernels) * self._length * self._offsets.size
        boxes = prod(-(-axis.outputs // n) for axis, n in zip(self.axes, self._sums, strict=True))
        slowdown = ITEMSIZE[self._lane_type] // 4 * (4 if self._is_complex else 1)
        return (_CALL + max(boxes, 2) * slowdown * (staged * _SAMPLE_STAGED + products * _PRODUCT)) * 1e-9

    def corners(self) -> Iterator[tuple[int, ...]]:
        return product(*(range(0, axis.outputs, n) for axis, n in zip(self.axes, self._sums, strict=True)))

    def partial_sums(
        self, x: NDArray[Any], g: NDArray[Any], cval: complex, corner: Sequence[int]
    ) -> NDArray[Any]:
        """What one box adds, for each of its kernels and taps."""
        g = numbers(g[tuple(slice(at, at + n) for at, n in zip(corner, self._sums, strict=True))])
        if not self._is_complex:
            return self._dots(self._samples(x, cval, corner), self._gradients(g))
        x_real, x_imag = (self._samples(x, part(cval), corner, part) for part in (np.real, np.imag))
        g_real, g_imag = self._gradients(g.real), self._gradients(g.imag)
        sums = (self._dots(x_real, g_real) - self._dots(x_imag, g_imag)).astype(np.complex128)
        sums.imag = self._dots(x_imag, g_real) + self._dots(x_real, g_imag)
        return sums

    def _gradients(self, g: NDArray[Any]) -> NDArray[Any]:
        staged = np.zeros(self._positions, self._lane_type)
        staged[tuple(map(slice, g.shape))] = g
        return staged

    def _samples(
        self, x: NDArray[Any], cval: complex, corner: Sequence[int], part: Callable[[Any], Any] = np.real
    ) -> NDArray[Any]:
        shape = [n * axis.stride for axis, n in zip(self.axes, self._positions, strict=True)]
        staged = np.full(shape, cval, self._lane_type)
        begins = [at * axis.stride - axis.left for axis, at in zip(self.axes, corner, strict=True)]
        for copies in product(*map(_copies, self.axes, begins, shape)):
            places, sources, directions = zip(*copies, strict=True)
            staged[places] = part(numbers(x[sources][directions]))
        split = staged.reshape(
            [n for a, m in zip(self.axes, self._positions, strict=True) for n in (m, a.stride)]
        )
        return np.ascontiguousarray(split.transpose(*range(1, split.ndim, 2), *range(0, split.ndim, 2)))

    def _dots(self, samples: NDArray[Any], g: NDArray[Any]) -> NDArray[Any]:
        kernels = prod(self.kernels)
        for careful in (False, True):
            totals = np.zeros((kernels, self._offsets.size))
            jit.call(
                jit.routine(emit_dots, self._lane_type, careful),
                address(samples), address(g), self._length, address(self._offsets), self._offsets.size,
                kernels, g.nbytes // kernels, address(totals),
            )  # fmt: skip
            if np.isfinite(totals).all():
                break
        return totals[:, : prod(self._taps)].reshape(*self.kernels, *self._taps)


def _halo(axis: Axis) -> int:
    """Positions in each phase, beyond one for each sum."""
    return (axis.extent - 1) // axis.stride


def _copies(axis: Axis, begin: int, size: int) -> Iterator[tuple[slice, slice, slice]]:
    """For each run of `size` positions from `begin` on: its place, its samples, and their direction."""
    for run in runs(axis, begin, begin + size):
        samples = slice(run.lowest, run.lowest + (run.stop - run.start if run.step else 1))
        yield slice(run.start - begin, run.stop - begin), samples, slice(None, None, run.step or 1)
