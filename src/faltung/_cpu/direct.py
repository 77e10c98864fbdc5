"""Direct summation in tiles, of dense weights or of their factors in turn."""

import ctypes
from collections.abc import Callable, Iterator
from functools import cache, lru_cache

from faltung._core.dtypes import is_complex
from faltung._core.method import Addresses, Bid, Context
from faltung._core.pool_after import early_pools
from faltung._core.problem import Problem, Values
from faltung._cpu import cost, jit
from faltung._cpu.direct_params import UnboundParams
from faltung._cpu.driver import OUT_OF_MEMORY, emit_driver, no_room
from faltung._cpu.load_store import Memory, for_call
from faltung._cpu.parallel import Parallel
from faltung._cpu.tiling import MOST_TILE_WORK, Tiling, tilings


def bids(problem: Problem) -> Iterator[Bid]:
    if problem.separable and (is_complex(problem.weight_dtype) or problem.kernels > 1):
        return
    seconds, tiling = _cheapest(problem)
    can_split = problem.separable or early_pools(problem)  # into passes with shorter tiles
    if tiling.work(tiling.dims) <= MOST_TILE_WORK or not can_split:
        yield _bid(seconds, tiling)._replace(is_unrivalled=cost.is_unrivalled(problem, seconds))


def _cheapest(problem: Problem) -> tuple[float, Tiling]:
    costed = ((cost.seconds(tiling), tiling) for tiling in tilings(problem, jit.host()))
    return min(costed, key=lambda each: each[0])


def _bid(seconds: float, tiling: Tiling) -> Bid:
    problem = tiling.problem
    family = "separable" if problem.separable else "direct"
    shape = " x ".join(str(dim.sums) for dim in tiling.dims if dim.sums > 1) or "1"
    summary = f"{'all factors in one pass' if problem.separable else 'register blocks'}, tile {shape}"

    @cache
    def prepared() -> tuple[UnboundParams, Parallel | None]:
        unbound = UnboundParams(tiling)
        parallel = Parallel(_driver()[0], unbound.params.tiles, seconds)
        return unbound, parallel if parallel.most_workers > 1 else None

    return Bid(seconds, family, family, summary, lambda values: DirectProgram(*prepared(), values))


# The FFT binds small problems again for all new weights, and planning one takes longer than solving it.
@lru_cache(maxsize=1024)
def cached_bid(problem: Problem) -> Bid:
    return _bid(cost.seconds(tiling := tiling_of(problem)), tiling)


@lru_cache(maxsize=1024)
def tiling_of(problem: Problem) -> Tiling:
    return _cheapest(problem._replace(x_aligned=False, out_aligned=False))[1]


@cache
def _driver() -> tuple[int, Callable[..., int]]:
    routine = jit.routine(emit_driver)
    return routine, ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_void_p] * 4)(routine)


class DirectProgram:
    """The FFT's direct fallback does not call this, but passes its `params` to the driver."""

    __slots__ = ("_drive", "_owner", "_parallel", "_unbound", "params")

    def __init__(self, unbound: UnboundParams, parallel: Parallel | None, values: Values) -> None:
        self._unbound, self._parallel, self._drive = unbound, parallel, _driver()[1]
        self.params, self._owner = unbound.bind(values)

    def __call__(self, arrays: Addresses, context: Context) -> None:
        params = self.params
        if len(arrays) > 2 or self._unbound.problem.merge:
            params = for_call(params, self._unbound.problem, arrays, _held := Memory())
        if self._parallel:
            status = self._parallel(params, arrays["x"], arrays["out"], context.workers)
        else:
            status = self._drive(params, arrays["x"], arrays["out"], None)
        if status == OUT_OF_MEMORY:
            raise no_room(self._unbound.params.scratch_bytes)
