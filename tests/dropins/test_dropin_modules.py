"""The modules' names and signatures, their errors, and what they remember between calls."""

import inspect
import os
import subprocess
import sys

import numpy as np
import pytest
import scipy.ndimage
import scipy.signal
from numpy.testing import assert_allclose, assert_array_equal

import faltung
from faltung import ndimage, signal
from faltung._front import entry

MODULES = [(signal, scipy.signal, 12), (ndimage, scipy.ndimage, 17), (faltung.numpy, np, 2)]
X = np.arange(12.0).reshape(3, 4)


@pytest.mark.parametrize(("ours", "original", "count"), MODULES)
def test_signatures_are_the_originals(ours, original, count):
    def parameters(function):
        return [(p.name, p.kind, p.default) for p in inspect.signature(function).parameters.values()]

    names = [name for name in vars(ours) if not name.startswith("_")]
    assert len(names) == count
    for name in names:
        assert parameters(getattr(ours, name)) == parameters(getattr(original, name))


@pytest.mark.parametrize(("ours", "original", "count"), MODULES[:2])
def test_every_other_name_is_scipys_own(ours, original, count):
    imported = {}
    exec(f"from {ours.__name__} import *", imported)
    assert sum(imported[name] is not getattr(original, name) for name in original.__all__) == count
    assert set(dir(ours)) == set(original.__all__)
    for name in ("no_such_filter", "_support_alternative_backends"):
        with pytest.raises(AttributeError, match=f"{ours.__name__}.*{name}"):
            getattr(ours, name)


def test_scipy_is_imported_only_for_its_own_names():
    program = (
        "import sys, faltung\n"
        "faltung.signal.convolve, faltung.ndimage.sobel, faltung.numpy.correlate\n"
        "assert not {'scipy', 'numpy.ma'} & sys.modules.keys()\n"
        "from faltung.ndimage import label\n"
        "assert label is sys.modules['scipy.ndimage'].label"
    )
    path = os.pathsep.join(sys.path)
    subprocess.run([sys.executable, "-c", program], check=True, env=os.environ | {"PYTHONPATH": path})


BAD_CALLS = [
    lambda n, s, _: n.correlate(X, [1, 2]),
    lambda n, s, _: n.correlate(X, [[]]),
    lambda n, s, _: n.correlate(X, [[1]], mode="edge"),
    lambda n, s, _: n.correlate(X, [[1]], mode=["wrap", "wrap"]),
    lambda n, s, _: n.correlate(X, [[1]], origin=[0, 0, 0]),
    lambda n, s, _: n.correlate(X, X, origin=0.5),
    lambda n, s, _: n.correlate(X, [[1]], cval=1j),
    lambda n, s, _: n.correlate(X, [[1j]], cval=1j),
    lambda n, s, _: n.correlate(X, [[1]], output=np.empty(3)),
    lambda n, s, _: n.correlate(X, [[1j]], output=np.empty((3, 4))),
    lambda n, s, _: n.correlate(X, [[1j]], output="float32"),
    lambda n, s, _: n.correlate1d(X, []),
    lambda n, s, _: n.correlate1d(X, [1], axis=2),
    lambda n, s, _: n.correlate1d(X, [1], mode="constant", cval="a"),
    lambda n, s, _: n.gaussian_filter(X, [1, 2, 3]),
    lambda n, s, _: n.gaussian_filter(X, 1, order=-1),
    lambda n, s, _: n.gaussian_filter(X, 1, radius=2.0),
    lambda n, s, _: n.gaussian_filter(X, 1, axes=(0, -2)),
    lambda n, s, _: n.gaussian_filter(X * 1j, 1, output=float),
    lambda n, s, _: n.gaussian_filter1d(X, -1),
    lambda n, s, _: n.gaussian_laplace(X, 1, size=3),
    lambda n, s, _: n.uniform_filter1d(X, 0),
    lambda n, s, _: n.uniform_filter1d(X, 2.5),
    lambda n, s, _: n.uniform_filter(X, 3, origin=2),
    lambda n, s, _: n.sobel(X, axis=-3),
    lambda n, s, _: n.laplace(X, axes=[2]),
    lambda n, s, _: s.convolve([], [1.0]),
    lambda n, s, _: s.convolve2d(X, X, boundary="reflect"),
    lambda n, s, _: s.convolve2d(X.astype("u1"), X.astype("u1"), fillvalue=-1),
    lambda n, s, _: s.fftconvolve(X, X.T, "valid"),
    lambda n, s, numpy: numpy.convolve(X, X),
    lambda n, s, numpy: numpy.convolve([], [1]),
    lambda n, s, numpy: numpy.correlate(1, 2),
    lambda n, s, numpy: numpy.correlate([1], [1], "other"),
    lambda n, s, numpy: numpy.correlate([1], [1], None),
]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # from SciPy, on its way to the error
@pytest.mark.parametrize("call", BAD_CALLS)
def test_bad_calls_raise_the_originals_type_of_exception(call):
    with pytest.raises((ValueError, TypeError, RuntimeError)) as expected:
        call(scipy.ndimage, scipy.signal, np)
    with pytest.raises(expected.type):
        call(ndimage, signal, faltung.numpy)


