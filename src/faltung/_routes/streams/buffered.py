"""The planner's own kernels, on buffers that stay.

    held, block --copy--> samples --filter--> results --copy--> out
                          their end --copy--> held

Kernels thus see the same addresses and steps every time, wherever the caller's arrays lie.

Under a stride the windows lie differently on each block, until they come round after a *period* of samples.
A launch is planned for each of a few *anchors* in the period. A block that starts some samples past its
anchor goes as far into the buffer, and the results before its own are dropped.
"""

import itertools
from collections.abc import Callable, Iterator
from math import gcd
from typing import Any

from faltung._call.filter import Filter, Launches
from faltung._core.axis import cut
from faltung._execute.executor import Launch, launch_for
from faltung._routes.streams.blocks import due, most_due, with_length
from faltung._routes.streams.engine import Engine

# A GPU makes a graph of a program's launches once it has seen them a few times.
_WARM_UP_RUNS = 4
# The anchors in a period, and the most samples from one to the next. A longer period gets more anchors.
_ANCHORS, _WIDEST_SPACING = 16, 4096


class Buffered(Engine):
    def __init__(self, filter: Filter, axis: int, block: Any) -> None:
        super().__init__(filter.replace(device=None), axis, block)
        (shape, _, dtype, _), halo, spec, window = self._like, self._halo, filter.spec, self._window
        self._period = window.stride // gcd(window.up, window.stride)
        self._spacing = min(-(-self._period // _ANCHORS), _WIDEST_SPACING)
        self._room = room = self._spacing - 1 + self._longest
        self._held = self._zeros(with_length(shape, axis, halo), dtype)
        self._samples = self._zeros(with_length(shape, axis, halo + room), dtype)
        self._address, self._usual_places = self._adapter.address(self._samples), self._places(0, room)
        self._results = self._zeros(self._result_shape(most_due(window, room)), spec.dtype)
        self._scratch = _Scratch()
        self._launches = {anchor: self._launch(anchor) for anchor in self._anchors()}
        # A library may compile its copies too. A signal's first block may have fewer results than the rest.
        self.seen = self._period
        out = self._empty(self._result_shape(most_due(window, self._longest)), spec.dtype)
        for target in out, cut(out, self._out_axis, 0, -1):
            self._run(block, target)
        self.resume(None, 0)

    @property
    def held(self) -> Any:
        return self._adapter.copy(cut(self._held, self._axis, max(self._halo - self.seen, 0), None))

    def resume(self, held: Any, seen: int) -> None:
        self._held[...], self.seen = 0, seen
        if kept := 0 if held is None else min(held.shape[self._axis], self._halo):
            cut(self._held, self._axis, -kept, None)[...] = cut(held, self._axis, -kept, None)

    def _run(self, block: Any, out: Any) -> None:
        length, results = block.shape[self._axis], self._results
        lead = self.seen % self._period % self._spacing
        if length == self._room:
            old, new, end = self._usual_places
        else:  # zeros surround it, whose results are dropped
            self._samples[...] = 0
            old, new, end = self._places(lead, length)
        old[...], new[...] = self._held, block
        if count := out.shape[self._out_axis]:
            self._filter_samples(*self._launches[(self.seen - lead) % self._period])
            if results.shape != out.shape:
                skipped = due(self._window, self.seen) - self._first_result(self.seen - lead)
                results = cut(results, self._out_axis, skipped, skipped + count)
            out[...] = results
        self._held[...] = end

    def _places(self, lead: int, length: int) -> list[Any]:
        """In the buffer: of the held samples, of the block, and of those to hold next."""
        runs = (lead, self._halo), (lead + self._halo, length), (lead + length, self._halo)
        return [cut(self._samples, self._axis, start, start + count) for start, count in runs]

    def _anchors(self) -> Iterator[int]:
        """The anchors in a period, less those from which no block reaches a result."""
        anchor, window, spacing = 0, self._window, self._spacing
        while self._longest and anchor < self._period:
            yield anchor
            next_result_at = self._first_result(anchor + spacing) * window.stride // window.up
            anchor = max(anchor + spacing, (next_result_at - self._longest) // spacing * spacing)

    def _first_result(self, anchor: int) -> int:
        """As `due`, had the signal started a period earlier."""
        return due(self._window, anchor + self._period) - self._window.period

    def _launch(self, anchor: int) -> tuple[Filter, Launch]:
        windows, first = list(self._filter.spec.windows), self._first_result(anchor)
        window = self._window.slice(first, first + self._results.shape[self._out_axis])
        windows[self._out_axis] = window.over(anchor - self._halo, anchor + self._room)
        filter = self._filter.replace(windows=tuple(windows))
        filter.launches = Launches(lambda x: None)
        launch = launch_for(filter, self._adapter, self._samples, self._address, self._results)
        for _ in range(1 if self._like.device == "cpu" else _WARM_UP_RUNS):
            self._filter_samples(filter, launch)
        return filter, launch

    def _filter_samples(self, filter: Filter, launch: Launch) -> None:
        context = launch.context()
        context = context._replace(scratch=self._scratch.lender(context.scratch))
        launch.run(filter, self._samples, self._address, self._results, context)


class _Scratch:
    """Keeps the memory that a program borrows, and lends the same to its next run."""

    def __init__(self) -> None:
        self._buffers: dict[int, tuple[int, tuple[int, object]]] = {}

    def lender(self, allocate: Callable[[int], tuple[int, object]]) -> Callable[[int], tuple[int, object]]:
        numbers = itertools.count()

        def lend(size: int) -> tuple[int, object]:
            number = next(numbers)
            if number not in self._buffers or self._buffers[number][0] < size:
                self._buffers[number] = size, allocate(size)
            return self._buffers[number][1]

        return lend
