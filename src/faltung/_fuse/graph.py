"""A trace as the splitter takes it: filters and targets over real expressions, with every value taken out.

A leaf is a number, a filter's result or a buffer. A complex one has two, named `.real` and `.imag` after it.
"""

from collections.abc import Sequence
from math import prod
from typing import NamedTuple, TypeAlias

from faltung._core import dtypes
from faltung._core.axis import Axis
from faltung._core.expression import Expression
from faltung._core.stage import Array
from faltung._execute.lowering import Structure, steps_in

Shape: TypeAlias = tuple[int, ...]
Parts: TypeAlias = tuple[Expression, ...]


class Buffer(NamedTuple):
    shape: Shape
    steps: tuple[int, ...]
    dtype: str
    is_aligned: bool = True

    def array(self, leaf: str, rank: int) -> Array:
        """One of its leaves, broadcast to this rank."""
        parts = 2 if dtypes.is_complex(self.dtype) else 1
        steps = [step * parts * (length > 1) for length, step in zip(self.shape, self.steps, strict=True)]
        is_aligned = self.is_aligned and not leaf.endswith(".imag")
        return Array(leaf, dtypes.real_of(self.dtype), (*[0] * (rank - len(steps)), *steps), is_aligned)


class Sums(NamedTuple):
    """A filter as a stage can do it."""

    name: str  # of its result
    windows: tuple[Axis, ...]
    acc_dtype: str
    weights: tuple[int, ...]  # see `Sum`
    cval: str
    is_box: bool
    result: Expression  # of the leaf `sums_of(name)`
    reduction: str

    @property
    def shape(self) -> Shape:
        return tuple([window.outputs for window in self.windows])


class Node(NamedTuple):
    """A filter."""

    name: str
    number: int  # among the trace's
    source: Parts
    source_dtype: str
    source_shape: Shape
    dtype: str
    shape: Shape
    structure: Structure | None  # if it is one problem that steps can be folded into
    sums: Sums | None


class Graph(NamedTuple):
    buffers: tuple[tuple[str, Buffer], ...]  # the arrays given, and the targets
    nodes: tuple[Node, ...]  # each after those that it reads
    targets: tuple[tuple[str, Parts], ...]
    order: tuple[int, ...]  # the largest array's axes as it stores them, outermost first


def leaves(name: str, dtype: str) -> Parts:
    if not dtypes.is_complex(dtype):
        return (Expression(name, dtype),)
    return tuple([Expression(f"{name}.{part}", dtypes.real_of(dtype)) for part in ("real", "imag")])


def owner(leaf: str) -> str:
    return leaf.partition(".")[0]


def sums_of(name: str) -> str:
    return f"{name}_sums"


def cval_after(cval: str, factor: int) -> str:
    """The number that a pass of these weights makes of a constant boundary."""
    return f"{cval}_{factor}"


def axis_order(order: Sequence[int], rank: int) -> list[int]:
    """`Graph.order` for another rank, as broadcasting aligns the axes."""
    extra = rank - len(order)
    return [*range(extra), *(axis + extra for axis in order if axis + extra >= 0)]


def packed(shape: Shape, dtype: str, order: Sequence[int]) -> Buffer:
    return Buffer(shape, tuple(steps_in(axis_order(order, len(shape)), shape)), dtype)


def is_much_smaller(part: Shape, whole: Shape) -> bool:
    return 8 * prod(part) <= prod(whole)
