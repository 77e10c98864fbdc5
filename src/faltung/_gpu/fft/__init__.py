"""Overlap-save by FFT: in one kernel where a block holds a tile, else in passes through memory."""

from collections.abc import Iterable, Iterator
from functools import partial
from types import ModuleType

from faltung._core import dtypes
from faltung._core.method import Bid
from faltung._core.problem import Problem
from faltung._gpu import cost, direct
from faltung._gpu.card import Card
from faltung._gpu.fft import by_planes, in_passes, one_kernel
from faltung._gpu.fft.transform import Transform
from faltung._gpu.frame import Frame, edge_overhead, frames

# A transform through memory spends this long on its launches alone.
_LEAST_SECONDS_THROUGH_MEMORY = 6e-5
# On so few sums, no block is quicker than another by enough to pay for compiling it. Shorter weights are
# summed directly there.
_FEW_SUMS, _LONG_WEIGHTS = 1 << 18, 1024


def bids(problem: Problem, card: Card) -> Iterator[Bid]:
    for frame, real in _forms(problem):
        for variant in (one_kernel, by_planes, in_passes):
            yield from _offers(variant, variant.transforms(frame, real, card), card)


def shortlist(problem: Problem, card: Card) -> Iterator[Bid]:
    """Those that may be the cheapest. It costs more to model them all than to run a small problem."""
    for frame, real in _forms(problem):
        in_one_kernel = list(one_kernel.transforms(frame, real, card))
        if problem.sums <= _FEW_SUMS and frame.columns.taps > _LONG_WEIGHTS:
            del in_one_kernel[:-1]
        found = list(_offers(one_kernel, in_one_kernel, card))
        # Each sample is written to scratch, and read, twice.
        least = cost.streaming(
            cost.compulsory_traffic(problem) + 4 * problem.sums * dtypes.ITEMSIZE[real], card.limits
        )
        if all(bid.seconds > max(least, _LEAST_SECONDS_THROUGH_MEMORY) for bid in found):
            for variant in (by_planes, in_passes):
                found += _offers(variant, variant.transforms(frame, real, card), card)
        yield from found


def _forms(problem: Problem) -> Iterator[tuple[Frame, str]]:
    """Each frame, with the type of its transforms."""
    if problem.separable:
        return
    # float64 gives integers exactly. Where NaN is omitted, its spare bits let a tile go through memory.
    narrow = dtypes.real_of(problem.acc_dtype) == "float32" and not problem.exact_integer
    reals = ["float32"] * narrow + ["float64"] * (not narrow or problem.mask_nan)
    yield from ((frame, real) for frame in frames(problem) if frame.channels == 1 for real in reals)


def _offers(variant: ModuleType, transforms: Iterable[Transform], card: Card) -> Iterator[Bid]:
    for transform in transforms:
        fallback = direct.for_marks(transform.frame, card)
        if fallback and transform.tiling.tiles <= cost.MOST_BLOCKS:
            bind = partial(variant.bind, transform, fallback, card)
            seconds = variant.seconds(transform, card) * edge_overhead(transform.problem)
            name = f"fft.{variant.__name__.rpartition('.')[2]}.{transform.name}"
            yield Bid(seconds, "fft", name, transform.summary, bind, variant.passes(transform))
