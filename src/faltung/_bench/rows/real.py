"""Data that people measure or simulate, each against the same call on noise."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

import faltung
from faltung import signal
from faltung._bench import kinds
from faltung._bench.case import Call, Case, blur
from faltung._bench.harness import NOISE_PEAK, Harness
from faltung._bench.result import Target
from faltung._bench.row import Row, Timed

_RATE = 48_000


def _by_convolve(case: Case, x: Any) -> Call:
    weights, keywords = np.flip(case.weights).copy(), case.keywords
    return lambda x: faltung.convolve(x, weights, **keywords)


def _by_fftconvolve(harness: Harness, case: Case, x: Any) -> Call:
    weights = harness.xp.asarray(np.flip(case.weights).copy())  # beside x, where cupyx wants them
    return lambda x: signal.fftconvolve(x, weights, case.mode)


def _convolution(shape: tuple[int, ...], weights: Any, kind: kinds.Kind, dtype: str = "float32") -> Case:
    """A case is a correlation, so it holds the weights reversed."""
    weights, data = np.flip(weights).astype(dtype, order="C"), kinds.mixture(kind)
    return Case(shape, weights, dtype, data=data, entry=_by_convolve, promise="magnitude")


def _row(name: str, case: Case, times: float, *, spoils_peers: bool = False) -> Timed:
    """Where the data would turn a plain FFT's whole result to NaN, the peers are timed on the noise."""
    clean = replace(case, data=None, nan="propagate")
    return Timed(name, case, Target(times, "clean"), {"clean": clean}, clean if spoils_peers else case)


def _pair(name: str, case: Case, times: float) -> Timed:
    """The weights are data too, so the clean call has noise for both."""
    noise = np.random.default_rng(0).uniform(-NOISE_PEAK, NOISE_PEAK, case.weights.shape).astype(case.dtype)
    return replace(_row(name, case, times), baselines={"clean": replace(case, weights=noise, data=None)})


def rows(harness: Harness) -> Iterator[Row]:
    yield from _sparse_or_cancelling(harness)
    yield from _fades(harness)
    yield from _flawed_images(harness)


def _sparse_or_cancelling(harness: Harness) -> Iterator[Row]:
    gpu = harness.is_gpu
    image, volume = ((4096, 4096), (128, 512, 512)) if gpu else ((2048, 2048), (64, 256, 256))
    sound = (2**24 if gpu else 2**22,)
    for name, shape, taps, share, times in (
        ("stars", image, 65, 1e-3, 2 if gpu else 2.5),
        ("points", (4096, 4096), 101, 1e-4, 2 if gpu else 2.5),
        ("stars-wide", image, 151, 3e-4, 2 if gpu else 2.5),
        ("beads", volume, 33, 1e-5, 1.5 if gpu else 2),
    ):
        skirt = kinds.skirt([taps] * len(shape))
        yield _row(name, _convolution(shape, skirt, partial(kinds.sparse, share=share)), times)
    yield _row("offset", _convolution(image, kinds.zero_sum((63, 63)), kinds.offset), 1.25)
    yield _row("tone", _convolution(sound, kinds.low_pass((2047,)), kinds.tonal), 1.25)
    yield _row("speech", _convolution(sound, kinds.reverb((_RATE // 2 + 1,)), kinds.speech), 2.5)


def _full(shape: tuple[int, ...], weights: Any, kind: kinds.Kind) -> Case:
    return replace(_convolution(shape, weights, kind, "float64"), mode="full")


def sweep_with_inverse() -> Case:
    sweep = np.empty(10 * _RATE)
    kinds.sweep(sweep, np.random.default_rng(0))
    inverse = np.flip(sweep * np.geomspace(1e-3, 1, len(sweep)))  # undoes the time spent at each frequency
    return _full(sweep.shape, inverse, kinds.sweep)


def decay_in_a_room() -> Case:
    fading = partial(kinds.fading, decades=100 / np.log(10))  # exp(-10 t)
    return _full((10 * _RATE,), kinds.reverb((3 * _RATE,)), fading)


def _fades(harness: Harness) -> Iterator[Row]:
    def plain_fft(case: Case) -> Case:
        return replace(case, entry=partial(_by_fftconvolve, harness), promise="fade")

    decay = decay_in_a_room()
    burst = replace(decay, data=kinds.mixture(kinds.burst))
    times = 1.5 if harness.is_gpu else 2
    yield _pair("sweep", sweep_with_inverse(), times)
    yield _row("decay", plain_fft(decay), times)
    yield _row("burst", plain_fft(burst), 2)
    yield _pair("bells", plain_fft(_full((256, 256), kinds.skirt((256, 256), sigmas=8), kinds.bell)), 2)
    in_volumes = _convolution((192, 128, 64), kinds.skirt((96, 48, 40), sigmas=8), kinds.bell)
    yield _pair("bells-3d", plain_fft(in_volumes), 2)
    if not harness.is_gpu:
        yield _row("decay-tails", decay, 10)
        yield _row("burst-tails", burst, 50)


def _slope(sigma: float) -> Any:
    """A volume's derivative of a Gaussian, whose middle row is zero."""
    return np.asarray(faltung.kernels.gaussian((sigma,) * 3, order=(0, 1, 0)))


def _flawed_images(harness: Harness) -> Iterator[Row]:
    shape = (8192, 8192) if harness.is_gpu else (2048, 2048)
    image = partial(_convolution, shape, blur(31, 31))
    holes = image(kinds.holed)
    omitted = replace(holes, nan="omit")
    for name, case, times in (
        ("holes", holes, 2.5),
        ("holes-omit", omitted, 3),
        ("few-nan", image(partial(kinds.holed, share=10 / np.prod(shape))), 2.5),
        ("nan-region", image(partial(kinds.filled, value=np.nan)), 2.5),
        ("fill-value", image(kinds.filled), 2.5),
    ):
        yield _row(name, case, times, spoils_peers=True)
    volume, few = (256, 256, 256) if harness.is_gpu else (128, 128, 128), partial(kinds.holed, share=1e-5)
    for name, case in (
        ("few-nan-faint", _convolution(shape, kinds.skirt((151, 151)), few)),
        ("holes-ball", _convolution(volume, kinds.disc((5, 5, 5)), kinds.holed)),
        ("holes-slope", _convolution(volume, _slope(1.5), partial(kinds.holed, share=1e-3))),
    ):
        yield _row(name, case, 2.5, spoils_peers=True)
    yield _row("hot-pixels", image(kinds.hot_pixels), 2.5)
    for name, weights in (
        ("blobs", kinds.disc((31, 31))),
        ("blobs-wide", kinds.disc((101, 101))),
        ("blobs-faint", kinds.skirt((65, 65))),
    ):
        yield _row(name, _convolution(shape, weights, kinds.mask), 2.5)
    if not harness.is_gpu:
        clean = replace(holes, data=None)
        for name, case in (("masked", holes), ("masked-omit", omitted)):
            yield Timed(name, replace(case, masked=True), Target(1.25, "NaN"), {"NaN": case}, clean)
