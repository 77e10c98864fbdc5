"""Every way through the drop-in functions, on every kind of array, against the same call on NumPy's."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import faltung
from faltung import ndimage, signal

# Functions of an image and a 3x3 kernel.
CALLS = {
    "weights": lambda x, w: ndimage.convolve(x, w, origin=(1, -1), mode="mirror"),
    "listed weights": lambda x, w: ndimage.correlate1d(x, [1, -2, 3], 0),
    "fused passes": lambda x, w: ndimage.gaussian_filter(x, [0.3, 0.3], order=(0, 1)),
    "mean": lambda x, w: ndimage.uniform_filter(x, 3),
    "pass by pass": lambda x, w: ndimage.sobel(x, mode="constant", cval=2),
    "stencil": lambda x, w: ndimage.laplace(x),
    "sum": lambda x, w: ndimage.gaussian_laplace(x, 1, radius=1),
    "norm": lambda x, w: ndimage.gaussian_gradient_magnitude(x, 1, radius=1),
    "copy": lambda x, w: ndimage.gaussian_filter(x, 0),
    "plane": lambda x, w: signal.convolve2d(x, w, boundary="symm"),
    "swapped": lambda x, w: signal.correlate(w, x, "same"),
    "cropped bank": lambda x, w: signal.fftconvolve(x[:1], w, "same", axes=1),
    "numpy": lambda x, w: faltung.numpy.convolve(w[0], x[0], "same"),
}
each_call = pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)


@pytest.fixture
def arrays(rng):
    return rng.random((37, 141), np.float32), rng.random((3, 3), np.float32)


def assert_close(actual, expected):
    assert_allclose(np.asarray(actual), expected, rtol=1e-5, atol=1e-5, strict=True)


@each_call
def test_gpu_arrays(gpu, arrays, call):
    x, w = map(gpu.put, arrays)
    y = call(x, w)
    assert type(y) is type(x)
    assert_close(gpu.get(y), call(*arrays))


@pytest.mark.parametrize("dtype", ["uint8", "bool"])
def test_integers_on_the_gpu(gpu, rng, dtype):
    x = rng.integers(0, 256 if dtype == "uint8" else 2, (37, 141)).astype(dtype)
    for call in (ndimage.uniform_filter, ndimage.sobel):
        np.testing.assert_array_equal(gpu.get(call(gpu.put(x))), call(x), strict=True)


@each_call
def test_dask_arrays_stay_lazy(arrays, call):
    da = pytest.importorskip("dask.array")
    y = call(da.from_array(arrays[0], chunks=(20, 50)), arrays[1])
    assert isinstance(y, da.Array)
    assert_close(y.compute(), call(*arrays))


@each_call
def test_zarr_arrays(arrays, call):
    stored = pytest.importorskip("zarr").array(arrays[0], chunks=(20, 50))
    assert_close(call(stored, arrays[1]), call(*arrays))


def test_a_zarr_array_as_output(arrays):
    output = pytest.importorskip("zarr").zeros(arrays[0].shape, chunks=(20, 50), dtype="float32")
    for function in (ndimage.gaussian_filter, ndimage.gaussian_laplace):
        assert function(arrays[0], 1, output=output) is output
        assert_close(output[...], function(arrays[0], 1))


def slopes(call, arrays, rng):
    """Directions for x, w and the result, and the derivative along them by central differences in float64."""
    directions = [rng.standard_normal(a.shape, np.float32) for a in (*arrays, call(*arrays))]
    ahead, behind = (
        call(*(a + step * d.astype(float) for a, d in zip(arrays, directions, strict=False)))
        for step in (1e-6, -1e-6)
    )
    return directions, pytest.approx(((ahead - behind) * directions[-1]).sum() / 2e-6, rel=1e-3, abs=1e-2)


@pytest.mark.parametrize(
    ("name", "compiled"),
    [(name, False) for name in CALLS]
    + [(name, True) for name in ("listed weights", "stencil", "norm", "swapped", "cropped bank")],
)
def test_tensors_and_their_gradients(arrays, rng, name, compiled):
    torch, call = pytest.importorskip("torch"), CALLS[name]
    tensors = [torch.tensor(array, requires_grad=True) for array in arrays]
    is_whole = torch.__version__ >= "2.9" or name not in ("swapped", "cropped bank")  # as the manual says
    y = (torch.compile(call, fullgraph=is_whole, backend="aot_eager") if compiled else call)(*tensors)
    assert_close(y.detach(), call(*arrays))
    (*directions, cotangent), slope = slopes(call, arrays, rng)
    gradients = torch.autograd.grad(y, tensors, torch.tensor(cotangent), materialize_grads=True)
    assert sum((g.detach().numpy() * d).sum() for g, d in zip(gradients, directions, strict=True)) == slope


def test_a_compiled_function_takes_other_sizes_and_numpy_types(arrays):
    torch = pytest.importorskip("torch")

    def blur(x, size):
        return ndimage.uniform_filter(x, size, output=np.float32, axes=0)

    compiled = torch.compile(blur, fullgraph=True, backend="eager")
    for size in (2, 3):  # the second is traced as a symbol
        assert_close(compiled(torch.tensor(arrays[0]), size), blur(arrays[0], size))


def test_a_tensor_as_sigma_is_read_afresh_and_never_detached(arrays):
    torch = pytest.importorskip("torch")
    x, sigma = arrays[0], torch.tensor(1.0)
    for _ in range(2):
        assert_close(ndimage.gaussian_filter(x, sigma), ndimage.gaussian_filter(x, sigma.item()))
        sigma += 1
    with pytest.raises(TypeError, match="requires a gradient"):
        ndimage.gaussian_filter(x, sigma.requires_grad_())
    with pytest.raises(TypeError, match="requires a gradient"):
        ndimage.gaussian_filter(x, [1.0, sigma])


@each_call
def test_jax_arrays_and_their_gradients_under_jit(arrays, rng, call):
    jax = pytest.importorskip("jax")
    (*directions, cotangent), slope = slopes(call, arrays, rng)
    y, pull_back = jax.vjp(jax.jit(call), *map(jax.numpy.asarray, arrays))
    assert_close(y, call(*arrays))
    assert (
        sum((np.asarray(g) * d).sum() for g, d in zip(pull_back(cotangent), directions, strict=True)) == slope
    )
