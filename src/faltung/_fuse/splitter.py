"""Cuts a graph into passes over memory.

Each group of filters takes the element-wise steps before it into its load, and as many as it can of those
after it into its store. What later passes need goes into buffers. A *goal* is what is still to be computed:
a filter's source, or a target.
"""

from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache, partial, reduce
from itertools import count
from math import inf
from typing import NamedTuple

import numpy as np

from faltung._core.expression import Expression, applied, converted, inputs_of, nodes, substituted
from faltung._core.method import Bid, Device
from faltung._execute.choice import choose
from faltung._fuse.graph import (
    Buffer,
    Graph,
    Node,
    Parts,
    Shape,
    axis_order,
    is_much_smaller,
    leaves,
    owner,
    packed,
)
from faltung._fuse.grouping import Grouping, Member, Prices
from faltung._fuse.stages import FilterPass, StagePass, Stages


class Schedule(NamedTuple):
    buffers: Mapping[str, Buffer]
    passes: Sequence[StagePass | FilterPass]


class _TooLarge(Exception):
    """No kernel takes so many arrays or numbers."""


@lru_cache(maxsize=256)
def split(device: Device, graph: Graph) -> Schedule | None:
    try:
        return _Splitter(device, graph).schedule()
    except _TooLarge:
        return None


