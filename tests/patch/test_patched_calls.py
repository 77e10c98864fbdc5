"""A call under the patch gives what SciPy's would: its values, types, memory order and kind of array."""

import numpy as np
import pandas as pd
import pytest
from scipy import ndimage, signal

import faltung
from faltung._front import entry

X = np.random.default_rng(0).random((12, 14, 16))
IMAGE, TAPS, KERNEL = X[0], np.array([1.0, 2, 4]), X[1, :3, :3]


def both(call):
    """Patched, and not."""
    with faltung.patch():
        ours = call()
    return ours, call()


def assert_alike(ours, theirs):
    assert type(ours) is type(theirs)
    if isinstance(theirs, tuple):
        for pair in zip(ours, theirs, strict=True):
            assert_alike(*pair)
        return
    assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
    np.testing.assert_allclose(ours.astype(complex), theirs.astype(complex), atol=1e-12)
    assert list(np.argsort(np.abs(ours.strides))) == list(np.argsort(np.abs(theirs.strides)))
    assert ours.flags.c_contiguous or not theirs.flags.c_contiguous


@pytest.fixture
def computed(monkeypatch):
    """Has an entry for each call that Faltung resolves."""
    calls, resolve = [], entry.resolve
    monkeypatch.setattr(entry, "resolve", lambda *given: calls.append(resolve(*given)) or calls[-1])
    return calls


CALLS = {
    "gaussian_filter": lambda x: ndimage.gaussian_filter(x, 1),
    "by keyword": lambda x: ndimage.correlate1d(input=x, weights=TAPS, output=float),
    "complex weights": lambda x: ndimage.convolve(x, 1j * KERNEL),
    "maximum_filter": lambda x: ndimage.maximum_filter(x, 3),
    "fftconvolve": lambda x: signal.fftconvolve(x, KERNEL),
    "swapped": lambda x: signal.correlate(KERNEL, in2=x, mode="same"),
    "upfirdn": lambda x: signal.upfirdn(TAPS, x, 1, 1, 0),
    "lfilter": lambda x: signal.lfilter(TAPS, 1, x, 0, np.ones((2, 1))),
    "filtfilt": lambda x: signal.filtfilt(TAPS, 1, x, axis=0),
    "filtfilt along rows": lambda x: signal.filtfilt(TAPS, 1, x),
    "savgol_filter": lambda x: signal.savgol_filter(x, 3, 1, mode="mirror"),
}
KINDS = {
    "plain": IMAGE,
    "transposed": IMAGE.T,
    "masked": np.ma.masked_greater(IMAGE, 0.8),
    "matrix": IMAGE.view(np.matrix),
    "frame": pd.DataFrame(IMAGE),
}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", CALLS)
def test_faltung_computes_scipys_kind_of_result(computed, name, kind):
    assert_alike(*both(lambda: CALLS[name](KINDS[kind])))
    assert computed


def test_lines_lie_as_scipys_do_in_a_volume():
    for axis in (0, 1, -1):
        assert_alike(*both(lambda: signal.lfilter(TAPS, 1, X.T, axis)))  # noqa: B023


@pytest.mark.parametrize(("module", "function"), [("dask.array", "asarray"), ("torch", "from_numpy")])
def test_other_libraries_arrays_give_numpys(module, function):
    x = getattr(pytest.importorskip(module), function)(IMAGE)
    assert_alike(*both(lambda: ndimage.gaussian_filter(x, 1)))


def test_a_gpu_array_keeps_its_kind(gpu):
    with faltung.patch():
        result = ndimage.correlate(x := gpu.put(IMAGE), KERNEL)
    assert type(result) is type(x)
    np.testing.assert_allclose(gpu.get(result), ndimage.correlate(IMAGE, KERNEL))


def test_a_gradient_is_kept():
    x = pytest.importorskip("torch").ones(5, dtype=float, requires_grad=True)
    with faltung.patch():
        signal.convolve(x, TAPS).sum().backward()
    assert x.grad.tolist() == [7] * 5


