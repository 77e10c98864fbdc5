"""One GPU, as methods see it: its limits, its compiled kernels, and memory for what a plan keeps there."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any, NamedTuple, TypeAlias
from weakref import WeakValueDictionary, finalize

from numpy.typing import NDArray

from faltung._core.cache import LRUCache, cached_property
from faltung._core.method import Bid, Context
from faltung._core.problem import AnyProblem, Problem
from faltung._core.threads import run_on
from faltung._gpu.driver import Driver, Module, Queue
from faltung._gpu.movable import rebinding
from faltung._gpu.source import Kernel

# Constants that no plan needs any more may still be read by kernels queued on any stream. They are freed
# together, after one wait for the whole GPU, when there are this many bytes of them.
_RETIRED_BYTES = 1 << 24
_SMALLEST_ALLOCATION = 4096
_GRAPHS = 64


Bidder: TypeAlias = Callable[[Any, "Card"], Iterable[Bid]]


class Shortlisting(NamedTuple):
    """A method with too many variants to model them all for each new problem."""

    bids: Bidder
    shortlist: Bidder


# By the class of problem that they bid for.
Methods: TypeAlias = Mapping[type, Sequence[Bidder | Shortlisting]]


@dataclass(frozen=True)
class Compiled:
    kernel: Kernel
    module: Module

    def prepared(self, blocks: int, *arguments: Any) -> Queue:
        """A launch of that many blocks. Arguments given as `...` come with each call, after the stream."""
        return self.module.prepared(
            self.kernel.name, self.kernel.shared_bytes, (blocks,), self.kernel.block, arguments
        )

    @cached_property
    def resident_blocks(self) -> int:
        return self.module.resident_blocks(
            self.kernel.name, prod(self.kernel.block), self.kernel.shared_bytes
        )


class Constant:
    """Memory that was filled before its first use, on any stream, and lives as long as this object."""

    def __init__(self, address: int) -> None:
        self.address = address


class Card:
    # Of the 64 MB that a call may take beyond its input and output.
    slab_bytes = 48 << 20
    hurries_parts = False  # some give up speed, to share a compiled kernel

    def __init__(self, driver: Driver, methods: Methods) -> None:
        self.driver, self.limits, self.name = driver, driver.limits, f"cuda:{driver.index}"
        self.graphs: LRUCache[Queue] = LRUCache(_GRAPHS)  # see `sequence.py`
        self._methods = methods
        self._compiled: dict[Hashable, Compiled] = {}
        self._constants: WeakValueDictionary[Hashable, Constant] = WeakValueDictionary()
        self._retired: list[object] = []
        self._retired_bytes = 0

    def bids(self, problem: AnyProblem, shortlist: bool = False) -> Iterator[Bid]:
        for method in self._methods.get(type(problem), ()):
            if isinstance(method, Shortlisting):
                method = method.shortlist if shortlist else method.bids
            for bid in method(problem, self):
                is_movable = isinstance(problem, Problem) and problem.device_weights
                yield bid._replace(bind=rebinding(bid.bind)) if is_movable else bid

    def compile(self, *kernels: Kernel) -> list[Compiled]:
        """The kernels, ready to launch. New ones are compiled side by side."""
        keys = [
            (kernel.name, kernel.block, kernel.shared_bytes, *kernel.config.values()) for kernel in kernels
        ]
        found = [self._compiled.get(key) for key in keys]
        new = {key: kernel for key, kernel, known in zip(keys, kernels, found, strict=True) if not known}

        def load_next() -> bool:
            try:
                key, kernel = new.popitem()
            except KeyError:
                return False
            self._compiled.setdefault(key, Compiled(kernel, self.driver.load(kernel.text)))
            return True

        if new:
            run_on(len(new), load_next)
        return [known or self._compiled[key] for key, known in zip(keys, found, strict=True)]

    def constant(self, key: Hashable, size: int, fill: Callable[[int, Context], None]) -> Constant:
        """Memory that `fill` has written, shared by all who ask with the same key while any holds it."""
        constant = self._constants.get(key)
        if constant is None:
            self._free_retired()
            address, owner = self.driver.allocate(size)
            constant = Constant(address)
            finalize(constant, self._retire, size, owner)
            fill(address, Context(self.driver.allocate, self.driver.own_stream))
            self.driver.synchronize(self.driver.own_stream)
            self._constants[key] = constant
        return constant

    def upload(self, values: NDArray[Any]) -> Constant:
        def fill(address: int, context: Context) -> None:
            self.driver.write(address, values, context.stream)

        return self.constant(values.tobytes(), values.nbytes, fill)

    def _retire(self, size: int, owner: object) -> None:
        self._retired.append(owner)
        self._retired_bytes += max(size, _SMALLEST_ALLOCATION)

    def _free_retired(self) -> None:
        if self._retired_bytes > _RETIRED_BYTES:
            retired, self._retired, self._retired_bytes = self._retired, [], 0
            self.driver.synchronize()
            retired.clear()
