import numpy as np
import pytest

from faltung import ndimage

SPIKE = np.pad(np.ones((1, 1), np.float32), ((3, 16), (3, 16)))


def loss(x):
    return ndimage.gaussian_gradient_magnitude(x, 1)[3, 4]


@pytest.mark.parametrize("library", ["torch", "jax"])
def test_a_gradient_magnitude_has_a_gradient_beside_flat_ground(library):
    module = pytest.importorskip(library)
    if library == "torch":
        x = module.tensor(SPIKE, requires_grad=True)
        loss(x).backward()
        gradient = x.grad.numpy()
    else:
        gradient = np.asarray(module.grad(loss)(module.numpy.asarray(SPIKE)))
    steps = 1e-6 * np.eye(SPIKE.size).reshape(-1, *SPIKE.shape)
    expected = [(loss(SPIKE + step) - loss(SPIKE - step)) / 2e-6 for step in steps]
    np.testing.assert_allclose(gradient.ravel(), expected, atol=1e-6)
