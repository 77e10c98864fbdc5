"""A schedule bound to its filters' values. It serves every call on arrays of the same layouts."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from faltung._arrays.adapter import ArrayAdapter, Layout
from faltung._call.filter import Filter
from faltung._core import dtypes
from faltung._core.expression import nodes
from faltung._core.method import Context
from faltung._core.problem import Values
from faltung._execute.choice import choose
from faltung._execute.classify import Classified, Classifier
from faltung._execute.devices import named
from faltung._fuse.graph import axis_order, leaves, owner
from faltung._fuse.lowering import Lowering
from faltung._fuse.splitter import Schedule
from faltung._fuse.stages import FilterPass, StagePass
from faltung._routes.dispatch import dispatch

# Of the arrays by name, their addresses and the numbers' bits by name, the call's filters, and the context.
_Run: TypeAlias = Callable[[Mapping[str, Any], Mapping[str, int], Sequence[Filter], Context], object]


class _Bound(NamedTuple):
    new: list[tuple[str, Callable[[], Any]]]  # the buffers that it is the first to write
    run: _Run
    dead: list[str]  # those that it is the last to read


class Launch:
    def __init__(
        self,
        lowered: Lowering,
        schedule: Schedule,
        filters: Sequence[Filter],
        adapter: ArrayAdapter,
        device: str,
    ) -> None:
        """It keeps neither `lowered` nor `filters`: those hold the caller's arrays."""
        self._schedule, self._adapter, self._device = schedule, adapter, device
        self._order, self._values = lowered.graph.order, Values(tuple(lowered.weights))
        self.context = adapter.context(
            device, next((each.spec.workers for each in filters if each.spec.workers), None)
        )
        self._numbers, self._targets = lowered.numbers, [name for name, _ in lowered.graph.targets]
        self._leaves = {
            name: [
                (leaf.name, part * dtypes.ITEMSIZE[leaf.dtype])
                for part, leaf in enumerate(leaves(name, buffer.dtype))
            ]
            for name, buffer in schedule.buffers.items()
        }
        last_use = {owner(leaf): index for index, each in enumerate(schedule.passes) for leaf in each.reads}
        self._passes = [
            _Bound(
                [(name, self._allocator(name)) for name in dict.fromkeys(map(owner, each.writes))],
                self._stage(each)
                if isinstance(each, StagePass)
                else self._filter(each, filters[each.node.number]),
                [name for name, last in last_use.items() if last == index and name not in self._targets],
            )
            for index, each in enumerate(schedule.passes)
        ]

    def __call__(
        self, arrays: dict[str, Any], numbers: Mapping[str, int], filters: Sequence[Filter], context: Context
    ) -> list[Any]:
        """`arrays` has the inputs, and any targets that the caller gave. The others are allocated."""
        arguments = {**self._numbers, **numbers}
        for name, array in arrays.items():
            self._enter(arguments, name, array)
        for new, run, dead in self._passes:
            for name, allocate in new:
                if name not in arrays:
                    self._enter(arguments, name, arrays.setdefault(name, allocate()))
            run(arrays, arguments, filters, context)
            for name in dead:
                del arrays[name]
        return [arrays[name] for name in self._targets]

    def _enter(self, arguments: dict[str, int], name: str, array: Any) -> None:
        arguments[name] = address = self._adapter.address(array)
        for leaf, offset in self._leaves[name]:
            arguments[leaf] = address + offset

    def _allocator(self, name: str) -> Callable[[], Any]:
        shape, _, dtype, _ = self._schedule.buffers[name]
        return self._adapter.allocator(shape, axis_order(self._order, len(shape)), dtype, self._device)

    def _stage(self, own: StagePass) -> _Run:
        program = own.bid.bind(self._values)
        return lambda arrays, arguments, filters, context: program(arguments, context)

    def _filter(self, own: FilterPass, filter: Filter) -> _Run:
        node, x, out, choice = own
        if choice is None:
            return lambda arrays, arguments, filters, context: dispatch(
                filters[node.number], arrays[x], arrays[out]
            )
        layout = Layout(*self._schedule.buffers[x][:2], node.source_dtype, self._device)
        program = choice.winner.bind(Classified(Classifier(filter, layout), filter).values(choice.problem))
        names = {"x": x, "out": out, **{each.name: each.name for each in choice.problem.inputs}}
        return lambda arrays, arguments, filters, context: program(
            {key: arguments[name] for key, name in names.items()}, context
        )

    def __str__(self) -> str:
        described = [self._described(each) for each in self._schedule.passes]
        lines = [f"stage {number}: {text}" for number, (text, _) in enumerate(described, 1)]
        return f" on {self._device}" + "".join(
            f"\n  {line}" for line in (*lines, f"passes over memory: {sum(count for _, count in described)}")
        )

    def _described(self, own: StagePass | FilterPass) -> tuple[str, int]:
        """A line for `print(plan)`, and the number of passes over memory."""
        if isinstance(own, StagePass):
            stage, bid = own
            sizes = [[taps for taps in each.taps if taps > 1] for each in stage.sums]
            return (
                f"{_work(sizes, [*(each.source for each in stage.sums), *stage.results])} ({bid.summary})",
                bid.passes,
            )
        structure = own.node.structure
        if structure is None:
            return "1 filter, on its own", 1
        _, _, problem, bid = own.choice or choose(named(self._device), structure)
        sizes = [[window.taps for window in structure.spec.windows if window.taps > 1]]
        steps = [each for each in (problem.prologue, problem.merge) if each and own.choice]
        return f"{_work(sizes, steps)}, by {bid.family} ({bid.summary})", bid.passes


def _work(filters: Sequence[Sequence[int]], expressions: Sequence[Any]) -> str:
    steps = sum(bool(node.arguments) for node in nodes(expressions))
    sizes = ", ".join("x".join(map(str, taps)) or "1" for taps in filters)
    parts = [f"{len(filters)} filter{'s' * (len(filters) > 1)} of {sizes}"] * bool(filters)
    return " and ".join(
        parts + [f"{steps} element-wise step{'s' * (steps != 1)}"] * bool(steps or not filters)
    )
