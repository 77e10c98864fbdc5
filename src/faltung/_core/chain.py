"""Two problems in a row, joined by a bounded scratch buffer.

    x --first--> scratch --second--> out

The results are cut into slabs whose intermediate fits the device's budget, and each slab goes through both
problems before the next begins. Any box of results is itself a problem: only `left` and `outputs` change.
"""

from collections.abc import Iterable, Sequence
from itertools import product
from math import prod
from operator import mul
from typing import NamedTuple

from faltung._core.axis import Axis, packed_steps, simplified
from faltung._core.cache import cached_property
from faltung._core.dtypes import ITEMSIZE
from faltung._core.method import Addresses, Bid, Context, Program
from faltung._core.problem import ALIGNMENT, Buffer, Problem, Values


class Link(NamedTuple):
    """One axis of a chain: what each problem does along it."""

    first: Axis
    second: Axis

    @property
    def divisible(self) -> bool:
        """Whether the second problem reads the intermediate in parts that do not overlap."""
        second = self.second
        return second.unpooled.is_batch and second.sums == second.length

    def slice(self, start: int, size: int) -> "Link":
        """The link for `size` results from `start` on, or as many as there are."""
        first, second = self
        if size >= second.outputs:
            return self
        stop = min(start + size, second.outputs)
        middle = start * second.pool, stop * second.pool
        first = first.slice(*middle).over(*middle) if first.is_batch else first.slice(*middle)
        return Link(first, second.slice(start, stop).over(*middle))


class Slab(NamedTuple):
    first: Problem
    second: Problem
    x_offset: int  # bytes
    out_offset: int
    starts: Sequence[int]  # its first result along each link


class Chain:
    """`first` and `second` have an axis each for every link; the intermediate's steps are filled in here."""

    def __init__(self, first: Problem, second: Problem, budget: int) -> None:
        self._first, self._second = first, second
        self._links = [Link(*pair) for pair in zip(first.axes, second.axes, strict=True)]
        self._sizes = [link.second.outputs for link in self._links]
        for index, link in enumerate(self._links):
            if link.divisible and self.scratch_bytes > budget:
                most = max(1, self._sizes[index] * budget // self.scratch_bytes)
                count = -(-self._sizes[index] // most)
                even = -(-self._sizes[index] // count)
                # Whole vectors keep every slab as aligned as the first.
                self._sizes[index] = even if even < ALIGNMENT else -(-even // ALIGNMENT) * ALIGNMENT

    @property
    def scratch_bytes(self) -> int:
        links = (link.slice(0, size) for link, size in zip(self._links, self._sizes, strict=True))
        return prod(link.first.outputs for link in links) * ITEMSIZE[self._first.out_dtype]

    @property
    def slab_count(self) -> int:
        return prod(map(len, self._starts()))

    @property
    def typical(self) -> Slab:
        return self._slab([0] * len(self._links))

    @cached_property
    def slabs(self) -> list[Slab]:
        return [self._slab(starts) for starts in product(*self._starts())]

    def bind(self, bids: Sequence[tuple[Bid, Bid]], first: Values, second: Values) -> Program:
        """The program that takes the slabs in turn, each by its own pair of bids."""
        work = [
            (
                slab.x_offset,
                slab.out_offset,
                before.bind(_shifted(first, self._first, slab.starts)),
                after.bind(_shifted(second, self._second, slab.starts)),
            )
            for slab, (before, after) in zip(self.slabs, bids, strict=True)
        ]
        scratch_bytes = self.scratch_bytes

        def run(arrays: Addresses, context: Context) -> None:
            middle, _owner = context.scratch(scratch_bytes)
            for x_offset, out_offset, before, after in work:
                first = {"x": arrays["x"] + x_offset, "out": middle}
                if "mask" in arrays:
                    first["mask"] = arrays["mask"] + x_offset // ITEMSIZE[self._first.x_dtype]
                before(first, context)
                second = {"x": middle, "out": arrays["out"] + out_offset}
                if "out_mask" in arrays:
                    second["out_mask"] = arrays["out_mask"] + out_offset // ITEMSIZE[self._second.out_dtype]
                after(second, context)

        return run

    def _starts(self) -> list[range]:
        return [range(0, link.second.outputs, n) for link, n in zip(self._links, self._sizes, strict=True)]

    def _slab(self, starts: Sequence[int]) -> Slab:
        links = [link.slice(*cut) for link, *cut in zip(self._links, starts, self._sizes, strict=True)]
        steps = packed_steps(link.first.outputs for link in links)
        first = simplified(
            each.first._replace(out_step=step) for each, step in zip(links, steps, strict=True)
        )
        second = simplified(
            each.second._replace(x_step=step) for each, step in zip(links, steps, strict=True)
        )
        x = out = 0
        for (before, after), start in zip(self._links, starts, strict=True):
            if before.is_batch:  # along any other axis, the slice's `left` has moved instead
                x += start * after.pool * before.x_step * ITEMSIZE[self._first.x_dtype]
            out += start * after.out_step * ITEMSIZE[self._second.out_dtype]
        return Slab(
            self._first._replace(
                axes=first, x_aligned=self._first.x_aligned and x % ALIGNMENT == 0, out_aligned=True
            ),
            self._second._replace(
                axes=second, x_aligned=True, out_aligned=self._second.out_aligned and out % ALIGNMENT == 0
            ),
            x,
            out,
            starts,
        )


def _shifted(values: Values, problem: Problem, starts: Sequence[int]) -> Values:
    """The values from where a slab begins."""

    def skip(buffer: Buffer, dtype: str, steps: Iterable[int]) -> Buffer:
        elements = sum(map(mul, starts, steps))
        return buffer + elements * ITEMSIZE[dtype] if isinstance(buffer, int) else buffer[elements:]

    kernel_steps = [axis.kernel_step for axis in problem.axes]
    return values._replace(
        weights=tuple(skip(each, problem.weight_dtype, kernel_steps) for each in values.weights),
        operands={
            name: skip(values.operands[name], dtype, (axis.operand_step(name) for axis in problem.axes))
            for name, dtype in problem.operands.items()
        },
    )
