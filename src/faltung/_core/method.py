"""What passes between the planner, the methods that bid for a problem, and the devices they run on."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, Protocol, TypeAlias

from faltung._core.problem import Operands, Problem

FAMILIES = ("direct", "separable", "fft")


class Context(NamedTuple):
    """What the caller lends to one run."""

    # Bytes -> the address of aligned memory, and its owner: hold that until the last use has been queued.
    scratch: Callable[[int], tuple[int, object]]
    stream: int = 0  # on a GPU
    workers: int | None = None  # on the CPU; None for the default


# Runs, or queues, the work for the addresses of x and out. Safe to call from many threads at once.
Program: TypeAlias = Callable[[int, int, Context], None]


class Bid(NamedTuple):
    """A method's offer to solve one problem. Making one compiles nothing; `bind` does."""

    seconds: float  # modelled, never timed
    family: str
    summary: str  # the method and its tile, for `print(plan)`
    bind: Callable[[Operands], Program]
    passes: int = 1  # over memory


class Solve(Protocol):
    """The planner, as a method made of others sees it."""

    def __call__(self, problem: Problem, /) -> Sequence[Bid]:
        """The cheapest bid of each family that has one, cheapest first."""


class Device(Protocol):
    """A place to compute. There is one object for each, compared by identity."""

    @property
    def name(self) -> str:
        """ "cpu" or "cuda:N"."""

    @property
    def slab_bytes(self) -> int:
        """How much of an intermediate result to hold at a time, between two passes."""

    def __hash__(self) -> int: ...

    def bids(self, problem: Problem) -> Iterable[Bid]:
        """Offers from the device's own methods. A problem that is not separable gets a direct one."""
