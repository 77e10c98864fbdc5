"""Direct summation in tiles, of dense weights or of their factors in turn."""

import ctypes
from collections.abc import Callable, Iterator
from functools import cache, lru_cache, partial

from faltung._core.dtypes import is_complex
from faltung._core.method import Bid, Context
from faltung._core.pool_after import early_pools
from faltung._core.problem import Operands, Problem
from faltung._core.threads import run_on, worker_count, workers_worth
from faltung._cpu import cost, jit
from faltung._cpu.driver import MORE, OUT_OF_MEMORY, emit_driver
from faltung._cpu.ends import Memory
from faltung._cpu.job import Blueprint
from faltung._cpu.records import Team
from faltung._cpu.tiling import MOST_TILE_WORK, Tiling, tilings

# Workers come back to Python this often, where Ctrl-C can reach them. A step that needs repair throughout
# takes some thirty times as long.
_SECONDS_PER_STEP = 0.01


def bids(problem: Problem) -> Iterator[Bid]:
    if problem.separable and (is_complex(problem.weight_type) or problem.kernels > 1):
        return
    seconds, tiling = _cheapest(problem)
    can_split = problem.separable or early_pools(problem)  # into passes with shorter tiles
    if tiling.work(tiling.sides) <= MOST_TILE_WORK or not can_split:
        yield _bid(seconds, tiling)


def _cheapest(problem: Problem) -> tuple[float, Tiling]:
    costed = ((cost.seconds(tiling), tiling) for tiling in tilings(problem, jit.host()))
    return min(costed, key=lambda each: each[0])


def _bid(seconds: float, tiling: Tiling) -> Bid:
    problem = tiling.problem
    family = "separable" if problem.separable else "direct"
    sides = " x ".join(str(side.sums) for side in tiling.sides if side.sums > 1) or "1"
    summary = f"{'all factors in one pass' if problem.separable else 'register blocks'}, tile {sides}"
    blueprint = cache(partial(Blueprint, tiling))
    return Bid(seconds, family, summary, lambda operands: Summation(blueprint(), operands, seconds))


# The FFT binds small problems again for all new weights, and planning one takes longer than solving it.
@lru_cache(maxsize=1024)
def remembered_bid(problem: Problem) -> Bid:
    return _bid(*_cheapest(problem._replace(x_aligned=False, out_aligned=False)))


@cache
def _driver() -> Callable[..., int]:
    return ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_void_p] * 4)(jit.routine(emit_driver))


class Summation:
    """A program. Compiled code may also pass its `job` to the driver."""

    def __init__(self, blueprint: Blueprint, operands: Operands, seconds: float) -> None:
        self._blueprint, self._memory, self._drive = blueprint, Memory(), _driver()
        self.job = blueprint.bind(operands, self._memory)
        tiles = blueprint.job.tiles
        self._most_workers = min(tiles, workers_worth(seconds))
        self._quota = max(1, int(tiles * _SECONDS_PER_STEP / seconds))

    def __call__(self, x: int, out: int, context: Context) -> None:
        if self._most_workers < 2:
            self._step(x, out, None)
            return
        workers = min(worker_count(context.workers), self._most_workers)
        team = (ctypes.c_int64 * len(Team._fields))(*Team(0, workers, self._quota))
        run_on(workers, partial(self._step, x, out, team))

    def _step(self, x: int, out: int, team: object) -> bool:
        status = self._drive(self.job, x, out, team)
        if status == OUT_OF_MEMORY:
            size = self._blueprint.job.scratch_bytes
            raise MemoryError(f"there is no room for a tile's buffers, of {size:,} bytes")
        return status == MORE
