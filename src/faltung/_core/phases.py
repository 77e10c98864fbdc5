"""The phases of a problem with `up`: the results that meet the samples with the same taps.

up 3, taps a b c d e      results 0, 3, 6... meet samples with taps a d
                          results 1, 4, 7...                   with c
                          results 2, 5, 8...                   with b e
"""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

from faltung._core.axis import Axis
from faltung._core.dtypes import ITEMSIZE
from faltung._core.problem import ALIGNMENT, Problem

_PHASES_COMPARED = 16  # along each axis, in search of the one with most taps


class Phase(NamedTuple):
    """The results from `first` on, a period apart along each axis."""

    first: tuple[int, ...]
    axes: tuple[Axis, ...]  # the steps of their weights are still those of the whole kernel
    taps: tuple[range, ...]
    out_skip: int  # elements before its first result
    weight_skip: int

    @property
    def is_empty(self) -> bool:
        """Whether all of its taps fall between the samples."""
        return not all(self.taps)


def _phase(problem: Problem, first: Sequence[int]) -> Phase:
    axes, taps = zip(*(axis.phase(n) for axis, n in zip(problem.axes, first, strict=True)), strict=True)
    out_skip = sum(n * axis.out_step for axis, n in zip(problem.axes, first, strict=True))
    weight_skip = sum(own.start * axis.tap_step for axis, own in zip(problem.axes, taps, strict=True))
    return Phase(tuple(first), axes, taps, out_skip, weight_skip)


def phases_of(problem: Problem) -> list[Phase]:
    return [_phase(problem, first) for first in product(*(range(axis.phases) for axis in problem.axes))]


def fullest_phase(problem: Problem) -> Phase:
    """The phase that a bid is priced by. The others are planned only if it wins."""

    def most_taps(axis: Axis) -> int:
        return max(range(min(axis.phases, _PHASES_COMPARED)), key=lambda first: len(axis.taps_of(first)))

    return _phase(problem, list(map(most_taps, problem.axes)))


def is_aligned(problem: Problem, phase: Phase) -> bool:
    return problem.out_aligned and phase.out_skip * ITEMSIZE[problem.out_dtype] % ALIGNMENT == 0
