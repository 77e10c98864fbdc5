"""The FIR functions of `faltung.signal` on NumPy arrays, against SciPy's."""

import tracemalloc
from fractions import Fraction

import numpy as np
import pytest
import scipy.signal
from numpy.testing import assert_allclose, assert_array_equal

from faltung import signal
from faltung._front.dropins.fir.padding import MODES

PADTYPES = (*MODES, "mean", "median", "minimum", "maximum")
B = np.array([0.3, -0.7, 1.1, 0.4, 0.25, -0.1])


def assert_as_scipys(name, *arguments, **keywords):
    results = [getattr(module, name)(*arguments, **keywords) for module in (signal, scipy.signal)]
    for actual, expected in zip(
        *(each if isinstance(each, tuple) else [each] for each in results), strict=True
    ):
        assert type(actual) is type(expected)
        assert actual.dtype == expected.dtype
        error = 2e-5 if expected.dtype.char in "efF" else 1e-11
        actual, expected = actual.astype(complex), expected.astype(complex)
        scale = np.abs(expected).max(initial=1)
        assert_allclose(actual, expected, 0, error * scale, err_msg=str(keywords), strict=True)


def drawn(rng, length):
    """A signal of that length in any rank, memory order and floating type, and its axis."""
    shape = [int(each) for each in rng.integers(1, 4, rng.integers(1, 4))]
    axis = int(rng.integers(-len(shape), len(shape)))
    shape[axis] = length
    x = rng.standard_normal(shape) + 2
    return x.astype(rng.choice(["f4", "f8"]), order=rng.choice(["C", "F"])), axis


@pytest.mark.parametrize("mode", MODES)
def test_upfirdn(rng, mode):
    for length in (2, 3, 7, 40, 101, 3001) * 2:
        (x, axis), (up, down) = drawn(rng, length), rng.integers(1, 8, 2)
        h = rng.standard_normal(rng.choice([1, 2, 5, 12, 47])).astype(x.dtype)
        assert_as_scipys("upfirdn", h, x, up, down, axis=axis, mode=mode, cval=1.5)


@pytest.mark.parametrize("mode", MODES)
def test_a_lone_sample_has_no_slope(mode):
    padded = {"constant": [0, 3, 0], "antisymmetric": [-3, 3, -3]}.get(mode, [3, 3, 3])
    assert_array_equal(signal.upfirdn([1, 10], [3], mode=mode), np.convolve(padded, [1, 10], "valid"))


@pytest.mark.parametrize("padtype", PADTYPES)
def test_resample_poly(rng, padtype):
    for length, up, down in (9, 3, 2), (700, 2, 6), (2000, 160, 147), (333, 4, 1):
        x, axis = drawn(rng, length)
        window = [("kaiser", 5.0), "hann", 3.0, [1, 2, 3, 1], B][rng.integers(5)]
        cval = -2 if padtype == "constant" else None
        assert_as_scipys("resample_poly", x, up, down, axis, window=window, padtype=padtype, cval=cval)


@pytest.mark.parametrize("zero_phase", [True, False])
def test_decimate(rng, zero_phase):
    for length, q, n in (5, 3, None), (1000, 4, None), (1001, 13, 31), (300, 2, 0):
        x, axis = drawn(rng, length)
        for ftype in ("fir", scipy.signal.dlti(B, 2)):
            assert_as_scipys("decimate", x, q, n, ftype, axis, zero_phase)


@pytest.mark.parametrize("taps", [1, 2, 6, 300])
def test_lfilter(rng, taps):
    b = rng.standard_normal(taps)
    for length in (1, 4, 5, 6, 5000):
        x, axis = drawn(rng, length)
        shape = [taps - 1 if at == axis % x.ndim else rng.choice([1, n]) for at, n in enumerate(x.shape)]
        assert_as_scipys("lfilter", b, 1, x, axis)
        assert_as_scipys("lfilter", b, [-2.5], x, axis, rng.standard_normal(shape))


def test_lfilter_carries_its_state_through_blocks_of_any_size(rng):
    x, state, results = rng.standard_normal(60), np.zeros(5), []
    for block in np.split(x, [1, 3, 20, 24]):
        y, state = signal.lfilter(B, 1, block, zi=state)
        results.append(y)
    assert_allclose(np.concatenate([*results, state]), np.convolve(x, B), 0, 1e-14)


@pytest.mark.parametrize("padtype", ["odd", "even", "constant", None])
def test_filtfilt(rng, padtype):
    for length in (19, 20, 21, 500):
        for padlen in (None, 0, 2, 4, 5, 18):
            x, axis = drawn(rng, length)
            assert_as_scipys("filtfilt", B, 2, x.astype(float), axis, padtype=padtype, padlen=padlen)


