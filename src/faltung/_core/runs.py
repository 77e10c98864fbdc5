"""A padded axis as a few runs of samples, so that array operations can pad it, or fold its padding back."""

from collections.abc import Iterator
from typing import NamedTuple

from faltung._core.axis import Axis


class Run(NamedTuple):
    """Positions that show adjacent samples, forwards (`step` 1) or backwards (-1), or one sample (0)."""

    start: int
    stop: int
    lowest: int  # the least index among those samples
    step: int


def runs(axis: Axis, begin: int, end: int) -> Iterator[Run]:
    """The runs from position `begin` to `end`, where sample i is at position i. They skip what is `cval`."""
    length, boundary = axis.length, axis.boundary
    period = {"wrap": length, "reflect": 2 * length, "mirror": 2 * length - 2}.get(boundary)
    while begin < end:
        if 0 <= begin < length:
            run = Run(begin, min(length, end), begin, 1)
        elif period is None or length == 1:
            run = Run(begin, min(0, end), 0, 0) if begin < 0 else Run(begin, end, length - 1, 0)
        elif (phase := begin % period) < length:
            run = Run(begin, min(begin + length - phase, end), phase, 1)
        else:
            stop = min(begin + period - phase, end)
            run = Run(begin, stop, period - phase - int(boundary == "reflect") - (stop - begin - 1), -1)
        if run.step or boundary != "constant":
            yield run
        begin = run.stop
