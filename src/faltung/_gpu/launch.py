"""A tiled kernel that is ready to bid, and the program it becomes."""

from math import exp, prod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from faltung._core.method import Bid, Program
from faltung._core.problem import Operands
from faltung._gpu import cost
from faltung._gpu.arguments import Arguments, Tiling, struct
from faltung._gpu.card import Card
from faltung._gpu.frame import Frame
from faltung._gpu.source import Kernel
from faltung._gpu.tile import VECTOR_BYTES, Effort

# The logarithms of slowdowns, fitted on an H100 over random problems: for samples converted one by one, and
# for a tile whose sides have to be filled in.
_CONVERTING = 0.25
_EDGE, _EDGE_OF_A_MARCH, _EDGE_FROM_X = 0.15, 0.3, 0.3


class Launch(NamedTuple):
    """One launch of a kernel that takes (x, out, problem, tiling, taps), then `extra`."""

    frame: Frame
    kernel: Kernel
    tiling: Tiling
    effort: Effort  # of one tile
    registers: int  # an estimate
    waits: float
    summary: str
    extra: tuple[int, ...] = ()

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
            self.effort.instructions,
            self.kernel.shared_bytes,
            self.effort.shared_traffic * tiles_per_block,
            self.effort.cache_traffic * tiles_per_block,
            cost.compulsory_traffic(self.frame.problem),
            self.registers,
            self.waits,
        )
        return cost.seconds(work, card.limits)

    @property
    def awkwardness(self) -> float:
        """What the model of the card's units leaves out: loads that a tile waits for one after another."""
        frame, config = self.frame, self.kernel.config
        converts_singly = frame.problem.x_type != frame.problem.sum_type and not config["x_aligned"]
        is_bounded = frame.columns.boundary != "constant"
        if not (is_bounded or frame.width % self.tiling.advances[frame.column_axis]):
            return exp(_CONVERTING * converts_singly)
        at_an_edge = min(1, 3 / self.tiling.counts[frame.column_axis])  # a thin last tile makes two
        per_edge = _EDGE + _EDGE_OF_A_MARCH * ("buffers" in config) + _EDGE_FROM_X * is_bounded
        return exp(_CONVERTING * converts_singly + at_an_edge * per_edge)

    def bind(self, card: Card, operands: Operands) -> Program:
        (compiled,) = card.compile(self.kernel)
        arguments = Arguments(self.frame.problem, operands, card)
        rest = self.tiling.packed(), self.taps(operands, arguments), *self.extra
        return arguments.program(compiled.prepared(self.blocks, ..., ..., arguments.problem, *rest))

    def taps(self, operands: Operands, arguments: Arguments) -> NDArray[Any]:
        """The weights' addresses, or their values: a dense kernel, or three factors in whole vectors."""
        if not self.kernel.config["weights_by_value"]:
            return arguments.weights()
        frame, arrays = self.frame, [np.asarray(weights) for weights in operands.weights]
        if not frame.problem.separable:
            return struct(arrays[0][: frame.problem.taps])
        one = np.ones(1, arrays[0].dtype)
        factors = [
            arrays.pop(0) if axis.taps > 1 else one for axis in (frame.depth, frame.rows, frame.columns)
        ]
        return struct(
            *(np.pad(factor, (0, -factor.size % (VECTOR_BYTES // one.itemsize))) for factor in factors)
        )


def best(launches: list[Launch], card: Card) -> Launch | None:
    """The cheapest launch that the card can make."""
    timed = [(launch.seconds(card), launch) for launch in launches]
    seconds, launch = min(timed, key=lambda pair: pair[0], default=(np.inf, None))
    return launch if seconds < np.inf else None


def offer(launches: list[Launch], card: Card, family: str) -> list[Bid]:
    """The bid of the cheapest launch, if there is one."""
    launch = best(launches, card)
    if launch is None:
        return []
    seconds = launch.seconds(card) * launch.awkwardness
    return [Bid(seconds, family, launch.summary, lambda operands: launch.bind(card, operands))]
