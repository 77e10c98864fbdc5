"""Which filters share a stage. The devices' bids decide; a filter may also go alone, or in two stages."""

from collections.abc import Callable, Mapping, Sequence
from math import inf
from typing import NamedTuple, TypeAlias

from faltung._core.axis import Axis
from faltung._core.expression import Expression, inputs_of
from faltung._core.method import Bid
from faltung._fuse.graph import Node, Shape, Sums, cval_after, owner, sums_of


class Member(NamedTuple):
    sums: Sums
    source: Expression


# A stage's filters, or one that runs as it would outside.
Group: TypeAlias = tuple[Member, ...] | Node


class Prices(NamedTuple):
    """Modelled seconds."""

    # The bid for a stage, given its members and whether it stores all their results.
    stage: Callable[[Sequence[Member], bool], Bid | None]
    alone: Callable[[Node], float]  # of a filter outside any stage
    reading: Callable[[Shape, str], float]  # of reading an array with this shape and dtype


class _Way(NamedTuple):
    """One way to compute some filters."""

    seconds: float
    groups: tuple[Group, ...]


def window_of(members: Sequence[Member]) -> tuple[Axis, ...] | None:
    """The smallest window that holds every member's. None if their dtypes, lengths or boundaries differ."""
    every = [member.sums for member in members]
    if len({(each.acc_dtype, tuple([(w.length, w.outputs) for w in each.windows])) for each in every}) > 1:
        return None
    axes = []
    for windows in zip(*(each.windows for each in every), strict=True):
        boundaries = {window.boundary for window in windows if window.overhang} or {"constant"}
        if len(boundaries) > 1:
            return None
        left = max(window.left for window in windows)
        taps = max(left - window.left + window.taps for window in windows)
        axes.append(Axis(windows[0].length, windows[0].outputs, taps, left, boundary=boundaries.pop()))
    return tuple(axes)


class Grouping:
    def __init__(
        self, prices: Prices, order: Callable[[int], list[int]], shapes: dict[str, tuple[Shape, str]]
    ) -> None:
        """Where a filter is split, the shape and dtype of its first pass's result are added to `shapes`."""
        self._prices, self._order, self._shapes = prices, order, shapes
        self._first_passes: dict[Member, str] = {}

    def groups(self, nodes: Sequence[Node], members: Mapping[str, Member]) -> list[Group]:
        """The groups, in an order that can be run. Stages come late, as they can finish any formula."""
        levels: dict[str, int] = {}
        for node in nodes:
            read = map(owner, inputs_of(node.source))
            levels[node.name] = 1 + max((levels.get(name, 0) for name in read), default=0)
        found: list[Group] = []
        for level in sorted(set(levels.values())):
            ways = self._ways([node for node in nodes if levels[node.name] == level], members)
            found += [
                group
                for way in sorted(ways, key=lambda way: not isinstance(way.groups[0], Node))
                for group in way.groups
            ]
        return found

    def _ways(self, nodes: Sequence[Node], members: Mapping[str, Member]) -> list[_Way]:
        """Each filter joins the stage that it adds least to, unless it is quicker in its own or in none."""
        if together := self._unrivalled(nodes, members):
            return [together]
        stages: dict[tuple[Member, ...], _Way] = {}
        ways = []
        for node in nodes:
            alone = _Way(self._prices.alone(node) + 2 * self._prices.reading(node.shape, node.dtype), (node,))
            if node.name not in members:
                ways.append(alone)
                continue
            own = (members[node.name],)
            single = min(self._staged(own), alone, key=lambda way: way.seconds)
            joined = {others: self._staged(others + own) for others in stages if window_of(others + own)}
            best = min(
                joined, key=lambda others: joined[others].seconds - stages[others].seconds, default=None
            )
            if best and joined[best].seconds <= stages[best].seconds + single.seconds:
                del stages[best]
                stages[best + own] = joined[best]
            else:
                stages[own] = single
        return [*ways, *stages.values()]

    def _unrivalled(self, nodes: Sequence[Node], members: Mapping[str, Member]) -> _Way | None:
        """One stage for them all, if it is so cheap that no other way is worth pricing."""
        every = tuple([members[node.name] for node in nodes if node.name in members])
        bid = self._prices.stage(every, False) if len(every) == len(nodes) and window_of(every) else None
        return _Way(bid.seconds, (every,)) if bid and bid.is_unrivalled else None

    def _seconds(self, members: Sequence[Member], keeps_all: bool) -> float:
        bid = self._prices.stage(members, keeps_all)
        return bid.seconds if bid else inf

    def _staged(self, members: tuple[Member, ...]) -> _Way:
        sums = members[0].sums
        whole = _Way(
            self._seconds(members, False) + self._prices.reading(sums.shape, sums.acc_dtype), (members,)
        )
        axes = [
            [axis for axis in self._order(len(sums.shape)) if each.sums.windows[axis].taps > 1]
            for each in members
        ]
        has_factors = all(
            len(each.sums.weights) == len(own) > 1 for each, own in zip(members, axes, strict=True)
        )
        if not has_factors or len({own[0] for own in axes}) > 1:
            return whole
        firsts, rests = zip(*(self._split(member, axes[0][0]) for member in members), strict=True)
        first, rest = tuple(dict.fromkeys(firsts)), self._staged(rests)
        seconds = self._seconds(first, True) + rest.seconds if rest.seconds < inf else inf
        return whole if whole.seconds <= seconds else _Way(seconds, (first, *rest.groups))

    def _split(self, member: Member, axis: int) -> tuple[Member, Member]:
        """A separable filter as its pass along `axis`, which other filters may share, and the rest."""
        sums, dtype = member.sums, member.sums.acc_dtype
        before = [w if index == axis else Axis(w.length, w.length) for index, w in enumerate(sums.windows)]
        after = [Axis(w.outputs, w.outputs) if index == axis else w for index, w in enumerate(sums.windows)]
        first = sums._replace(name="", windows=tuple(before), weights=sums.weights[:1], result=member.source)
        name = self._first_passes.setdefault(Member(first, member.source), f"p{len(self._first_passes)}")
        self._shapes[name] = first.shape, dtype
        rest = sums._replace(
            windows=tuple(after), weights=sums.weights[1:], cval=cval_after(sums.cval, sums.weights[0])
        )
        first = first._replace(name=name, result=Expression(sums_of(name), dtype))
        return Member(first, member.source), Member(rest, Expression(name, dtype))