def test_output_is_filled_as_it_lies_and_keeps_its_mask(computed):
    fortran, masked = np.empty_like(IMAGE, order="F"), np.ma.masked_greater(IMAGE, 0.8)
    with faltung.patch():
        assert ndimage.gaussian_filter(IMAGE, 1, 0, fortran) is fortran
        ndimage.gaussian_filter(masked, 1, output=masked)
    assert len(computed) == 2
    np.testing.assert_allclose([fortran, masked.data], [ndimage.gaussian_filter(IMAGE, 1)] * 2)
    np.testing.assert_array_equal(masked.mask, IMAGE > 0.8)


LEFT_TO_SCIPY = {
    "object": lambda: signal.convolve(TAPS.astype(object), TAPS),
    "long double": lambda: signal.fftconvolve(IMAGE.astype(np.longdouble), KERNEL),
    "long double, which SciPy hands on": lambda: signal.correlate(TAPS.astype(np.longdouble), TAPS),
    "long double weights": lambda: ndimage.correlate1d(IMAGE, TAPS.astype(np.longdouble)),
    "empty": lambda: signal.convolve2d(np.ones((0, 2)), KERNEL),
    "IIR": lambda: signal.lfilter(TAPS, [1, 0.5], IMAGE, axis=0),
    "IIR, which SciPy hands on": lambda: signal.decimate(X.ravel(), 2),
    "a derivative of a blank": lambda: ndimage.gaussian_filter(np.full((9, 9), 0.3), 1, (0, 1)),
    "footprint": lambda: ndimage.maximum_filter(IMAGE, footprint=np.eye(3)),
}


@pytest.mark.parametrize("name", LEFT_TO_SCIPY)
def test_what_faltung_does_not_take_is_scipys_to_the_end(computed, name):
    ours, theirs = both(LEFT_TO_SCIPY[name])
    np.testing.assert_array_equal(ours, theirs, strict=True)
    assert ours.strides == theirs.strides
    assert not computed


def test_only_a_derivative_of_a_wholly_blank_array_is_left_to_scipy(computed):
    blank, dotted = np.ones((2, 9, 9))
    dotted[4, 4] = 2
    with faltung.patch():
        for x, order in ((blank, (0, 0)), (0 * blank, 1), (dotted, 1)):
            ndimage.gaussian_filter(x, 1, order)
    assert len(computed) == 3


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("blur", ["gaussian_filter", "uniform_filter"])
def test_a_blur_of_white_stays_in_a_pictures_range(blur, dtype):
    picture = np.random.default_rng(0).random((150, 170)).astype(dtype)
    picture[20:130, 30:150] = 1
    with faltung.patch():
        for size in range(2, 12):
            result = getattr(ndimage, blur)(picture, size)
            assert result.max() <= 1
            np.testing.assert_allclose(result, getattr(faltung.ndimage, blur)(picture, size), rtol=2e-6)
            assert getattr(ndimage, blur)(picture * 1.0001, size).max() > 1


def test_scalars_stay_scalars():
    assert_alike(*both(lambda: signal.convolve(2.0, 3.0)))


@pytest.mark.parametrize(
    "call",
    [
        lambda: ndimage.sobel(IMAGE, 0, axis=1),
        lambda: ndimage.laplace(IMAGE, None, "wrap", 0, 1),
        lambda: signal.convolve(IMAGE, TAPS),
        lambda: ndimage.sobel(IMAGE, size=3),
        lambda: signal.lfilter(),
    ],
)
def test_a_bad_call_raises_scipys_error(call):
    def error():
        with pytest.raises((TypeError, ValueError)) as caught:
            call()
        return caught.value

    ours, theirs = both(error)
    assert (repr(ours), ours.__context__) == (repr(theirs), None)


def test_scikit_image_is_computed_by_faltung(computed):
    metrics = pytest.importorskip("skimage.metrics")
    similarity = metrics.structural_similarity  # whose module has bound `uniform_filter` by now
    ours, theirs = both(lambda: similarity(IMAGE, X[1], data_range=1))
    assert ours == pytest.approx(theirs, abs=1e-12)
    assert len(computed) == 5
