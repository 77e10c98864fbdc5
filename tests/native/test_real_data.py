"""An FFT does not show, on the kinds of data that people measure and under kernels too long to sum directly.

`test_promises.py` has the small kernels, the other methods and the boundaries. Here each failure names its
data and weights, and the seed of a test is its name.
"""

import zlib
from functools import partial
from typing import NamedTuple

import numpy as np
import oracle
import pytest
import scipy.signal
from native.clauses import GAP, Expected, direct_sums, padded
from native.samples import MODES, noise, sprinkled

import faltung
from faltung._bench import kinds


class Problem(NamedTuple):
    """Each is planned as an FFT, and spans several tiles."""

    shape: tuple
    taps: tuple
    dtype: str
    on_the_twin: tuple = ()  # a shape: the twin is slow, and a GPU's tiles are smaller than the CPU's


LINE = Problem((40009,), (2049,), "float32", (7001,))
IMAGE = Problem((131, 203), (25, 25), "float32", (53, 85))
VOLUME = Problem((19, 35, 37), (7, 7, 7), "float32", (11, 13, 23))
WIDE_LINE = Problem((12007,), (3000,), "float64", (6007,))
WIDE_IMAGE = Problem((61, 171), (31, 31), "float64", (40, 45))
COMPLEX_LINE = Problem((20011,), (2049,), "complex64", (5003,))
BEYOND_A_BLOCK = Problem((19001,), (17001,), "float32", (18001,))  # a GPU transforms this in several kernels
PROBLEMS = [LINE, IMAGE, VOLUME, WIDE_LINE, WIDE_IMAGE, COMPLEX_LINE]


def rectified(x, rng):
    x[...] = np.abs(x)


def infinities(x, rng):
    x[...] = sprinkled(rng, x, [np.inf, -np.inf], 3)


def outliers(x, rng):
    """Of sizes far apart, so that each hides the next from a single transform."""
    x[...] = sprinkled(rng, x, [1e5, -1e10, 1e15, 1e20, -1e25], 5)


def nearly_overflowing(x, rng):
    kinds.filled(x, rng, np.finfo(x.dtype).max / 2 if x.real.dtype == "f4" else 1e290)


def into_underflow(x, rng):
    """A fade that goes on through the subnormal numbers, and stays among them."""
    limits = np.finfo(x.dtype)
    kinds.fading(x, rng, decades=-np.log10(limits.tiny))
    x[...] = np.sign(x.real) * limits.smallest_subnormal + x * limits.eps * 100


DATA = kinds.DATA | {
    "long_fade": partial(kinds.fading, decades=60),
    "hot_pixels": partial(kinds.hot_pixels, share=2e-4),
    "holed": partial(kinds.holed, share=1e-4),
    "nan_region": partial(kinds.filled, value=np.nan),
    **{kind.__name__: kind for kind in (outliers, nearly_overflowing, infinities, rectified)},
}
NOT_FINITE = ["holed", "nan_region", "infinities"]
NEVER_NEGATIVE = ["skirt", "disc"]


def gapped(shape):
    """Too many runs of zeros to treat one by one."""
    weights = kinds.reverb(shape)
    return np.where(np.random.default_rng(0).random(shape) < 0.5, weights, 0)


WEIGHTS = kinds.WEIGHTS | {"gapped": gapped, "deep_skirt": partial(kinds.skirt, sigmas=7)}
NEVER_SEPARABLE = [name for name in WEIGHTS if name != "low_pass"]


@pytest.fixture
def rng(request):
    return np.random.default_rng(zlib.crc32(request.node.name.encode()))


@pytest.fixture
def problem(request, place):
    return request.param._replace(shape=request.param.on_the_twin) if place.name == "twin" else request.param


def made(rng, problem, data, weights):
    """x of those kinds of data in turn, and weights of that kind whose sizes sum to 1."""
    shape, taps, dtype, _ = problem
    x = noise(rng, shape, dtype)
    for name in data:
        DATA[name](x, rng)
    values = WEIGHTS[weights](taps)
    if x.dtype.kind == "c":
        values = values * np.exp(0.1j * np.arange(taps[-1]))
    print(f"data: {data}; weights: {weights}")
    return x, (values / np.abs(values).sum()).astype(dtype)


