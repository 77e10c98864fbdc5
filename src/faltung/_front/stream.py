"""`faltung.Stream`."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

import numpy as np

from faltung._arrays import as_array, library_of
from faltung._arrays.numpy import numpy_dtype
from faltung._call.filter import Filter
from faltung._call.operands import Meta, dtype_of, to_host
from faltung._call.options import Options, device_name, dtype_name, integer
from faltung._call.resolve import resolve
from faltung._call.separable import factors_of, from_factors
from faltung._core.axis import Axis
from faltung._routes.dispatch import dispatch

# Stands for the length of a signal that has not ended.
_ENDLESS = 1 << 40


class Stream:
    """A causal convolution of a signal that arrives in blocks.

    Joined, the results of its calls and of `flush` equal ``convolve(signal, weights, mode="full", ...)``.

    Parameters
    ----------
    weights : array_like
        The taps. With more than one dimension they align with a block from the right and broadcast: a kernel
        per channel, or a bank. They are copied.
    axis : int, optional
        The blocks' time axis. Required for blocks of more than one dimension.
    stride : int, optional
        Keep every `stride`-th result, counted from the start of the signal.
    dtype, device : optional
        As in `convolve`.

    Examples
    --------
    >>> echo = faltung.Stream([1.0, 0.0, 0.5])
    >>> echo([2.0, 4.0]), echo([6.0]), echo.flush()
    (array([2., 4.]), array([7.]), array([2., 3.]))
    """

    __slots__ = ("_blocks", "_options", "_weights")

    def __init__(
        self, weights: Any, *, axis: int | None = None, stride: int = 1, dtype: Any = None, device: Any = None
    ) -> None:
        factors = [to_host("weights", factor).copy() for factor in factors_of(weights)]
        for factor in factors:
            dtype_of(factor, "weights")
        self._weights = from_factors(factors)
        shape = self._weights.shape
        if not shape or 0 in shape:
            raise ValueError(f"weights has shape {shape}; it takes an array of at least one tap")
        self._options = Options(
            "convolve",
            axes=None if axis is None else integer("axis", axis),
            mode="full",
            stride=integer("stride", stride, 1),
            dtype=None if dtype is None else dtype_name(dtype),
            device=None if device is None else device_name(device),
        )
        self._blocks: Blocks | None = None

    def __call__(self, block: Any) -> Any:
        """Take the next block. One that is refused leaves the state as it was.

        Parameters
        ----------
        block : array_like
            Of any length in time, and otherwise like the earlier ones.

        Returns
        -------
        y : array
            The results that `block` completes, in its library and on its device.
        """
        block = as_array("block", block)
        dtype_of(block, "block")
        blocks = self._blocks or self._started(block)
        result = blocks.feed(block)
        self._blocks = blocks
        return result

    def flush(self) -> Any:
        """End the signal. The next block starts a new one.

        Returns
        -------
        tail : array
            The results that are still due, as though zeros followed.
        """
        if self._blocks is None:
            return np.empty(0, numpy_dtype(self._options.dtype or "float64"))
        tail = self._blocks.finish()
        self._blocks = None
        return tail

    def _started(self, block: Any) -> "Blocks":
        axis, rank = self._options.axes, len(block.shape)
        if not (rank == 1 if axis is None else -rank <= axis < rank):
            raise ValueError(
                f"axis is {axis} and block has shape {tuple(block.shape)}; it takes the block's time axis"
            )
        axis = (axis or 0) % rank
        signal, options = _with_length(block.shape, axis, _ENDLESS), self._options._replace(axes=axis)

        def filter_for(dtype: Any) -> Filter:
            return resolve(Meta(signal, dtype), None, options, self._weights)

        spec = filter_for(block.dtype).spec
        return Blocks(filter_for, axis, right=spec.windows[spec.axes[0]].extent - 1)


class Blocks:
    """One signal on its way through a filter that has one axis and a constant boundary.

    The state is the samples that results still to come will read, and where the next window starts among
    them. That covers any pad, and the phase of stride and pool.
    """

    def __init__(self, filter_for: Callable[[Any], Filter], axis: int, right: int) -> None:
        """`filter_for` gives the whole signal's filter, from its dtype so far. `right` is its last pad."""
        self._filter_for, self._axis, self._right = filter_for, axis, right
        self._held: Any = None
        self._left: int | None = None

    def feed(self, block: Any) -> Any:
        """The results that `block` completes. If this raises, the state is as it was."""
        samples = _joined([block] if self._held is None else [self._held, self._checked(block)], self._axis)
        result, window = self._results(samples, 0)
        rest = window.slice(window.outputs, window.outputs)
        # The last sample always stays: a call needs one, even where its windows hold only padding.
        spent = max(min(-rest.left, window.length - 1), 0)
        self._held = samples[(*[slice(None)] * self._axis, slice(spent, None))]
        self._left = rest.over(spent, window.length).left
        return result

    def finish(self) -> Any:
        return self._results(self._held, self._right)[0]

    def _results(self, samples: Any, right: int) -> tuple[Any, Axis]:
        filter, length = self._filter_for(samples.dtype), samples.shape[self._axis]
        (axis,), windows = filter.spec.axes, list(filter.spec.windows)
        left = windows[axis].left if self._left is None else self._left
        window = windows[axis]._replace(length=length, left=left, outputs=0)
        windows[axis] = window.padded(right) if length else window
        return dispatch(filter.replace(windows=tuple(windows)), samples), windows[axis]

    def _checked(self, block: Any) -> Any:
        held = self._held
        wanted = _with_length(held.shape, self._axis, "any")
        if len(block.shape) != held.ndim or _with_length(block.shape, self._axis, "any") != wanted:
            shape = ", ".join(map(str, wanted))
            raise ValueError(
                f"block has shape {tuple(block.shape)}; after the earlier ones it takes ({shape})"
            )
        if _library(block) != _library(held):
            raise TypeError(
                f"block is a {_library(block)} array; like the earlier ones it takes {_library(held)}"
            )
        # An empty list has no type of its own to widen the signal's with.
        return block if block.shape[self._axis] else held[(*[slice(None)] * self._axis, slice(0))]


def _with_length(shape: Any, axis: int, length: Any) -> tuple[Any, ...]:
    return *shape[:axis], length, *shape[axis + 1 :]


def _library(array: Any) -> str:
    return library_of(array).namespace.removesuffix(".ma")


def _joined(arrays: list[Any], axis: int) -> Any:
    """A new array, so that the caller may reuse a block's memory. Masked if any of them is."""
    return import_module(max(library_of(each).namespace for each in arrays)).concatenate(arrays, axis)
