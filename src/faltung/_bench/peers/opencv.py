"""OpenCV's `filter2D` and `sepFilter2D`, looped over planes where an array is more than one image."""

from collections.abc import Callable, Iterator
from functools import partial
from math import prod
from typing import Any, TypeAlias

import cv2
import numpy as np
from numpy.typing import NDArray

from faltung._bench.case import Call, Case
from faltung._bench.harness import Harness
from faltung._bench.peers.offer import Offer
from faltung._bench.peers.steps import centres, channels, finisher, sums_shape

_BORDERS = {
    "constant": cv2.BORDER_CONSTANT,
    "reflect": cv2.BORDER_REFLECT,
    "mirror": cv2.BORDER_REFLECT_101,
    "nearest": cv2.BORDER_REPLICATE,
}
_TYPES = ("uint8", "uint16", "int16", "float32", "float64")
_MOST_CHANNELS = 4
_MOST_VOLUME_TAPS = 4000  # beyond this the loop over planes takes seconds
_MOST_SEPARABLE_TAPS = 1000  # beyond this `filter2D`, which turns to an FFT, is far ahead on a line

# Fills its second argument, a packed array of the shape of its first.
_Fill: TypeAlias = Callable[[NDArray[Any], NDArray[Any]], object]


def version(harness: Harness) -> str:
    return cv2.__version__


def offers(case: Case, harness: Harness) -> Iterator[Offer]:
    if case.dtype not in _TYPES or case.mode == "full" or len(case.filtered) > 3:
        return
    if len(case.filtered) == 3 and case.taps > _MOST_VOLUME_TAPS:
        return
    rule = case.boundary if case.boundary in _BORDERS else "constant"
    is_line = len(case.filtered) == 1
    if len(case.passes) == 1:
        # No border rule runs across the planes of a volume.
        rule = "constant" if len(case.filtered) == 3 else rule
        yield Offer("filter2D", _call(case, partial(_dense, border=_BORDERS[rule])), rule)
    if len(case.passes) > 1 or (is_line and case.taps <= _MOST_SEPARABLE_TAPS):
        yield Offer("sepFilter2D", _call(case, partial(_separable, border=_BORDERS[rule])), rule)


def _call(case: Case, filler: Callable[[list[NDArray[Any]]], _Fill]) -> Call:
    order, item = _arrangement(case)
    rank, back = len(case.filtered), np.argsort(order)
    as_row = rank == 1 and order[-1] in case.filtered
    fills = []
    for own, source in channels(case):
        kernels = [kernel[own].squeeze(case.batch) for kernel in case.passes]
        if rank == 1:
            kernels = [kernels[0][None] if as_row else kernels[0][:, None]]
        fills.append((filler(kernels), own, source))
    stored = [sums_shape(case)[axis] for axis in order]
    acc_dtype = case.float_dtype if rank == 3 else np.dtype(case.dtype)
    finish = finisher(np, case, centres(case))

    def call(x: Any) -> Any:
        sums = np.empty(stored, acc_dtype).transpose(back)
        for fill, own, source in fills:
            items = np.ascontiguousarray(x[source].transpose(order), acc_dtype).reshape(-1, *item)
            for each, out in zip(items, sums[own].transpose(order).reshape(items.shape), strict=True):
                fill(each, out)
        return finish(sums)

    return call


def _arrangement(case: Case) -> tuple[list[int], list[int]]:
    """An order of the axes, and the shape of the images or volumes that an array so ordered is a stack of."""
    shape, first, last = case.shape, case.filtered[0], case.filtered[-1]
    lengths, trailing = [shape[axis] for axis in case.filtered], prod(shape[last + 1 :])
    if case.kernels == 1 and last - first + 1 == len(lengths):
        if len(lengths) == 1:
            image = [*lengths, trailing] if last + 1 < len(shape) else [prod(shape[:-1]), *lengths]
            return list(range(len(shape))), image
        if len(lengths) == 2 and 1 < trailing <= _MOST_CHANNELS:
            return list(range(len(shape))), [*lengths, trailing]
    own_first = sorted(case.batch, key=lambda axis: case.kernel.shape[axis] == 1)
    return [*own_first, *case.filtered], [1, *lengths] if len(lengths) == 1 else lengths


def _dense(kernels: list[NDArray[Any]], border: int) -> _Fill:
    (kernel,) = kernels
    if kernel.ndim == 2:
        return lambda image, out: cv2.filter2D(image, -1, kernel, out, borderType=border)
    centre = len(kernel) // 2

    def volume(planes: NDArray[Any], out: NDArray[Any]) -> None:
        term = np.empty_like(out[0])
        for z, total in enumerate(out):
            cv2.filter2D(planes[z], -1, kernel[centre], total, borderType=border)
            for source, weights in enumerate(kernel, z - centre):
                if source != z and 0 <= source < len(planes):
                    cv2.add(total, cv2.filter2D(planes[source], -1, weights, term, borderType=border), total)

    return volume


def _separable(kernels: list[NDArray[Any]], border: int) -> _Fill:
    one = np.ones(1, kernels[0].dtype)
    lines = [kernel.ravel() for kernel in kernels]
    if len(lines) == 1:
        lines.insert(0 if len(kernels[0]) == 1 else 1, one)

    def image(x: NDArray[Any], out: NDArray[Any]) -> None:
        cv2.sepFilter2D(x, -1, lines[-1], lines[-2], out, borderType=border)

    def volume(planes: NDArray[Any], out: NDArray[Any]) -> None:
        for y in range(planes.shape[1]):
            cv2.sepFilter2D(planes[:, y], -1, one, lines[0], out[:, y], borderType=border)
        for plane in out:
            image(plane, plane)

    return volume if len(lines) == 3 else image
