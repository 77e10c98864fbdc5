"""What the engines share: which blocks they take, and how many results each one completes."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from importlib import import_module
from typing import Any

from faltung._arrays import adapter_of, library_of
from faltung._call.filter import Filter
from faltung._core.axis import cut
from faltung._routes.streams.blocks import due, most_due, with_length


class Engine(ABC):
    """A "full" convolution along one axis, for blocks of one library, device, dtype and set of channels.

    It raises for no argument: what it does not take goes to `Blocks`, which says what is wrong.
    """

    def __init__(self, filter: Filter, axis: int, block: Any) -> None:
        adapter = adapter_of(block)
        assert adapter
        self._filter, self._adapter, self._like = filter, adapter, adapter.layout(block)
        self._axis, (self._out_axis,) = axis, filter.spec.axes
        self._window = window = filter.spec.windows[self._out_axis]
        self._longest = self._like.shape[axis]  # of the blocks that it takes
        self._halo = max(window.samples_among(window.taps - 1), 1)
        self._is_tensor = library_of(block).route == "torch"
        self._last: Any = None  # the signature of the last block and out that it took
        self.seen = 0

    @property
    @abstractmethod
    def held(self) -> Any:
        """A copy of the last samples, as `Blocks` has them."""

    @abstractmethod
    def resume(self, held: Any, seen: int) -> None:
        """Takes over a signal. With None and 0, it starts afresh."""

    @abstractmethod
    def _run(self, block: Any, out: Any) -> None:
        """`out` has the results' own length."""

    def example(self) -> Any:
        """A block like the one it was made for."""
        return self._zeros(self._like.shape, self._like.dtype)

    def is_like(self, samples: Any) -> bool:
        """Whether they differ from its blocks in no more than length and steps."""
        return self._fits(samples, self._like.shape, self._axis, self._like.dtype)

    def takes(self, block: Any, out: Any, seen: int) -> bool:
        adapter = self._adapter
        if adapter_of(block) is not adapter or not (out is None or adapter_of(out) is adapter):
            return False
        if self._is_tensor and not (is_addressable(block) and (out is None or is_addressable(out))):
            return False
        signature = type(block), adapter.key(block), type(out), out is None or adapter.key(out)
        if signature != self._last:
            if not (self.is_like(block) and block.shape[self._axis] <= self._longest and self._can_fill(out)):
                return False
            self._last = signature
        if out is None:
            return True
        length, room = block.shape[self._axis], out.shape[self._out_axis]
        is_long_enough = room == most_due(self._window, length) or room == self._count(seen, length)
        return is_long_enough and adapter.is_writable(out)

    def feed(self, block: Any, out: Any) -> Any:
        """The results that `block` completes. `takes` must have accepted these arguments."""
        count = self._count(self.seen, length := block.shape[self._axis])
        if out is None:
            out = self._empty(self._result_shape(count), self._filter.spec.dtype)
        elif out.shape[self._out_axis] != count:
            out = cut(out, self._out_axis, 0, count)
        self._run(block, out)
        self.seen += length
        return out

    def _count(self, seen: int, length: int) -> int:
        """How many results a block of this length completes, after `seen` samples."""
        return due(self._window, seen + length) - due(self._window, seen)

    def _result_shape(self, count: int) -> tuple[int, ...]:
        return with_length(self._filter.spec.shape, self._out_axis, count)

    def _can_fill(self, out: Any) -> bool:
        spec = self._filter.spec
        if out is None:
            return True
        if not self._fits(out, spec.shape, self._out_axis, spec.dtype):
            return False
        layout = self._adapter.layout(out)
        return all(step or length < 2 for length, step in zip(layout.shape, layout.steps, strict=True))

    def _fits(self, array: Any, shape: Sequence[int], axis: int, dtype: str) -> bool:
        if adapter_of(array) is not self._adapter or not is_addressable(array) or array.ndim != len(shape):
            return False
        layout = self._adapter.layout(array)
        has_channels = with_length(layout.shape, axis, 0) == with_length(shape, axis, 0)
        return has_channels and (layout.dtype, layout.device) == (dtype, self._like.device)

    def _empty(self, shape: Sequence[int], dtype: str) -> Any:
        return self._adapter.allocator(shape, range(len(shape)), dtype, self._like.device)()

    def _zeros(self, shape: Sequence[int], dtype: str) -> Any:
        array = self._empty(shape, dtype)
        array[...] = 0
        return array


def is_addressable(array: Any) -> bool:
    """Whether kernels can read it as it lies, and there is no mask or derivative to keep track of."""
    adapter, library = adapter_of(array), library_of(array)
    if adapter is None or library.wrapper or library.route == "masked":
        return False
    if library.route == "torch":
        route = import_module("faltung._routes.torch.autograd")
        if not route.eager.has_memory(array) or array.is_sparse or route.carries_derivative(array):
            return False
    return adapter.is_plain(array)
