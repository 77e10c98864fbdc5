"""The memory that a call takes beyond its input and a separate output."""

import sys
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

import faltung
from faltung._bench import fresh
from faltung._bench.case import Case, dense
from faltung._bench.check import Reference
from faltung._bench.harness import Harness
from faltung._bench.result import Result, Target, at_most
from faltung._bench.row import Measured, Row
from faltung.kernels import gaussian

_TILED = at_most(64e6)
_BY_KERNEL = Target(1, "half the input", plus=16e6)
_CASES = {
    "memory-2d": (Case((8192, 8192), dense(31, 31)), _TILED),
    "memory-3d": (Case((256, 512, 512), gaussian(2, ndim=3)), _TILED),
    "memory-psf": (Case((16384, 8192), dense(151, 151)), _BY_KERNEL),
}


def rows(harness: Harness) -> Iterator[Row]:
    if harness.is_gpu or sys.platform == "linux":
        for name, (case, target) in _CASES.items():
            yield Measured(name, str(case), target, partial(_measure, harness, name))


def _measure(harness: Harness, name: str) -> Result:
    def extra(divisor: int) -> float:
        if harness.is_gpu:
            return _on_gpu(harness, name, divisor)
        return fresh.output_of(fresh.printing(on_cpu, name, divisor))

    of = _CASES[name][1].of
    return Result(extra(1), "bytes", {of: extra(2)} if of else {})


def _case(name: str, divisor: int) -> Case:
    case = _CASES[name][0]
    return replace(case, shape=(case.shape[0] // divisor, *case.shape[1:]))


def _on_gpu(harness: Harness, name: str, divisor: int) -> float:
    """All that a new plan and its call draw from a memory pool of their own."""
    case = _case(name, divisor)
    x = case.inputs(harness)[0]
    out, pool = harness.xp.empty_like(x), harness.xp.cuda.MemoryPool()
    with harness.xp.cuda.using_allocator(pool.malloc):
        harness.wait(faltung.plan(x, case.weights)(x, out=out))
    Reference(harness, case, x).check(out)
    return pool.total_bytes()


def on_cpu(name: str, divisor: int) -> float:
    """How far a call raises the peak of resident memory, once its kernels are compiled."""
    harness, case = Harness(), _case(name, divisor)
    x = case.inputs(harness)[0]
    faltung.plan(x, case.weights)
    out = np.ones_like(x)
    before = fresh.memory("VmRSS")
    faltung.correlate(x, case.weights, out=out)
    extra = fresh.memory("VmHWM") - before
    Reference(harness, case, x).check(out)
    return extra
