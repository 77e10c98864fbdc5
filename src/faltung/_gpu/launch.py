"""A tiled kernel that is ready to bid, and the program it becomes."""

from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from faltung._core.method import Bid, Program
from faltung._core.problem import Problem, Values
from faltung._gpu import cost
from faltung._gpu.arguments import Arguments, Tiling, struct
from faltung._gpu.card import Card
from faltung._gpu.frame import Frame, edge_overhead
from faltung._gpu.source import Kernel
from faltung._gpu.tile import VECTOR_BYTES, OpCounts


class LaunchConfig(NamedTuple):
    """How to launch a kernel that takes (x, out, problem, tiling, taps), then `extra`."""

    frame: Frame
    kernel: Kernel
    tiling: Tiling
    counts: OpCounts  # of one tile
    registers: int  # an estimate
    waits: float
    summary: str
    extra: tuple[int, ...] = ()
    matrix_products: float = 0  # of one tile

    @property
    def blocks(self) -> int:
        return -(-self.tiling.tiles // prod(self.kernel.block[1:]))

    def seconds(self, card: Card) -> float:
        """The modelled time; infinite if the launch is beyond the card."""
        if self.kernel.shared_bytes > card.limits.shared_per_block or self.tiling.tiles > cost.MOST_BLOCKS:
            return np.inf
        tiles_per_block = prod(self.kernel.block[1:])
        work = cost.Work(
            self.blocks,
            prod(self.kernel.block),
            self.counts.instructions,
            self.kernel.shared_bytes,
            self.counts.shared_traffic * tiles_per_block,
            self.counts.cache_traffic * tiles_per_block,
            cost.compulsory_traffic(self.frame.problem),
            self.registers,
            self.waits,
            self.matrix_products * tiles_per_block,
        )
        return cost.seconds(work, card.limits)

    def bind(self, card: Card, values: Values) -> Program:
        kernel, problem = self.kernel, self.frame.problem
        arguments = Arguments(problem, values, card, bool(kernel.config.get("pads_factors")))
        if kernel.config.get("has_wary_run") and (arguments.weights_are_safe or problem.exact_integer):
            kernel = kernel._replace(config={**kernel.config, "has_wary_run": False})
        (compiled,) = card.compile(kernel)
        rest = self.tiling.packed(), self.taps(values, arguments), *self.extra
        return arguments.program(compiled.prepared(self.blocks, ..., ..., arguments.problem, *rest))

    def taps(self, values: Values, arguments: Arguments) -> NDArray[Any]:
        """The weights' addresses, or their values: a dense kernel, or three factors in whole vectors."""
        if not self.kernel.config["weights_by_value"]:
            return arguments.weights
        frame, arrays = self.frame, [np.asarray(weights) for weights in values.weights]
        if not frame.problem.separable:
            return struct(arrays[0][: frame.problem.taps])
        one = np.ones(1, arrays[0].dtype)
        factors = [
            arrays.pop(0) if axis.taps > 1 else one for axis in (frame.depth, frame.rows, frame.columns)
        ]
        return struct(
            *(np.pad(factor, (0, -factor.size % (VECTOR_BYTES // one.itemsize))) for factor in factors)
        )


def best(launches: list[LaunchConfig], card: Card) -> LaunchConfig | None:
    """The cheapest launch that the card can make."""
    timed = [(launch.seconds(card), launch) for launch in launches]
    seconds, launch = min(timed, key=lambda pair: pair[0], default=(np.inf, None))
    return launch if seconds < np.inf else None


def offer(problem: Problem, launches: list[LaunchConfig], card: Card, family: str) -> list[Bid]:
    """The bid of the cheapest launch, if there is one."""
    launch = best(launches, card)
    if launch is None:
        return []
    seconds = launch.seconds(card) * edge_overhead(problem)
    return [
        Bid(
            seconds,
            family,
            launch.kernel.name.replace("_", "."),
            launch.summary,
            lambda values: launch.bind(card, values),
        )
    ]
