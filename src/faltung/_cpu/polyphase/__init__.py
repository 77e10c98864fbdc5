"""Up-sampling with all phases in one pass: each vector of results is a small banded matrix times samples.

    up 3, taps a b c d e    results   0 1 2 3      A lane for each result. Each sample is broadcast,
                            sample 0  a . . .      and meets the tap that every lane has for it.
                            sample 1  d c b a
                            sample 2  . . e d

The matrices repeat after a *cycle* of results, so a table holds one for each *group* of a cycle. Where the
last axis is a batch, the lanes may run along that instead, and the weights are what is broadcast.
"""

from collections.abc import Iterator

from faltung._core.dtypes import ITEMSIZE
from faltung._core.method import Bid
from faltung._core.problem import Problem, Upsampling
from faltung._cpu import jit
from faltung._cpu.dims import UNIT_AXIS, has_channels
from faltung._cpu.polyphase.bands import Bands
from faltung._cpu.polyphase.tiles import Tiles


def bids(upsampling: Upsampling) -> Iterator[Bid]:
    problem = upsampling.correlation
    merges_in_place = not problem.merge or problem.out_dtype == problem.acc_dtype
    if problem.separable or problem.device_weights or problem.pool > 1 or not merges_in_place:
        return
    layouts = ((name, Tiles(bands)) for name, bands in _layouts(problem))
    offers = (tiles.bid(f"polyphase.{name}") for name, tiles in layouts if tiles.fits)
    yield from sorted(offers, key=lambda bid: bid.seconds)


def _layouts(problem: Problem) -> Iterator[tuple[str, Bands]]:
    """By what lies side by side in a vector."""
    axes, rank = problem.axes, len(problem.axes)
    lanes = jit.host().vector_bytes // ITEMSIZE[problem.acc_dtype]
    across = max(index for index, axis in enumerate(axes) if not axis.is_batch)
    yield "results", Bands(problem, range(rank), across, UNIT_AXIS)
    if across == rank - 2 and has_channels(axes, lanes // 2) and lanes % axes[-1].outputs == 0:
        yield "channels", Bands(problem, range(rank - 1), across, axes[-1])
    if axes[-1].is_batch and axes[-1].is_uniform:
        yield "batch", Bands(problem, range(rank), rank - 1, UNIT_AXIS)