@pytest.mark.parametrize("irlen", [None, 2, 5, 40])
def test_filtfilt_by_gustafssons_method(rng, irlen):
    for length in (7, 9, 10, 11, 500):
        x, axis = drawn(rng, length)
        assert_as_scipys("filtfilt", B, 2, x, axis, method="gust", irlen=irlen)


@pytest.mark.filterwarnings("ignore::numpy.exceptions.ComplexWarning")
@pytest.mark.parametrize("length", [7, 200])
@pytest.mark.parametrize(
    "b", [B * np.exp(0.4j * np.arange(6)), np.ones(9), [1, -1]], ids=["complex", "singular", "one state"]
)
def test_gustafssons_method_with_other_taps(rng, b, length):
    assert_as_scipys("filtfilt", b, 1, rng.standard_normal(length), method="gust")


@pytest.mark.filterwarnings("ignore::numpy.exceptions.ComplexWarning")
@pytest.mark.parametrize("length", [3, 50])
def test_real_taps_do_not_get_the_states_of_equal_complex_ones(rng, length):
    for dtype in complex, float:
        assert_as_scipys(
            "filtfilt", np.array([1, 2, 7], dtype), 1, rng.standard_normal(length), method="gust"
        )


@pytest.mark.parametrize("mode", ["interp", "mirror", "constant", "nearest", "wrap"])
def test_savgol_filter(rng, mode):
    for taps, degree, deriv in (1, 0, 0), (2, 1, 1), (5, 2, 0), (8, 3, 2), (11, 2, 3), (31, 3, 1):
        for length in (taps, 1000):
            x, axis = drawn(rng, length)
            assert_as_scipys("savgol_filter", x, taps, degree, deriv, 2.5, axis, mode=mode, cval=-1)


def test_savgol_filter_keeps_a_polynomial_under_a_wide_window():
    t = np.linspace(-1, 1, 3001)
    polynomial = np.polynomial.Chebyshev.basis(12)
    assert_allclose(signal.savgol_filter(polynomial(t), 1001, 12), polynomial(t), 0, 1e-12)
    slope = signal.savgol_filter(polynomial(t), 1001, 12, deriv=1, delta=t[1] - t[0])
    assert_allclose(slope, polynomial.deriv()(t), 0, 1e-9)


# Of a signal and some taps.
CALLS = {
    "upfirdn": lambda x, b: ((b, x, 3, 2), {"mode": "smooth"}),
    "resample_poly": lambda x, b: ((x, 3, 2), {"window": b, "padtype": "line"}),
    "decimate": lambda x, b: ((x, 3), {"ftype": "fir"}),
    "lfilter": lambda x, b: ((b, np.float32(2), x), {}),
    "filtfilt": lambda x, b: ((b, np.float32(2), x), {"padtype": "even"}),
    "savgol_filter": lambda x, b: ((x, 7, 2), {}),
}


@pytest.mark.filterwarnings("ignore::numpy.exceptions.ComplexWarning")
@pytest.mark.parametrize("dtype", ["?", "u1", "i2", "i8", "f2", ">f4", "c8", "c16", "g", "O"])
@pytest.mark.parametrize("name", CALLS)
def test_types(rng, name, dtype):
    x = rng.integers(0, 9, 80) + (1j * rng.integers(0, 9, 80) if dtype[0] == "c" else 0)
    taps = np.int16([3, -7, 11, 4])
    for b in (taps, taps.astype("f4"), taps * np.complex64(1 + 1j)):
        arguments, keywords = CALLS[name](x.astype(dtype), b)
        try:
            getattr(scipy.signal, name)(*arguments, **keywords)
        except (TypeError, ValueError) as error:
            with pytest.raises(type(error)):
                getattr(signal, name)(*arguments, **keywords)
        else:
            assert_as_scipys(name, *arguments, **keywords)


def test_integers_do_not_wrap_in_the_padding():
    x = np.array([250, 0, 0, 9, 200, 3, 0, 255], np.uint8)
    assert_allclose(signal.filtfilt([1, 1], 2, x), scipy.signal.filtfilt([1, 1], 2, x * 1.0))
    ours, expected = (
        m.resample_poly(y, 2, 1, padtype="maximum") for m, y in ((signal, x), (scipy.signal, x * 1.0))
    )
    assert_allclose(ours, expected, 0, 1e-11)


def test_what_is_no_fir_filter_goes_to_scipy(rng):
    x, (b, a) = rng.standard_normal((2, 200)), scipy.signal.butter(3, 0.2)
    assert_as_scipys("lfilter", b, a, x, zi=np.ones((2, 3)))
    assert_as_scipys("lfilter", list(b), list(a), x=x[:, :0])
    assert_as_scipys("filtfilt", b, tuple(a), x, method="gust")
    assert_as_scipys("decimate", x, 3)
    assert_as_scipys("decimate", x, 3, ftype=scipy.signal.dlti(b, a))
    assert_as_scipys("resample_poly", x[:, :0], 3, 2, axis=1)
    assert signal.lfilter([Fraction(1, 3)], [1], [Fraction(1, 2)])[0] == Fraction(1, 6)


