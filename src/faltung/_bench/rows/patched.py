"""scikit-image's own functions under `faltung.patch`, each beside the same call without it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np

from faltung._bench import kinds
from faltung._bench.case import shape_text
from faltung._bench.harness import Harness
from faltung._bench.peers import Peer
from faltung._bench.race import Contender, race
from faltung._bench.result import Result, Target, WrongResult, faster
from faltung._bench.row import Row
from faltung._patch.switch import patch

# Of the largest result.
_ERROR = 1e-9
# The share of pixels that rounding may move across a threshold, in a result of true and false.
_FLIPPED = 1e-5


@dataclass(frozen=True)
class _Job:
    name: str
    what: str
    shape: tuple[int, int]
    target: Target
    call: Callable[[Any, Any], Any]  # of the package `skimage`, and an image

    @property
    def problem(self) -> str:
        return f"{self.what} {shape_text(self.shape)} float64"

    def prepare(self, harness: Harness, peers: Sequence[Peer]) -> Callable[[], Result]:
        """Compiles nothing, as a patch here would reach the rows in other threads."""
        return partial(self._race, harness, any(peer.library == "SciPy" for peer in peers))

    def _race(self, harness: Harness, with_scipy: bool) -> Result:
        skimage = import_module("skimage")
        # In float64, which scikit-image makes of any integer image.
        photograph = skimage.util.img_as_float64(skimage.data.camera())
        image = skimage.transform.resize(photograph, self.shape, anti_aliasing=False)
        # Without a sensor's noise, flat ground has ties that only rounding decides.
        image = (image + np.random.default_rng(0).random(self.shape) / 255) / (1 + 1 / 255)
        call = partial(self.call, skimage)
        ours = Contender("faltung", call, [image], partial(_check, call(image)), within=patch)
        return race(harness, ours, peers=[Contender("SciPy unpatched", call, [image])] * with_scipy)


def _check(expected: Any, result: Any) -> None:
    if (result.shape, result.dtype) != (expected.shape, expected.dtype):
        raise WrongResult(f"it is {result.shape} {result.dtype}, and not {expected.shape} {expected.dtype}")
    if expected.dtype == bool:
        if (flipped := np.mean(result != expected)) > _FLIPPED:
            raise WrongResult(f"{flipped:.1e} of its pixels differ")
    elif not np.allclose(result, expected, 0, _ERROR * np.abs(expected).max(initial=0)):
        raise WrongResult(f"it is off by {np.abs(result - expected).max():.1e}")


def rows(harness: Harness) -> Iterator[Row]:
    if harness.is_gpu or not find_spec("skimage"):
        return
    large, small, psf = (2048, 2048), (1024, 1024), kinds.skirt((15, 15))

    def job(
        name: str, what: str, shape: tuple[int, int], call: Callable[[Any, Any], Any], speed_up: float = 1
    ) -> Row:
        return _Job(f"patched-{name}", what, shape, faster(speed_up), call)

    yield job("gaussian", "gaussian, sigma 4", large, lambda ski, x: ski.filters.gaussian(x, 4), 5)
    yield job("sobel", "sobel", large, lambda ski, x: ski.filters.sobel(x))
    yield job("unsharp", "unsharp_mask, radius 2", large, lambda ski, x: ski.filters.unsharp_mask(x, 2))
    yield job(
        "dog", "difference_of_gaussians, 2 and 6", large,
        lambda ski, x: ski.filters.difference_of_gaussians(x, 2, 6),
    )  # fmt: skip
    yield job(
        "threshold", "threshold_local, mean of 35x35", large,
        lambda ski, x: ski.filters.threshold_local(x, 35, "mean"),
    )  # fmt: skip
    yield job("gabor", "gabor, frequency 0.2", small, lambda ski, x: ski.filters.gabor(x, 0.2)[0])
    yield job("frangi", "frangi, sigmas 1 and 3", small, lambda ski, x: ski.filters.frangi(x, (1, 3)))
    yield job("canny", "canny, sigma 2", large, lambda ski, x: ski.feature.canny(x, 2))
    yield job("harris", "corner_harris", large, lambda ski, x: ski.feature.corner_harris(x))
    yield job(
        "blobs", "blob_log, 4 sigmas from 2 to 8", small, lambda ski, x: ski.feature.blob_log(x, 2, 8, 4, 0.1)
    )
    yield job(
        "match", "match_template, 31x31", small, lambda ski, x: ski.feature.match_template(x, x[:31, :31])
    )
    yield job(
        "similarity", "structural_similarity", large,
        lambda ski, x: ski.metrics.structural_similarity(x, x * x, data_range=1),
    )  # fmt: skip
    yield job(
        "lucy", "richardson_lucy, 5 steps of 15x15", small,
        lambda ski, x: ski.restoration.richardson_lucy(x, psf, 5),
    )  # fmt: skip
    yield job(
        "resize", "resize to a quarter, anti-aliased", large,
        lambda ski, x: ski.transform.resize(x, [n // 4 for n in x.shape], anti_aliasing=True),
    )  # fmt: skip
