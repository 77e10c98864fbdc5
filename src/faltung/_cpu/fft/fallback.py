"""Direct sums of a whole tile, for when the kernel is so small that they cost less than the guard."""

from faltung._core.axis import Axis, packed_steps, simplified
from faltung._core.problem import Problem, Values
from faltung._cpu import direct, jit
from faltung._cpu.driver import emit_driver
from faltung._cpu.fft.layout import Layout
from faltung._cpu.fft.reductions import Array
from faltung._cpu.fft.tiling import Tiling
from faltung._cpu.load_store import Memory

_MOST_SECONDS = 0.1  # during which Ctrl-C is not heard
_ROUNDS_FOR_LIMBS = 10  # what wide integers cost at the least
_NEVER = 1 << 62


class DirectFallback:
    def __init__(self, layout: Layout, weights: Array) -> None:
        tiling, variant, self._weights = layout.tiling, layout.variant, weights
        self._bid = direct.cached_bid(_tile_problem(tiling, layout))
        # That bid is for a thread on its own, and the other prices for two.
        seconds = self._bid.seconds / 2 / (variant.parts // variant.planes)
        self.price = int(seconds / tiling.run_seconds) if self._bid.seconds < _MOST_SECONDS else _NEVER
        limbs_price = _ROUNDS_FOR_LIMBS * layout.round_price(variant.precision)
        self._pays = not variant.exact_integer or self.price < limbs_price
        self._programs: list[object] = []
        self._memory = Memory()

    def prepare(self, slot: int) -> int:
        """Points to the driver, and to its `Params` from `staged` to `sums`. Gives -1 if limbs cost less."""
        if not self._pays:
            return -1
        self._programs.append(program := self._bid.bind(Values((self._weights[slot].ravel(),))))
        assert isinstance(program, direct.DirectProgram)
        return self._memory.hold([jit.routine(emit_driver), program.params])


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
