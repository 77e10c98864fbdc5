"""Two inputs on an equal footing, as `scipy.signal` and NumPy take them.

Every mode of theirs is a window onto the full convolution, which is the same whichever input slides over the
other. So the larger input becomes x, whatever the order they came in.
"""

from collections.abc import Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np

from faltung._call.options import Options, dtype_name
from faltung._core import dtypes
from faltung._front.dropins.common import PROMOTED
from faltung._front.entry import run

MODES = ("valid", "same", "full")


class Window(NamedTuple):
    """The part of the full result that is wanted along one axis."""

    start: int
    length: int


def window(mode: str, first: int, second: int) -> Window:
    """For inputs of these lengths. "same" is centred, with the first's length."""
    if mode == "full":
        return Window(0, first + second - 1)
    if mode == "same":
        return Window((second - 1) // 2, first)
    return Window(min(first, second) - 1, abs(first - second) + 1)


def promoted(first: Any, second: Any, names: tuple[str, str] = ("in1", "in2")) -> str:
    return PROMOTED[dtype_name(first, names[0]), dtype_name(second, names[1])]


class Pairing(NamedTuple):
    """The options with the first input as x, and with the second where that is the better choice."""

    straight: Options
    swapped: Options | None

    def run(self, first: Any, second: Any) -> Any:
        if self.swapped is None or _stays_x(first, second):
            return run(first, None, self.straight, second)
        result = run(second, None, self.swapped, first)
        if self.swapped.op == "convolve":
            return result
        result = _reversed(result)
        return result.conj() if dtypes.is_complex(self.swapped.dtype) else result


def _stays_x(first: Any, second: Any) -> bool:
    """Whether a swap would cost the result the first's library, or its GPU."""
    if type(second) is np.ndarray:
        return type(first) is not np.ndarray
    return getattr(first, "is_cuda", False) and getattr(second, "is_cpu", False)


def pairing(
    first: Sequence[int], second: Sequence[int], windows: Sequence[Window], options: Options
) -> Pairing:
    """For inputs of these shapes, with a window for each of `options.axes`, which ascend."""
    options = options._replace(rounding="wrap", crop=True)
    axes = range(len(first)) if options.axes is None else options.axes
    lengths = [(first[axis], second[axis]) for axis in axes]
    pads = [_pad(n, k, wanted) for (n, k), wanted in zip(lengths, windows, strict=True)]
    straight = options._replace(pad=tuple(pads))
    commutes = options.boundary == "constant" and options.cval == 0
    if not commutes or prod([n for n, _ in lengths]) >= prod([k for _, k in lengths]):
        return Pairing(straight, None)
    pads = [_pad(k, n, wanted) for (n, k), wanted in zip(lengths, windows, strict=True)]
    if options.op == "correlate":  # swapping the inputs reverses the lags
        pads = [(right, left) for left, right in pads]
    return Pairing(straight, options._replace(pad=tuple(pads)))


def _pad(samples: int, taps: int, wanted: Window) -> tuple[int, int]:
    return taps - 1 - wanted.start, wanted.start + wanted.length - samples


def _reversed(array: Any) -> Any:
    if hasattr(array, "requires_grad"):  # PyTorch, which has no negative steps
        return array.flip(tuple(range(array.ndim)))
    return array[(slice(None, None, -1),) * array.ndim].copy()
