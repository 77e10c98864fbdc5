"""The paddings of `upfirdn`. Kernels make five of them as boundaries; the samples of the rest are made here.

antisymmetric       -c   -b   -a | a b c d
antireflect       2a-d 2a-c 2a-b | a b c d
smooth            a-3s a-2s  a-s | a b c d      s = b - a
line              a-3s a-2s  a-s | a b c d      s = (d - a) / 3
"""

from typing import Any

import numpy as np

from faltung._core.axis import BOUNDARY_OF_PAD_MODE, cut
from faltung._front.dropins.fir.lines import as_type, flipped, joined, matmul

MODES = (*BOUNDARY_OF_PAD_MODE, "antisymmetric", "antireflect", "smooth", "line")


def extended(x: Any, axis: int, start: int, stop: int, mode: str, dtype: str) -> Any:
    """The samples from `start` to `stop`, which may lie beyond either end of x."""
    length = x.shape[axis]

    def inside(start: int, stop: int) -> Any:
        return as_type(cut(x, axis, start, stop), dtype)

    def padding(line: Any, count: int, far: int) -> Any:
        """The `count` samples before `line`, which runs inwards from one end. `far` is the other."""
        if mode == "antisymmetric" or (mode == "antireflect" and length > 1):
            return _images(line, axis, count, mode)
        first = cut(line, axis, 0, 1)
        if mode == "smooth" and length > 1:
            rise, distance = cut(line, axis, 1, 2) - first, 1
        else:
            rise, distance = inside(far, far + 1) - first, max(length - 1, 1)
        return first + matmul(np.arange(-count, 0)[:, None] / distance, rise, axis, dtype)

    before, after = max(-start, 0), max(stop - length, 0)
    # A padding is made from one sample more than its own.
    low, high = max(min(start, length - after - 1), 0), min(max(stop, before + 1), length)
    samples = inside(low, high)
    left = [padding(samples, before, length - 1)] if before else []
    right = [flipped(padding(flipped(samples, axis), after, 0), axis)] if after else []
    return cut(joined([*left, samples, *right], axis), axis, start - low + before, stop - low + before)


def _images(line: Any, axis: int, count: int, mode: str) -> Any:
    """The `count` samples before a line that is turned over at its first."""
    if mode == "antisymmetric":
        image = flipped(-cut(line, axis, 0, count), axis)
    else:
        image = flipped(2 * cut(line, axis, 0, 1) - cut(line, axis, 1, count + 1), axis)
    if missing := count - image.shape[axis]:  # the line is shorter than its padding
        return joined([_images(joined([image, line], axis), axis, missing, mode), image], axis)
    return image
