"""Direct sums of a whole tile, for when the kernel is so small that they cost less than the guard."""

from functools import lru_cache

import numpy as np

from faltung._arrays.numpy import address
from faltung._core.axis import Axis, packed_steps, simplified
from faltung._core.problem import Problem, Values
from faltung._cpu import direct, jit
from faltung._cpu.builder import Code
from faltung._cpu.driver import DONE, emit_driver
from faltung._cpu.fft.layout import Layout
from faltung._cpu.fft.records import Call, DirectSums, FftParams, Variant
from faltung._cpu.fft.reductions import Array
from faltung._cpu.fft.staging import Staging
from faltung._cpu.fft.team import Team
from faltung._cpu.fft.tiling import Tiling

_MOST_SECONDS = 0.1  # during which Ctrl-C is not heard
_ROUNDS_FOR_LIMBS = 10  # what wide integers cost at the least
_NEVER = 1 << 62


class DirectFallback:
    def __init__(self, layout: Layout) -> None:
        tiling, variant = layout.tiling, layout.variant
        self._variant = variant
        self._bid = direct.cached_bid(_tile_problem(tiling, layout))
        # That bid is for a thread on its own, and the other prices for two.
        seconds = self._bid.seconds / 2 / (variant.parts // variant.planes)
        self.price = int(seconds / tiling.run_seconds) if self._bid.seconds < _MOST_SECONDS else _NEVER
        limbs_price = _ROUNDS_FOR_LIMBS * layout.round_price(variant.precision)
        self._pays = not variant.exact_integer or self.price < limbs_price

    def prepare(self, weights: Array, kept: list[object]) -> int:
        """Points to their `DirectSums`, which lasts as long as `kept`. Gives -1 if limbs cost less."""
        if not self._pays:
            return -1
        program = self._bid.bind(Values((weights.ravel(),)))
        assert isinstance(program, direct.DirectProgram)
        routines = jit.routine(emit_direct_tile, self._variant), jit.routine(emit_driver)
        kept += program, (record := np.array(DirectSums(*routines, program.params), np.int64))
        return address(record)


fallback_of = lru_cache(maxsize=64)(DirectFallback)


def emit_direct_tile(code: Code, variant: Variant) -> None:
    """Takes a `DirectSums`, a team's callback and a `Staging`'s arguments. Gives 0 without memory."""
    address, callback, call, scratch, *where = code.arguments(8)
    direct, params = address.record(DirectSums), call.record(Call).params.record(FftParams)
    staging, team = Staging(variant, call, scratch, *where), Team(callback, params.slices)
    staging.load(team)  # the guard may have changed the samples
    is_done = direct.driver.call(direct.params, scratch + params.staged, scratch + params.sums, 0) == DONE
    with code.when(is_done):
        staging.store(team)
    code.finish(is_done)


def _tile_problem(tiling: Tiling, layout: Layout) -> Problem:
    """From a tile's staged samples to its buffer of sums."""
    dtype, channels, axes = layout.variant.acc_dtype, layout.variant.channels, []
    shapes = layout.staged_shape, layout.sums_shape, [dim.axis.taps for dim in tiling.dims]
    for dim, x_step, out_step, tap_step in zip(tiling.dims, *map(packed_steps, shapes), strict=True):
        axis = Axis(
            dim.span, dim.sums, dim.axis.taps, 0, dim.axis.stride, dim.axis.dilation, tap_step=tap_step
        )
        axes.append(axis._replace(x_step=x_step * channels, out_step=out_step * channels))
    axes.append(Axis(channels, channels, x_step=1, out_step=1))
    return Problem(simplified(axes), dtype, tiling.problem.weight_dtype, dtype, dtype)
