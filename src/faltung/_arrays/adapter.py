"""What an array library has to tell us: where an array's elements lie, and how to make another."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import lru_cache, partial
from typing import Any, NamedTuple

from numpy.typing import NDArray

from faltung._core.dtypes import ITEMSIZE
from faltung._core.method import Context


class Layout(NamedTuple):
    shape: tuple[int, ...]
    steps: tuple[int, ...]  # in elements
    dtype: str
    device: str  # "cpu" or "cuda:N"

    @property
    def span(self) -> tuple[int, int]:
        """The bytes that the array covers, as a half-open range around its address."""
        reach = [(n - 1) * step for n, step in zip(self.shape, self.steps, strict=True)]
        size = ITEMSIZE[self.dtype]
        return size * sum(r for r in reach if r < 0), size * (sum(r for r in reach if r > 0) + 1)


class ArrayAdapter(ABC):
    """The adapter for one library's arrays."""

    name: str  # as error messages call it: "a NumPy array"
    array_type: type

    @abstractmethod
    def key(self, array: Any) -> Hashable:
        """Equal only for arrays that differ in nothing but address and values. Called on every warm call."""

    @abstractmethod
    def layout(self, array: Any) -> Layout: ...

    @abstractmethod
    def address(self, array: Any) -> int: ...

    @abstractmethod
    def allocator(
        self, shape: Sequence[int], order: Sequence[int], dtype: str, device: str
    ) -> Callable[[], Any]:
        """A function that makes aligned, packed arrays whose axes lie in `order`, outermost first."""

    @abstractmethod
    def context(self, device: str, workers: int | None) -> Callable[[], Context]:
        """A function that gives the library's current stream and its allocator."""

    @abstractmethod
    def copy(self, array: Any, dtype: str | None = None) -> Any:
        """A packed copy that kernels can read, on the same device."""

    @abstractmethod
    def to_host(self, array: Any) -> NDArray[Any]:
        """The values as a NumPy array, which may share the array's memory."""

    @abstractmethod
    def from_host(self, values: NDArray[Any], device: str) -> Any: ...

    def on_host(self, array: Any) -> bool:
        return self.layout(array).device == "cpu"

    def is_plain(self, array: Any) -> bool:
        """Whether kernels can address the elements as they lie: aligned, and in the machine's byte order."""
        return True

    def is_writable(self, array: Any) -> bool:
        return True

    def note_written(self, array: Any) -> None:  # noqa: B027
        """After a kernel has overwritten the caller's array, behind its library's back."""

    def graph_memory(self) -> AbstractContextManager[object]:
        """What is allocated within it goes to no one else while the object that it gives lives."""
        return nullcontext()

    def check_constant(self, argument: str, array: Any) -> None:  # noqa: B027
        """Raises if using only the array's values would drop a derivative that the caller is tracking."""


def strided(allocate: Callable[..., Any], shape: Sequence[int], order: Sequence[int]) -> Callable[[], Any]:
    """`ArrayAdapter.allocator` for libraries with NumPy's `transpose`, from a function of the shape."""
    stored = tuple(shape[axis] for axis in order)
    back = tuple(sorted(range(len(order)), key=order.__getitem__))
    if back == tuple(range(len(order))):
        return partial(allocate, stored)
    return lambda: allocate(stored).transpose(back)


def contexts(scratch: Callable[[int], tuple[int, object]]) -> Callable[[int, bool], Context]:
    """By stream, and whether it is being captured. Making one each time would show in a small call."""
    return lru_cache(maxsize=16)(partial(Context, scratch))
