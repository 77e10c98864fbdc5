"""A sound on its way through filters, a block at a time. It is read once, from start to end."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from faltung._call.filter import Filter
from faltung._files import limits
from faltung._files.sink import Sink
from faltung._routes.boxes import subproblem
from faltung._routes.dispatch import dispatch

# Each block is joined to a kernel's length of the one before, so it should be several times that.
_BLOCK_SAMPLES = 1 << 22
_BLOCK_KERNELS = 8


def fill(filter: Filter, sound: Any, sink: Sink) -> None:
    for frames, results in Filtered(filter, sound).blocks(0, sink.shape[0]):
        sink[frames, slice(0, sink.shape[1])] = results


class Filtered:
    """The results of a filter, as a sound for the next. Each slice must start where the last one stopped."""

    def __init__(self, filter: Filter, sound: Any) -> None:
        self._filter, self._sound, self._window = filter, sound, filter.spec.windows[0]
        self.shape, self.dtype = filter.spec.shape, np.dtype(filter.spec.dtype)
        self._held, self._frames_read = np.empty((0, sound.shape[1]), sound.dtype), 0
        if self._window.boundary != "constant":
            limits.check_at_once(f"a sound with --boundary {self._window.boundary}", sound.shape, sound.dtype)

    def __getitem__(self, frames: slice) -> NDArray[Any]:
        return np.concatenate([results for _, results in self.blocks(frames.start, frames.stop)])

    def blocks(self, start: int, stop: int) -> Iterator[tuple[slice, NDArray[Any]]]:
        """Each with its place. Neither its results nor its samples are many more than a block's."""
        window = self._window
        most = max(_BLOCK_SAMPLES // self.shape[1], _BLOCK_KERNELS * window.samples_among(window.extent))
        count = max(min(most, most * window.up // window.hop), 1)
        for at in range(start, stop, count):
            frames = slice(at, min(at + count, stop))
            yield frames, self._results(frames)

    def _results(self, frames: slice) -> NDArray[Any]:
        part = subproblem(self._filter, self._sound.shape, (frames, slice(0, self.shape[1])))
        length = self._sound.shape[0]
        if self._window.boundary != "constant":  # these reach for samples that are gone, or yet to come
            return dispatch(part.filter, part.read(self._samples(0, length)))
        (run,) = part.runs[0]
        # The last block reads on to the end, where a file's checksum is checked.
        samples = self._samples(run.start, length if frames.stop == self.shape[0] else run.stop)
        return dispatch(part.filter, samples[: run.stop - run.start])

    def _samples(self, start: int, stop: int) -> NDArray[Any]:
        """From `start` to `stop` at least. Those before `start` are let go."""
        if stop > self._frames_read:
            block = self._sound[self._frames_read : stop]
            self._held = np.concatenate([self._held, block]) if len(self._held) else block
            self._frames_read = stop
        self._held = self._held[len(self._held) - (self._frames_read - start) :]
        return self._held
