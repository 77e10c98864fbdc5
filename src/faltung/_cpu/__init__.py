"""The CPU back end: routines compiled by LLVM for this machine's vectors, run on threads."""

from collections.abc import Iterator

from faltung._core.method import Bid, Device
from faltung._core.problem import Problem
from faltung._cpu import direct, fft

METHODS = (direct.bids, fft.bids)


class _Cpu:
    name = "cpu"
    slab_bytes = 8 << 20  # an intermediate of this size is read back from the last-level cache

    def bids(self, problem: Problem) -> Iterator[Bid]:
        for method in METHODS:
            yield from method(problem)


_CPU = _Cpu()


def device() -> Device:
    return _CPU
