"""On benign data SciPy and NumPy are right, so there they define shapes, types, centring and boundaries."""

import numpy as np
import pytest
import scipy.ndimage
import scipy.signal
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import faltung

TYPES = st.sampled_from(["float64", "float32", "uint8", "int16", "int64", "complex128"])
MODES = st.sampled_from(["reflect", "constant", "nearest", "mirror", "wrap"])
EXTENTS = st.sampled_from(["full", "same", "valid"])
CVALS = st.sampled_from([0, 3, 2.5])
SEEDS = st.integers(0, 2**16)


def shapes(rank, least=1, most=7):
    return st.tuples(*[st.integers(least, most)] * rank)


def sample(seed, shape, dtype):
    """Integers, which integer weights sum exactly in every type."""
    rng = np.random.default_rng(seed)
    values = rng.integers(0 if dtype == "uint8" else -60, 60, shape)
    return (values + 1j * rng.integers(-60, 60, shape) if "complex" in dtype else values).astype(dtype)


@st.composite
def images(draw):
    # At least 3 samples: SciPy's boundaries go wrong under a kernel many times as long as the axis.
    return sample(draw(SEEDS), draw(shapes(draw(st.integers(1, 3)), least=3)), draw(TYPES))


def some_axes(rank):
    """The argument, and how many axes it names."""
    chosen = st.lists(st.integers(-rank, rank - 1), max_size=rank, unique_by=lambda axis: axis % rank)
    return st.just((None, rank)) | chosen.map(lambda axes: (axes, len(axes)))


def one_or_each(values, count):
    return values | st.lists(values, min_size=count, max_size=count)


