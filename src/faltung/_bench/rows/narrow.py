"""Samples of 8 and 16 bits, and wide Gaussians: on a GPU, multiplying takes longer there than copying."""

from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec
from typing import Any

from faltung._bench.case import Case, blur, dense, shape_text
from faltung._bench.dropin_calls import by_dropin
from faltung._bench.harness import Harness
from faltung._bench.result import copies
from faltung._bench.row import Measured, Row, Timed
from faltung._bench.rows.frameworks import on_tensors
from faltung.kernels import gaussian

_IMAGE, _PHOTO, _MAPS = (8192, 8192), (4320, 7680, 3), (128, 128, 56, 56)


def rows(harness: Harness) -> Iterator[Row]:
    if not harness.is_gpu:
        return

    def smoothed(shape: tuple[int, ...], sigma: float, **keywords: Any) -> Case:
        keywords |= {"dropin": "ndimage.gaussian_filter", "entry": partial(by_dropin, harness)}
        return Case(shape, gaussian(sigma, ndim=2), boundary="reflect", **keywords)

    def depthwise(name: str, taps: int, channels_last: bool, target: float) -> Row:
        problem = f"{shape_text(_MAPS)} bfloat16, depthwise {taps}x{taps}" + ", channels last" * channels_last
        measure = on_tensors(harness, "depthwise", _MAPS, taps, channels_last)
        return Measured(name, problem, copies(target), measure)

    yield Timed("f16-7", Case(_IMAGE, dense(7, 7), "float16"), copies(1.25))
    yield Timed("f16-15", Case(_IMAGE, dense(15, 15), "float16"), copies(2.7))
    yield Timed("u8-3", Case(_IMAGE, blur(3, 3), "uint8"), copies(1.65))
    yield Timed("u8-7", Case(_IMAGE, blur(7, 7), "uint8"), copies(2.3))
    yield Timed("gauss-u8", smoothed(_IMAGE, 2, dtype="uint8"), copies(2.5))
    yield Timed("gauss-rgb", smoothed(_PHOTO, 2, dtype="uint8", axes=(0, 1)), copies(3.5))
    if find_spec("torch"):
        yield depthwise("depthwise-7", 7, False, 1.6)
        yield depthwise("depthwise-31", 31, False, 6.5)
        yield depthwise("depthwise-7-nhwc", 7, True, 2.2)
    yield Timed("gauss-8", smoothed(_IMAGE, 8), copies(2.3))
    yield Timed("gauss-50", smoothed(_IMAGE, 50), copies(5))
