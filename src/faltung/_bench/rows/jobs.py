"""Whole jobs: formulas of several filters, fused, beside the same formulas in other libraries."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from importlib import import_module
from importlib.util import find_spec
from math import prod
from typing import Any

import numpy as np
import scipy.ndimage
import scipy.signal

import faltung
from faltung import ndimage, skimage
from faltung._bench import formulas, kinds
from faltung._bench.case import shape_text
from faltung._bench.harness import NOISE_PEAK, Harness
from faltung._bench.peers import Peer, scipy_like
from faltung._bench.race import Contender, race
from faltung._bench.result import COPY, Result, Target, WrongResult, copies, faster
from faltung._bench.row import Row

_Call = Callable[..., Any]

# Results are checked in two opposite corners of about this many, to this share of their largest.
_CHECKED, _ERROR = 1 << 14, 1e-4


@dataclass(frozen=True)
class _Job:
    name: str
    what: str
    shape: tuple[int, ...]
    target: Target | None
    ours: _Call
    exact: _Call  # in float64, on the host
    arrays: int = 1
    reach: int = 16  # no result depends on a sample further off
    baselines: Mapping[str, _Call] = field(default_factory=dict)
    peers: Callable[[Harness, set[str]], Mapping[str, _Call]] = lambda harness, libraries: {}

    @property
    def problem(self) -> str:
        return f"{self.what} {shape_text(self.shape)}"

    def prepare(self, harness: Harness, peers: Sequence[Peer]) -> Callable[[], Result]:
        size = prod(self.shape)
        noise = harness.noise("float32", size * self.arrays)
        # From 0 to 1, as images are.
        to_image = faltung.fuse(lambda values: (values + NOISE_PEAK) / (2 * NOISE_PEAK))
        arrays = [to_image(noise[n * size :][:size].reshape(self.shape)) for n in range(self.arrays)]
        check = partial(self._check, harness, arrays)

        def contenders(calls: Mapping[str, _Call], check: Any = None) -> list[Contender]:
            return [Contender(name, partial(_applied, call), [arrays], check) for name, call in calls.items()]

        (ours,), copy = contenders({"faltung": self.ours}, check), Contender(COPY, harness.copy, arrays[:1])
        baselines = contenders(self.baselines)
        others = contenders(self.peers(harness, {p.library for p in peers}), check)
        for each in (ours, *baselines):
            each.warm_up()
        return partial(race, harness, ours, [copy, *baselines], others)

    def _check(self, harness: Harness, arrays: Sequence[Any], result: Any) -> None:
        side = round(_CHECKED ** (1 / len(self.shape)))
        for wanted, read in (
            (slice(side), slice(side + self.reach)),
            (slice(-side, None), slice(-side - self.reach, None)),
        ):
            expected = self.exact(
                *(harness.to_host(each[(read,) * each.ndim]).astype(float) for each in arrays)
            )
            expected = expected[(wanted,) * result.ndim]
            actual = harness.to_host(result[(wanted,) * result.ndim])
            if not (error := np.abs(actual - expected).max() / np.abs(expected).max()) <= _ERROR:
                raise WrongResult(f"a corner is off by {error:.1e} of its largest result")


def _applied(call: _Call, arrays: Sequence[Any]) -> Any:
    return call(*arrays)


def _formula(
    name: str,
    what: str,
    shape: tuple[int, ...],
    target: Target | None,
    formula: _Call,
    *,
    fuses: bool = True,
    **keywords: Any,
) -> _Job:
    """A drop-in that `fuses` for itself needs no decorator."""

    def peers(harness: Harness, libraries: set[str]) -> Mapping[str, _Call]:
        found = libraries & scipy_like.LIBRARIES
        return {
            f"{each} ndimage": partial(formula, import_module(f"{scipy_like.package_of(harness)}.ndimage"))
            for each in found
        }

    plain = partial(formula, ndimage)
    keywords.setdefault("peers", peers)
    keywords.setdefault("baselines", {"unfused": plain} if fuses else {})
    return _Job(
        name,
        what,
        shape,
        target,
        faltung.fuse(plain) if fuses else plain,
        partial(formula, scipy.ndimage),
        **keywords,
    )


def rows(harness: Harness) -> Iterator[Row]:
    gpu = harness.is_gpu
    image, volume = ((8192, 8192), (512, 512, 512)) if gpu else ((2048, 2048), (256, 256, 256))

    def times(count: float) -> Target | None:
        return copies(count) if gpu else None

    blur = {} if gpu else {"one Gaussian": partial(ndimage.gaussian_filter, sigma=2)}
    target = copies(2.2) if gpu else Target(2.4, "one Gaussian")
    yield _formula(
        "gradient",
        "gaussian_gradient_magnitude",
        image,
        target,
        formulas.gradient,
        fuses=False,
        baselines=blur,
    )
    yield _formula(
        "log-3d", "gaussian_laplace", volume, times(5.5), formulas.laplacian_of_gaussian, fuses=False
    )
    yield _formula("dog", "Gaussian 1 minus Gaussian 3", image, times(2.2), formulas.difference_of_gaussians)
    yield _formula("sobel", "hypot of two Sobels", image, times(1.15), formulas.sobel)
    yield _formula("variance", "variance over 15x15", image, times(2), formulas.variance)
    yield _formula("ssim", "the SSIM map", image, times(4.5), formulas.ssim, arrays=2)
    yield _formula("unsharp", "unsharp mask", image, None, formulas.unsharp)
    yield _formula("harris", "Harris corners", image, None, formulas.harris)
    yield _formula("sauvola", "Sauvola's threshold", image, None, formulas.sauvola)
    smaller = (4096, 4096) if gpu else image
    yield from _deconvolution(harness, smaller, times(6.5))
    yield _matching(harness, smaller)
    yield _upsampling(harness, smaller, times(3))
    if not gpu and find_spec("skimage"):
        yield _similarity(image)


def _deconvolution(harness: Harness, shape: tuple[int, ...], target: Target | None) -> Iterator[Row]:
    psf = kinds.skirt((31, 31)).astype(np.float32)

    def by_fft(harness: Harness, libraries: set[str]) -> Mapping[str, _Call]:
        def step(estimate: Any, image: Any, weights: Any = harness.xp.asarray(psf)) -> Any:  # noqa: B008
            blur = partial(import_module(f"{scipy_like.package_of(harness)}.signal").fftconvolve, mode="same")
            return estimate * blur(image / (blur(estimate, weights) + 1e-12), weights[::-1, ::-1])

        return {f"{each} fftconvolve": step for each in libraries & scipy_like.LIBRARIES}

    step = partial(formulas.lucy_step, psf=psf)
    yield _formula(
        "lucy-step", "a Richardson-Lucy step, 31x31", shape, target, step, arrays=2, reach=30, peers=by_fft
    )
    if not harness.is_gpu and find_spec("skimage"):

        def original(image: Any) -> Any:
            return import_module("skimage.restoration").richardson_lucy(image, psf, 10)

        ours = partial(skimage.richardson_lucy, psf=psf, num_iter=10)
        peer = {"scikit-image richardson_lucy": original}
        yield _Job(
            "lucy",
            "richardson_lucy, 10 steps of 31x31",
            shape,
            faster(13),
            ours,
            original,
            reach=300,
            peers=lambda *_: peer,
        )


def _matching(harness: Harness, shape: tuple[int, ...]) -> Row:
    template = np.random.default_rng(0).random((63, 63), np.float32)
    beside = cache(lambda: harness.xp.asarray(template))

    def peers(harness: Harness, libraries: set[str]) -> Mapping[str, _Call]:
        if "cupyx" in libraries:
            return {
                "cupyx fftconvolve": partial(
                    formulas.match, import_module("cupyx.scipy.signal"), template=beside()
                )
            }
        if "OpenCV" not in libraries:
            return {}
        cv2 = import_module("cv2")
        return {"OpenCV matchTemplate": lambda x: cv2.matchTemplate(x, template, cv2.TM_CCOEFF_NORMED)}

    exact = partial(formulas.match, scipy.signal, template=template.astype(float))
    target = copies(9) if harness.is_gpu else faster(4)
    return _Job(
        "match",
        "match_template, 63x63",
        shape,
        target,
        lambda image: skimage.match_template(image, beside()),
        exact,
        reach=62,
        peers=peers,
    )


def _upsampling(harness: Harness, shape: tuple[int, ...], target: Target | None) -> Row:
    weights = np.random.default_rng(0).random((5, 5), np.float32)

    def with_zeros(xp: Any, ndimage: Any, weights: Any, image: Any) -> Any:
        spread = xp.zeros([2 * length for length in image.shape], image.dtype)
        spread[::2, ::2] = image
        return ndimage.convolve(spread, weights, mode="constant")

    def transposed(torch: Any, weights: Any, image: Any) -> Any:
        planes = torch.from_dlpack(image)[None, None]
        result = torch.conv_transpose2d(planes, weights[None, None], stride=2, padding=2, output_padding=1)
        return harness.xp.from_dlpack(result[0, 0])

    def peers(harness: Harness, libraries: set[str]) -> Mapping[str, _Call]:
        beside, found = harness.xp.asarray(weights), {}
        for each in libraries & scipy_like.LIBRARIES:
            theirs = import_module(f"{scipy_like.package_of(harness)}.ndimage")
            found[f"{each} ndimage"] = partial(with_zeros, harness.xp, theirs, beside)
        if "PyTorch" in libraries:
            torch = import_module("torch")
            found["PyTorch conv_transpose2d"] = partial(transposed, torch, torch.from_dlpack(beside))
        return found

    ours = partial(faltung.convolve, weights=weights, up=2)
    exact = partial(with_zeros, np, scipy.ndimage, weights)
    return _Job("up-2", "5x5 with up=2", shape, target, ours, exact, peers=peers)


def _similarity(shape: tuple[int, ...]) -> Row:
    def by(module: str, x: Any, y: Any) -> Any:
        return import_module(module).structural_similarity(
            x, y, data_range=1, gaussian_weights=True, full=True
        )[1]

    original = partial(by, "skimage.metrics")
    peer = {"scikit-image structural_similarity": original}
    return _Job(
        "similarity",
        "structural_similarity",
        shape,
        faster(25),
        partial(by, "faltung.skimage"),
        original,
        2,
        peers=lambda *_: peer,
    )
