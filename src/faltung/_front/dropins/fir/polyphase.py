"""The one filter behind these functions:

    y[i] = sum over k of h[k] * u[i*down + advance - k]

where u is x, padded, with `up - 1` zeros after each sample.
"""

from typing import Any, NamedTuple

from faltung._call.options import Options
from faltung._core.axis import BOUNDARY_OF_PAD_MODE, Axis
from faltung._front.dropins.fir.lines import with_ends
from faltung._front.dropins.fir.padding import extended
from faltung._front.entry import run


class Fir(NamedTuple):
    h: Any
    axis: int
    dtype: str
    advance: int = 0
    up: int = 1
    down: int = 1
    mode: str = "constant"  # one of `padding.MODES`
    cval: Any = 0

    def __call__(self, x: Any, count: int) -> Any:
        """The first `count` results."""
        taps = self.h.shape[0]
        window = Axis(x.shape[self.axis], count, taps, taps - 1 - self.advance, self.down, up=self.up)
        if self.mode in BOUNDARY_OF_PAD_MODE:
            return self._convolved(x, window)
        # The results from `start` to `stop` read no padding.
        start, stop = max(-(-window.left // self.down), 0), min(window.padded(0).outputs, count)
        if 2 * (stop - start) < count:
            return self._padded(x, window)
        head = self._padded(x, window.slice(0, start)) if start else None
        tail = self._padded(x, window.slice(stop, count)) if stop < count else None
        return with_ends(self._convolved(x, window), self.axis, head, tail)

    def _padded(self, x: Any, window: Axis) -> Any:
        """From a copy of the samples under the window."""
        samples = extended(x, self.axis, *window.reach, self.mode, self.dtype)
        return self._convolved(samples, window.over(*window.reach))

    def _convolved(self, x: Any, window: Axis) -> Any:
        options = Options(
            "convolve",
            self.axis,
            pad=((window.left, window.right),),
            boundary=BOUNDARY_OF_PAD_MODE.get(self.mode, "constant"),
            cval=self.cval,
            up=self.up,
            stride=self.down,
            dtype=self.dtype,
            crop=True,
        )
        return run(x, None, options, self.h)
