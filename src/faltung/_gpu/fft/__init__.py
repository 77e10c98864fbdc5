"""Overlap-save by FFT: in one kernel where a block holds a tile, else in passes through memory."""

from collections.abc import Iterator
from functools import partial

from faltung._core import dtypes
from faltung._core.method import Bid
from faltung._core.problem import Problem
from faltung._gpu import cost, direct, launch
from faltung._gpu.card import Card
from faltung._gpu.fft import by_planes, in_passes, one_kernel
from faltung._gpu.frame import edge_overhead, frames

VARIANTS = (one_kernel, by_planes, in_passes)


def bids(problem: Problem, card: Card) -> Iterator[Bid]:
    if problem.separable:
        return
    # float64 transforms give integers exactly, and leave the guard next to nothing to sum again for float32.
    narrow = dtypes.real_of(problem.acc_dtype) == "float32" and not problem.exact_integer
    for frame in frames(problem):
        if frame.channels > 1:
            continue
        fallback = launch.best(list(direct.launches(frame, card, marked_only=True)), card)
        if fallback is None:
            continue
        for real in ("float32", "float64") if narrow else ("float64",):
            for variant in VARIANTS:
                for transform in variant.transforms(frame, real, card):
                    if transform.tiling.tiles <= cost.MOST_BLOCKS:
                        bind = partial(variant.bind, transform, fallback, card)
                        seconds = variant.seconds(transform, card) * edge_overhead(problem)
                        name = f"fft.{variant.__name__.rpartition('.')[2]}.{transform.name}"
                        yield Bid(seconds, "fft", name, transform.summary, bind, variant.passes(transform))
