"""The planner's own kernels, on buffers that stay.

    held, block --copy--> samples --filter--> results --copy--> out
                          their end --copy--> held

Kernels thus see the same addresses and steps every time, wherever the caller's arrays lie.
"""

import itertools
from collections.abc import Callable
from typing import Any

from faltung._call.filter import Filter, Launches
from faltung._execute.executor import Launch, launch_for
from faltung._routes.streams.blocks import due, held_back, most_due, part, with_length
from faltung._routes.streams.engine import Engine

# A GPU makes a graph of a program's launches once it has seen them a few times.
_REHEARSALS = 4


class Buffered(Engine):
    def __init__(self, filter: Filter, axis: int, block: Any) -> None:
        super().__init__(filter.replace(device=None), axis, block)
        (shape, _, dtype, _), halo, spec = self._like, self._halo, filter.spec
        self._held = self._zeros(with_length(shape, axis, halo), dtype)
        self._samples = samples = self._zeros(with_length(shape, axis, halo + self._longest), dtype)
        self._old, self._new = part(samples, axis, 0, halo), part(samples, axis, halo, None)
        self._end, self._address = part(samples, axis, self._longest, None), self._adapter.address(samples)
        most = self._result_shape(most_due(self._window, self._longest))
        self._results, self._scratch = self._zeros(most, spec.dtype), _Scratch()
        self._launches: dict[int, tuple[Filter, Launch]] = {}
        # A library may compile its copies too.
        out = self._empty(most, spec.dtype)
        for target in out, part(out, self._out_axis, 0, -1):
            self._run(block, target)
        self.resume(None, 0)

    @property
    def held(self) -> Any:
        return self._adapter.copy(part(self._held, self._axis, max(self._halo - self.seen, 0), None))

    def resume(self, held: Any, seen: int) -> None:
        self._held[...], self.seen = 0, seen
        if kept := 0 if held is None else min(held.shape[self._axis], self._halo):
            part(self._held, self._axis, -kept, None)[...] = part(held, self._axis, -kept, None)
        # Under a stride each block's windows start at another phase, until they come round.
        phases = set()
        while self._longest:
            empty_blocks = (self._phase(seen) + held_back(self._window)) // (self._longest * self._window.up)
            seen += empty_blocks * self._longest
            if (phase := self._phase(seen)) in phases:
                break
            phases.add(phase)
            self._launch(seen)
            seen += self._longest

    def _run(self, block: Any, out: Any) -> None:
        axis, new, end, results = self._axis, self._new, self._end, self._results
        if (length := block.shape[axis]) < self._longest:  # zeros follow it, whose results are dropped
            new[...] = 0
            new, end = part(new, axis, 0, length), part(self._samples, axis, length, length + self._halo)
        self._old[...], new[...] = self._held, block
        if count := out.shape[self._out_axis]:
            self._filter_samples(*self._launch(self.seen))
            out[...] = results if results.shape == out.shape else part(results, self._out_axis, 0, count)
        self._held[...] = end

    def _phase(self, seen: int) -> int:
        return due(self._window, seen) * self._window.stride - seen * self._window.up

    def _launch(self, seen: int) -> tuple[Filter, Launch]:
        if (phase := self._phase(seen)) not in self._launches:
            windows, first = list(self._filter.spec.windows), due(self._window, seen)
            window = self._window.slice(first, first + self._results.shape[self._out_axis])
            windows[self._out_axis] = window.over(seen - self._halo, seen + self._longest)
            filter = self._filter.replace(windows=tuple(windows))
            filter.launches = Launches(lambda x: None)
            launch = launch_for(filter, self._adapter, self._samples, self._address, self._results)
            for _ in range(1 if self._like.device == "cpu" else _REHEARSALS):
                self._filter_samples(filter, launch)
            self._launches[phase] = filter, launch
        return self._launches[phase]

    def _filter_samples(self, filter: Filter, launch: Launch) -> None:
        context = launch.context()
        context = context._replace(scratch=self._scratch.lender(context.scratch))
        launch.run(filter, self._samples, self._address, self._results, context)


class _Scratch:
    """Keeps the memory that a program borrows, and lends the same to its next run."""

    def __init__(self) -> None:
        self._pieces: dict[int, tuple[int, tuple[int, object]]] = {}

    def lender(self, allocate: Callable[[int], tuple[int, object]]) -> Callable[[int], tuple[int, object]]:
        numbers = itertools.count()

        def lend(size: int) -> tuple[int, object]:
            number = next(numbers)
            if number not in self._pieces or self._pieces[number][0] < size:
                self._pieces[number] = size, allocate(size)
            return self._pieces[number][1]

        return lend
