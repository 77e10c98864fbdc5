"""The host's half of `cuda/problem.cuh`: the constants that all kernels share, and their arguments."""

from collections.abc import Sequence
from functools import lru_cache
from math import prod
from threading import Lock
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from faltung._core import dtypes
from faltung._core.axis import BOUNDARIES, Axis
from faltung._core.cache import cached_property
from faltung._core.expression import Expression, uses
from faltung._core.method import Addresses, Context, Program
from faltung._core.problem import Buffer, Problem, Values
from faltung._gpu.card import Card, Constant
from faltung._gpu.driver import Queue
from faltung._gpu.movable import MovableWeights
from faltung._gpu.source import Config, Function, from_words

# 32-bit indices serve while this leaves room for tiles that overhang an edge, and for a reflection's period.
_NARROW_INDICES = 2**31 - 1
_OVERHANG = 1 << 16


@lru_cache(maxsize=8)
def index_dtype(problem: Problem) -> str:
    axes = problem.axes
    longest = max(
        2 * a.length + abs(a.left) + a.extent + a.samples_among((a.sums + _OVERHANG) * a.stride) for a in axes
    )
    spans = (
        sum(a.length * abs(a.x_step) for a in axes),
        sum(a.outputs * abs(a.out_step) for a in axes),
        sum(a.taps * abs(a.tap_step) + a.outputs * abs(a.kernel_step) for a in axes),
    )
    strides = (a.up + 4 * a.stride for a in axes)  # the distances within a few adjacent windows
    return "int32" if max(longest, problem.sums, *spans, *strides) <= _NARROW_INDICES // 2 else "int64"


def _operand_dtype(problem: Problem) -> str:
    return next(iter(problem.operands.values()), "float32")


def _function(problem: Problem, value: str, body: Expression | None) -> Function:
    """Of that value, and of the bits of the problem's inputs."""
    dtype = body.inputs.get(value) if body else None
    inputs = from_words("inputs", {each.name: each.dtype for each in problem.inputs})
    own = value, f"convert<{dtype}>({value})" if dtype else value
    return Function(f"T {value}, const U* inputs", (own, *inputs), (body or Expression(value, ""),))


@lru_cache(maxsize=8)
def problem_config(problem: Problem) -> Config:
    return {
        "Input": problem.x_dtype,
        "StoredWeight": problem.weight_dtype,
        "Accumulator": problem.acc_dtype,
        "Output": problem.out_dtype,
        "Index": index_dtype(problem),
        "rank": len(problem.axes),
        "filtered_axes": sum(1 << index for index, axis in enumerate(problem.axes) if axis.taps > 1),
        "separable": problem.separable,
        "exact_integer": problem.exact_integer,
        "mask_nan": problem.mask_nan,
        "has_prologue": problem.prologue is not None,
        "prologue": _function(problem, "x", problem.prologue),
        "epilogue": Function(
            "T sum, const U* operands",
            (("sum", "sum"), *((name, f"operands[{index}]") for index, name in enumerate(problem.operands))),
            (problem.epilogue or Expression("sum", problem.acc_dtype),),
        ),
        "has_merge": problem.merge is not None,
        "merge": _function(problem, "result", problem.merge),
        "input_count": len(problem.inputs),
        "input_bytes": tuple(
            [dtypes.ITEMSIZE[each.dtype] * (each.kind != "number") for each in problem.inputs]
        ),
        "input_is_array": tuple([int(each.kind == "array") for each in problem.inputs]),
        "operand_count": len(problem.operands),
        "OperandValue": _operand_dtype(problem),
        "Result": problem.epilogue_dtype,
        "integer_results": problem.exact_integer and not uses(problem.epilogue, "multiply_add"),
        "pool_size": problem.pool,
        "pool_mean": problem.pool_op == "mean",
        "wraps": problem.rounding == "wrap",
    }


def struct(*members: NDArray[Any], alignment: int = 16) -> NDArray[Any]:
    """The members laid out as C would, as a kernel argument."""
    raw = b""
    for member in members:
        raw += bytes(-len(raw) % min(member.itemsize, 16)) + member.tobytes()
    raw += bytes(-len(raw) % alignment)
    return np.frombuffer(raw, f"V{len(raw)}")


def _is_safe(problem: Problem, values: Values, skips_zeros: bool) -> bool:
    """Whether a sum that is not finite is rightly so, and needs no repair."""
    if problem.device_weights or problem.is_extremum:
        return problem.is_extremum
    sizes = [np.abs(weights) for weights in values.weights]
    gains = [float(size.sum(dtype=np.float64)) for size in sizes]
    if (
        dtypes.is_integer(problem.x_dtype)
        and abs(values.cval) < 2**64
        and all(gain < 2**20 for gain in gains)
    ):
        return True  # no such sum can arise
    return (skips_zeros or all(size.all() for size in sizes)) and all(gain <= 1 + 2**-20 for gain in gains)


