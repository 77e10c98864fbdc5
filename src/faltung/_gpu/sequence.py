"""Launches that are queued together, and the scratch memory between them.

A launch takes the host a few microseconds, which is longer than many of these kernels run. So where a caller
keeps coming back with the same addresses, as a loop does, the whole sequence is replayed as one CUDA graph.
"""

import threading
from collections.abc import Callable, Hashable
from dataclasses import dataclass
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
# A graph takes about as long to make as queueing its launches this many times.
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

    def assign(self, target: Slot, value: int) -> Step:
        return lambda stream: target.fill(value)

    def __call__(self, arrays: Addresses, context: Context) -> None:
        scratch, _owner = context.scratch(self._scratch_bytes) if self._scratch_bytes else (0, None)
        x, out, words = arrays["x"], arrays["out"], self.arguments.words(arrays)
        # The lock names this sequence in the card's cache, and does not keep its constants alive.
        key = self._lock, x, out, scratch, self.arguments.weights.tobytes(), *words
        if not context.is_captured and (graph := self._card.graphs[key]):
            graph(context.stream)
            return
        with self._lock:
            self.x[0], self.out[0] = x, out
            self.arguments.fill(words)
            for offset, place in self._places.items():
                place[0] = scratch + offset
            self._queue(context.stream)
            if not context.is_captured and self._is_worth_a_graph(key):
                self._card.graphs.put(key, self._card.driver.graph_of(self._queue), 1)

    def _queue(self, stream: int) -> None:
        for step in self.steps:
            step(stream)

    def _is_worth_a_graph(self, key: Hashable) -> bool:
        """One that the cache has dropped waits twice as long each time."""
        if len(self._calls) > _MOST_COUNTED:
            self._calls.clear()
        self._calls[key] = count = self._calls.get(key, 0) + 1
        return count >= _CALLS_BEFORE_A_GRAPH and count.bit_count() == 1
