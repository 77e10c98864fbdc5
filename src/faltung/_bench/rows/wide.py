"""Means and extrema over wide windows, which should cost what narrow ones do."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from math import prod
from typing import Any

import numpy as np
import scipy.ndimage

from faltung import ndimage
from faltung._bench.case import Call, shape_text
from faltung._bench.check import PROMISED_ERROR
from faltung._bench.harness import Harness
from faltung._bench.peers import Peer, scipy_like
from faltung._bench.race import Contender, race
from faltung._bench.result import COPY, Result, Target, WrongResult, copies, faster
from faltung._bench.row import Row

_FUNCTIONS = {"box": "uniform_filter", "max": "maximum_filter", "min": "minimum_filter"}
_CPU_SIZES = 15, 101, 501
# Results are checked in three boxes of about this many. A mean of floats may be off by this much.
_CHECKED, _ERROR = 1 << 14, PROMISED_ERROR[32]


@dataclass(frozen=True)
class _Window:
    name: str
    kind: str
    size: int
    shape: tuple[int, ...]
    target: Target
    dtype: str = "float32"

    @property
    def problem(self) -> str:
        return f"{_FUNCTIONS[self.kind]} of {self.size}, {self.dtype} {shape_text(self.shape)}"

    def prepare(self, harness: Harness, peers: Sequence[Peer]) -> Callable[[], Result]:
        count, libraries = prod(self.shape), {peer.library for peer in peers}
        x = harness.noise(self.dtype, count)[:count].reshape(self.shape)
        check = partial(self._check, harness, x)
        ours = Contender("faltung", self._call(ndimage), [x], check)
        ours.warm_up()
        calls = {
            f"{each} ndimage": self._call(import_module(f"{scipy_like.package_of(harness)}.ndimage"))
            for each in libraries & scipy_like.LIBRARIES
        }
        if "OpenCV" in libraries:
            calls |= self._by_opencv()
        others = [Contender(name, call, [x], check) for name, call in calls.items()]
        return partial(race, harness, ours, [Contender(COPY, harness.copy, [x])], others)

    def _call(self, module: Any) -> Call:
        return partial(getattr(module, _FUNCTIONS[self.kind]), size=self.size)

    def _by_opencv(self) -> dict[str, Call]:
        cv2, window = import_module("cv2"), (self.size, self.size)
        name = {"box": "blur", "max": "dilate", "min": "erode"}[self.kind]
        function, shape = getattr(cv2, name), window if name == "blur" else np.ones(window, np.uint8)
        return {f"OpenCV {name}": lambda x: function(x, shape, borderType=cv2.BORDER_REFLECT)}

    def _check(self, harness: Harness, x: Any, result: Any) -> None:
        side, reach = round(_CHECKED ** (1 / x.ndim)), self.size // 2
        # An integer mean may be truncated after each axis.
        allowed = 0 if self.kind != "box" else _ERROR if x.dtype.kind == "f" else x.ndim
        for share in 0, 0.5, 1:
            starts = [int(share * max(length - side, 0)) for length in x.shape]
            read = tuple([slice(max(start - reach, 0), start + side + reach) for start in starts])
            within = tuple([slice(min(start, reach), min(start, reach) + side) for start in starts])
            expected = self._call(scipy.ndimage)(harness.to_host(x[read]).astype(float))[within]
            if not (error := np.abs(harness.to_host(result[read][within]) - expected).max()) <= allowed:
                raise WrongResult(f"it is off by {error:.1e} near {tuple(starts)}")


def rows(harness: Harness) -> Iterator[Row]:
    if harness.is_gpu:
        image, volume = (8192, 8192), (512, 512, 512)
        yield from (_Window(f"box-{size}", "box", size, image, copies(2.3)) for size in (101, 255, 501, 1001))
        yield _Window("box-3d", "box", 31, volume, copies(3.3))
        yield _Window("max-31", "max", 31, image, copies(1.6))
        yield _Window("max-3d", "max", 3, volume, copies(1.25))
        return
    for kind in _FUNCTIONS:
        for size in _CPU_SIZES if kind != "min" else _CPU_SIZES[:1]:
            yield _Window(f"{kind}-{size}", kind, size, (2048, 2048), faster(1.25))
            yield _Window(f"{kind}-{size}-u8", kind, size, (2048, 2048), faster(1.25), "uint8")
