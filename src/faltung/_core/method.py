"""What passes between the planner, the methods that bid for a problem, and the devices they run on."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple, Protocol, TypeAlias

from faltung._core.problem import AnyProblem, Values

FAMILIES = ("direct", "separable", "fft")


class Context(NamedTuple):
    """What the caller lends to one run."""

    # Bytes -> the address of aligned memory, and its owner: hold that until the last use has been queued.
    scratch: Callable[[int], tuple[int, object]]
    stream: int = 0  # on a GPU
    is_captured: bool = False  # whether the stream is being captured in a CUDA graph
    workers: int | None = None  # on the CPU; None for the default


# Of a problem's inputs and outputs, by name. The CPU sets an "out_mask", of out's steps, where out is NaN.
Addresses: TypeAlias = Mapping[str, int]

# Runs, or queues, the work. Safe to call from many threads at once.
Program: TypeAlias = Callable[[Addresses, Context], None]


class Bid(NamedTuple):
    """A method's offer to solve one problem. Making one compiles nothing; `bind` does."""

    seconds: float  # modelled, never timed
    family: str
    name: str  # the method, then any variant, with dots between; see `planner.BidName`
    summary: str  # the method and its tile, for `print(plan)`
    bind: Callable[[Values], Program]
    passes: int = 1  # over memory
    is_unrivalled: bool = False  # so cheap that the methods after it are not worth the time to ask


class Solve(Protocol):
    """The planner, as a method made of others sees it."""

    def __call__(self, problem: AnyProblem, /) -> Sequence[Bid]:
        """The cheapest bid of each family that has one, cheapest first."""


def cheapest(bids: Sequence[Bid], family: str) -> Bid:
    """The bid of `family` among those that `Solve` gave; the cheapest of all if that family has none."""
    return min(bids, key=lambda bid: bid.family != family)


class Device(Protocol):
    """A place to compute. There is one object for each, compared by identity."""

    @property
    def name(self) -> str:
        """Either "cpu" or "cuda:N"."""

    @property
    def slab_bytes(self) -> int:
        """How much of an intermediate result to hold at a time, between two passes."""

    @property
    def hurries_parts(self) -> bool:
        """Whether its unrivalled bids are near enough the best for the parts of a problem to take them."""

    def __hash__(self) -> int: ...

    def bids(self, problem: AnyProblem, shortlist: bool = False) -> Iterable[Bid]:
        """Offers from the device's own methods. A `Problem` that is not separable gets a direct one.

        A `shortlist` may leave out those that are not worth choosing.
        """