def drawn(rng, problem, weights=WEIGHTS):
    """A mixture of two to four kinds, under any of the weights."""
    chosen = rng.choice(list(DATA), rng.integers(2, 5), replace=False)
    return made(rng, problem, [name for name in DATA if name in chosen], rng.choice(list(weights)))


def check(place, x, weights, device_weights=False, **keywords):
    actual = place.run(x, weights, method="fft", device_weights=device_weights, **keywords)
    Expected(x, weights, **keywords).assert_keeps_every_tail(actual)


def check_fade(place, x, weights, mode):
    on_device = place.put(x), place.put(np.flip(weights).conj().copy())
    plan = repr(faltung.plan(*on_device, mode=mode))
    assert "method: fft" in plan or "(box sums" in plan, "the problem is too small for an FFT"
    actual, expected = place.get(faltung.signal.fftconvolve(*on_device, mode)), Expected(x, weights, mode)
    expected.assert_fade_exception(actual, is_full=mode == "full")


def every(*problems):
    names = [f"{each.dtype}-{'x'.join(map(str, each.taps))}" for each in problems]
    return pytest.mark.parametrize("problem", problems, ids=names, indirect=True)


@every(LINE, IMAGE, WIDE_LINE)
@pytest.mark.parametrize("data", DATA)
def test_each_kind_of_data(place, rng, problem, data):
    check(place, *made(rng, problem, [data], rng.choice(list(WEIGHTS))))


@every(IMAGE)
@pytest.mark.parametrize("weights", WEIGHTS)
@pytest.mark.parametrize("data", ["sparse", "offset", "long_fade", "outliers", "infinities"])
def test_each_kind_of_weights(place, rng, problem, data, weights):
    check(place, *made(rng, problem, [data], weights), device_weights=rng.random() < 0.5)


@every(*PROBLEMS)
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("device_weights", [False, True])
def test_mixtures(place, rng, problem, mode, device_weights):
    check(place, *drawn(rng, problem), device_weights, mode=mode)


@every(LINE, WIDE_LINE, WIDE_IMAGE, COMPLEX_LINE)
@pytest.mark.parametrize("data", [[], ["outliers"], ["blobs", "holed"]], ids="+".join)
def test_subnormal_samples_under_large_weights(place, rng, problem, data):
    x, weights = made(rng, problem, data, "reverb")
    into_underflow(x, rng)
    weights *= 2.0**40
    check(place, x, weights)
    check_fade(place, x, weights, "full")


@every(BEYOND_A_BLOCK)
@pytest.mark.parametrize(
    "data",
    [["fading"], ["outliers", "holed"], ["sparse", "infinities"], ["burst", "rectified"]],
    ids="+".join,
)
def test_weights_beyond_one_block(place, rng, problem, data):
    check(place, *made(rng, problem, data, rng.choice(list(WEIGHTS))), mode="valid")


@every(LINE, IMAGE, VOLUME)
@pytest.mark.parametrize("data", ["sparse", "long_fade", "blobs"])
def test_nothing_negative_from_nothing_negative(place, rng, problem, data):
    x, weights = made(rng, problem, [data, "rectified"], rng.choice(NEVER_NEGATIVE))
    check(place, x, weights)
    check_fade(place, x, weights, "full")


@every(LINE, IMAGE)
@pytest.mark.parametrize("keywords", [{"stride": 3}, {"pool": 2}], ids=str)
@pytest.mark.parametrize("mode", MODES)
def test_strides_and_pools(place, rng, problem, keywords, mode):
    check(place, *drawn(rng, problem), mode=mode, **keywords)


