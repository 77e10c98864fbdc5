"""A sound on its way through filters, a block at a time. It is read once, from start to end."""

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


class Filtered:
    """The results of a filter, as an array whose adjacent blocks of frames are sliced in turn."""

    def __init__(self, filter: Filter, sound: Any) -> None:
        self._filter, self._sound = filter, sound
        self.shape, self.dtype = filter.spec.shape, np.dtype(filter.spec.dtype)
        self._held, self._frames_read = np.empty((0, sound.shape[1]), sound.dtype), 0
        boundary = filter.spec.windows[0].boundary
        self._is_at_once = (
            boundary != "constant"
        )  # the others reach for samples that are gone, or yet to come
        if self._is_at_once:
            limits.check_at_once(f"a sound with --boundary {boundary}", sound.shape, sound.dtype)

    def __getitem__(self, frames: slice) -> NDArray[Any]:
        start, stop, _ = frames.indices(self.shape[0])
        part = subproblem(self._filter, self._sound.shape, (slice(start, stop), slice(0, self.shape[1])))
        length = self._sound.shape[0]
        if self._is_at_once:
            return dispatch(part.filter, part.read(self._samples(0, length)))
        (run,) = part.runs[0]
        # The last block reads on to the end, where a file's checksum is checked.
        samples = self._samples(run.start, length if stop == self.shape[0] else run.stop)
        return dispatch(part.filter, samples[: run.stop - run.start])

    def _samples(self, start: int, stop: int) -> NDArray[Any]:
        """From `start` to `stop` at least. Those before `start` are let go."""
        if stop > self._frames_read:
            block = self._sound[self._frames_read : stop]
            self._held = np.concatenate([self._held, block]) if len(self._held) else block
            self._frames_read = stop
        self._held = self._held[len(self._held) - (self._frames_read - start) :]
        return self._held


def fill(filter: Filter, sound: Any, sink: Sink) -> None:
    results, window = Filtered(filter, sound), filter.spec.windows[0]
    frames, channels = results.shape
    longest = max(_BLOCK_SAMPLES // channels, _BLOCK_KERNELS * window.extent // window.up)
    count = max(min(longest, longest * window.up // window.hop), 1)
    for start in range(0, frames, count):
        block = slice(start, min(start + count, frames))
        sink[block, slice(0, channels)] = results[block]