class _Splitter:
    def __init__(self, device: Device, graph: Graph) -> None:
        self._device, self._graph, self._buffers = device, graph, dict(graph.buffers)
        self._stages = Stages(device, self._buffers, graph.order)
        self._passes: list[StagePass | FilterPass] = []
        self._goals: dict[str, Parts] = dict(graph.targets)
        # The filters' results that are still to come, each with its shape and dtype.
        self._awaited = {node.name: (node.shape, node.dtype) for node in graph.nodes}
        self._shapes: dict[Expression, Shape] = {}
        self._readings: dict[tuple[Shape, str], float] = {}
        self._serials = count()

    def schedule(self) -> Schedule:
        graph = self._graph
        members = {
            n.name: Member(n.sums, converted(n.source[0], n.sums.acc_dtype)) for n in graph.nodes if n.sums
        }
        prices = Prices(self._bid_for_stage, self._price_alone, self._price_of_reading)
        groups = Grouping(prices, partial(axis_order, graph.order), self._awaited).groups(
            graph.nodes, members
        )
        for group in groups:
            if isinstance(group, Node):
                self._goals[group.name] = group.source
            else:
                self._goals |= {member.sums.name: (member.source,) for member in group}
        for group in groups:
            self._hoist_broadcast_steps()
            if isinstance(group, Node):
                self._add_filter(group)
            else:
                self._add_stage(group)
        self._hoist_broadcast_steps()
        while self._goals:
            shape = self._buffers[next(iter(self._goals))].shape
            targets = [name for name in self._goals if self._buffers[name].shape == shape]
            self._add_pass(shape, (), self._of_targets(targets))
        return Schedule(self._buffers, self._passes)

    # ---- Passes ----

    def _add_stage(self, group: Sequence[Member]) -> None:
        members = [member._replace(source=self._goals.pop(member.sums.name)[0]) for member in group]
        shape = members[0].sums.shape
        results = [Expression(own.name, own.result.dtype) for own, _ in members]
        self._add_pass(shape, members, self._outputs(results, shape, takes_all=True))

    def _add_pass(self, shape: Shape, members: Sequence[Member], outputs: Mapping[str, Expression]) -> None:
        self._make_room(shape, outputs)
        if (found := self._stages.stage(shape, members, outputs)) is None:
            raise _TooLarge
        self._passes.append(found)
        self._stored(outputs)

    def _add_filter(self, node: Node) -> None:
        results, source = leaves(node.name, node.dtype), self._goals[node.name]
        loaded = self._stages.prologue(node, source[0]) if len(source) == 1 else None
        if not loaded or not self._add_folded(node, *loaded):
            x = self._as_buffer(node)
            if not self._add_folded(node, x, None):
                targets = [name for name in self._goals if name in self._buffers]
                out = next((name for name in targets if self._goals[name] == results), None)
                out = out or self._new_buffer(node.shape, node.dtype)
                self._passes.append(FilterPass(node, x, out))
                self._stored(dict(zip((leaf.name for leaf in leaves(out, node.dtype)), results, strict=True)))
        del self._goals[node.name]

    def _add_folded(self, node: Node, x: str, prologue: Expression | None) -> bool:
        """Adds the filter with steps folded into it. False if there are none, or folding would not pay."""
        if not node.structure or len(results := leaves(node.name, node.dtype)) > 1:
            return False
        loads = bool(prologue) or self._buffers[x].dtype != node.source_dtype
        for outputs in (self._outputs(results, node.shape), {self._new_name(): results[0]})[: 1 + loads]:
            (out, result), *others = outputs.items()
            self._make_room(node.shape, {out: result})
            merge = None if result is results[0] else self._stages.merge(node, out, result)
            if others or not (merge or (loads and result is results[0])):
                continue
            choice = self._stages.folded(node, x, prologue, out, merge)
            saved = 2 * self._price_of_reading(node.shape, node.dtype) * (loads + bool(merge))
            if choice and choice.winner.seconds <= self._price_alone(node) + saved:
                self._passes.append(FilterPass(node, x, out, choice))
                self._stored(outputs)
                return True
        return False

    def _as_buffer(self, node: Node) -> str:
        source = self._goals[node.name]
        name = owner(source[0].name)
        if (
            name in self._buffers
            and source == leaves(name, node.source_dtype)
            and self._buffers[name].shape == node.source_shape
        ):
            return name
        name = self._new_buffer(node.source_shape, node.source_dtype)
        own = (leaf.name for leaf in leaves(name, node.source_dtype))
        self._add_pass(node.source_shape, (), dict(zip(own, source, strict=True)))
        return name

    def _hoist_broadcast_steps(self) -> None:
        """Steps on small arrays get a pass of their own, so that broadcasting does not repeat them."""
        every = nodes(self._parts())
        is_ready, small = self._readiness(every, ()), {}
        for node in every:
            for each in node.arguments:
                is_work = any(argument.arguments for argument in each.arguments) or len(each.arguments) > 1
                if is_work and is_ready[each] and is_much_smaller(self._shape(each), self._shape(node)):
                    small[each] = any(owner(leaf) in self._buffers for leaf in each.inputs)
        wanted = [each for each, reads_arrays in small.items() if reads_arrays]
        if wanted:
            shape = self._shape(wanted[0])
            self._add_pass(
                shape, (), {self._new_name(): each for each in wanted if self._shape(each) == shape}
            )
            self._hoist_broadcast_steps()

    # ---- What a pass stores ----

    def _outputs(
        self, fresh: Sequence[Expression], shape: Shape, takes_all: bool = False
    ) -> dict[str, Expression]:
        """What a pass that makes the `fresh` results stores, by leaf.

        That is the targets that they complete, or with `takes_all` every target that is ready. For the other
        goals it is the fresh results themselves or the last steps that can be taken now, whichever are fewer.
        """
        every = nodes(self._parts())
        is_ready = self._readiness(every, fresh)
        is_fresh: dict[Expression, bool] = {}
        for node in every:
            is_fresh[node] = node in fresh or any(is_fresh[each] for each in node.arguments)
        complete = [
            name
            for name, parts in self._goals.items()
            if name in self._buffers and self._buffers[name].shape == shape
            if all(map(is_ready.get, parts)) and (takes_all or any(map(is_fresh.get, parts)))
        ]
        outputs = self._of_targets(complete)
        ends = {
            node for node in every if not is_fresh[node] or (is_ready[node] and self._shape(node) == shape)
        }
        rest = [part for name, parts in self._goals.items() if name not in complete for part in parts]
        frontier = [
            node
            for node in nodes(rest, ends)
            if node in ends and is_fresh[node] and node not in outputs.values()
        ]
        needed = [node for node in nodes(frontier) if node in fresh]
        return outputs | {self._new_name(): node for node in min(frontier, needed, key=len)}

    def _of_targets(self, names: Iterable[str]) -> dict[str, Expression]:
        pairs = (
            zip(leaves(name, self._buffers[name].dtype), self._goals[name], strict=True) for name in names
        )
        return {leaf.name: part for pair in pairs for leaf, part in pair}

    def _stored(self, outputs: Mapping[str, Expression]) -> None:
        """Drops the goals that these outputs meet, and has the others read them from their buffers."""
        for leaf in outputs:
            self._goals.pop(owner(leaf), None)
        changes = {
            value: Expression(leaf, value.dtype)
            for leaf, value in outputs.items()
            if self._shape(value) == self._buffers[owner(leaf)].shape
        }
        self._goals = {name: tuple(substituted(parts, changes)) for name, parts in self._goals.items()}

    def _readiness(self, every: Sequence[Expression], fresh: Sequence[Expression]) -> dict[Expression, bool]:
        """By node, whether it waits for no filter but the `fresh` ones."""
        is_ready: dict[Expression, bool] = {}
        for node in every:
            is_awaited = owner(node.name) in self._awaited and node not in fresh
            is_ready[node] = not is_awaited and all(is_ready[each] for each in node.arguments)
        return is_ready

    def _parts(self) -> list[Expression]:
        return [part for parts in self._goals.values() for part in parts]

    def _shape(self, value: Expression) -> Shape:
        for node in nodes([value], self._shapes):
            if node not in self._shapes:
                known = self._buffers.get(owner(node.name)) or self._awaited.get(owner(node.name))
                own = (self._shapes[each] for each in node.arguments)
                self._shapes[node] = known[0] if known else np.broadcast_shapes(*own)
        return self._shapes[value]

    def _new_name(self) -> str:
        return f"t{next(self._serials)}"

    def _new_buffer(self, shape: Shape, dtype: str) -> str:
        self._buffers[name := self._new_name()] = packed(shape, dtype, self._graph.order)
        return name

    def _make_room(self, shape: Shape, outputs: Mapping[str, Expression]) -> None:
        for leaf, value in outputs.items():
            self._buffers.setdefault(owner(leaf), packed(shape, value.dtype, self._graph.order))

    # ---- Prices ----

    def _bid_for_stage(self, members: Sequence[Member], keeps_all: bool) -> Bid | None:
        dtype = members[0].sums.acc_dtype
        results = [converted(Expression(own.name, own.result.dtype), dtype) for own, _ in members]
        return self._bid(
            members[0].sums.shape,
            members,
            results if keeps_all else [reduce(partial(applied, "add"), results)],
        )

    def _price_of_reading(self, shape: Shape, dtype: str) -> float:
        if (shape, dtype) not in self._readings:
            parts = leaves("any", dtype)
            copy = self._bid(shape, (), parts[:1], any=packed(shape, dtype, self._graph.order))
            self._readings[shape, dtype] = copy.seconds * len(parts) / 2 if copy else inf
        return self._readings[shape, dtype]

    def _bid(
        self, shape: Shape, members: Sequence[Member], results: Sequence[Expression], **given: Buffer
    ) -> Bid | None:
        order, read = self._graph.order, map(owner, inputs_of(member.source for member in members))
        buffers = {name: packed(*self._awaited[name], order) for name in read if name in self._awaited}
        buffers |= {f"out{place}": packed(shape, each.dtype, order) for place, each in enumerate(results)}
        outputs = {f"out{place}": each for place, each in enumerate(results)}
        found = Stages(self._device, self._buffers | buffers | given, order).stage(shape, members, outputs)
        return found.bid if found else None

    def _price_alone(self, node: Node) -> float:
        if node.structure is None:
            return 0
        is_computed = any(part.arguments for part in node.source)
        loading = 2 * self._price_of_reading(node.source_shape, node.source_dtype) if is_computed else 0
        return choose(self._device, node.structure).winner.seconds + loading
