"""What holds for every method, on data chosen to break it.

`place.check` holds a result to the promised L2 error. It also wants NaN and infinities exactly where the
definition has them, zero from a window of zeros, and each value within 1% (1e-7 in float64) of its own
window's magnitude, whatever lies outside that window.
"""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from native.samples import BOUNDARIES, MODES, assert_same_bits, noise, sprinkled
from numpy.testing import assert_array_equal

import faltung
from faltung._core.planner import BidName

# The method, the shapes of x and the weights, and the type.
CASES = [
    ("direct", (6301,), (33,), "float32"),
    ("direct", (69, 139), (5, 5), "float32"),
    ("direct", (69, 139), (3, 4), "float64"),
    ("direct", (11, 35, 67), (2, 3, 3), "float32"),
    ("separable", (69, 139), (9, 6), "float32"),
    ("separable", (11, 20, 67), (3, 5, 4), "float32"),
    ("fft", (20011,), (127,), "float32"),
    ("fft", (9001,), (127,), "float64"),
    ("fft", (9001,), (33,), "complex64"),
    ("fft", (131, 139), (9, 9), "float32"),
    ("fft", (69, 139), (9, 9), "float64"),
    ("fft", (19, 35, 37), (3, 5, 4), "float32"),
]
EVERY_METHOD = pytest.mark.parametrize(("method", "shape", "taps", "dtype"), CASES, ids=str)


def weights_for(method, taps, make):
    """Weights that the method takes, from a function of a shape."""
    return faltung.Separable(*(make((count,)) for count in taps)) if method == "separable" else make(taps)


