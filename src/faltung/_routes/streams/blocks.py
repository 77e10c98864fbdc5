"""Each block is joined to the samples before it, and filtered by an ordinary call."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

from faltung._arrays import library_of
from faltung._call.filter import Filter
from faltung._call.operands import dtype_of
from faltung._core.axis import Axis, cut
from faltung._routes.dispatch import dispatch


class Blocks:
    """One signal on its way through a "full" convolution along one axis.

    Of the samples `seen` so far, those that results still to come will read are `held`.
    """

    def __init__(
        self, filter_for: Callable[[Any], Filter], axis: int, held: Any = None, seen: int = 0
    ) -> None:
        """`filter_for` gives the whole signal's filter, from its dtype so far."""
        self._filter_for, self._axis = filter_for, axis
        self.held, self.seen = held, seen

    def feed(self, block: Any, out: Any = None) -> Any:
        """The results that `block` completes. If this raises, the state is as it was."""
        samples = joined([block] if self.held is None else [self.held, self.checked(block)], self._axis)
        length, seen = samples.shape[self._axis], self.seen + block.shape[self._axis]
        filter = self._filter(samples, seen, is_last=False)
        (axis,) = filter.spec.axes
        window = filter.spec.windows[axis]
        if out is not None:
            most = most_due(window, block.shape[self._axis])
            if out.shape == with_length(filter.spec.shape, axis, most) and window.outputs < most:
                out = cut(out, axis, 0, window.outputs)
            filter.spec.check_out(tuple(out.shape), dtype_of(out, "out"))
        result = dispatch(filter, samples, out)
        # The last sample always stays: a call needs one, even where its windows hold only padding.
        spent = min(window.samples_among(-window.slice(window.outputs, window.outputs).left), length - 1)
        self.held, self.seen = cut(samples, self._axis, max(spent, 0), None), seen
        return result

    def finish(self) -> Any:
        return dispatch(self._filter(self.held, self.seen, is_last=True), self.held)

    def checked(self, block: Any) -> Any:
        held = self.held
        wanted = with_length(held.shape, self._axis, "any")
        if len(block.shape) != held.ndim or with_length(block.shape, self._axis, "any") != wanted:
            shape = ", ".join(map(str, wanted))
            raise ValueError(
                f"block has shape {tuple(block.shape)}; after the earlier ones it takes ({shape})"
            )
        if _library(block) != _library(held):
            raise TypeError(
                f"block is a {_library(block)} array; like the earlier ones it takes {_library(held)}"
            )
        # An empty list has no type of its own to widen the signal's with.
        return block if block.shape[self._axis] else cut(held, self._axis, 0, 0)

    def _filter(self, samples: Any, seen: int, is_last: bool) -> Filter:
        """For the results that are due once the signal has `seen` samples, which end with these."""
        filter = self._filter_for(samples.dtype)
        (axis,), windows = filter.spec.axes, list(filter.spec.windows)
        whole = windows[axis]
        stop = due(whole, seen)
        if is_last and seen:
            stop = whole._replace(length=seen).padded(whole.taps - 1).outputs
        windows[axis] = whole.slice(due(whole, self.seen), stop).over(seen - samples.shape[self._axis], seen)
        return filter.replace(windows=tuple(windows))


def due(window: Axis, seen: int) -> int:
    """The results that so many samples complete."""
    return seen and -((_unreached(window) - seen * window.up) // window.stride)


def _unreached(window: Axis) -> int:
    """Positions after a sample that no tap reaches. They give no results if the signal ends there."""
    return max(window.up - window.taps, 0)


def most_due(window: Axis, length: int) -> int:
    """The most results that one block of this length completes."""
    return -(-length * window.up // window.stride)


def with_length(shape: Any, axis: int, length: Any) -> tuple[Any, ...]:
    return *shape[:axis], length, *shape[axis + 1 :]


def joined(arrays: list[Any], axis: int) -> Any:
    """A new array, so that the caller may reuse a block's memory. Masked if any of them is."""
    return import_module(max(library_of(each).namespace for each in arrays)).concatenate(arrays, axis)


def _library(array: Any) -> str:
    return library_of(array).namespace.removesuffix(".ma")
