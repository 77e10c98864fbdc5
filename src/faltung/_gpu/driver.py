"""The little that the back end asks of CUDA. CuPy provides it; without a GPU, the tests' host twin does."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol, TypeAlias

from numpy.typing import DTypeLike, NDArray

from faltung._arrays.adapter import ArrayAdapter

# Queues a kernel, given (grid, block, arguments, stream). An argument is an int for a pointer or an int64, a
# NumPy scalar, or a struct as a NumPy array of one element.
Launcher: TypeAlias = Callable[[tuple[int, ...], tuple[int, ...], tuple[Any, ...], int], None]


# Queues a prepared launch, given the stream and then an int for each argument that was left open.
Queue: TypeAlias = Callable[..., None]


class Limits(NamedTuple):
    model: str
    architecture: int  # 90 for sm_90
    multiprocessors: int
    threads_per_multiprocessor: int
    shared_per_block: int  # bytes, at most
    shared_per_multiprocessor: int
    clock: float  # Hz
    bandwidth: float  # bytes a second, at peak
    float64_slowdown: int  # float32 operations in the time of one float64


class Module(Protocol):
    def launcher(self, name: str, shared_bytes: int) -> Launcher:
        """The kernel `name`, launched with that much dynamic shared memory."""

    def prepared(
        self,
        name: str,
        shared_bytes: int,
        grid: tuple[int, ...],
        block: tuple[int, ...],
        arguments: tuple[Any, ...],
    ) -> Queue:
        """The same with the arguments packed once, for warm calls. Those given as `...` are left open.

        An array is read each time the launch is queued.
        """

    def resident_blocks(self, name: str, threads: int, shared_bytes: int) -> int:
        """How many blocks of the kernel fit a multiprocessor at once."""

    def symbol(self, name: str) -> int:
        """The address of a `__constant__` or `__device__` variable."""


class Driver(Protocol):
    """One GPU. Streams are raw handles."""

    index: int
    limits: Limits
    attributes: Mapping[str, int]  # all that CUDA reports, by the names of `cudaDeviceAttr`
    versions: Mapping[str, str]  # of the software between Faltung and the GPU
    arrays: ArrayAdapter  # the adapter for the arrays of the driver's own library
    own_stream: int  # for set-up work, which must not wait for the caller's kernels

    def __hash__(self) -> int: ...

    def load(self, source: str) -> Module:
        """Compiles CUDA source, which may include the files in `cuda/`. Threads may compile side by side."""

    def allocate(self, size: int) -> tuple[int, object]:
        """Memory for use on `own_stream`: its address, and its owner."""

    def write(self, address: int, values: NDArray[Any], stream: int) -> None:
        """Queues a copy of a packed host array, which unless pinned may be changed once this returns."""

    def read(self, address: int, values: NDArray[Any], stream: int) -> None:
        """Queues a copy into a packed array in pinned memory."""

    def copy(self, target: int, source: int, size: int, stream: int) -> None:
        """Queues a copy within the GPU's memory."""

    def clear(self, address: int, size: int, stream: int) -> None: ...

    def graph_of(self, queue: Queue) -> Queue:
        """The same work as one CUDA graph, with its arguments as they are now. Both take only the stream."""

    def conditional(self, queue: Queue) -> Queue:
        """The same work, which also takes the address of a word. It must do nothing if that is zero then.

        So a graph of `graph_of` may skip it.
        """

    def synchronize(self, stream: int | None = None) -> None:
        """Waits for a stream, or for the whole GPU."""

    # For work on memory that no array library owns:

    def new_stream(self) -> int:
        """A stream that lasts as long as the process, and waits for no other."""

    def using(self, stream: int) -> AbstractContextManager[None]:
        """Within it, this thread's work on `arrays` goes to this GPU and stream."""

    def array(self, address: int, shape: Sequence[int], dtype: DTypeLike) -> Any:
        """A C-contiguous array over memory that something else keeps alive."""

    def pinned(self, size: int) -> NDArray[Any]:
        """Bytes on the host that copies can reach while the host does other work."""

    def record_event(self, stream: int) -> Any:
        """Queues an event, which notes the time when the stream reaches it."""

    def seconds_between(self, first: Any, second: Any) -> float:
        """Waits for two events of `record_event`."""