def _axis_fields(a: Axis) -> tuple[int, ...]:
    """Of the kernels' `Axis`."""
    window = a.taps, a.left, a.stride, a.dilation, BOUNDARIES.index(a.boundary), a.pool
    return a.length, a.outputs, *window, a.x_step, a.out_step, a.tap_step, a.kernel_step


class Arguments:
    """Packs one problem's values. It owns the uploads that they point to, so a program must keep it."""

    def __init__(self, problem: Problem, values: Values, card: Card, skips_zeros: bool = False) -> None:
        self._values, self._card = values, card
        self._uploads: list[Constant] = []
        index = index_dtype(problem)
        axes = np.array([_axis_fields(axis) for axis in problem.axes], index)
        cval = np.array([values.cval]).astype(problem.acc_dtype)
        self.weights_are_safe = _is_safe(problem, values, skips_zeros)
        members = [cval, np.array([self.weights_are_safe], np.int32), axes]
        # C has no empty arrays, so a problem without operands has one that is not read.
        for name, dtype in problem.operands.items() or [("", _operand_dtype(problem))]:
            buffer, steps = values.operands.get(name, 0), [axis.operand_step(name) for axis in problem.axes]
            is_scalar = not isinstance(buffer, int) and not any(steps)
            scalar = np.array(buffer[:1] if is_scalar else [0], dtype)  # type: ignore[index]
            array = np.array([0 if is_scalar else self.address(buffer)], np.uint64)
            members.append(struct(scalar, array, np.array(steps, index)))
        self._names = ["out", *(each.name for each in problem.inputs)] * problem.is_fused
        words = struct(np.zeros(1 + len(problem.inputs), np.uint64))
        self.problem = struct(*members, words).copy()
        self._words = self.problem.view(np.uint64)[-words.nbytes // 8 :][: len(self._names)]
        self._arrays = 3 if problem.separable else 1

    def address(self, buffer: Buffer) -> int:
        if isinstance(buffer, int):
            return buffer
        self._uploads.append(self._card.upload(buffer))
        return self._uploads[-1].address

    @cached_property
    def weights(self) -> NDArray[Any]:
        """`Weights`: where they lie in global memory."""
        if isinstance(self._values.weights, MovableWeights):
            return self._values.weights.addresses[: self._arrays]
        addresses = [self.address(buffer) for buffer in self._values.weights]
        return struct(np.array(addresses + [0] * (self._arrays - len(addresses)), np.uint64), alignment=8)

    def program(self, queue: Queue, second: str = "out") -> Program:
        """The program that is one launch, whose open arguments are x and one more array."""

        def run(arrays: Addresses, context: Context, _owner: Arguments = self) -> None:
            queue(context.stream, arrays["x"], arrays[second])

        def run_fused(arrays: Addresses, context: Context, lock: Lock = Lock()) -> None:  # noqa: B008
            with lock:
                self.fill(self.words(arrays))
                run(arrays, context)

        return run_fused if self._names else run

    def words(self, arrays: Addresses) -> list[int]:
        """What a call gives a fused problem."""
        return [arrays[name] for name in self._names]

    def fill(self, words: list[int]) -> None:
        self._words[:] = words


class Tiling(NamedTuple):
    """Tiles that start every `advances` sums along each axis, `counts` of them."""

    advances: tuple[int, ...]
    counts: tuple[int, ...]
    order: tuple[int, ...]  # the axes, from the one along which consecutive tiles lie

    @classmethod
    def over(cls, axes: Sequence[Axis], extents: Sequence[int], advances: Sequence[int]) -> "Tiling":
        """Tiles are numbered so that consecutive ones read memory close together, or the same again."""
        counts = tuple(-(-extent // advance) for extent, advance in zip(extents, advances, strict=True))
        order = sorted(range(len(axes)), key=lambda index: (abs(axes[index].x_step), -index))
        return cls(tuple(advances), counts, tuple(order))

    @property
    def tiles(self) -> int:
        return prod(self.counts)

    def packed(self) -> NDArray[Any]:
        periods, period = {}, 1
        for axis in self.order:
            periods[axis], period = period, period * self.counts[axis]
        divisors = [
            [divisor(value) for value in (periods[axis], self.counts[axis], self.advances[axis])]
            for axis in range(len(self.counts))
        ]
        return struct(np.array(divisors, np.uint32), np.array([self.tiles], np.uint32))


def divisor(value: int) -> tuple[int, int, int]:
    """The multiplier and shift that divide by `value` (Granlund and Montgomery, 1994)."""
    shift = (value - 1).bit_length()
    return value, (((1 << shift) - value) << 32) // value + 1, shift
