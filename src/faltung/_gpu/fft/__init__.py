"""Overlap-save by FFT: in one kernel where a block holds a tile, else in passes through memory."""

from collections.abc import Iterator
from functools import partial

from faltung._core import dtypes
from faltung._core.method import Bid
from faltung._core.problem import Problem
from faltung._gpu import direct, launch
from faltung._gpu.card import Card
from faltung._gpu.fft import in_passes, one_kernel
from faltung._gpu.fft.transform import transforms
from faltung._gpu.frame import frames


def bids(problem: Problem, card: Card) -> Iterator[Bid]:
    if problem.separable:
        return
    # float64 transforms give integers exactly, and leave the guard next to nothing to sum again for float32.
    narrow = dtypes.real_of(problem.sum_type) == "float32" and not problem.whole
    for frame in frames(problem):
        if frame.channels > 1:
            continue
        fallback = launch.best(list(direct.launches(frame, card, marked_only=True)), card)
        if fallback is None:
            continue
        for real in ("float32", "float64") if narrow else ("float64",):
            for transform in transforms(frame, real, card):
                route = one_kernel if transform.block_bits == transform.bits else in_passes
                if route.can_take(transform):
                    yield Bid(
                        route.seconds(transform, card),
                        "fft",
                        transform.summary,
                        partial(route.bind, transform, fallback, card),
                        route.passes(transform),
                    )
