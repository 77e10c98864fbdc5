"""Data and weights that take the guard off its usual path."""

from functools import partial

import numpy as np

from faltung._bench import kinds
from faltung._call.options import Options
from faltung._core.planner import BidName
from faltung._front import entry

PLANE, LINE, VOLUME = (150, 260), (30_000,), (40, 50, 70)
FEW_NAN = partial(kinds.holed, share=1e-4)
HOT = partial(kinds.hot_pixels, share=3e-4)


def flat(shape):
    return np.random.default_rng(0).uniform(0.5, 1.5, shape)


def notched(shape):
    return flat(shape) * (kinds.disc(shape) > 0)


def plateaus(x, rng):
    """Four levels, each too far below the last to share a transform."""
    x *= 10.0 ** (-6.0 * (np.arange(x.shape[-1]) // 900 % 4))


def spikes(x, rng):
    x.flat[rng.integers(x.size, size=5)] = 1e12


def infinities(x, rng):
    x.flat[rng.integers(x.size, size=30)] = rng.choice([np.inf, -np.inf], 30)


def data(shape, *changes, dtype="float32"):
    x = np.random.default_rng(0).uniform(-1, 1, shape).astype(dtype)
    kinds.mixture(*changes)(x)
    return x


def check_levels(gpu):
    """Every step of `fft_levels`."""
    x = data(PLANE, kinds.blobs, partial(kinds.hot_pixels, share=2e-3), kinds.filled, FEW_NAN)
    gpu.check(x, flat((15, 14)), method=BidName("fft.one_kernel.float32"))


def check_speech(gpu):
    """`fft_sparse` along a line."""
    gpu.check(data(LINE, kinds.speech), kinds.reverb((700,)), method=BidName("fft.in_passes.float32"))


def check_lone_overflows(gpu):
    """Each in a tile of its own, whose wary run has to notice just those three samples."""
    x, weights = np.zeros((3, 100, 128), "float32"), np.zeros((3, 3, 3))
    x[1, 3::17, 40:43], weights[1, 1] = 3e38, [1, 1, -1.5]
    gpu.check(x, weights, method=BidName("volume"))


def with_fade_exception(gpu, x, weights, variant="one_kernel"):
    options = Options("convolve", mode="full", method=BidName(f"fft.{variant}.float32"), fade_exception=True)
    return gpu.get(entry.run(gpu.put(x), None, options, weights))
