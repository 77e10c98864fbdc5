"""Overlap-save: a tile's circular correlation is right wherever the window does not wrap around.

    x --load--> samples --transform--> circular sums --check--> sums --store--> out

`tiling` sizes the tiles, and `program` shares them out among threads. `fast_path` takes each tile through
those steps in compiled code, with the arithmetic of `transform` and `butterflies` and the spectra of
`correlator`. It rejects tiles whose rounding noise might show. `fallback` sums those directly, or hands them
to `guard`, or to `integers` if the sums must be exact.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np

from faltung._core.method import Bid, Program
from faltung._core.problem import Operands, Problem
from faltung._cpu import direct
from faltung._cpu.fft.program import OverlapSave
from faltung._cpu.fft.tiling import Tiling, best_tiling

# Direct sums win a near tie, since NaN, silence and outliers cost them nothing more.
_PREMIUM = 1.1


def bids(problem: Problem) -> Iterator[Bid]:
    if problem.separable:
        return
    if problem.taps == 1:
        for bid in direct.bids(problem):
            yield bid._replace(family="fft", summary="one point, whose transform is itself")
    elif tiling := best_tiling(problem, pads_with_zeros=True):
        tile = " x ".join(map(str, tiling.points))
        summary = f"overlap-save in {tiling.precision}, tile {tile}"
        yield Bid(tiling.seconds * _PREMIUM, "fft", summary, partial(_bind, tiling))


def _bind(tiling: Tiling, operands: Operands) -> Program:
    problem, (flat,) = tiling.problem, operands.weights
    assert not isinstance(flat, int)
    taps = [dim.axis.taps for dim in tiling.dims]
    weights = flat[: problem.kernels_spanned * problem.taps].reshape(-1, *taps)
    wraps_onto_cval = operands.cval != 0 and any(dim.width > dim.points for dim in tiling.dims)
    usable = best_tiling(problem, pads_with_zeros=False) if wraps_onto_cval else tiling
    if not (usable and np.isfinite(weights).all()):  # other weights have no spectrum
        return direct.cached_bid(problem).bind(operands)
    return OverlapSave(usable, operands, weights).run