@pytest.mark.parametrize("dtype", [np.longdouble, np.clongdouble, object])
def test_types_without_a_kernel_are_named(dtype):
    if dtype is not object and np.finfo(dtype).bits == 64:
        pytest.skip("long double is double here")
    odd, plain = np.ones(3, dtype), np.ones(3)
    for function in (signal.convolve, signal.fftconvolve, ndimage.convolve, faltung.numpy.correlate):
        for arguments in ((odd, plain), (plain, odd)):
            with pytest.raises(TypeError, match=f"{np.dtype(dtype).name}, for which there is no kernel"):
                function(*arguments)


def test_a_bad_later_pass_leaves_output_untouched():
    output = np.zeros(X.shape, np.uint8)
    with pytest.raises(RuntimeError):
        ndimage.sobel(X, 0, output, mode=["wrap", "edge"])
    assert not output.any()


@pytest.mark.parametrize("name", ["gaussian_filter", "gaussian_laplace", "gaussian_gradient_magnitude"])
def test_output_may_be_the_input_in_filters_of_several_passes(place, rng, name):
    values, keywords = rng.random((70, 133), np.float32), {"mode": "constant", "cval": 2, "radius": 2}
    x = place.put(values.copy())
    assert getattr(ndimage, name)(x, 1, output=x, **keywords) is x
    assert_allclose(place.get(x), getattr(scipy.ndimage, name)(values, 1, **keywords), atol=2e-6)


def test_arguments_changed_in_place_take_effect():
    sigma, weights, x = np.array([1.0, 2.0]), np.array([1.0, 2.0]), X.astype(int)
    for _ in range(2):
        assert_allclose(ndimage.gaussian_filter(X, sigma), scipy.ndimage.gaussian_filter(X, sigma))
        assert_array_equal(ndimage.correlate1d(x, weights), scipy.ndimage.correlate1d(x, weights))
        sigma[0] = weights[0] = 3


def test_a_warm_call_checks_types_as_a_cold_one_does():
    ndimage.uniform_filter1d(X, 3)
    with pytest.raises(TypeError):
        ndimage.uniform_filter1d(X, 3.0)


def test_the_square_of_a_float16_gradient_does_not_overflow():
    ramp = 1000 * np.arange(20, dtype=np.float16)
    assert ndimage.gaussian_gradient_magnitude(ramp, 1)[10] == pytest.approx(1000, rel=2e-3)


@pytest.fixture
def executed(monkeypatch):
    """The shape of x in each call that is resolved."""
    shapes, resolve = [], entry.resolve
    monkeypatch.setattr(entry, "resolve", lambda x, *rest: shapes.append(x.shape) or resolve(x, *rest))
    return shapes


@pytest.mark.parametrize("dtype", ["float32", "uint8"])
def test_everyday_filters_take_one_call(executed, dtype):
    x = X.astype(dtype)
    ndimage.gaussian_filter(x, 1, mode="constant", cval=9)
    ndimage.uniform_filter(x, 3)
    ndimage.sobel(x, mode="constant")
    ndimage.laplace(x, mode="constant", cval=9)
    assert len(executed) == 4


def test_the_smaller_input_becomes_the_weights(executed):
    for function in (signal.convolve, signal.correlate, signal.fftconvolve, faltung.numpy.correlate):
        function(np.ones(3), np.ones(100), "same")
    assert executed == [(100,)] * 4
