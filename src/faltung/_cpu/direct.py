"""Direct summation in tiles, of dense weights or of their factors in turn. It takes every dense problem."""

import ctypes
from collections.abc import Iterator
from functools import partial

from faltung._core.dtypes import is_complex
from faltung._core.method import Bid, Context, Program
from faltung._core.problem import Operands, Problem
from faltung._cpu import cost, jit
from faltung._cpu.driver import MORE, OUT_OF_MEMORY, emit_driver
from faltung._cpu.job import BoundJob
from faltung._cpu.threads import run_on, worker_count
from faltung._cpu.tiling import Tiling, tilings

# Waking a thread takes about this long, so each must get at least as much work.
_SECONDS_PER_WORKER = 50e-6
# Workers come back to Python this often, where Ctrl-C can reach them.
_SECONDS_PER_STEP = 0.05

_Driver = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_void_p] * 6)


def bids(problem: Problem) -> Iterator[Bid]:
    if problem.separable and (is_complex(problem.weight_type) or problem.kernels > 1):
        return
    costed = ((cost.seconds(tiling), tiling) for tiling in tilings(problem, jit.host()))
    seconds, tiling = min(costed, key=lambda each: each[0])
    family = "separable" if problem.separable else "direct"
    sides = " x ".join(str(sums) for sums in tiling.tile if sums > 1) or "1"
    summary = f"{'all factors in one pass' if problem.separable else 'register blocks'}, tile {sides}"
    yield Bid(seconds, family, summary, partial(_bind, tiling, seconds))


def _bind(tiling: Tiling, seconds: float, operands: Operands) -> Program:
    job, drive = BoundJob(tiling, operands), _Driver(jit.routine(emit_driver))
    most_workers = min(job.tiles, int(seconds / _SECONDS_PER_WORKER))
    quota = max(1, int(job.tiles * _SECONDS_PER_STEP / seconds))

    def step(x: int, out: int, tickets: int, workers: int) -> bool:
        status = drive(job.address, x, out, tickets, workers, quota)
        if status == OUT_OF_MEMORY:
            raise MemoryError(f"there is no memory for a tile of {tiling.steps[0]:,} bytes")
        return status == MORE

    def run_alone(x: int, out: int, context: Context) -> None:
        step(x, out, 0, 1)

    def run_shared(x: int, out: int, context: Context) -> None:
        tickets = ctypes.c_int64()
        workers = min(worker_count(context.workers), most_workers)
        run_on(workers, partial(step, x, out, ctypes.addressof(tickets), workers))

    return run_shared if most_workers > 1 else run_alone
