"""Formulas that between them reach each variant of the kernels for stages. Sizes cross tile edges."""

from contextlib import nullcontext
from functools import partial
from typing import NamedTuple
from unittest import mock

import extrema_oracle
import numpy as np
from fuse.fusing import check, staging
from gpu.watch import watching

import faltung
from faltung import ndimage
from faltung._bench import formulas
from faltung._core import planner
from faltung._core.planner import BidName


class StageCase(NamedTuple):
    bid: str | None  # how its name starts, if the filters are to share a stage
    formula: object
    shape: tuple
    count: int = 1  # of its arrays
    dtype: str = "float32"

    def check(self, place, driver=None):
        """Gives the kernels that it took."""
        with watching(driver) as kernels, staging(self.bid) if self.bid else nullcontext():
            check(place, partial(self.formula, ndimage), *self._arrays(), tolerance=1e-4)
        return kernels

    def kernels(self, place, driver=None):
        with watching(driver) as kernels, staging(self.bid) if self.bid else nullcontext():
            faltung.fuse(partial(self.formula, ndimage))(*map(place.put, self._arrays()))
        return kernels

    def _arrays(self):
        return np.random.default_rng(0).random((self.count, *self.shape)).astype(self.dtype)


class ExtremumCase(NamedTuple):
    """A lone maximum or minimum, which may not go as a stage."""

    name: str
    shape: tuple
    size: object
    mode: str
    dtype: str = "float32"

    def check(self, place, driver=None):
        return self._run(driver, partial(extrema_oracle.check, place, self.name))

    def kernels(self, place, driver=None):
        function = getattr(ndimage, f"{self.name}_filter")
        return self._run(driver, lambda x, size, **keywords: function(place.put(x), size, **keywords))

    def _run(self, driver, call):
        x = extrema_oracle.samples(np.random.default_rng(0), self.shape, self.dtype) - 3
        with watching(driver) as kernels, mock.patch.object(planner, "_extremum_bids", return_value=[]):
            call(x, self.size, mode=self.mode, cval=-2.5)
        return kernels


def _means(ndimage, x, y, *, size):
    return ndimage.uniform_filter(x * y, size, mode="constant", cval=2) - y * ndimage.uniform_filter(
        x, size, mode="constant"
    )


def _spread(ndimage, x, *, size):
    return ndimage.maximum_filter(x, size) - ndimage.minimum_filter(x, size)


def _folded(ndimage, x, y, *, method, taps):
    weights = np.random.default_rng(1).random(taps)
    return y / (
        1
        + faltung.correlate(x * x, weights, method=BidName(method) if type(x) is not np.ndarray else "direct")
    )


STAGE_CASES = {
    "stage-steps": StageCase("stage", lambda _, x, y: np.exp(x) * y, (3001,), 2),
    "stage-dense": StageCase("stage", formulas.sobel, (40, 264)),
    "stage-factors": StageCase("stage", formulas.ssim, (70, 264), 2),
    "stage-ragged": StageCase("stage", formulas.gradient, (70, 263)),
    "stage-volume": StageCase(
        "stage", lambda ndimage, x: x - ndimage.gaussian_filter(x, 0.8), (9, 40, 132), 1, "float64"
    ),
    "box-plane": StageCase("box.128.8.reread", formulas.sauvola, (90, 263)),
    "box-line": StageCase("box.128.8", partial(_means, size=37), (5000,), 2),
    "box-colour": StageCase(
        "box.256.8.reread", partial(_means, size=(19, 17, 1)), (50, 100, 3), 2, "float64"
    ),
    "box-columns": StageCase("box.64.8", partial(_means, size=(43, 1)), (130, 150), 2),
    "box-kept": StageCase("box.128.16.kept", partial(_spread, size=(37, 21)), (90, 263)),
    "box_strips-wide": StageCase("box.strips.128.8", partial(_means, size=(43, 75)), (70, 400), 2),
    "stage-marching": StageCase("stage.32x4.2.marching", partial(_spread, size=3), (12, 40, 264)),
    "volume_extremum": ExtremumCase("maximum", (37, 21, 264), 3, "constant"),
    "volume_extremum-ragged": ExtremumCase("minimum", (21, 19, 131), (5, 4, 2), "reflect"),
    "volume_extremum-stack": ExtremumCase("maximum", (2, 20, 17, 70), (1, 2, 3, 5), "wrap", "float64"),
    "volume_extremum-colour": ExtremumCase("minimum", (12, 11, 50, 3), (3, 3, 3, 1), "mirror"),
    "merged-direct": StageCase(None, partial(_folded, method="direct", taps=(5, 4)), (130, 150), 2),
    "merged-fft": StageCase(
        None, partial(_folded, method="fft.one_kernel.float32.64x64", taps=(13, 12)), (130, 150), 2
    ),
}