@every(LINE, IMAGE, WIDE_IMAGE)
@pytest.mark.parametrize("share", [1e-4, 0.05, 3], ids=["few", "some", "most"])
def test_omitting_nan(place, rng, problem, share):
    x, weights = drawn(rng, problem, NEVER_NEGATIVE)
    kinds.holed(x, rng, share)
    kinds.filled(x, rng, np.nan)
    check(place, x, weights, nan="omit")


@every(LINE, IMAGE)
@pytest.mark.parametrize("data", ["sparse", "mask", "offset", "fading", "hot_pixels"])
def test_integers_are_exact(place, rng, problem, data):
    x, weights = made(rng, problem, [data], rng.choice(list(WEIGHTS)))
    x = np.rint(x / np.abs(x).max() * 2**30).astype(np.int32)
    weights = np.rint(weights / np.abs(weights).max() * rng.choice([3, 2**20])).astype(np.int32)
    exact = direct_sums(padded(x, weights.shape, "same").astype(np.int64), weights.astype(np.int64))
    np.testing.assert_array_equal(place.run(x, weights, method="fft", dtype=np.int64), exact)


class TestTheFadeException:
    @every(LINE, IMAGE)
    @pytest.mark.parametrize("data", DATA)
    def test_each_kind_of_data(self, place, rng, problem, data):
        check_fade(place, *made(rng, problem, [data], rng.choice(NEVER_SEPARABLE)), "full")

    @every(*PROBLEMS)
    @pytest.mark.parametrize("draw", range(2))
    def test_mixtures(self, place, rng, problem, draw):
        check_fade(place, *drawn(rng, problem, NEVER_SEPARABLE), "full")

    @every(LINE, IMAGE)
    @pytest.mark.parametrize("mode", ["same", "valid"])
    def test_part_of_the_result(self, place, rng, problem, mode):
        check_fade(place, *made(rng, problem, ["long_fade", "outliers"], "reverb"), mode)

    @every(LINE, IMAGE, VOLUME, WIDE_LINE)
    @pytest.mark.parametrize("lone", [True, False], ids=["outliers", "steps"])
    def test_groups_that_the_least_gap_parts(self, place, rng, problem, lone):
        """The background lies between a half and one of its top, which is at no particular exponent."""
        x, weights = made(rng, problem, [], "disc")
        x[...] = rng.choice([0.5, 0.75, 1], x.shape)
        gap = GAP[x.dtype.name]
        if lone:
            x = sprinkled(rng, x, gap ** np.arange(1, 5), 4)
        else:
            x *= (2 * gap) ** (np.arange(x.shape[-1]) * 3 // x.shape[-1])
        x *= rng.integers(1, 256)
        check_fade(place, x, weights, "full")


@pytest.mark.parametrize(
    "keywords", [{}, {"mode": "full", "stride": 2}, {"mode": "valid", "pool": 2}, {"nan": "omit"}], ids=str
)
def test_the_quick_sums_are_the_oracles(rng, keywords):
    x, weights = made(rng, Problem((9, 20, 21), (3, 4, 5), "float32"), ["blobs", *NOT_FINITE], "disc")
    expected = Expected(x, weights, **keywords)
    np.testing.assert_allclose(expected.values, oracle.reference(x, weights, **keywords), 1e-9)
    np.testing.assert_allclose(expected.magnitudes, oracle.magnitude(x, weights, **keywords), 1e-9)


def test_a_plain_fft_has_the_fade_exception_and_no_more(rng):
    def plain(*data):
        x, weights = made(rng, LINE, data, "reverb")
        return Expected(x, weights, "full"), scipy.signal.fftconvolve(x, np.flip(weights))

    expected, actual = plain("fading")
    expected.assert_fade_exception(actual, is_full=True)
    with pytest.raises(AssertionError, match="its own magnitude"):
        expected.assert_keeps_every_tail(actual)
    for data, clause in (("outliers", "the loudest group"), ("blobs", "zeros"), ("holed", "NaN")):
        expected, actual = plain(data)
        with pytest.raises(AssertionError, match=clause):
            expected.assert_fade_exception(actual, is_full=True)
