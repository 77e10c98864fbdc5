"""The windows along one axis. Whatever cuts a call into parts takes its arithmetic from here.

sum[i] = sum over j < taps of v[j] * x[i*stride + j*dilation - left]
out[o] = the pool of sum[i] for i in [o*pool, (o + 1)*pool)
"""

from collections.abc import Iterable
from typing import NamedTuple

BOUNDARIES = ("constant", "reflect", "mirror", "nearest", "wrap")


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

    @property
    def extent(self) -> int:
        """Samples from a window's first tap to its last."""
        return (self.taps - 1) * self.dilation + 1

    @property
    def sums(self) -> int:
        """Windows summed, before pooling."""
        return self.outputs * self.pool

    @property
    def hop(self) -> int:
        """Samples from one result to the next."""
        return self.stride * self.pool

    def span(self, sums: int) -> int:
        """Samples under this many adjacent sums, halo included."""
        return (sums - 1) * self.stride + self.extent

    def sums_within(self, samples: int) -> int:
        """The inverse of `span`."""
        return max(0, (samples - self.extent) // self.stride + 1)

    @property
    def right(self) -> int:
        """Samples that the last window needs from beyond the end; negative where it stops short."""
        return self.span(self.sums) - self.left - self.length

    @property
    def overhang(self) -> int:
        """Samples that the windows need from beyond the two ends."""
        return max(0, self.left) + max(0, self.right)

    def padded(self, right: int) -> "Axis":
        """With as many results as fit, if the boundary adds this many samples after the end."""
        return self._replace(outputs=self.sums_within(self.left + self.length + right) // self.pool)

    def slice(self, start: int, stop: int) -> "Axis":
        """With only these results, from the same samples."""
        return self._replace(outputs=stop - start, left=self.left - start * self.hop)

    def over(self, start: int, stop: int) -> "Axis":
        """With the same results, from only these samples."""
        return self._replace(length=stop - start, left=self.left + start)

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
        return self.taps == self.stride == self.pool == 1 and self.left == 0 and self.outputs <= self.length

    @property
    def is_bank(self) -> bool:
        """Whether the kernel changes along the axis, and the samples do not."""
        return self.kernel_step != 0 and self.x_step == 0

    @property
    def is_uniform(self) -> bool:
        """Whether weights and operands are the same all along the axis."""
        return self.kernel_step == 0 and not self.operand_steps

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


def packed_steps(shape: Iterable[int]) -> list[int]:
    """The steps of a C-contiguous array."""
    steps = [1]
    for length in reversed(list(shape)):
        steps.insert(0, steps[0] * length)
    return steps[1:]
