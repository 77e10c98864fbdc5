"""Faults that users of other libraries have met. Each runs small, then at a size that crosses tile edges."""

import numpy as np
import oracle
import pytest
import scipy.ndimage
from native.clauses import Expected
from numpy.testing import assert_allclose, assert_array_equal

import faltung
from faltung import ndimage, signal
from faltung._front import entry

LONG = 20_011  # several tiles of every 1-D method, and a ragged end
PLANE = (139, 301)


@pytest.fixture(params=["auto", "direct", "fft"])
def method(request, monkeypatch):
    """Forces a method beneath the drop-in functions, most of which have no way to ask for one."""
    _force(monkeypatch, request.param)
    return request.param


@pytest.fixture(params=["auto", "direct", "separable", "fft"])
def any_method(request, monkeypatch):
    _force(monkeypatch, request.param)


def _force(monkeypatch, name):
    dispatch = entry.dispatch
    monkeypatch.setattr(
        entry, "dispatch", lambda filter, *arrays: dispatch(filter.replace(method=name), *arrays)
    )


@pytest.fixture
def run(place):
    """Calls a function with its first argument on the device."""
    return lambda function, x, *more, **keywords: place.get(function(place.put(x), *more, **keywords))


@pytest.mark.parametrize("shape", [(64, 64), PLANE])
class TestAnFftDoesNotShow:
    def test_nan_stays_in_its_windows(self, run, any_method, shape):
        x = np.ones(shape)
        x[50, 60] = np.nan
        expected = np.zeros(np.add(shape, 14), bool)
        expected[50:65, 60:75] = True
        for function in (signal.convolve, signal.fftconvolve, signal.oaconvolve, signal.convolve2d):
            assert_array_equal(np.isnan(run(function, x, np.ones((15, 15)))), expected)

    def test_an_outlier_does_not_swamp_its_neighbours(self, run, any_method, shape):
        x = np.ones(shape)
        x[0, 0] = 1e22
        y = run(signal.convolve, x, np.ones((15, 15)))
        assert y[40, 40] == pytest.approx(225, rel=1e-7)
        assert_allclose(y[15:-14, 14:-14], 225, rtol=1e-7)

    def test_zeros_stay_zeros(self, run, any_method, shape):
        x = np.zeros(shape)
        x[50, 60] = 7
        expected = np.zeros(np.add(shape, 14))
        expected[50:65, 60:75] = 0.7
        y = run(signal.fftconvolve, x, np.full((15, 15), 0.1))
        assert_array_equal(np.sign(y), np.sign(expected))
        assert_allclose(y, expected, rtol=0, atol=1e-14 * 22.5 * 7)  # sum(|weights|) times the loudest sample


def test_wide_integers_are_exact_whatever_method_is_asked_for(run, rng):
    x, weights = rng.integers(-(2**40), 2**40, LONG), np.array([2**30 + 3, 1])
    for name in ("auto", "direct", "fft"):
        y = run(signal.convolve, [2**31 + 1, 1], weights, method=name)
        assert y.tolist() == [2305843016729886723, 3221225476, 1]
        oracle.assert_matches(
            run(signal.convolve, x, weights, method=name), x, weights, op="convolve", mode="full"
        )


def test_narrow_integers_are_exact_under_every_method(run, method, rng):
    x, weights = rng.integers(-3000, 3000, LONG, np.int16), rng.integers(-99, 99, 40, np.int32)
    assert_array_equal(run(signal.convolve, x, weights), np.convolve(x, weights), strict=True)


@pytest.mark.parametrize("weights", [[1], [1.0]])
@pytest.mark.parametrize("length", [1, LONG])
def test_integers_are_not_summed_as_doubles(run, weights, length):
    x = 2**53 + 1 + np.arange(length)
    assert_array_equal(run(ndimage.correlate, x, weights), x, strict=True)


@pytest.mark.parametrize("length", [50, LONG])
def test_float64_weights_give_float64_accuracy(run, method, rng, length):
    x, weights = rng.standard_normal(length, np.float32), rng.standard_normal(40)
    y = run(signal.convolve, x, weights)
    assert y.dtype == np.float64
    if method == "direct":
        oracle.assert_matches(y, x, weights, op="convolve", mode="full", method=method)
    else:
        Expected(x.astype(float), np.flip(weights), "full").assert_fade_exception(y, is_full=True)


def test_mixed_integer_types_in_either_order(run, place, rng):
    wide, narrow = np.array([[1000, 3]], np.int32), np.array([[2, 1]], np.uint8)
    for a, b in ((wide, narrow), (narrow, wide)):
        assert_array_equal(run(signal.convolve2d, a, b), np.array([[2000, 1006, 3]], np.int32), strict=True)
    image = rng.integers(-(10**6), 10**6, PLANE, np.int32)
    oracle.assert_matches(run(signal.convolve2d, image, narrow), image, narrow, op="convolve", mode="full")
    image = rng.integers(0, 256, PLANE, np.uint8)
    oracle.assert_matches(
        run(signal.convolve2d, wide, place.put(image)), image, wide, op="convolve", mode="full"
    )