def test_a_batch_may_be_empty():
    x = np.ones((0, 50))
    assert signal.upfirdn(B, x, 2, mode="line").shape == (0, 104)
    assert signal.filtfilt(B, 1, x).shape == signal.savgol_filter(x, 5, 2).shape == x.shape


def test_an_unchanged_rate_gives_a_copy():
    x = np.arange(5, dtype=np.int16)
    assert_array_equal(y := signal.resample_poly(x, 3, 3), x, strict=True)
    assert not np.shares_memory(x, y)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("name", CALLS)
def test_a_bad_sample_stays_in_its_windows(rng, name, bad):
    def call(x):
        arguments, keywords = CALLS[name](x, scipy.signal.firwin(400, 0.1))
        with np.errstate(invalid="ignore"):
            return getattr(signal, name)(*arguments, **keywords)

    x = rng.standard_normal(20_000)
    clean = call(x)
    x[[3, 9000]] = bad
    y = call(x)
    near = np.abs(np.arange(len(y))[:, None] * len(x) / len(y) - [3, 9000]).min(1) < 500
    assert not np.isfinite(y[near]).all()
    assert_allclose(y[~near], clean[~near], 0, 1e-13)


@pytest.mark.parametrize("name", CALLS)
def test_no_temporary_is_as_large_as_the_signal(rng, name):
    x = rng.standard_normal(1 << 20)
    arguments, keywords = CALLS[name](x, B)
    getattr(signal, name)(*arguments, **keywords)
    tracemalloc.start()
    y = getattr(signal, name)(*arguments, **keywords)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < y.nbytes + x.nbytes / 2


def test_a_filter_is_designed_once(monkeypatch):
    designs, firwin = [], scipy.signal.firwin
    monkeypatch.setattr(scipy.signal, "firwin", lambda *a, **k: designs.append(a) or firwin(*a, **k))
    for length in (50, 60):
        signal.resample_poly(np.ones(length), 14, 6, window=("kaiser", 5.125))
    assert designs == [(141, 1 / 7)]


def test_taps_changed_in_place_take_effect(rng):
    x, b = rng.standard_normal(100), B.copy()
    for _ in range(2):
        assert_as_scipys("filtfilt", b, 1, x)
        assert_as_scipys("filtfilt", b, 1, x, method="gust")
        assert_as_scipys("resample_poly", x, 2, 3, window=b)
        b[0] = 3


X = np.ones((2, 30))


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda s: s.upfirdn([[1]], X), r"h .* shape \(1, 1\)"),
        (lambda s: s.upfirdn(B, X, 0), "up is 0"),
        (lambda s: s.upfirdn(B, X, mode="mirror"), "'mirror'"),
        (lambda s: s.upfirdn(B, X, axis=2), "axis 2"),
        (lambda s: s.resample_poly(X, 1.5, 2), "up is 1.5"),
        (lambda s: s.resample_poly(X, 1, 2, padtype="mode"), "'mode'"),
        (lambda s: s.resample_poly(X, 1, 2, padtype="mean", cval=1), "cval has no effect"),
        (lambda s: s.resample_poly(X, 1, 2, window=X), r"window .* shape \(2, 30\)"),
        (lambda s: s.decimate(X, 2, ftype="FIR"), "'FIR'"),
        (lambda s: s.decimate(X, 2.0, ftype="fir"), "integer"),
        (lambda s: s.lfilter([], 1, X), r"b .* shape \(0,\)"),
        (lambda s: s.lfilter(B, 1, X, zi=np.ones(5)), r"\(2, 5\) and \(5,\)"),
        (lambda s: s.lfilter(B, 1, X, zi=np.ones((3, 5))), r"found \(3, 5\)"),
        (lambda s: s.filtfilt(B, 1, X, padlen=30), "padlen, which is 30"),
        (lambda s: s.filtfilt(B, 1, X, padtype="edge"), "'edge'"),
        (lambda s: s.filtfilt(B, 1, X, method="other"), "'other'"),
        (lambda s: s.filtfilt(B, 1, X, method="gust", irlen=0), "irlen is 0"),
        (lambda s: s.savgol_filter(X, 31, 2), "31 and 30"),
        (lambda s: s.savgol_filter(X, 3, 3), "3 and 3"),
        (lambda s: s.savgol_filter(X, 3, 1, mode="reflect"), "'reflect'"),
    ],
)
def test_bad_calls_raise_scipys_type_of_exception_and_name_the_cause(call, cause):
    with pytest.raises((ValueError, TypeError, IndexError)) as expected:
        call(scipy.signal)
    with pytest.raises(expected.type, match=cause):
        call(signal)
