"""Two problems in a row, joined by a bounded scratch buffer.

    x --first--> scratch --second--> out

The results are cut into slabs whose intermediate fits the device's budget, and each slab goes through both
problems before the next begins. Any box of results is itself a problem: only `left` and `outputs` change.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import product
from math import prod
from typing import NamedTuple

from faltung._core.dtypes import ITEMSIZE
from faltung._core.method import Context, Program
from faltung._core.problem import ALIGNMENT, Axis, Operand, Operands, Problem, packed_steps, simplified


class Link(NamedTuple):
    """One axis of a chain: what each problem does along it."""

    first: Axis
    second: Axis

    @property
    def divisible(self) -> bool:
        """Whether the second problem reads the intermediate in pieces that do not overlap."""
        second = self.second
        return second.taps == second.stride == 1 and second.left == 0 and second.sums == second.length

    def piece(self, start: int, size: int) -> "Link":
        """The link for `size` results from `start` on, or as many as there are."""
        first, second = self
        if size >= second.outputs:
            return self
        size = min(size, second.outputs - start)
        middle = size * second.pool
        left = first.left if first.is_batch else first.left - start * second.pool * first.pool * first.stride
        return Link(first._replace(outputs=middle, left=left), second._replace(length=middle, outputs=size))


class Slab(NamedTuple):
    first: Problem
    second: Problem
    x_offset: int  # bytes
    out_offset: int
    operand_offsets: tuple[int, int, int]  # elements of weights, scale and bias


class Chain:
    """`first` and `second` have an axis each for every link; the intermediate's steps are filled in here."""

    def __init__(self, first: Problem, second: Problem, budget: int) -> None:
        self._first, self._second = first, second
        self._links = [Link(*pair) for pair in zip(first.axes, second.axes, strict=True)]
        self._sizes = [link.second.outputs for link in self._links]
        for index, link in enumerate(self._links):
            if link.divisible and self.scratch_bytes > budget:
                most = max(1, self._sizes[index] * budget // self.scratch_bytes)
                pieces = -(-self._sizes[index] // most)
                even = -(-self._sizes[index] // pieces)
                # Whole vectors keep every slab as aligned as the first.
                self._sizes[index] = even if even < ALIGNMENT else -(-even // ALIGNMENT) * ALIGNMENT

    @property
    def scratch_bytes(self) -> int:
        pieces = (link.piece(0, size) for link, size in zip(self._links, self._sizes, strict=True))
        return prod(piece.first.outputs for piece in pieces) * ITEMSIZE[self._first.out_type]

    @property
    def slab_count(self) -> int:
        return prod(map(len, self._starts()))

    def slabs(self) -> Iterator[Slab]:
        return map(self._slab, product(*self._starts()))

    def bind(self, solver: Callable[[Slab], tuple[Program, Program]]) -> Program:
        """The program that runs `solver`'s two programs for each slab in turn."""
        work = [(slab.x_offset, slab.out_offset, *solver(slab)) for slab in self.slabs()]
        scratch_bytes = self.scratch_bytes

        def run(x: int, out: int, context: Context) -> None:
            middle, _owner = context.scratch(scratch_bytes)
            for x_offset, out_offset, first, second in work:
                first(x + x_offset, middle, context)
                second(middle, out + out_offset, context)

        return run

    def _starts(self) -> list[range]:
        return [range(0, link.second.outputs, n) for link, n in zip(self._links, self._sizes, strict=True)]

    def _slab(self, starts: Sequence[int]) -> Slab:
        pieces = [link.piece(*cut) for link, *cut in zip(self._links, starts, self._sizes, strict=True)]
        steps = packed_steps(piece.first.outputs for piece in pieces)
        first = simplified(p.first._replace(out_step=step) for p, step in zip(pieces, steps, strict=True))
        second = simplified(p.second._replace(x_step=step) for p, step in zip(pieces, steps, strict=True))
        x = out = weights = scale = bias = 0
        for (before, after), start in zip(self._links, starts, strict=True):
            if before.is_batch:  # along any other axis, the piece's `left` has moved instead
                x += start * after.pool * before.x_step * ITEMSIZE[self._first.x_type]
            out += start * after.out_step * ITEMSIZE[self._second.out_type]
            weights += start * (before.kernel_step or after.kernel_step)
            scale += start * (before.scale_step or after.scale_step)
            bias += start * (before.bias_step or after.bias_step)
        return Slab(
            self._first._replace(
                axes=first, x_aligned=self._first.x_aligned and x % ALIGNMENT == 0, out_aligned=True
            ),
            self._second._replace(
                axes=second, x_aligned=True, out_aligned=self._second.out_aligned and out % ALIGNMENT == 0
            ),
            x,
            out,
            (weights, scale, bias),
        )


def shifted(operands: Operands, problem: Problem, slab: Slab) -> Operands:
    """The operands of `problem` from where `slab` begins."""

    def skip(operand: Operand, elements: int, dtype: str) -> Operand:
        return operand + elements * ITEMSIZE[dtype] if isinstance(operand, int) else operand[elements:]

    weights, scale, bias = slab.operand_offsets
    return operands._replace(
        weights=tuple(skip(operand, weights, problem.weight_type) for operand in operands.weights),
        scale=skip(operands.scale, scale, problem.finished_type),
        bias=skip(operands.bias, bias, problem.finished_type),
    )
