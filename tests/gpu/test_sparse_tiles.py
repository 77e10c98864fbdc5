"""A large tile with few samples is not transformed: `fft_products` adds up their products."""

from functools import partial

import numpy as np
import pytest
from gpu.real_data import data, flat, notched
from gpu.watch import counting_marks, watching
from native.clauses import Expected

from faltung._bench import kinds
from faltung._core.planner import BidName
from faltung._gpu.fft import census

# By the words in a row of the masks: a look at their summary shows several rows, one, or part of one.
SHAPES = {
    "short rows": ("in_passes", (210, 90), (37, 41)),
    "long rows": ("in_passes", (45, 2600), (20, 1150)),
    "many rows": ("in_passes", (330, 300), (170, 9)),
    "line": ("in_passes", (40_000,), (3001,)),
    "volume": ("in_passes", (30, 45, 70), (9, 19, 10)),
    "planes": ("by_planes", (20, 45, 70), (5, 19, 10)),
    "rows unfiltered": ("in_passes", (150, 3, 200), (30, 1, 70)),
}


def stars(shape, taps, per_window=3, dtype="float32"):
    return data(shape, partial(kinds.sparse, share=per_window / np.prod(taps)), dtype=dtype)


@pytest.fixture
def untransformed(monkeypatch):
    """A tile counts as sparse until it is nearly full."""
    monkeypatch.setattr(census.Census, "_most_nonzeros", lambda self, _: self._samples - 1)


@pytest.mark.parametrize("name", SHAPES)
def test_each_sample_reaches_its_own_windows(gpu, untransformed, name):
    variant, shape, taps = SHAPES[name]
    x, weights = stars(shape, taps), notched(taps).astype("float32")
    x.flat[[0, 77, x.size // 2, -1]] = 2, np.inf, np.nan, 3
    with watching(fallback=False):
        result = gpu.run(x, weights, method=BidName(f"fft.{variant}.float32"))
    Expected(x, weights).assert_keeps_every_tail(result)


@pytest.mark.parametrize(
    ("dtype", "keywords"),
    [
        ("float64", {"mode": "full", "boundary": "wrap"}),
        ("complex128", {"boundary": "reflect", "device_weights": True}),
        ("float32", {"mode": "valid", "stride": 3, "scale": 2, "activation": "abs"}),
    ],
)
@pytest.mark.parametrize(("shape", "taps"), [((140, 200), (21, 35)), ((20_000,), (900,))])
def test_other_types_and_windows(gpu, untransformed, dtype, keywords, shape, taps):
    gain = 1 - 2j if dtype == "complex128" else 1
    x, weights = gain * stars(shape, taps).astype(dtype)[::-1], gain * flat(taps).astype(dtype)
    with watching(fallback=False):
        gpu.check(x, weights, method=BidName("fft.in_passes"), **keywords)


@pytest.mark.parametrize("per_window", [0.3, 4, 9])
def test_faint_weights_keep_their_digits(gpu, per_window):
    x, weights = stars((300, 300), (65, 65), per_window), kinds.skirt((65, 65), 8).astype("float32")
    with counting_marks() as shares:
        result = gpu.run(x, weights, method=BidName("fft.in_passes.float32"))
    np.testing.assert_allclose(result, gpu.run(x, weights, method="direct"), rtol=1e-6, atol=1e-37)
    assert shares == [0]


def test_thousands_of_equal_terms_do_not_drift(gpu, untransformed):
    x, weights = np.zeros(50_000, "float32"), np.full(40_000, 0.1, "float32")
    x[20_000:32_000:3] = 1
    with counting_marks() as shares:
        result = gpu.run(x, weights, mode="valid", method=BidName("fft.in_passes.float32"))
    np.testing.assert_allclose(result, 4000 * float(weights[0]), rtol=3e-7)
    assert shares == [0]


def test_a_crowd_is_left_to_the_direct_kernel(gpu, untransformed):
    x = stars((300, 300), (21, 21))
    x[100:130, 100:130] = 1
    with counting_marks() as shares:
        gpu.check(x, flat((21, 21)), method=BidName("fft.in_passes.float32"))
    assert 0 < shares[0] < 0.5


def test_a_sum_that_overflows_on_its_way_comes_back(gpu, untransformed):
    x, weights = np.zeros((200, 200), "float32"), np.ones((21, 21), "float32")
    x[90, 90:95] = 3e38, 3e38, -3e38, -3e38, 1e38
    result = gpu.run(x, weights, method=BidName("fft.in_passes.float32"))
    np.testing.assert_allclose(result[80:101, 84:101], 1e38, rtol=1e-5)
    assert np.isposinf(result[80:101, 81]).all() and not result[:80].any()
