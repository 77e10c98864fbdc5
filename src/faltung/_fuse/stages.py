"""From expressions over buffers to what devices bid for: a `Stage`, or a filter with steps folded into it."""

from collections.abc import Mapping, Sequence
from math import prod
from typing import NamedTuple

from faltung._arrays.adapter import Layout
from faltung._core import dtypes, planner
from faltung._core.axis import Axis
from faltung._core.expression import Expression, inputs_of, substituted
from faltung._core.method import Bid, Device
from faltung._core.problem import Input
from faltung._core.stage import Stage, Sum
from faltung._execute.choice import Choice, choose
from faltung._execute.lowering import Folded
from faltung._fuse.graph import Buffer, Node, Shape, axis_order, owner, sums_of
from faltung._fuse.grouping import Member, window_of

_MOST_FOLDED_INPUTS = 16


class StagePass(NamedTuple):
    stage: Stage
    bid: Bid

    @property
    def reads(self) -> list[str]:
        return [array.name for array in self.stage.inputs]

    @property
    def writes(self) -> list[str]:
        return [array.name for array in self.stage.outputs]


class FilterPass(NamedTuple):
    node: Node
    x: str
    out: str
    choice: Choice | None = None  # if steps are folded into it

    @property
    def reads(self) -> list[str]:
        inputs = self.choice.problem.inputs if self.choice else ()
        return [self.x, *(each.name for each in inputs if each.kind != "number")]

    @property
    def writes(self) -> list[str]:
        return [self.out]


class Stages:
    def __init__(self, device: Device, buffers: Mapping[str, Buffer], order: Sequence[int]) -> None:
        self._device, self._buffers, self._order = device, buffers, order

    def stage(
        self, shape: Shape, members: Sequence[Member], outputs: Mapping[str, Expression]
    ) -> StagePass | None:
        """The pass that computes `outputs` from these filters; None if no method takes it."""
        rank, axes = len(shape), window_of(members) if members else tuple([Axis(n, n) for n in shape])
        assert axes is not None
        finished = {Expression(own.name, own.result.dtype): own.result for own, _ in members}
        results, sums = substituted(outputs.values(), finished), []
        for own, source in members:
            firsts = tuple([axis.left - window.left for axis, window in zip(axes, own.windows, strict=True)])
            taps = tuple([window.taps for window in own.windows])
            sums.append(
                Sum(sums_of(own.name), source, own.cval, firsts, taps, own.weights, own.is_box, own.reduction)
            )
        read = inputs_of([*(member.source for member in members), *results])
        inputs = [
            self._buffers[owner(leaf)].array(leaf, rank) for leaf in read if owner(leaf) in self._buffers
        ]
        written = [self._buffers[owner(leaf)].array(leaf, rank) for leaf in outputs]
        is_wide = any(dtypes.ITEMSIZE[array.dtype] == 8 for array in (*inputs, *written))
        dtype = members[0].sums.acc_dtype if members else "float64" if is_wide else "float32"
        stage = Stage(axes, dtype, tuple(inputs), tuple(sums), tuple(results), tuple(written))
        stage = stage.along(axis_order(self._order, rank)).simplified()
        return next((StagePass(stage, bid) for bid in planner.solve(self._device, stage)), None)

    def prologue(self, node: Node, source: Expression) -> tuple[str, Expression | None] | None:
        """The one buffer that a filter could load, and the steps that make its source of that."""
        arrays = [leaf for leaf in source.inputs if self._kind(leaf) == "array"]
        if (
            len(arrays) != 1
            or arrays[0] not in self._buffers
            or self._buffers[arrays[0]].shape != node.source_shape
        ):
            return None
        x = Expression(arrays[0], source.inputs[arrays[0]])
        if source is x:
            return x.name, None
        if not node.structure or source.dtype != node.structure.traits.acc_dtype:
            return None
        if (
            source is Expression("astype", source.dtype, (x,))
            and dtypes.float_for(x.dtype, source.dtype) == source.dtype
        ):
            return x.name, None
        if x.dtype != source.dtype:
            return None
        return x.name, substituted([source], {x: Expression("x", x.dtype)})[0]

    def merge(self, node: Node, out: str, result: Expression) -> Expression | None:
        """The steps from a filter's result to `out`, if its store step could read their other arrays."""
        structure, rank = node.structure, len(node.shape)
        if (
            not structure
            or node.dtype != structure.traits.acc_dtype
            or structure.spec.sums_shape != node.shape
        ):
            return None
        steps = self._buffers[owner(out)].array(out, rank).steps
        others = [leaf for leaf in result.inputs if leaf != node.name and self._kind(leaf) == "array"]
        if out not in self._buffers or any(
            self._buffers[owner(leaf)].array(leaf, rank).steps != steps for leaf in others
        ):
            return None
        return substituted([result], {Expression(node.name, node.dtype): Expression("result", node.dtype)})[0]

    def folded(
        self, node: Node, x: str, prologue: Expression | None, out: str, merge: Expression | None
    ) -> Choice | None:
        assert node.structure
        read = inputs_of(each for each in (prologue, merge) if each)
        inputs = [
            Input(name, dtype, self._kind(name))
            for name, dtype in read.items()
            if name not in ("x", "result")
        ]
        source, target = self._buffers[x], self._buffers[out]
        structure = node.structure._replace(
            x=Layout(*source[:3], self._device.name),
            out=Layout(*target[:3], self._device.name),
            x_aligned=source.is_aligned,
            out_aligned=target.is_aligned,
            folded=Folded(prologue, merge, tuple(inputs)),
        )
        try:
            return choose(self._device, structure) if len(inputs) <= _MOST_FOLDED_INPUTS else None
        except ValueError:  # no method takes it
            return None

    def _kind(self, leaf: str) -> str:
        buffer = self._buffers.get(owner(leaf))
        return "number" if buffer is None else "scalar" if prod(buffer.shape) == 1 else "array"
