"""Every way through the FIR functions on every kind of array, and which kind comes back."""

import numpy as np
import pandas as pd
import pytest
import scipy.signal
from numpy.testing import assert_allclose

from faltung import signal


def with_state(s, x, b):
    y, zf = s.lfilter(b, 2, x, zi=x[:, :4])
    return y[:, :4] * zf + y[:, -4:]


# Functions of a module, three signals and five taps.
CALLS = {
    "boundary": lambda s, x, b: s.upfirdn(b, x, 3, 2, mode="symmetric"),
    "slope": lambda s, x, b: s.resample_poly(x, 3, 2, 1, window=b, padtype="line"),
    "short": lambda s, x, b: s.upfirdn(b, x[:, :2], mode="antisymmetric"),
    "median": lambda s, x, b: s.resample_poly(x, 3, 2, 1, window=b, padtype="median"),
    "minimum": lambda s, x, b: s.resample_poly(x, 3, 2, 1, window=b, padtype="minimum"),
    "decimate": lambda s, x, b: s.decimate(x, 2, 4, "fir"),
    "state": with_state,
    "one pass": lambda s, x, b: s.filtfilt(b, 1, x),
    "two passes": lambda s, x, b: s.filtfilt(b, b[:1], x, padlen=2),
    "gust": lambda s, x, b: s.filtfilt([0.5, 0.3, 0.2], 1, x, method="gust"),
    "savgol": lambda s, x, b: s.savgol_filter(x, 5, 2, 1),
}
each_call = pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)


@pytest.fixture
def arrays(rng):
    return rng.standard_normal((3, 70)), rng.random(5) + 0.5


@pytest.fixture
def array_api(monkeypatch):
    monkeypatch.setenv("SCIPY_ARRAY_API", "1")


def assert_close(actual, expected, error=1e-12):
    assert_allclose(np.asarray(actual), expected, error, error)


def slopes(call, arrays, rng):
    """Directions for x, b and the result, and SciPy's derivative along them by central differences."""
    directions = [rng.standard_normal(a.shape) for a in (*arrays, call(scipy.signal, *arrays))]
    ahead, behind = (
        call(scipy.signal, *(a + step * d for a, d in zip(arrays, directions, strict=False)))
        for step in (1e-6, -1e-6)
    )
    return directions, pytest.approx(((ahead - behind) * directions[-1]).sum() / 2e-6, rel=1e-3)


@pytest.mark.parametrize("name", ["slope", "state", "one pass", "savgol"])
def test_gpu_arrays_stay_on_the_gpu(gpu, arrays, name):
    x, b = map(gpu.put, arrays)
    y = CALLS[name](signal, x, b)
    assert type(y) is type(x)
    assert_close(gpu.get(y), CALLS[name](scipy.signal, *arrays))


def test_gpu_arrays_come_back_from_an_iir_filter(gpu, arrays):
    x, (b, a), zi = gpu.put(arrays[0]), scipy.signal.butter(2, 0.3), np.ones((3, 2))
    results = *signal.lfilter(b, gpu.put(a), x, zi=zi), signal.decimate(x, 2)
    expected = *scipy.signal.lfilter(b, a, arrays[0], zi=zi), scipy.signal.decimate(arrays[0], 2)
    for actual, wanted in zip(results, expected, strict=True):
        assert type(actual) is type(x)
        assert_close(gpu.get(actual), wanted)


@each_call
def test_tensors_and_their_gradients(arrays, rng, call):
    torch = pytest.importorskip("torch")
    tensors = [torch.tensor(array, requires_grad=True) for array in arrays]
    y = call(signal, *tensors)
    assert_close(y.detach(), call(scipy.signal, *arrays))
    (*directions, cotangent), slope = slopes(call, arrays, rng)
    gradients = torch.autograd.grad(y, tensors, torch.tensor(cotangent), materialize_grads=True)
    assert sum((g.detach().numpy() * d).sum() for g, d in zip(gradients, directions, strict=True)) == slope


def test_any_argument_with_a_gradient_makes_the_result_a_tensor(arrays):
    torch = pytest.importorskip("torch")
    x, b = arrays

    def function(b, a, zi):
        return signal.lfilter(b, a, x, zi=zi)

    given = [b, np.array([2.0]), x[:1, :4]]
    for index, value in enumerate(given):

        def of_one(tensor, index=index):
            return function(*given[:index], tensor, *given[index + 1 :])

        assert torch.autograd.gradcheck(of_one, torch.tensor(value, requires_grad=True), fast_mode=True)


def test_tensors_under_vmap_and_compile(arrays):
    torch = pytest.importorskip("torch")
    x, b = torch.tensor(arrays[0], requires_grad=True), arrays[1]

    def smooth(x):
        return 2 * signal.filtfilt(b, 1, x)

    for transformed in (torch.vmap(smooth), torch.compile(smooth, backend="eager")):
        assert_close(transformed(x).detach(), 2 * scipy.signal.filtfilt(b, 1, arrays[0]))


def test_an_iir_filter_does_not_drop_a_gradient(arrays):
    torch = pytest.importorskip("torch")
    with pytest.raises(TypeError, match="decimate leaves an IIR filter to SciPy"):
        signal.decimate(torch.tensor(arrays[0], requires_grad=True), 2)


@each_call
def test_jax_tracers_and_their_gradients(arrays, rng, call):
    jax = pytest.importorskip("jax")
    (*directions, cotangent), slope = slopes(call, arrays, rng)

    @jax.jit
    def both(x, b):
        y, pull_back = jax.vjp(lambda x, b: call(signal, x, b), x, b)
        return y, pull_back(cotangent.astype(y.dtype))

    y, gradients = both(*arrays)
    assert_close(y, call(scipy.signal, *arrays), 1e-4)
    assert sum((np.asarray(g) * d).sum() for g, d in zip(gradients, directions, strict=True)) == slope


@each_call
def test_dask_arrays_stay_lazy_under_the_array_api(array_api, arrays, call):
    da = pytest.importorskip("dask.array")
    x = da.from_array(arrays[0], chunks=(2, 30))
    with pytest.importorskip("dask").config.set(scheduler=lambda *_, **__: pytest.fail("computed")):
        y = call(signal, x, arrays[1])
    assert_close(y.compute(), call(scipy.signal, *arrays))


KINDS = {
    "list": np.ndarray.tolist,
    "frame": pd.DataFrame,
    "masked": lambda x: np.ma.masked_less(x, 0),
    "torch": lambda x: pytest.importorskip("torch").tensor(x),
    "jax": lambda x: pytest.importorskip("jax.numpy").asarray(x),
    "dask": lambda x: pytest.importorskip("dask.array").from_array(x),
}


@pytest.mark.parametrize("kind", KINDS)
def test_what_scipy_reads_gives_numpy_arrays_unless_the_array_api_is_on(arrays, kind, monkeypatch):
    x, b = KINDS[kind](arrays[0].astype(np.float32)), arrays[1]
    for name in ("boundary", "slope", "decimate", "one pass", "savgol"):
        monkeypatch.delenv("SCIPY_ARRAY_API", raising=False)
        y, expected = (CALLS[name](module, x, b) for module in (signal, scipy.signal))
        assert (type(y), y.dtype) == (np.ndarray, expected.dtype)
        assert_close(y, expected, 1e-5)
        monkeypatch.setenv("SCIPY_ARRAY_API", "1")
        y = CALLS[name](signal, x, b)
        assert type(y) is (type(x) if kind in ("torch", "jax", "dask") else np.ndarray)
        assert_close(y, expected, 1e-5)
