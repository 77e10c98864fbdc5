"""A correlation to benchmark, described so that Faltung, its peers and the check can each act on it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from math import prod
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

import faltung
from faltung._bench.harness import Harness
from faltung._call.separable import factors_of
from faltung._core.planner import BidName

Call: TypeAlias = Callable[[Any], Any]

# How an input lies in memory: the shape that is stored for a shape, and the view of that.
VIEWS: dict[str, tuple[Callable[[tuple[int, ...]], tuple[int, ...]], Call]] = {
    "packed": (lambda shape: shape, lambda stored: stored),
    "transposed": (lambda shape: shape[::-1], lambda stored: stored.T),
    "cropped": (lambda shape: (*shape[:-1], shape[-1] + 3), lambda stored: stored[..., 1:-2]),
    "stepped": (lambda shape: (*shape[:-1], shape[-1] * 2), lambda stored: stored[..., ::2]),
}
_MOST_INPUTS = 1024
_INPUT_ALIGNMENT = 512  # elements; no less than a fresh allocation's


class Window(NamedTuple):
    """One axis of a case. On a batch axis the window is one sample."""

    length: int
    taps: int
    left: int
    positions: int  # before stride and pool
    stride: int
    pool: int

    @property
    def right(self) -> int:
        return self.positions + self.taps - 1 - self.left - self.length

    @property
    def outputs(self) -> int:
        return -(-self.positions // self.stride) // self.pool


def by_function(case: "Case", x: Any) -> Call:
    weights, keywords = case.weights, case.keywords
    if case.changing:
        return lambda pair: faltung.correlate(*pair, **keywords)
    return lambda x: faltung.correlate(x, weights, **keywords)


def by_plan(case: "Case", x: Any) -> Call:
    return faltung.plan(x, case.weights, **case.keywords)


@dataclass(frozen=True, eq=False)
class Case:
    """From `axes` to `method`, the fields are `correlate`'s keywords, with one value for all axes."""

    shape: tuple[int, ...]
    weights: Any  # with a dimension for each filtered axis, in ascending order, or for each axis of x
    dtype: str = "float32"  # of x and of the result
    axes: tuple[int, ...] | None = None
    mode: str = "same"
    boundary: str = "constant"
    stride: int = 1
    pool: int | None = None
    nan: str = "propagate"
    method: str | BidName = "auto"
    view: str = "packed"
    data: Callable[[NDArray[Any]], None] | None = None  # turns a host copy of the noise into other data
    entry: Callable[["Case", Any], Call] = by_function  # from an input like the others, the call to time
    dropin: str = ""  # such as "signal.fftconvolve": the one function that SciPy, cupyx or NumPy then offers
    masked: bool = False  # Faltung gets a masked array, masked where the data is NaN
    changing: bool = False  # a call takes a pair: x, and weights on its device that no earlier call has had
    # What results are held to. The L2 norm of a sample stands for the whole only on even data.
    promise: Literal["norm", "magnitude", "fade", "whole"] = "norm"

    @property
    def keywords(self) -> dict[str, Any]:
        """Those that a user would write: the ones that differ from their defaults."""
        names = "axes", "mode", "boundary", "stride", "pool", "nan", "method"
        keywords = {name: getattr(self, name) for name in names if getattr(self, name) != getattr(Case, name)}
        return keywords | ({"dtype": self.dtype} if self.is_integer else {})

    @property
    def is_integer(self) -> bool:
        return np.dtype(self.dtype).kind in "iu"

    @property
    def float_dtype(self) -> np.dtype[Any]:
        """The narrowest type that the sums may run in."""
        return np.promote_types(self.dtype, np.float32)

    @property
    def filtered(self) -> tuple[int, ...]:
        return self.axes or tuple(range(len(self.shape)))

    @property
    def batch(self) -> tuple[int, ...]:
        return tuple(axis for axis in range(len(self.shape)) if axis not in self.filtered)

    @cached_property
    def kernel(self) -> NDArray[Any]:
        """The weights as a dense array of x's rank."""
        weights = np.asarray(self.weights)
        return weights if weights.ndim == len(self.shape) else np.expand_dims(weights, self.batch)

    @property
    def argument(self) -> NDArray[Any]:
        """The weights as the drop-in takes them."""
        axes = self.filtered if np.ndim(self.weights) == len(self.shape) else None
        return np.array(np.flip(self.weights, axes) if "convolve" in self.dropin else self.weights, order="C")

    @cached_property
    def passes(self) -> list[NDArray[Any]]:
        """Kernels of x's rank and `float_dtype` to apply in turn: the factors, or all the weights."""
        factors = factors_of(self.weights)
        if not isinstance(self.weights, faltung.Separable):
            return [self.kernel.astype(self.float_dtype)]
        return [
            np.moveaxis(np.array(factor, self.float_dtype, ndmin=len(self.shape)), -1, axis)
            for factor, axis in zip(factors, self.filtered, strict=True)
        ]

    @cached_property
    def windows(self) -> tuple[Window, ...]:
        def window(axis: int, length: int, taps: int) -> Window:
            if axis in self.batch:
                return Window(length, 1, 0, max(length, taps), 1, 1)
            left, positions = {
                "same": (taps // 2, length),
                "valid": (max(taps - length, 0), abs(length - taps) + 1),  # drop-ins swap a longer kernel
                "full": (taps - 1, length + taps - 1),
            }[self.mode]
            return Window(length, taps, left, positions, self.stride, self.pool or 1)

        return tuple(map(window, range(len(self.shape)), self.shape, self.kernel.shape))

    @property
    def result_shape(self) -> tuple[int, ...]:
        return tuple(window.outputs for window in self.windows)

    @property
    def kernels(self) -> int:
        return prod(self.kernel.shape[axis] for axis in self.batch)

    @property
    def taps(self) -> int:
        """Multiplications for each position, over all the passes."""
        return sum(kernel.size for kernel in self.passes) // self.kernels

    @property
    def products(self) -> int:
        """Multiplications in all, for a library that sums every window directly."""
        return self.taps * prod(window.positions for window in self.windows)

    def inputs(self, harness: Harness) -> Sequence[Any]:
        """Arrays that together overflow the cache."""
        stored_shape, view = VIEWS[self.view]
        shape = stored_shape(self.shape)
        size = prod(shape)
        step = -(-size // _INPUT_ALIGNMENT) * _INPUT_ALIGNMENT
        count = min(max(round(harness.cache_bytes / np.dtype(self.dtype).itemsize / step), 1), _MOST_INPUTS)
        noise = harness.noise(self.dtype, count * step)

        def cut(flat: Any) -> list[Any]:
            return [view(flat[at : at + size].reshape(shape)) for at in range(0, len(flat), step)]

        if not self.data:
            return cut(noise[: count * step])
        on_host = harness.to_host(noise[:step]).copy()
        self.data(on_host[:size].reshape(shape))
        first = harness.xp.asarray(on_host)
        return _Deferred(cut(first)[0], lambda: cut(harness.repeated(first, count * step)))

    def __str__(self) -> str:
        parts = [shape_text(self.shape), self.dtype, self.view, "*", shape_text(self.weights.shape)]
        parts = ["masked"] * self.masked + [part for part in parts if part not in (Case.dtype, Case.view)]
        parts += ["separable"] * isinstance(self.weights, faltung.Separable)
        parts += ["changing"] * self.changing
        for name, value in self.keywords.items():
            if name == "axes":
                parts.append(f"axes={','.join(map(str, value))}")
            elif name != "dtype":
                parts.append(value if name in ("mode", "boundary") else f"{name}={value}")
        return " ".join(parts)


class _Deferred(Sequence[Any]):
    """Inputs that are made when they are first timed, since those of every row would not fit in memory."""

    def __init__(self, first: Any, every: Callable[[], list[Any]]) -> None:
        self._first, self._every = first, cache(every)

    def __len__(self) -> int:
        return len(self._every())

    def __getitem__(self, index: Any) -> Any:
        return self._first if index == 0 else self._every()[index]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._every())


def shape_text(shape: Iterable[int]) -> str:
    return "x".join(f"2^{n.bit_length() - 1}" if n >= 2**20 and n & (n - 1) == 0 else str(n) for n in shape)


def dense(*shape: int, dtype: str = "float32") -> NDArray[Any]:
    """Seeded weights with no zero and no structure to exploit."""
    rng = np.random.default_rng(shape)
    values = rng.standard_normal(shape)
    return (values + 1j * rng.standard_normal(shape) if dtype.startswith("complex") else values).astype(dtype)


def placeholder(*shape: int) -> NDArray[Any]:
    """Stands for weights of that shape until their row is run: large ones take a second to draw."""
    return np.broadcast_to(np.float32(0), shape)


def blur(*shape: int) -> NDArray[Any]:
    """Dense weights that are positive and sum to 1, so that integer results stay within their range."""
    weights = np.abs(dense(*shape))
    return weights / weights.sum()