def silenced(rng, x):
    """x with a box of zeros, a third of it or more along each axis."""
    x = x.copy()
    starts = rng.integers(0, np.array(x.shape) // 2, endpoint=True)
    x[tuple(slice(s, s + rng.integers(n // 3, n) + 1) for s, n in zip(starts, x.shape, strict=True))] = 0
    return x


def power_of_ten(x, share):
    """The power of ten that lies `share` of the way from 1 to the largest value of x's type."""
    return 10.0 ** round(share * np.log10(np.finfo(x.dtype).max))


HARDSHIPS = {
    "offset": lambda rng, x: x + 1000,
    "fade": lambda rng, x: x * np.logspace(0, -9, x.shape[-1], dtype=x.real.dtype),
    "sparse": lambda rng, x: x * (rng.random(x.shape) < 0.01),
    "silence": silenced,
    "outliers": lambda rng, x: sprinkled(rng, x, [3e3, -1e6, 1e12], 3),
    "vast outlier": lambda rng, x: sprinkled(rng, x, [power_of_ten(x, 0.9)], 1),
    "nan": lambda rng, x: sprinkled(rng, x, [np.nan], 5),
    "many nan": lambda rng, x: sprinkled(rng, x, [np.nan], x.size // 100),
    "infinities": lambda rng, x: sprinkled(rng, x, [np.inf, -np.inf], 8),
}


@EVERY_METHOD
@pytest.mark.parametrize("hardship", HARDSHIPS)
def test_one_hardship(place, rng, method, shape, taps, dtype, hardship):
    x = HARDSHIPS[hardship](rng, noise(rng, shape, dtype))
    place.check(x, weights_for(method, taps, lambda shape: noise(rng, shape, dtype)), method=method)


@EVERY_METHOD
@settings(max_examples=6)
@given(data=st.data())
def test_hardships_mixed(place, method, shape, taps, dtype, data):
    rng = np.random.default_rng(data.draw(st.integers(0, 2**32), label="seed"))
    x = noise(rng, shape, dtype)
    x *= power_of_ten(x, data.draw(st.sampled_from([0, -0.5, 0.7]), label="scale"))
    chosen = data.draw(st.sets(st.sampled_from(list(HARDSHIPS)), min_size=2, max_size=4), label="hardships")
    for name in filter(chosen.__contains__, HARDSHIPS):
        x = HARDSHIPS[name](rng, x)
    mean = data.draw(st.sampled_from([0, 5]), label="mean weight")
    weights = weights_for(method, taps, lambda shape: (noise(rng, shape, dtype) + mean) / (1 + mean))
    mode, boundary = data.draw(st.sampled_from(MODES)), data.draw(st.sampled_from(BOUNDARIES))
    place.check(x, weights, mode=mode, boundary=boundary, method=method)


@EVERY_METHOD
@pytest.mark.parametrize("share", [-0.8, 0.8], ids=["tiny data", "huge data"])
def test_extreme_scales(place, rng, method, shape, taps, dtype, share):
    x = noise(rng, shape, dtype)
    size = power_of_ten(x, share)
    weights = weights_for(
        method, taps, lambda shape: noise(rng, shape, dtype) / size ** (len(shape) / len(taps))
    )
    place.check(x * size, weights, method=method)
    place.check(x * size, weights_for(method, taps, lambda shape: noise(rng, shape, dtype)), method=method)


@EVERY_METHOD
def test_an_outlier_that_few_windows_hold(place, rng, method, shape, taps, dtype):
    """In the corner of a "valid" result it meets one weight only, which is faint."""
    x = noise(rng, shape, dtype)
    weights = weights_for(method, taps, lambda shape: noise(rng, shape, dtype) * faint_corner(shape))
    for size in (1e3, 1e4, 1e6):
        x.flat[0] = size
        place.check(x, weights, mode="valid", method=method)


@pytest.mark.parametrize(
    ("pool", "outlier_at", "nan_at", "nan"),
    [(30_000, 30_210, 59_000, "propagate"), (30_000, 30_210, 59_000, "omit"), (250, 20_050, 20_100, "omit")],
)
def test_an_outlier_that_a_nan_hides_by_pooling(place, pool, outlier_at, nan_at, nan):
    """Its results are lost with their pooling window, but its noise reaches the windows beside that."""
    x, weights = np.full(61_000, 1.3), np.ones(min(pool // 6, 200))
    x[outlier_at], x[nan_at : nan_at + weights.size] = 3e6, np.nan
    place.check(x, weights, mode="valid", pool=pool, nan=nan, method="fft")


@pytest.mark.parametrize("end", [0, -1])
def test_an_outlier_at_the_edge_that_meets_only_a_faint_tail(place, end):
    x, weights = np.full(9000, 1.3), np.exp(-np.arange(200) / 7)
    x[end] = 3e6
    place.check(x, weights if end else weights[::-1], method="fft")


def faint_corner(shape):
    return np.where(np.arange(np.prod(shape)).reshape(shape) == 0, np.float32(1e-6), np.float32(1))


@EVERY_METHOD
def test_nothing_negative_from_nothing_negative(place, rng, method, shape, taps, dtype):
    x = (silenced(rng, rng.random(shape)) ** 40).astype(dtype) + np.float32(1e-20) * (rng.random(shape) < 0.1)
    x[np.abs(x) < 1e-20] = 0
    weights = weights_for(method, taps, lambda shape: (0.1 + rng.random(shape)).astype(np.float32) ** 3)
    assert place.check(x, weights, method=method).real.min() >= 0


@EVERY_METHOD
def test_a_weight_of_zero_ignores_its_sample(place, rng, method, shape, taps, dtype):
    def gapped(shape):
        return sprinkled(rng, noise(rng, shape, dtype), [0], int(np.prod(shape)) // 3)

    x = sprinkled(rng, noise(rng, shape, dtype), [np.nan, np.inf, 1e30], 9)
    place.check(x, weights_for(method, taps, gapped), method=method, cval=np.nan)


@EVERY_METHOD
def test_a_zero_sum_kernel_on_flat_data(place, rng, method, shape, taps, dtype):
    def balanced(shape):
        values = noise(rng, shape, dtype)
        return values - values.mean()

    place.check(
        np.full(shape, 0.7, dtype), weights_for(method, taps, balanced), boundary="wrap", method=method
    )


@EVERY_METHOD
def test_the_same_bits_whatever_workers_is(place, rng, method, shape, taps, dtype):
    batch = [40] if place.name == "cpu" else []  # enough work to share out
    x = sprinkled(rng, silenced(rng, noise(rng, (*batch, *shape), dtype)), [np.nan, 1e9], 4)
    weights = weights_for(method, taps, lambda shape: noise(rng, shape, dtype))
    keywords = {"axes": range(len(batch), x.ndim), "method": method}
    first, *others = (place.run(x, weights, workers=workers, **keywords) for workers in (1, 2, 5, None))
    for other in others:
        assert_same_bits(other, first)


@pytest.mark.parametrize(
    ("method", "shape", "taps"),
    [
        ("direct", (4500,), (4096,)),
        ("direct", (70, 75), (63, 63)),
        ("direct", (17, 18, 20), (15, 15, 15)),
        ("separable", (9, 2200), (3, 2047)),
        ("fft", (4500,), (4096,)),
        ("fft", (70, 75), (63, 63)),
    ],
    ids=str,
)
def test_constant_data_under_a_long_kernel(place, method, shape, taps):
    weights = weights_for(method, taps, lambda shape: np.full(shape, 0.1, np.float32))
    place.check(np.full(shape, 0.7, np.float32), weights, mode="valid", method=method)


@pytest.mark.parametrize("method", ["direct", "separable", "fft"])
def test_a_finite_sum_does_not_overflow_on_the_way(place, method):
    x = np.full((20, 40), 3e38, np.float32)
    rows, columns = np.float32([1, 1, 1, 1, -1, -1, -1, -1, 1]), np.float32([2, 2, 2, -2, -2, -1])
    result = place.run(x, faltung.Separable(rows, columns), mode="valid", method=method)
    np.testing.assert_allclose(result, 3e38, 1e-3)


@pytest.mark.parametrize("dtype", ["float32", "complex64"])
@pytest.mark.parametrize("shape", [(150, 5), (5, 150), (70, 5, 5)], ids=str)
def test_no_factor_overflows_in_whatever_order_they_are_applied(place, shape, dtype):
    x = np.zeros(shape, dtype)
    x[(0, 1, 1)[: x.ndim]] = 3e38
    factor = np.array([2.0**-10, 2, 1]) * (1j if dtype == "complex64" else 1)
    place.check(x, faltung.Separable(*[factor] * x.ndim), mode="valid", method="separable")


@pytest.mark.parametrize("outlier", [-3e38, -np.inf])
@pytest.mark.parametrize("plateau", [16, 400])
def test_an_outlier_brings_back_a_sum_that_overflows_without_it(place, rng, plateau, outlier):
    x, weights = np.full(6000, 1e33, np.float32), np.float32(rng.uniform(0.01, 0.02, 5000))
    x[2048 : 2048 + plateau], x[3048] = 3.45e38 / plateau, outlier
    weights[:plateau] = weights[1000] = 1
    place.check(x, weights, mode="full", method="fft" if place.name == "cpu" else BidName("fft.in_passes"))


@pytest.mark.parametrize("level", [0.009, 0.011, 0.014])
def test_the_noise_of_a_plateau_does_not_show_where_a_nan_hides_its_peak(place, rng, level):
    x, weights = np.full(6000, 1e-3, np.float32), np.float32(level * rng.uniform(1, 2, 5000))
    x[2048:2448], x[3048], weights[:400] = 1, np.nan, 1
    place.check(x, weights, mode="full", method="fft" if place.name == "cpu" else BidName("fft.in_passes"))


@pytest.mark.parametrize("method", ["direct", "fft"])
def test_tiny_weights_are_not_dropped(place, method):
    for dtype in (np.float32, np.float64):
        x, weights = (np.array([1, 2, 3]) * 1e20).astype(dtype), np.array([1, 2, 4]) * 1e-20
        np.testing.assert_allclose(place.run(x, weights, method=method), [10, 17, 8], 1e-6)
    x = np.float32([0, 0, np.inf, 0, 1e38])
    assert place.run(x, [1e-60, 1, 0], method=method).tolist() == [0, 0, np.inf, np.inf, x[-1]]


@pytest.mark.parametrize("method", ["direct", "separable", "fft"])
def test_tiny_products_of_factors_are_not_dropped(method):
    x = np.pad(np.float32([[np.inf]]), 15)
    result = faltung.correlate(x, faltung.kernels.gaussian(1, ndim=2, radius=12), method=method)
    assert np.isinf(result).sum() == 25 * 25


@pytest.mark.parametrize("method", ["direct", "fft"])
@pytest.mark.parametrize(("dtype", "largest"), [("uint8", 1900), ("int16", 2**30), ("int64", 2**62)])
def test_integers_are_exact(place, rng, method, dtype, largest):
    x = silenced(rng, noise(rng, 5003, dtype))
    place.check(x, rng.integers(-largest // 4, largest, 33), method=method, cval=1)


def test_integers_too_wide_for_an_fft(place):
    result = place.run(np.int64([2**31 + 1, 1]), [2**30 + 3, 1], op="convolve", mode="full", method="fft")
    assert result.tolist() == [2305843016729886723, 3221225476, 1]


@pytest.mark.parametrize("size", [64, 200])
def test_an_fft_does_not_show(place, size):
    def filtered(background, spot, value, weight):
        x = np.full((size, size), background, np.float32)
        x[spot] = value
        return place.run(x, np.full((15, 15), weight), op="convolve", mode="full", method="fft")

    assert np.isnan(filtered(1, (50, 50), np.nan, 1)).sum() == 225
    assert filtered(1, (0, 0), 1e22, 1)[40, 40] == pytest.approx(225, 2e-6)
    assert_array_equal(np.sign(filtered(0, (50, 50), 7, 0.1)), np.pad(np.ones((15, 15)), (50, size - 51)))


def test_one_nan_weight_spoils_all_of_its_own_results_and_no_others(place, rng):
    x, weights = rng.standard_normal((2, 3, 300), np.float32), rng.standard_normal((2, 2, 70), np.float32)
    weights[1, 1, 69] = np.nan
    place.check(x, weights, axes=(1, 2), mode="full")
