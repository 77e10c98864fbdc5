"""The paddings of `upfirdn`. Kernels make five of them as boundaries; the samples of the rest are made here.

antisymmetric       -c   -b   -a | a b c d
antireflect       2a-d 2a-c 2a-b | a b c d
smooth            a-3s a-2s  a-s | a b c d      s = b - a
line              a-3s a-2s  a-s | a b c d      s = (d - a) / 3
"""

from typing import Any

import numpy as np

from faltung._front.dropins.fir.lines import as_type, cut, flipped, joined, times

BOUNDARIES = {
    "constant": "constant",
    "symmetric": "reflect",
    "reflect": "mirror",
    "edge": "nearest",
    "wrap": "wrap",
}
MODES = (*BOUNDARIES, "antisymmetric", "antireflect", "smooth", "line")


def extended(x: Any, axis: int, start: int, stop: int, mode: str, dtype: str) -> Any:
    """The samples from `start` to `stop`, which may lie beyond either end of x."""
    length = x.shape[axis]

    def inside(start: int, stop: int) -> Any:
        return as_type(cut(x, axis, max(start, 0), max(stop, 0)), dtype)

    before, after = max(-start, 0), max(stop - length, 0)
    parts = [inside(start, stop)]
    if before:
        near, far = inside(0, before + 1), inside(length - 1, length)
        parts.insert(0, _before(near, far, axis, length, before, mode, dtype))
    if after:
        near, far = flipped(inside(length - after - 1, length), axis), inside(0, 1)
        parts.append(flipped(_before(near, far, axis, length, after, mode, dtype), axis))
    # A range that lies wholly outside does not reach up to x.
    skipped = max(start - length, 0)
    return cut(joined(parts, axis), axis, skipped, skipped + stop - start)


def _before(near: Any, far: Any, axis: int, length: int, count: int, mode: str, dtype: str) -> Any:
    """The `count` samples before a line of this length, from its first `count + 1` and its last."""
    first = cut(near, axis, 0, 1)
    if mode in ("smooth", "line") or (mode == "antireflect" and length == 1):
        other, distance = (far, length - 1) if mode == "line" or length == 1 else (cut(near, axis, 1, 2), 1)
        ramp = np.arange(-count, 0)[:, None] / max(distance, 1)
        return first + times(ramp, other - first, axis, dtype)
    line, missing = near, count
    while missing:  # more than once only for a line shorter than its padding
        if mode == "antisymmetric":
            image = -cut(line, axis, 0, missing)
        else:
            image = 2 * cut(line, axis, 0, 1) - cut(line, axis, 1, missing + 1)
        line, missing = joined([flipped(image, axis), line], axis), missing - image.shape[axis]
    return cut(line, axis, 0, count)