@pytest.mark.parametrize("repeats", [1, LONG // 6])
def test_a_moving_mean_forgets_nan(run, method, repeats):
    y = run(ndimage.uniform_filter1d, np.tile([3, np.nan, 3, 3, 3, 3], repeats), 3)
    assert_allclose(y, np.tile([np.nan, np.nan, np.nan, 3, 3, 3], repeats), rtol=1e-13)


def test_an_integer_mean_is_not_truncated(run, place):
    # Each size is a kernel to compile for the GPU. In float64, 49 * (1 / 49) is below 1.
    for size in range(2, 50) if place.name == "cpu" else (3, 49):
        for length in (60, LONG):
            ones = np.ones(length, np.int32)
            assert_array_equal(run(ndimage.uniform_filter1d, ones, size), ones, strict=True)


@pytest.mark.parametrize("weights", [np.ones((15, 15)), np.ones((15, 15)) / 225], ids=["integers", "mean"])
def test_integer_sums_of_floating_weights_are_exact(run, any_method, weights):
    """Dark patches beside bright ones, where the rounding of a large sum would cost a small one a level."""
    x = np.ones(PLANE, np.uint8)
    x[:, 100:200] = 226
    sums, _ = oracle.sums(x, np.ones((15, 15), int), boundary="reflect")
    expected = (sums if weights.max() == 1 else sums // 225) % 256
    assert_array_equal(run(ndimage.convolve, x, weights), expected.astype(np.uint8), strict=True)


def test_tiny_weights_count(run, method):
    weights = np.array([1, 2, 4]) * 1e-20
    assert_allclose(
        run(ndimage.correlate, [1e20, 2e20, 3e20], weights, mode="constant"), [10, 17, 8], rtol=1e-13
    )
    x = np.arange(LONG) * 1e20
    oracle.assert_matches(run(ndimage.correlate, x, weights, mode="constant"), x, weights)


def test_a_kernel_far_longer_than_the_axis(run, method, rng):
    assert_allclose(run(ndimage.correlate, [1.0, 2.0], np.ones(17)), [25, 26], rtol=1e-13)
    x, weights = rng.random((3001, 2)), rng.random(17)
    for mode in ("reflect", "mirror", "nearest", "wrap"):
        y = run(ndimage.correlate1d, x, weights, mode=mode)
        oracle.assert_matches(y, x, weights, axes=1, boundary=mode)


def test_float16_is_taken(run, method):
    y = run(ndimage.correlate1d, np.array([1, 2, 4], np.float16), [1, 1, 1], mode="constant")
    assert_array_equal(y, np.array([3, 7, 6], np.float16), strict=True)
    x = (np.arange(LONG) % 100).astype(np.float16)
    assert_array_equal(
        run(ndimage.correlate1d, x, [1, 1, 1], mode="constant"), np.convolve(x, [1, 1, 1], "same")
    )


@pytest.mark.parametrize("shape", [(8, 8), PLANE])
def test_no_bit_of_float32_is_lost(run, shape):
    x = (1 + np.arange(np.prod(shape)) * 2.0**-23).astype(np.float32).reshape(shape)
    identity = np.pad(np.ones((1, 1), np.float32), 1)
    assert_array_equal(run(ndimage.convolve, x, identity), x, strict=True)
    assert_array_equal(run(signal.convolve2d, x, identity, "same"), x, strict=True)


@pytest.mark.parametrize("length", [1, LONG])
def test_every_correlation_conjugates_its_second_input(run, length):
    x, weight = np.full(length, 2 + 1j), np.array([1 + 3j])
    for function in (ndimage.correlate, ndimage.correlate1d, signal.correlate, faltung.numpy.correlate):
        assert_allclose(run(function, x, weight), np.full(length, 5 - 5j))
    for function in (signal.correlate, faltung.numpy.correlate):  # the inputs change places inside
        assert_allclose(run(function, x[:1], weight.repeat(length), "valid"), np.full(length, 5 - 5j))
    for a, b in ((x, weight), (x[:1], weight.repeat(length))):
        assert_allclose(run(signal.correlate2d, a[None], b[None], "valid"), np.full((1, length), 5 - 5j))
    assert signal.correlate(2 + 1j, 1 + 3j) == 5 - 5j


def test_origin_at_its_limits(run):
    for length in (3, LONG):
        x = np.arange(1, length + 1)
        before, after = np.append(0, x[:-1]), np.append(x[1:], 0)
        assert_array_equal(run(ndimage.correlate, x, [10, 1], mode="constant", origin=-1), 10 * x + after)
        assert_array_equal(run(ndimage.correlate, x, [10, 1], mode="constant", origin=0), 10 * before + x)
        for origin in (-2, 1):
            with pytest.raises(ValueError, match="origin"):
                run(ndimage.correlate, x, [10, 1], mode="constant", origin=origin)


@pytest.mark.parametrize("values", [[1.0, 2, 4, 8], np.arange(LONG) % 17.0], ids=["small", "long"])
def test_output_over_the_input(place, method, values):
    x = place.put(np.array(values))
    assert ndimage.correlate(x, np.ones(3), x, mode="constant") is x
    assert_allclose(place.get(x), np.convolve(values, np.ones(3), "same"), rtol=1e-12)


@pytest.mark.parametrize("order", ["<", ">"])
def test_reversed_and_big_endian_views(run, method, order):
    view = np.arange(8, dtype=f"{order}f8")[::-2]
    assert_allclose(run(signal.convolve, view, [1, 10]), [7, 75, 53, 31, 10], rtol=0, atol=1e-14 * 11 * 7)
    view = np.arange(2 * LONG, dtype=f"{order}f8")[::-2]
    oracle.assert_matches(
        run(faltung.numpy.convolve, view, [1, 10]), view, [1, 10], op="convolve", mode="full"
    )


@pytest.mark.parametrize(("shape", "axes"), [((1_100_000, 2), (0,)), ((70_000, 4, 4), (1, 2))])
def test_more_blocks_than_one_launch_dimension_holds(run, rng, shape, axes):
    x = rng.integers(0, 100, shape).astype(np.float32)
    expected = x
    for axis in axes:
        expected = expected + np.roll(expected, 1, axis) + np.roll(expected, -1, axis)
    assert_array_equal(run(ndimage.correlate, x, np.ones((3,) * len(axes)), mode="wrap", axes=axes), expected)


@pytest.mark.real_gpu
def test_more_samples_than_32_bits_index():
    import cupy

    x = cupy.zeros((32769, 65536), np.uint8)
    x[-1, 60_000] = 1
    kernel = np.arange(1, 10).reshape(3, 3)
    y = ndimage.convolve(x, kernel, mode="constant")
    assert_array_equal(y[-2:, 59_999:60_002].get(), kernel[:2])
    assert cupy.count_nonzero(y) == 6


@pytest.mark.real_gpu
def test_the_callers_stream_is_used():
    import cupy

    x, ones = cupy.zeros((2048, 2048), np.float32), np.ones((3, 3), np.float32)
    calls = [lambda: ndimage.convolve(x, ones), lambda: signal.convolve2d(x, ones, "valid")]
    for call in calls:
        call()  # compiling would give the slow kernel time to finish
    spin = cupy.RawKernel(
        'extern "C" __global__ void spin() { for (auto t = clock64(); clock64() - t < 100000000;); }', "spin"
    )
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True):
        spin((1,), (1,), ())
        x.fill(2)
        for y in [call() for call in calls]:
            assert bool((y == 18).all())


@pytest.mark.parametrize(("source", "result"), [("float32", "uint8"), ("float64", "int32")])
def test_integer_results_truncate_and_wrap(run, source, result):
    """Small values and large ones round by different code. One just short of an integer counts as whole."""
    whole = np.array([sign * (2**bits - 1) for bits in range(1, 25) for sign in (1, -1)] + [0, 2**40]).repeat(
        20
    )
    small = whole[np.abs(whole) < 2**17]
    x = np.concatenate([whole, small + 0.5 * np.sign(small), np.nextafter(small.astype(source), 0)])
    y = run(ndimage.correlate1d, x.astype(source), [1], output=result)
    assert_array_equal(y, np.concatenate([whole, small, small]).astype(result), strict=True)


@pytest.mark.parametrize("dtype", ["uint8", "int16", "uint16"])
@pytest.mark.parametrize("order", [(0, 1), (1, 0), (2, 2)])
def test_integer_gaussian_derivatives_truncate_where_scipys_do(run, rng, dtype, order):
    x = rng.integers(0, np.iinfo(dtype).max, PLANE, dtype)
    expected = scipy.ndimage.gaussian_filter(x, 0.6, order, np.int32)
    np.testing.assert_array_equal(run(ndimage.gaussian_filter, x, 0.6, order, np.int32), expected)


@pytest.mark.parametrize("name", ["gaussian_filter", "gaussian_filter1d"])
@pytest.mark.parametrize("order", [0, 1, 2])
def test_a_vanishing_sigma_is_skipped_only_where_scipy_skips_it(name, order):
    x = np.arange(5.0) ** 2
    ours, theirs = (getattr(each, name)(x, 1e-16, order=order, radius=2) for each in (ndimage, scipy.ndimage))
    assert_allclose(ours, theirs, rtol=1e-14)
