"""A long kernel on the CPU: hands the addresses of blocks to a partitioned convolution."""

from typing import Any

import numpy as np

from faltung._call.filter import Filter
from faltung._call.separable import from_factors
from faltung._core.axis import cut
from faltung._core.dtypes import ITEMSIZE
from faltung._cpu.fft.partitioned.convolvers import Convolvers, ring_length
from faltung._cpu.fft.partitioned.terms import Types
from faltung._routes.streams.blocks import joined, with_length
from faltung._routes.streams.engine import Engine


class Partitioned(Engine):
    """Takes blocks of any length up to `longest`. The results' bits do not depend on where they are cut."""

    def __init__(self, filter: Filter, axis: int, block: Any, longest: int) -> None:
        super().__init__(filter, axis, block)
        spec, window, dtype = filter.spec, self._window, self._like.dtype
        self._longest, self._ring = longest, ring_length(self._halo + longest)
        self._history = self._zeros(with_length(self._like.shape, axis, self._ring), dtype)
        weights = np.asarray(from_factors(filter.weights))
        sizes = dict(zip(spec.weight_axes, weights.shape, strict=True))
        weights = weights.reshape([sizes.get(each, 1) for each in range(len(spec.shape))])
        self._convolvers = Convolvers(
            np.moveaxis(weights, self._out_axis, -1),
            self._time_last(self._result_shape(self._ring)),
            (self._adapter.address(self._history), self._steps(self._history)),
            Types(dtype, spec.dtype, spec.is_integral(filter.dtypes(self._like))),
            window.up,
            window.stride,
            spec.fade_exception,
        )
        self._layouts: Any = None  # of the block and out whose steps the convolvers have
        self._fed = 0  # as `seen`, but ahead of it after Ctrl-C in a call

    @property
    def held(self) -> Any:
        end, count = self.seen % self._ring, min(self.seen, self._halo)
        wrapped = cut(self._history, self._axis, self._ring - max(count - end, 0), None)
        return joined([wrapped, cut(self._history, self._axis, max(end - count, 0), end)], self._axis)

    def resume(self, held: Any, seen: int) -> None:
        """No transform reaches beyond the windows, so running those again gives the very same state."""
        if self._fed:
            self._convolvers.clear()
        self.seen, self._fed, self._layouts = seen, -1, None
        for start in range(-min(0 if held is None else held.shape[self._axis], self._halo), 0, self._longest):
            samples = cut(held, self._axis, start, min(start + self._longest, 0) or None)
            self._convolvers.set_steps(steps := self._steps(samples), steps)
            self._convolvers.feed(self._adapter.address(samples), 0, seen + start, samples.shape[self._axis])
        self._fed = seen

    def _run(self, block: Any, out: Any) -> None:
        if self._fed != self.seen:
            self.resume(self.held, self.seen)
        adapter, length = self._adapter, block.shape[self._axis]
        if (layouts := (adapter.key(block), adapter.key(out))) != self._layouts:
            self._convolvers.set_steps(self._steps(block), self._steps(out))
            self._layouts = layouts
        self._fed += length
        self._convolvers.feed(adapter.address(block), adapter.address(out), self.seen, length)
        adapter.note_written(out)

    def _steps(self, array: Any) -> list[int]:
        """In bytes, along the result's axes. One that a bank of kernels adds or stretches has none."""
        shape, steps, dtype, _ = self._adapter.layout(array)
        own = [step * ITEMSIZE[dtype] * (length > 1) for length, step in zip(shape, steps, strict=True)]
        return self._time_last([0] * (len(self._filter.spec.windows) - len(own)) + own)

    def _time_last(self, values: Any) -> list[int]:
        return [*values[: self._out_axis], *values[self._out_axis + 1 :], values[self._out_axis]]
