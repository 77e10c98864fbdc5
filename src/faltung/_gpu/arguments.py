"""The host's half of `cuda/problem.cuh`: the constants that all kernels share, and their arguments."""

from collections.abc import Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from faltung._core import dtypes
from faltung._core.method import Context, Program
from faltung._core.problem import BOUNDARIES, Axis, Operand, Operands, Problem
from faltung._gpu.card import Card, Constant
from faltung._gpu.driver import Queue
from faltung._gpu.source import Config

# 32-bit indices serve while this leaves room for tiles that overhang an edge, and for a reflection's period.
_NARROW_INDICES = 2**31 - 1
_OVERHANG = 1 << 16


def index_type(problem: Problem) -> str:
    axes = problem.axes
    longest = max(2 * a.length + abs(a.left) + a.extent + (a.sums + _OVERHANG) * a.stride for a in axes)
    spans = (
        sum(a.length * abs(a.x_step) for a in axes),
        sum(a.outputs * abs(a.out_step) for a in axes),
        sum(a.taps * abs(a.tap_step) + a.outputs * abs(a.kernel_step) for a in axes),
    )
    return "int32" if max(longest, problem.sums, *spans) <= _NARROW_INDICES // 2 else "int64"


def problem_config(problem: Problem) -> Config:
    return {
        "Input": problem.x_type,
        "StoredWeight": problem.weight_type,
        "Sum": problem.sum_type,
        "Output": problem.out_type,
        "Index": index_type(problem),
        "rank": len(problem.axes),
        "filtered_axes": sum(1 << index for index, axis in enumerate(problem.axes) if axis.taps > 1),
        "separable": problem.separable,
        "whole": problem.whole,
        "mask_nan": problem.mask_nan,
        "renormalize": problem.renormalize,
        "affine": problem.affine,
        "relu": problem.activation == "relu",
        "absolute": problem.activation == "abs",
        "pool_size": problem.pool,
        "pool_mean": problem.pool_op == "mean",
        "wraps": problem.rounding == "wrap",
    }


def struct(*members: NDArray[Any], alignment: int = 16) -> NDArray[Any]:
    """The members laid out as C would, as a kernel argument."""
    raw = b""
    for member in members:
        raw += bytes(-len(raw) % member.itemsize) + member.tobytes()
    raw += bytes(-len(raw) % alignment)
    return np.frombuffer(raw, f"V{len(raw)}")


def _is_safe(problem: Problem, operands: Operands) -> bool:
    """Whether a sum that is not finite is rightly so, and needs no repair."""
    if problem.resident:
        return False
    sizes = [np.abs(weights) for weights in operands.weights]
    gains = [float(size.sum(dtype=np.float64)) for size in sizes]
    if (
        dtypes.is_integer(problem.x_type)
        and abs(operands.cval) < 2**64
        and all(gain < 2**20 for gain in gains)
    ):
        return True  # no such sum can arise
    return all(size.all() for size in sizes) and all(gain <= 1 + 2**-20 for gain in gains)


class Arguments:
    """Packs one problem's operands. It owns the uploads that they point to, so a program must keep it."""

    def __init__(self, problem: Problem, operands: Operands, card: Card) -> None:
        self._operands, self._card = operands, card
        self._uploads: list[Constant] = []
        varies = any(axis.scale_step for axis in problem.axes), any(axis.bias_step for axis in problem.axes)
        scalars, pointers = np.zeros(2, problem.finished_type), np.zeros(2, np.uint64)
        for index, operand in enumerate((operands.scale, operands.bias)):
            if isinstance(operand, int) or varies[index]:
                pointers[index] = self.address(operand)
            else:
                scalars[index] = operand[0]
        axes = [(*axis[:6], BOUNDARIES.index(axis.boundary), *axis[7:]) for axis in problem.axes]
        cval = np.array([operands.cval]).astype(problem.sum_type)
        safe = np.array([_is_safe(problem, operands)], np.int32)
        self.problem = struct(cval, scalars, pointers, safe, np.array(axes, index_type(problem)))
        self._arrays = 3 if problem.separable else 1

    def address(self, operand: Operand) -> int:
        if isinstance(operand, int):
            return operand
        self._uploads.append(self._card.upload(operand))
        return self._uploads[-1].address

    def weights(self) -> NDArray[Any]:
        """`Weights`: where they lie in global memory."""
        addresses = [self.address(operand) for operand in self._operands.weights]
        return struct(np.array(addresses + [0] * (self._arrays - len(addresses)), np.uint64), alignment=8)

    def program(self, queue: Queue) -> Program:
        """The program that is one launch, whose open arguments are x and out."""

        def run(x: int, out: int, context: Context, _owner: Arguments = self) -> None:
            queue(context.stream, x, out)

        return run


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
            [_divisor(value) for value in (periods[axis], self.counts[axis], self.advances[axis])]
            for axis in range(len(self.counts))
        ]
        return struct(np.array(divisors, np.uint32), np.array([self.tiles], np.uint32))


def _divisor(value: int) -> tuple[int, int, int]:
    """The multiplier and shift that divide by `value` (Granlund and Montgomery, 1994)."""
    shift = (value - 1).bit_length()
    return value, (((1 << shift) - value) << 32) // value + 1, shift
