"""`faltung.Stream`."""

import sys
from typing import Any

import numpy as np

from faltung._arrays import library_of
from faltung._arrays.numpy import numpy_dtype
from faltung._call.filter import Filter
from faltung._call.options import Options, integer, type_name
from faltung._call.spec import as_numpy, meta
from faltung._core import devices
from faltung._routes import apply


class Stream:
    """A causal convolution of a signal that arrives in blocks.

    `s(block)` takes a block of any length and returns the results that it completes; `s.flush()` returns the
    tail and starts afresh. Joined, they equal `convolve(signal, weights, mode="full", stride=stride)`.

    Parameters
    ----------
    weights : array
        The taps. With more than one dimension they align with a block from the right and broadcast: a kernel
        per channel, or a bank. They are copied.
    axis : int
        The blocks' time axis. Required for blocks of more than one dimension.
    stride : int
        Keep every `stride`-th result, counted from the start of the signal.
    dtype, device
        As for `convolve`. Results are the same kind of array as the blocks, on the same device.

    Examples
    --------
    >>> echo = Stream([1.0, 0.0, 0.5])
    >>> echo([2.0, 4.0]), echo([6.0]), echo.flush()
    (array([2., 4.]), array([7.]), array([2., 3.]))
    """

    __slots__ = ("_blocks", "_filter")

    def __init__(
        self, weights: Any, *, axis: int | None = None, stride: int = 1, dtype: Any = None, device: Any = None
    ) -> None:
        shape = meta("weights", weights).shape
        if not shape or 0 in shape:
            raise ValueError(f"weights has shape {shape}; it takes an array of at least one tap")
        options = Options(
            "convolve",
            axes=None if axis is None else integer("axis", axis),
            mode="full",
            stride=integer("stride", stride, 1),
            dtype=None if dtype is None else type_name(dtype),
            device=None if device is None else devices.checked(device),
        )
        self._filter = Filter(weights, 1, 0, options).snapshot()
        self._blocks: Blocks | None = None

    def __call__(self, block: Any) -> Any:
        if not hasattr(block, "dtype"):
            block = as_numpy("block", block)
        blocks = self._blocks or Blocks(self._along_axis(block), block)
        result = blocks.feed(block)
        self._blocks = blocks
        return result

    def flush(self) -> Any:
        """The results that are still due, as though zeros followed. The next block starts a new signal."""
        if self._blocks is None:
            return np.empty(0, numpy_dtype(self._filter.options.dtype or "float64"))
        tail = self._blocks.finish()
        self._blocks = None
        return tail

    def _along_axis(self, block: Any) -> Filter:
        axis, rank = self._filter.options.axes, len(block.shape)
        if not (rank == 1 if axis is None else -rank <= axis < rank):
            raise ValueError(
                f"axis is {axis} and block has shape {tuple(block.shape)}; it takes the block's time axis"
            )
        return self._filter.replace(axes=axis or 0)


class Blocks:
    """One signal on its way through a filter that has one axis and a constant boundary.

    The state is the samples that results still to come will read, and where the next window starts among
    them. That covers any pad, and the phase of stride and pool.
    """

    def __init__(self, filter: Filter, first: Any) -> None:
        self._axis = filter.options.axes % len(first.shape)
        # The pads do not depend on the length, and this one leaves results in every mode.
        endless = meta("block", first)._replace(shape=self._with_length(first.shape, 1 << 40))
        spec = filter.replace(stride=1, pool=None).spec(endless)
        (self._result_axis,) = spec.axes
        window = spec.windows[self._result_axis]
        self._left = window.left
        self._right = window.outputs + window.extent - 1 - window.length - window.left
        window = filter.spec(endless).windows[self._result_axis]
        self._step = window.stride * window.pool
        self._filter = filter.replace(mode="same", crop=True)
        self._held: Any = None

    def feed(self, block: Any) -> Any:
        """The results that `block` completes. If this raises, the state is as it was."""
        samples = _joined([block] if self._held is None else [self._held, self._checked(block)], self._axis)
        length = samples.shape[self._axis]
        result = self._results(samples, 0)
        left = self._left - result.shape[self._result_axis] * self._step
        # The last sample always stays: a call needs one, even where its windows hold only padding.
        spent = max(min(-left, length - 1), 0)
        self._held, self._left = samples[(*[slice(None)] * self._axis, slice(spent, None))], left + spent
        return result

    def finish(self) -> Any:
        return self._results(self._held, self._right)

    def _results(self, samples: Any, right: int) -> Any:
        pad = (self._left, right) if samples.shape[self._axis] else (0, 0)
        return apply(self._filter.replace(pad=pad), samples)

    def _checked(self, block: Any) -> Any:
        held = self._held
        if len(block.shape) != held.ndim or self._with_length(block.shape, 0) != self._with_length(
            held.shape, 0
        ):
            shape = ", ".join(map(str, self._with_length(held.shape, "any")))
            raise ValueError(
                f"block has shape {tuple(block.shape)}; after the earlier ones it takes ({shape})"
            )
        if _library(block) != _library(held):
            raise TypeError(
                f"block is a {_library(block)} array; like the earlier ones it takes {_library(held)}"
            )
        meta("block", block)
        # An empty list has no type of its own to widen the signal's with.
        return block if block.shape[self._axis] else held[(*[slice(None)] * self._axis, slice(0))]

    def _with_length(self, shape: Any, length: Any) -> tuple[Any, ...]:
        return *shape[: self._axis], length, *shape[self._axis + 1 :]


# The package that defines an array's class -> the module that has its `concatenate`.
_JOINERS = {"cupy": "cupy", "torch": "torch", "jax": "jax.numpy", "jaxlib": "jax.numpy"}


def _library(array: Any) -> str:
    return library_of(type(array), _JOINERS) or "numpy"


def _joined(arrays: list[Any], axis: int) -> Any:
    """A new array, so that the caller may reuse a block's memory."""
    masked = any(isinstance(array, np.ma.MaskedArray) for array in arrays)
    return (np.ma if masked else sys.modules[_library(arrays[0])]).concatenate(arrays, axis)
