"""Drawn extrema and means, of every dtype and layout, and by every kind of bid."""

import numpy as np
import pytest
import scipy.ndimage
from extrema_oracle import MODES, check, samples
from fuse import fusing

from faltung import ndimage
from faltung._front import entry
from faltung._front.dropins import filters

DTYPES = [
    "bool",
    "float16",
    "float32",
    "float64",
    *(f"{u}int{n}" for u in ("", "u") for n in (8, 16, 32, 64)),
]


def drawn_window(rng, shape, sizes):
    size = rng.choice(sizes, len(shape)).tolist()
    origin = [int(rng.integers(-(each // 2), (each + 1) // 2)) for each in size]
    return size, {"origin": origin, "mode": rng.choice(list(MODES), len(shape)).tolist(), "cval": 1}


@pytest.mark.parametrize("dtype", DTYPES)
def test_drawn_extrema(place, rng, dtype):
    shapes = [(3000,), (70, 333), (1, 5), (30, 70, 3), (9, 20, 40), (3, 4, 5, 6), (400, 2)]
    for index in rng.permutation(len(shapes))[: None if place.name != "twin" else 1]:
        size, keywords = drawn_window(rng, shapes[index], [1, 1, 2, 3, 6, 16, 19, 70])
        x = samples(rng, shapes[index], dtype)
        x = [x, np.asfortranarray(x), x[::-1], x.repeat(2, -1)[..., ::2]][rng.integers(4)]
        check(place, rng.choice(["maximum", "minimum"]), x, size, **keywords)


@pytest.mark.parametrize(
    ("shape", "size"), [((30_000,), 5001), ((3, 9000), (1, 8000)), ((20_000, 3), (17_000, 1)), ((), ())]
)
def test_extreme_windows(place, rng, shape, size):
    x = np.asarray(rng.standard_normal(shape, np.float32))
    actual = place.get(ndimage.minimum_filter(place.put(x), size))
    np.testing.assert_array_equal(actual, scipy.ndimage.minimum_filter(x, size), strict=True)


@pytest.mark.parametrize(
    "bid", ["box.128.8.reread", "box.128.16.kept", "box.strips.128.16", "box.strips.256.8"]
)
@pytest.mark.parametrize(
    ("shape", "sizes"),
    [((2, 150, 700), [(1, 32, 48), (1, 47, 97), (1, 50, 65)]), ((90, 150, 2), [(33, 49, 1)])],
)
def test_each_gpu_kernel_at_the_edges_of_its_runs(gpu, rng, bid, shape, sizes):
    x = samples(rng, shape, "float32", holes=0)
    for size in sizes:
        mode = rng.choice(list(MODES), x.ndim).tolist()

        def formula(ndimage, x, size=size, mode=mode):
            window = {"size": size, "mode": mode, "cval": 2}
            if "16" in bid:
                return x - ndimage.uniform_filter(x, **window)
            return ndimage.maximum_filter(x, **window) - ndimage.uniform_filter(x, **window)

        if not (bid == "box.128.16.kept" and shape[-1] == 2):  # its tiles would be all halo
            with fusing.staging(bid):
                reference = lambda x, formula=formula: formula(scipy.ndimage, x)  # noqa: E731
                assert fusing.check(gpu, lambda x, f=formula: f(ndimage, x), x, reference=reference) == 1


@pytest.mark.parametrize("size", [(9, 9), (33, 130), (64, 257), (200, 513), (1000, 1100)])
def test_wide_means_keep_their_accuracy_and_their_bits(rng, size):
    for x in rng.random((1300, 1200), np.float32), np.full((1300, 1200), 0.7, np.float32):
        (call,) = filters.uniform(2, "float32", "float32", size, "reflect", 0, 0, None)
        first, *others = (
            entry.run(x, None, call.options._replace(workers=n), call.weights) for n in (1, 2, 7)
        )
        np.testing.assert_allclose(first, scipy.ndimage.uniform_filter(x.astype(float), size), 2e-6)
        for each in others:
            np.testing.assert_array_equal(each, first)
