"""The one form that every call takes before a method sees it: a strided correlation, without its data.

Along each axis, with `v` the weights and samples outside `x` given by the boundary:

    sum[i] = sum over j < taps of v[j] * x[i*stride + j*dilation - left]
    out[o] = pool_op over i in [o*pool, (o + 1)*pool) of activation(sum[i] * scale + bias)
"""

from collections.abc import Iterable
from math import prod
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from faltung._core.dtypes import real_of

BOUNDARIES = ("constant", "reflect", "mirror", "nearest", "wrap")

# Bytes. A problem records whether its arrays start on a multiple of this.
ALIGNMENT = 16


class Axis(NamedTuple):
    """One axis of a problem. The defaults describe a batch axis. Steps count elements, with a sign."""

    length: int  # samples of x
    outputs: int  # results, after stride and pool
    taps: int = 1
    left: int = 0  # negative where the first window starts inside x
    stride: int = 1
    dilation: int = 1
    boundary: str = "constant"
    pool: int = 1
    x_step: int = 0  # zero along a bank of kernels over one signal
    out_step: int = 0
    tap_step: int = 0  # from one tap's weight to the next
    kernel_step: int = 0  # on a batch axis, from one kernel to the next; zero where they share one
    scale_step: int = 0
    bias_step: int = 0

    @property
    def extent(self) -> int:
        """Samples from a window's first tap to its last."""
        return (self.taps - 1) * self.dilation + 1

    @property
    def sums(self) -> int:
        """Windows summed, before pooling."""
        return self.outputs * self.pool

    @property
    def overhang(self) -> int:
        """Samples that the windows need from beyond the axis's two ends."""
        right = (self.sums - 1) * self.stride + self.extent - self.left - self.length
        return max(0, self.left) + max(0, right)

    @property
    def is_batch(self) -> bool:
        """Whether result i comes from sample i alone."""
        return self.taps == self.stride == self.pool == 1 and self.left == 0 and self.outputs <= self.length

    @property
    def is_uniform(self) -> bool:
        """Whether weights, scale and bias are the same all along the axis."""
        return self.kernel_step == self.scale_step == self.bias_step == 0

    @property
    def steps(self) -> tuple[int, ...]:
        """How far each array moves from one index of a batch axis to the next."""
        return self.x_step, self.out_step, self.kernel_step, self.scale_step, self.bias_step


class Problem(NamedTuple):
    """A correlation to plan. Axes run from the largest step through x to the smallest; none is empty."""

    axes: tuple[Axis, ...]
    x_type: str
    # Host weights come as `sum_type`, or its real part's type if they are real; resident ones as they are.
    weight_type: str
    sum_type: str  # float32, float64, complex64, complex128, or int64 (modulo 2^64)
    out_type: str
    separable: bool = False  # the weights are one 1-D factor for each axis of more than one tap
    resident: bool = False  # the weights are in a GPU's memory, where the host cannot read them
    whole: bool = False  # every sum is an integer that `sum_type` holds, and must come out exactly
    # Omitting NaN takes a complex `sum_type` and real weights. With `mask_nan`, a real sample loads as
    # x + 1j, and a NaN as 0. With `renormalize`, a sum becomes real / imag before scale and bias.
    mask_nan: bool = False
    renormalize: bool = False
    affine: bool = False  # scale and bias are not just 1 and 0
    activation: str | None = None
    pool_op: str = "max"
    # To an integer `out_type`. "saturate": round half to even and clip; NaN gives 0. "wrap": take the nearest
    # integer if it is within `SNAP` of the value, else truncate; then keep the low bits. bool is `!= 0`.
    rounding: str = "saturate"
    x_aligned: bool = True
    out_aligned: bool = True
    pooled_later: bool = False  # another problem pools these results, so one NaN may hide many others

    @property
    def finished_type(self) -> str:
        """The type of a sum when scale and bias are applied, and so theirs."""
        return real_of(self.sum_type) if self.renormalize else self.sum_type

    @property
    def stores_sums(self) -> bool:
        """Whether the sums are the results, as they are."""
        has_epilogue = self.renormalize or self.affine or self.activation or self.pool > 1
        return not has_epilogue and self.out_type == self.sum_type

    @property
    def taps(self) -> int:
        return prod(axis.taps for axis in self.axes)

    @property
    def samples(self) -> int:
        return prod(axis.length for axis in self.axes if axis.x_step)

    @property
    def sums(self) -> int:
        return prod(axis.sums for axis in self.axes)

    @property
    def outputs(self) -> int:
        return prod(axis.outputs for axis in self.axes)

    @property
    def pool(self) -> int:
        """Sums in one pooling window."""
        return prod(axis.pool for axis in self.axes)

    @property
    def kernels(self) -> int:
        """How many different kernels the weights hold."""
        return prod(axis.outputs for axis in self.axes if axis.kernel_step)

    @property
    def kernels_spanned(self) -> int:
        """Those from the first in the weights to the last, which a slab of a bank may not all use."""
        return sum((axis.outputs - 1) * axis.kernel_step for axis in self.axes) // self.taps + 1

    @property
    def omits_nan(self) -> bool:
        return self.mask_nan or self.renormalize


# The relative error that "wrap" forgives, so that a sum of thirds does not truncate to the integer below.
SNAP = {"float32": 2.0**-19, "float64": 2.0**-46}

# A flat host array, or the address of an array in a GPU's memory. The problem's steps index either.
Operand: TypeAlias = NDArray[Any] | int


class Operands(NamedTuple):
    """The values that a problem leaves out, other than x.

    Host weights are C-contiguous: kernels first, then taps, each in the order of the problem's axes.
    `scale` and `bias` have the problem's `finished_type`; a scalar is an array of one element.
    An array may go on beyond the last element that the steps reach.
    """

    weights: tuple[Operand, ...]  # one operand, or the factors in the order of their axes
    cval: complex  # as loaded: converted and masked already
    scale: Operand
    bias: Operand


def plain_operands(weights: tuple[Operand, ...], cval: complex, sum_type: str) -> Operands:
    """Operands with no scale or bias."""
    return Operands(weights, cval, np.ones(1, sum_type), np.zeros(1, sum_type))


def simplified(axes: Iterable[Axis]) -> tuple[Axis, ...]:
    """The same axes with unit ones dropped and adjacent batch axes merged, so that many calls plan as one."""
    kept: list[Axis] = []
    for axis in axes:
        if axis.taps == 1:
            axis = axis._replace(dilation=1, tap_step=0)
        if axis.is_batch:
            if axis.outputs == 1:
                continue
            axis = axis._replace(length=axis.outputs, boundary="constant")
            if kept and kept[-1].is_batch and kept[-1].steps == tuple(s * axis.length for s in axis.steps):
                merged = kept.pop().length * axis.length
                axis = axis._replace(length=merged, outputs=merged)
        kept.append(axis)
    return tuple(kept) or (Axis(1, 1, x_step=1, out_step=1),)


def packed_steps(shape: Iterable[int]) -> list[int]:
    """The steps of a C-contiguous array."""
    steps = [1]
    for length in reversed(list(shape)):
        steps.insert(0, steps[0] * length)
    return steps[1:]
