import numpy as np
import pytest
from extrema_oracle import MODES, expected
from numpy.testing import assert_allclose, assert_array_equal

import faltung
from faltung import ndimage


def slopes(x, g, **window):
    """With distinct samples, each result's gradient goes to the one sample that it equals."""
    y = expected("maximum", x, **window)
    return ((y == x[..., None, None]) * g).sum((-2, -1))


@pytest.mark.parametrize("mode", MODES)
def test_a_tensor_with_a_gradient_stays_one(rng, mode):
    torch = pytest.importorskip("torch")
    (x, g), window = (
        rng.standard_normal((2, 6, 9)),
        {"size": (3, 11), "mode": mode, "cval": 1, "origin": (0, 2)},
    )
    tensor = torch.tensor(x, requires_grad=True)
    y = ndimage.maximum_filter(tensor, **window)
    y.backward(torch.tensor(g))
    assert_array_equal(y.detach(), expected("maximum", x, **window))
    assert_allclose(tensor.grad, slopes(x, g, **window), atol=1e-12)


def test_a_window_of_one_sample_gives_a_copy():
    torch = pytest.importorskip("torch")
    x = torch.tensor([1.0, 2.0], requires_grad=True)
    y = ndimage.maximum_filter(x, 1)
    y.mul_(3).sum().backward()
    assert (x.tolist(), y.tolist(), x.grad.tolist()) == ([1, 2], [3, 6], [3, 3])


def test_other_tensors_give_numpy_unless_fused(rng):
    torch = pytest.importorskip("torch")
    x = torch.tensor(rng.standard_normal((6, 9)))
    plain = ndimage.minimum_filter(x, 3)
    assert type(plain) is np.ndarray
    assert torch.equal(faltung.fuse(lambda x: ndimage.minimum_filter(x, 3))(x), torch.tensor(plain))


def test_jax_differentiates_and_compiles(rng):
    jax = pytest.importorskip("jax")
    x, g = rng.standard_normal((2, 6, 9), np.float32)
    gradient = jax.jit(jax.grad(lambda x: (ndimage.maximum_filter(x, (2, 5)) * g).sum()))(x)
    assert_allclose(gradient, slopes(x, g, size=(2, 5)), atol=1e-6)
