"""The windows along one axis. Whatever cuts a call into parts takes its arithmetic from here.

u[n*up] = x[n], or what the boundary puts there; the other positions of u hold zeros
sum[i] = sum over j < taps of v[j] * u[i*stride + j*dilation - left]
out[o] = the pool of sum[i] for i in [o*pool, (o + 1)*pool)

Strides, dilations, pads and spans count positions of u. Where `up` is 1, those are the samples.
"""

from collections.abc import Iterable, Sequence
from math import gcd
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

BOUNDARIES = ("constant", "reflect", "mirror", "nearest", "wrap")
# The same boundaries, by the names that `numpy.pad` has for them.
BOUNDARY_OF_PAD_MODE = {
    "constant": "constant",
    "symmetric": "reflect",
    "reflect": "mirror",
    "edge": "nearest",
    "wrap": "wrap",
}

Indices = TypeVar("Indices", int, NDArray[np.int64])


class Axis(NamedTuple):
    """The defaults describe a batch axis. Steps count elements, with a sign."""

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
    operand_steps: tuple[tuple[str, int], ...] = ()  # by name, of the operands that vary along a batch axis
    up: int = 1  # positions from one sample to the next

    @property
    def extent(self) -> int:
        """Positions from a window's first tap to its last."""
        return (self.taps - 1) * self.dilation + 1

    @property
    def sums(self) -> int:
        """Windows summed, before pooling."""
        return self.outputs * self.pool

    @property
    def hop(self) -> int:
        """Positions from one result to the next."""
        return self.stride * self.pool

    def span(self, sums: int) -> int:
        """Positions under this many adjacent sums, halo included."""
        return (sums - 1) * self.stride + self.extent

    def sums_within(self, positions: int) -> int:
        """The inverse of `span`."""
        return max(0, (positions - self.extent) // self.stride + 1)

    def samples_among(self, positions: int) -> int:
        """The most samples that so many adjacent positions hold."""
        return -(-positions // self.up)

    def first_sample(self, index: Indices) -> Indices:
        """The first sample under the window of this sum, or of each of these sums."""
        return -((self.left - index * self.stride) // self.up)

    @property
    def positions(self) -> int:
        """From the first sample of x to the last."""
        return (self.length - 1) * self.up + 1

    @property
    def reach(self) -> tuple[int, int]:
        """Where the samples under the windows begin and end, also beyond x. There is at least one."""
        end = self.samples_among(self.span(self.sums) - self.left)
        return min(self.first_sample(0), end - 1), end

    @property
    def beyond(self) -> tuple[int, int]:
        """How many samples the boundary makes, before x and after it."""
        begin, end = self.reach
        return max(-begin, 0), max(end - self.length, 0)

    @property
    def right(self) -> int:
        """Positions that the last window needs from beyond the end; negative where it stops short."""
        return self.span(self.sums) - self.left - self.positions

    @property
    def overhang(self) -> int:
        """Positions that the windows need from beyond the two ends."""
        return max(0, self.left) + max(0, self.right)

    def padded(self, right: int) -> "Axis":
        """With as many results as fit, if the boundary adds this many positions after the end."""
        return self._replace(outputs=self.sums_within(self.left + self.positions + right) // self.pool)

    def slice(self, start: int, stop: int) -> "Axis":
        """With only these results, from the same samples."""
        return self._replace(outputs=stop - start, left=self.left - start * self.hop)

    def over(self, start: int, stop: int) -> "Axis":
        """With the same results, from only these samples."""
        return self._replace(length=stop - start, left=self.left + start * self.up)

    @property
    def period(self) -> int:
        """Sums from one to the next that meets the samples with the same taps."""
        return self.up // gcd(self.up, self.stride)

    @property
    def phases(self) -> int:
        """How many different phases the sums have: a period, unless there are fewer sums."""
        return min(self.period, self.sums)

    def taps_of(self, index: int) -> range:
        """The taps that lie on samples in this sum, and not on the zeros between them."""
        common, before = gcd(self.up, self.dilation), self.left - index * self.stride
        step = self.up // common
        first = before // common * pow(self.dilation // common, -1, step) % step
        return range(self.taps if before % common else first, self.taps, step)

    def phase(self, first: int) -> tuple["Axis", range]:
        """The sums from `first` on, a period apart, as windows on the samples alone; and their taps."""
        taps, sums = self.taps_of(first), len(range(first, self.sums, self.period))
        component = self._replace(
            outputs=sums,
            taps=len(taps),
            left=(self.left - first * self.stride - taps.start * self.dilation) // self.up,
            stride=self.period * self.stride // self.up if sums > 1 else 1,
            dilation=taps.step * self.dilation // self.up,
            pool=1,
            out_step=self.out_step * self.period,
            tap_step=self.tap_step * taps.step,
            up=1,
        )
        return component, taps

    @property
    def unpooled(self) -> "Axis":
        return self._replace(outputs=self.sums, pool=1)

    @property
    def pooling(self) -> "Axis":
        """What is left to do after `unpooled`."""
        return Axis(self.sums, self.outputs, pool=self.pool, out_step=self.out_step)

    @property
    def is_batch(self) -> bool:
        """Whether result i comes from sample i alone."""
        is_single = self.taps == self.stride == self.pool == self.up == 1
        return is_single and self.left == 0 and self.outputs <= self.length

    @property
    def is_bank(self) -> bool:
        """Whether the kernel changes along the axis, and the samples do not."""
        return self.kernel_step != 0 and self.x_step == 0

    @property
    def is_uniform(self) -> bool:
        """Whether weights and operands are the same all along the axis."""
        return self.kernel_step == 0 and not self.operand_steps

    @property
    def weight_layout(self) -> tuple[int, int]:
        """Its length and its step in the weights: of kernels if it has several, and else of taps."""
        return (self.outputs, self.kernel_step) if self.kernel_step else (self.taps, self.tap_step)

    def operand_step(self, name: str) -> int:
        return dict(self.operand_steps).get(name, 0)

    def steps(self, count: int = 1) -> tuple[object, ...]:
        """How far each array moves over `count` indices of a batch axis."""
        operands = [(name, step * count) for name, step in self.operand_steps]
        return self.x_step * count, self.out_step * count, self.kernel_step * count, *operands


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
            if kept and kept[-1].is_batch and kept[-1].steps() == axis.steps(axis.length):
                merged = kept.pop().length * axis.length
                axis = axis._replace(length=merged, outputs=merged)
        kept.append(axis)
    return tuple(kept) or (Axis(1, 1, x_step=1, out_step=1),)


def index_along(axis: int, index: Any) -> tuple[Any, ...]:
    """Indexes one axis of an array, counted from the first, and takes all of the others."""
    return (slice(None),) * axis + (index,)


def cut(array: Any, axis: int, start: int | None, stop: int | None) -> Any:
    """`array[start:stop]` along one axis, for any library's array."""
    return array[index_along(axis, slice(start, stop))]


def round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple


def packed_steps(shape: Iterable[int]) -> list[int]:
    """The steps of a C-contiguous array."""
    steps = [1]
    for length in reversed(list(shape)):
        steps.insert(0, steps[0] * length)
    return steps[1:]


def weight_shape(axes: Sequence[Axis]) -> list[int]:
    """Kernels along each axis, then taps along each."""
    return [axis.outputs if axis.kernel_step else 1 for axis in axes] + [axis.taps for axis in axes]


def with_packed_weights(axes: Sequence[Axis]) -> tuple[Axis, ...]:
    steps = packed_steps(weight_shape(axes))
    return tuple(
        axis._replace(kernel_step=axis.kernel_step and kernel_step, tap_step=tap_step * (axis.taps > 1))
        for axis, kernel_step, tap_step in zip(axes, steps, steps[len(axes) :], strict=False)
    )