def origins(taps):
    return st.integers(-(taps // 2), (taps - 1) // 2)


def assert_same(actual, expected, levels=0):
    """`levels` is how far integers may differ, the short way round their type."""
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    if expected.dtype.kind in "iu":
        difference = (actual - expected).view(f"i{actual.itemsize}")
        assert_allclose(difference, 0, rtol=0, atol=levels)
    else:
        size = max(np.abs(expected).max(), 1000)
        assert_allclose(actual, expected, rtol=0, atol=20 * np.finfo(expected.dtype).eps * size)


def compare(name, x, *arguments, levels=0, **keywords):
    expected = getattr(scipy.ndimage, name)(x, *arguments, **keywords)
    assert_same(getattr(faltung.ndimage, name)(x, *arguments, **keywords), expected, levels)


@settings(max_examples=150)
@given(st.data(), images(), st.sampled_from(["correlate", "convolve"]), MODES, CVALS)
def test_ndimage_weights(data, x, name, mode, cval):
    axes, count = data.draw(some_axes(x.ndim))
    weight_dtype = data.draw(st.sampled_from(["int64", "float64", "complex128"]))
    weights = np.asarray(sample(data.draw(SEEDS), data.draw(shapes(count, most=5)), weight_dtype))
    origin = [data.draw(origins(min(weights.shape))) for _ in range(count)]
    compare(name, x, weights, mode=mode, cval=cval, origin=origin, axes=axes)


@given(st.data(), images(), st.sampled_from(["correlate1d", "convolve1d"]), MODES, CVALS, st.integers(1, 9))
def test_ndimage_weights_along_one_axis(data, x, name, mode, cval, taps):
    weights = sample(data.draw(SEEDS), taps, "float64") / 8
    axis, origin = data.draw(st.integers(-x.ndim, x.ndim - 1)), data.draw(origins(taps))
    output = data.draw(st.sampled_from([None] if x.dtype.kind == "c" else [None, float, np.int16]))
    compare(name, x, weights, axis, output, mode, cval, origin)


@given(st.data(), images(), CVALS)
def test_gaussian_filter(data, x, cval):
    axes, count = data.draw(some_axes(x.ndim))
    # A level's difference in an unsigned derivative can wrap, and the next pass then spreads it.
    orders = st.just(0) if x.dtype.kind == "u" else st.integers(0, 3)
    each = {
        "sigma": st.sampled_from([0, 1, 1.3, 2.5]),
        "order": orders,
        "mode": MODES,
        "radius": st.none() | st.integers(1, 5),
    }
    keywords = {name: data.draw(one_or_each(values, count)) for name, values in each.items()}
    truncate = data.draw(st.sampled_from([4.0, 2.2]))
    compare("gaussian_filter", x, cval=cval, truncate=truncate, axes=axes, levels=count, **keywords)


@given(st.data(), images(), st.floats(0.5, 3), st.integers(0, 4), MODES, CVALS)
def test_gaussian_filter1d(data, x, sigma, order, mode, cval):
    axis = data.draw(st.integers(-x.ndim, x.ndim - 1))
    compare("gaussian_filter1d", x, sigma, axis, order, mode=mode, cval=cval, levels=1)


@given(st.data(), images(), CVALS)
def test_uniform_filters(data, x, cval):
    axes, count = data.draw(some_axes(x.ndim))
    sizes = data.draw(shapes(count, most=6))
    origin = [data.draw(origins(size)) for size in sizes]
    mode = data.draw(one_or_each(MODES, count))
    compare("uniform_filter", x, sizes, mode=mode, cval=cval, origin=origin, axes=axes, levels=count)
    if count:
        compare("uniform_filter1d", x, sizes[0], 0, None, data.draw(MODES), cval, origin[0], levels=1)


@given(st.data(), images(), st.sampled_from(["sobel", "prewitt"]), CVALS)
def test_edge_filters(data, x, name, cval):
    axis, mode = data.draw(st.integers(-x.ndim, x.ndim - 1)), data.draw(one_or_each(MODES, x.ndim))
    output = data.draw(st.sampled_from([None] if x.dtype.kind == "c" else [None, float, np.int16]))
    compare(name, x / 4 if x.dtype.kind == "f" else x, axis, output, mode, cval)


@given(st.data(), st.integers(1, 5), TYPES, CVALS)
def test_laplace(data, rank, dtype, cval):
    x = sample(data.draw(SEEDS), data.draw(shapes(rank, most=4)), dtype)
    axes, count = data.draw(some_axes(rank))
    mode = data.draw(one_or_each(MODES, count))
    compare("laplace", x, mode=mode, cval=cval, axes=axes, levels=count if cval % 1 else 0)


@given(st.data(), images(), st.sampled_from(["gaussian_laplace", "gaussian_gradient_magnitude"]), CVALS)
def test_gaussian_derivatives(data, x, name, cval):
    assume(x.dtype.kind != "u")
    axes, count = data.draw(some_axes(x.ndim))
    sigma = data.draw(one_or_each(st.sampled_from([1, 1.6]), count if name == "gaussian_laplace" else x.ndim))
    keywords = data.draw(st.sampled_from([{}, {"truncate": 2.0}, {"radius": 2}]))
    mode = data.draw(one_or_each(MODES, count))
    compare(name, x, sigma, mode=mode, cval=cval, axes=axes, levels=count * x.ndim, **keywords)


def compare_pair(ours, original, a, b, *arguments, **keywords):
    try:
        expected = original(a, b, *arguments, **keywords)
    except ValueError:
        with pytest.raises(ValueError):
            ours(a, b, *arguments, **keywords)
    else:
        assert_same(ours(a, b, *arguments, **keywords), expected)


@st.composite
def pairs(draw, ranks, most=6):
    rank = draw(ranks)
    return [sample(draw(SEEDS), draw(shapes(rank, most=most)), draw(TYPES)) for _ in range(2)]


@settings(max_examples=150)
@given(pairs(st.integers(1, 3)), st.sampled_from(["convolve", "correlate"]), EXTENTS)
def test_signal(pair, name, mode):
    compare_pair(getattr(faltung.signal, name), getattr(scipy.signal, name), *pair, mode, "direct")


@settings(max_examples=150)
@given(
    pairs(st.just(2)),
    st.sampled_from(["convolve2d", "correlate2d"]),
    EXTENTS,
    st.sampled_from(["fill", "wrap", "symm"]),
    CVALS,
)
def test_signal_2d(pair, name, mode, boundary, fillvalue):
    a, b = pair
    # SciPy conjugates the wrong input when it swaps them.
    assume(
        not (name == "correlate2d" and mode == "valid" and b.size > a.size and np.iscomplexobj(a.sum() + b))
    )
    compare_pair(getattr(faltung.signal, name), getattr(scipy.signal, name), a, b, mode, boundary, fillvalue)


@settings(max_examples=150)
@given(st.data(), pairs(st.integers(1, 3), most=4), st.sampled_from(["fftconvolve", "oaconvolve"]), EXTENTS)
def test_signal_along_axes(data, pair, name, mode):
    # With one float32 input SciPy's float64 result is only as good as float32.
    assume(len({array.dtype == "float32" for array in pair}) == 1)
    axes, _ = data.draw(some_axes(pair[0].ndim))
    compare_pair(getattr(faltung.signal, name), getattr(scipy.signal, name), *pair, mode, axes)


@settings(max_examples=150)
@given(pairs(st.just(1), most=9), st.sampled_from(["convolve", "correlate"]), EXTENTS)
def test_numpy(pair, name, mode):
    compare_pair(getattr(faltung.numpy, name), getattr(np, name), *pair, mode)


def test_bools(rng):
    x = rng.random((9, 40)) < 0.3
    for weights in ([[1, 1, 1]], [[0.5, 0.5, 0.25]]):
        assert_array_equal(
            faltung.ndimage.convolve(x, weights), scipy.ndimage.convolve(x, weights).view("u1") > 0
        )
    assert faltung.ndimage.sobel(x).dtype == bool
    assert_array_equal(faltung.numpy.convolve(x[0], x[1, :5]), np.convolve(x[0], x[1, :5]), strict=True)
