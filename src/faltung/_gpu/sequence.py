"""Launches that are queued together, and the scratch memory between them.

A launch takes the host a few microseconds, which is longer than many of these kernels run. So where a caller
keeps coming back with the same addresses, as a loop does, the whole sequence is replayed as one CUDA graph.
Steps that find the arrays' addresses in scratch memory are *portable*: their graph serves any arrays.
"""

import threading
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from faltung._core.method import Addresses, Context
from faltung._gpu.arguments import Arguments
from faltung._gpu.card import Card, Compiled

# Queues some work on a stream.
Step: TypeAlias = Callable[[int], None]
# An argument that is read when its launch is queued.
Slot: TypeAlias = NDArray[np.uint64]

_ALIGNMENT = 256
# A graph takes about as long to make as queueing a few launches this many times.
_CALLS_BEFORE_A_GRAPH = 4
_MOST_COUNTED = 64


def slot() -> Slot:
    return np.zeros(1, np.uint64)


@dataclass(frozen=True)
class Scratch:
    """A place in the memory that each call borrows."""

    offset: int

    def __add__(self, size: int) -> "Scratch":
        return Scratch(self.offset + size)


Address: TypeAlias = int | Scratch


def _queue(steps: list[Step], stream: int) -> None:
    for step in steps:
        step(stream)


class Sequence:
    """A `Program`, once its `steps` are complete. It keeps the memory in `constants` alive."""

    def __init__(self, card: Card, arguments: Arguments) -> None:
        self.x, self.out = slot(), slot()
        self.steps: list[Step] = []
        self.constants: list[object] = []
        self._card, self.arguments = card, arguments
        self._places: dict[int, Slot] = {}
        self._scratch_bytes = 0
        self._calls: dict[Hashable, int] = {}
        self._portable: slice | None = None
        self._calls_before_a_graph, self._more_for_the_next = _CALLS_BEFORE_A_GRAPH, 2
        self._lock = threading.Lock()

    def scratch(self, size: int) -> Scratch:
        start = -(-self._scratch_bytes // _ALIGNMENT) * _ALIGNMENT
        self._scratch_bytes = start + size
        return Scratch(start)

    def slot_of(self, place: Scratch) -> Slot:
        if place.offset not in self._places:
            self._places[place.offset] = slot()
        return self._places[place.offset]

    def launch(self, kernel: Compiled, blocks: int, *arguments: Any) -> Step:
        return kernel.prepared(blocks, *[self.slot_of(a) if type(a) is Scratch else a for a in arguments])

    def clear(self, place: Scratch, size: int) -> Step:
        address, clear = self.slot_of(place), self._card.driver.clear
        return lambda stream: clear(address.item(), size, stream)

    def only_if(self, place: Scratch, steps: list[Step]) -> Step:
        """The steps have nothing to do where the word at this place is zero, so a graph then skips them."""
        address, queue = self.slot_of(place), self._card.driver.conditional(partial(_queue, steps))
        return lambda stream: queue(stream, address.item())

    def assign(self, target: Slot, value: int) -> Step:
        return lambda stream: target.fill(value)

    def replay_only(self, portable: slice, after_calls: int) -> None:
        """A second graph is needed only if the scratch memory moves, and waits until it would have paid."""
        self._portable = portable
        self._calls_before_a_graph, self._more_for_the_next = after_calls, 8 * after_calls

    def __call__(self, arrays: Addresses, context: Context) -> None:
        scratch, _owner = context.scratch(self._scratch_bytes) if self._scratch_bytes else (0, None)
        x, out, words = arrays["x"], arrays["out"], self.arguments.words(arrays)
        stream, portable = context.stream, self._portable
        # The lock names this sequence in the card's cache, and does not keep its constants alive.
        key = self._lock, scratch, *words, *(() if portable else (x, out, self.arguments.weights.tobytes()))
        graph = None if context.is_captured else self._card.graphs[key]
        if graph and not portable:
            graph(stream)
            return
        with self._lock:
            self.x[0], self.out[0] = x, out
            self.arguments.fill(words)
            for offset, place in self._places.items():
                place[0] = scratch + offset
            steps, replayed = self.steps.copy(), portable or slice(None)
            if graph:
                steps[replayed] = [graph]
            _queue(steps, stream)
            if not (graph or context.is_captured) and self._is_worth_a_graph(key):
                self._card.graphs.put(key, self._card.driver.graph_of(partial(_queue, steps[replayed])), 1)

    def _is_worth_a_graph(self, key: Hashable) -> bool:
        """Each waits longer than the last, in case that was soon of no use."""
        if len(self._calls) > _MOST_COUNTED:
            self._calls.clear()
        self._calls[key] = count = self._calls.get(key, 0) + 1
        if count < self._calls_before_a_graph:
            return False
        del self._calls[key]
        self._calls_before_a_graph += self._more_for_the_next
        return True
