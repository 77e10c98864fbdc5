"""`faltung.Stream`."""

import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from faltung._arrays import as_array
from faltung._arrays.numpy import numpy_dtype
from faltung._call.filter import Filter
from faltung._call.operands import Meta, dtype_of, to_host
from faltung._call.options import Options, device_name, dtype_name, integer
from faltung._call.resolve import resolve
from faltung._call.separable import factors_of, from_factors
from faltung._front.entry import breaks_the_graph
from faltung._routes.streams import prepared_engine, unprepared_engine
from faltung._routes.streams.blocks import Blocks, with_length
from faltung._routes.streams.engine import Engine

# Stands for the length of a signal that has not ended, after up-sampling.
_ENDLESS = 1 << 46


class Stream:
    """A causal convolution of a signal that arrives in blocks.

    Joined, the results of its calls and of `flush` equal ``convolve(signal, weights, mode="full", ...)``.
    A copy or a pickle goes on from the same point, on its own.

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
    up : int, optional
        Put ``up - 1`` zeros between the samples first. With `stride`, this resamples.

    Examples
    --------
    >>> echo = faltung.Stream([1.0, 0.0, 0.5])
    >>> echo([2.0, 4.0]), echo([6.0]), echo.flush()
    (array([2., 4.]), array([7.]), array([2., 3.]))
    """

    __slots__ = ("_engine", "_is_prepared", "_lock", "_options", "_signal", "_weights")

    @breaks_the_graph
    def __init__(
        self,
        weights: Any,
        *,
        axis: int | None = None,
        stride: int = 1,
        dtype: Any = None,
        device: Any = None,
        up: int = 1,
    ) -> None:
        factors = [to_host("weights", factor).copy() for factor in factors_of(weights)]
        for factor in factors:
            dtype_of(factor, "weights")
        weights = from_factors(factors)
        if not weights.shape or 0 in weights.shape:
            raise ValueError(f"weights has shape {weights.shape}; it takes an array of at least one tap")
        options = Options(
            "convolve",
            axes=None if axis is None else integer("axis", axis),
            mode="full",
            stride=integer("stride", stride, 1),
            up=integer("up", up, 1),
            dtype=None if dtype is None else dtype_name(dtype),
            device=None if device is None else device_name(device),
        )
        self._set_up(weights, options)

    def _set_up(self, weights: Any, options: Options) -> None:
        self._weights, self._options, self._lock = weights, options, threading.Lock()
        self._engine: Engine | None = None
        self._is_prepared = False
        self._signal: Blocks | Engine | None = None  # whichever has the state; None before the first block

    @breaks_the_graph
    def __call__(self, block: Any, out: Any = None) -> Any:
        """Take the next block. One that is refused leaves the state as it was.

        Parameters
        ----------
        block : array_like
            Of any length in time, and otherwise like the earlier ones.
        out : array, optional
            Receives the results, and has their type and shape. It may be `block`. Where their number
            varies from block to block, its length may also be the most that it can be,
            ``ceil(length * up / stride)``.

        Returns
        -------
        y : array
            The results that `block` completes, in its library and on its device: a new array, `out`, or the
            part of `out` that they fill.
        """
        block = as_array("block", block)
        with self._lock:
            engine = self._engine
            if engine and self._signal is engine and engine.takes(block, out, engine.seen):
                return engine.feed(block, out)
            return self._feed(block, out)

    @breaks_the_graph
    def prepare(self, block: Any) -> None:
        """Compile and allocate for blocks like this one, so that a call with `out` does neither.

        The state stays as it is, and other blocks still work. As `fftconvolve` does, the stream may then give
        a smooth fade the rounding of its peak.

        Parameters
        ----------
        block : array_like
            Of the library, device, type and shape of those to come. Its values do not matter.

        Returns
        -------
        None
            The stream itself is what changes.

        Examples
        --------
        >>> echo, block = faltung.Stream([1.0, 0.0, 0.5]), np.array([2.0, 4.0, 6.0])
        >>> echo.prepare(block)
        >>> echo(block, out=block)
        array([2., 4., 7.])
        """
        block = as_array("block", block)
        dtype_of(block, "block")
        with self._lock:
            blocks = self._as_blocks()
            if blocks:
                blocks.checked(block)
            engine = prepared_engine(*self._filter(block), block)
            if engine is None:
                self._blocks(block).feed(block)
            self._engine, self._is_prepared, self._signal = engine, True, blocks
            if engine and blocks:
                self._hand_over(engine)

    @breaks_the_graph
    def flush(self) -> Any:
        """End the signal. The next block starts a new one, and a prepared stream stays prepared.

        Returns
        -------
        tail : array
            The results that are still due, as though zeros followed.
        """
        with self._lock:
            if (blocks := self._as_blocks()) is None:
                return np.empty(0, numpy_dtype(self._options.dtype or "float64"))
            tail = blocks.finish()
            self._signal = None
            if self._engine:
                self._engine.resume(None, 0)
            return tail

    def __getstate__(self) -> tuple[Any, ...]:
        with self._lock:
            signal, engine = self._signal, self._engine
            made_for = engine and engine.example()
            state = signal and (signal.held, signal.seen)
            return self._weights, self._options, self._is_prepared, made_for, state

    def __setstate__(self, saved: tuple[Any, ...]) -> None:
        weights, options, is_prepared, block, state = saved
        self._set_up(weights, options)
        self._is_prepared, self._signal = is_prepared, state and self._blocks(state[0], *state)
        if block is not None:
            self._engine = (prepared_engine if is_prepared else unprepared_engine)(
                *self._filter(block), block
            )
        if self._engine and state:
            self._hand_over(self._engine)

    def _feed(self, block: Any, out: Any) -> Any:
        """A block that starts a signal, or that is unlike the last."""
        dtype_of(block, "block")
        if out is not None and not (hasattr(out, "dtype") and hasattr(out, "shape")):
            raise TypeError(f"out is a {type(out).__name__}; it takes an array of the same kind as block")
        engine, signal = self._engine, self._signal
        if signal is None and not self._is_prepared and not (engine and engine.takes(block, None, 0)):
            self._engine = engine = unprepared_engine(*self._filter(block), block)
        if engine and engine.takes(block, out, signal.seen if signal else 0) and self._hand_over(engine):
            return engine.feed(block, out)
        blocks = self._as_blocks() or self._blocks(block)
        result = blocks.feed(block, out)
        self._signal = blocks
        if not self._is_prepared:  # to go back and forth would cost more than the engine saves
            self._engine = None
        return result

    def _hand_over(self, engine: Engine) -> bool:
        """Gives it the state, unless that has come to be of another kind."""
        if isinstance(self._signal, Blocks):
            if not engine.is_like(self._signal.held):
                return False
            engine.resume(self._signal.held, self._signal.seen)
        self._signal = engine
        return True

    def _as_blocks(self) -> Blocks | None:
        if isinstance(signal := self._signal, Engine):
            return self._blocks(held := signal.held, held, signal.seen)
        return signal

    def _blocks(self, like: Any, held: Any = None, seen: int = 0) -> Blocks:
        return Blocks(*self._filters(like), held, seen)

    def _filter(self, block: Any) -> tuple[Filter, int]:
        filter_for, axis = self._filters(block)
        return filter_for(block.dtype), axis

    def _filters(self, block: Any) -> tuple[Callable[[Any], Filter], int]:
        """That of a whole signal of such blocks, by its dtype; and their time axis."""
        axis, rank = self._options.axes, len(block.shape)
        if not (rank == 1 if axis is None else -rank <= axis < rank):
            raise ValueError(
                f"axis is {axis} and block has shape {tuple(block.shape)}; it takes the block's time axis"
            )
        axis = (axis or 0) % rank
        options, weights = self._options._replace(axes=axis), self._weights
        shape = with_length(block.shape, axis, max(_ENDLESS // options.up, 2))
        return lambda dtype: resolve(Meta(shape, dtype), None, options, weights), axis
