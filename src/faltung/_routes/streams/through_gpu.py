"""NumPy blocks through a GPU, where the state stays.

block --copy--> pinned --upload--> `Buffered` --download--> pinned --copy--> out
"""

from math import prod
from typing import Any

from faltung._arrays.numpy import numpy_dtype
from faltung._call.filter import Filter
from faltung._core.axis import cut
from faltung._execute import devices
from faltung._routes.pipeline import own_stream
from faltung._routes.streams.blocks import most_due
from faltung._routes.streams.buffered import Buffered
from faltung._routes.streams.engine import Engine


class ThroughGpu(Engine):
    def __init__(self, filter: Filter, axis: int, block: Any) -> None:
        super().__init__(filter, axis, block)
        card: Any = devices.named(str(filter.spec.device))
        self._driver, self._card, spec = card.driver, card.name, filter.spec
        most = self._result_shape(most_due(self._window, self._longest))
        with own_stream(self._driver):
            self._pinned_block, self._block = self._on_both(self._like.shape, self._like.dtype)
            self._pinned_results, self._results = self._on_both(most, spec.dtype)
            self._inner = Buffered(filter, axis, self._block)

    @property
    def held(self) -> Any:
        with own_stream(self._driver):
            return self._driver.arrays.to_host(self._inner.held)

    def resume(self, held: Any, seen: int) -> None:
        with own_stream(self._driver):
            there = None if held is None else self._driver.arrays.from_host(held, self._card)
            self._inner.resume(there, seen)
        self.seen = seen

    def _run(self, block: Any, out: Any) -> None:
        driver, address = self._driver, self._driver.arrays.address
        length = block.shape[self._axis]
        cut(self._pinned_block, self._axis, 0, length)[...] = block
        with own_stream(driver) as stream:
            driver.write(address(self._block), self._pinned_block, stream)
            self._inner.feed(cut(self._block, self._axis, 0, length), self._results)
            driver.read(address(self._results), self._pinned_results, stream)
        out[...] = cut(self._pinned_results, self._out_axis, 0, out.shape[self._out_axis])

    def _on_both(self, shape: tuple[int, ...], dtype: str) -> tuple[Any, Any]:
        element = numpy_dtype(dtype)
        pinned = self._driver.pinned(prod(shape) * element.itemsize).view(element).reshape(shape)
        pinned[...] = 0
        return pinned, self._driver.arrays.from_host(pinned, self._card)
