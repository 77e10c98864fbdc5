"""Overlap-save: a tile's circular correlation is right wherever the window does not wrap around.

    x --load--> samples --transform--> circular sums --check--> sums --store--> out

One tile may hold all of x. Its padding is then shared between the two ends, or is the tile's own wrapping.

`tiling` sizes the tiles, and `program` gives each to a thread or to a `team`. `fast_path` takes a tile
through those steps in compiled code: `staging` moves it, `transform` and `butterflies` multiply it with one
of the `spectra`, and `suspects` checks it. Where the rounding `noise` might show it calls `guard`, whose
steps are in `witnesses`, `sums`, `segments` and `masks`, and whose tables are in `kernels`. `fallback` sums
a whole tile directly where that is cheaper; `integers` cuts limbs.
"""

from collections.abc import Iterator
from functools import partial

from faltung._core.method import Bid, Program
from faltung._core.problem import Problem, Values
from faltung._cpu import direct
from faltung._cpu.fft.program import OverlapSave
from faltung._cpu.fft.tiling import Tiling, best_tiling

# Direct sums win a near tie, since NaN, silence and outliers cost them nothing more.
_PREMIUM = 1.1


def bids(problem: Problem) -> Iterator[Bid]:
    if problem.separable:
        return
    if problem.taps == 1:
        yield from _by_direct_sums(problem, "one point, whose transform is itself")
    elif tiling := best_tiling(problem, pads_with_zeros=problem.zero_cval):
        if problem.finite_weights:
            kind = "circular" if tiling.is_circular else "overlap-save"
            summary = f"{kind} in {tiling.precision}, tile {' x '.join(map(str, tiling.points))}"
            yield Bid(tiling.seconds * _PREMIUM, "fft", "fft", summary, partial(_bind, tiling))
        else:
            yield from _by_direct_sums(problem, "direct sums: weights that are not finite have no spectrum")


def _by_direct_sums(problem: Problem, summary: str) -> Iterator[Bid]:
    return (bid._replace(family="fft", name="fft.direct", summary=summary) for bid in direct.bids(problem))


def _bind(tiling: Tiling, values: Values) -> Program:
    problem, (flat,) = tiling.problem, values.weights
    assert not isinstance(flat, int)
    taps = [dim.axis.taps for dim in tiling.dims]
    weights = flat[: problem.kernels_spanned * problem.taps].reshape(-1, *taps)
    return OverlapSave(tiling, values, weights).run
