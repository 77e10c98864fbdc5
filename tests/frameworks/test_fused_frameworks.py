"""Fused functions on tensors and JAX arrays."""

import numpy as np
import places
import pytest
from fuse.random_formulas import drawn

import faltung
from faltung import ndimage, skimage

DEVICES = ["cpu", "cuda"][: 1 + places.HAS_GPU]


@faltung.fuse
def edges(x, weights):
    return np.where(x > 0, np.hypot(faltung.correlate(x, weights), ndimage.sobel(x) + 9), np.exp(x) ** 2)


@pytest.mark.parametrize("device", DEVICES)
def test_tensors_run_fused_unless_they_have_gradients(rng, device):
    torch = pytest.importorskip("torch")
    arrays = rng.standard_normal((6, 7)), rng.standard_normal((3, 2))
    x, weights = (torch.tensor(each, device=device) for each in arrays)
    assert "stage 1" in str(edges.plan(x, weights))
    np.testing.assert_allclose(edges(x, weights).cpu(), edges(*arrays))
    assert torch.autograd.gradcheck(edges, (x, weights.requires_grad_()))
    assert torch.autograd.gradcheck(edges, (x.requires_grad_(), weights))
    np.testing.assert_allclose(
        torch.compile(edges, backend="eager")(x, weights).detach().cpu(), edges(*arrays)
    )


@pytest.mark.parametrize("seed", range(6))
def test_random_formulas_step_by_step(seed):
    torch = pytest.importorskip("torch")
    function, arrays = drawn(seed)
    tensors = [torch.tensor(each.astype(float), requires_grad=True) for each in arrays]
    for ours, theirs in zip(faltung.fuse(function)(*tensors), function(*arrays), strict=True):
        assert ours.requires_grad
        np.testing.assert_allclose(ours.detach(), theirs, atol=1e-4 * abs(theirs).max())


def test_jax_differentiates_and_compiles_it(rng):
    jax = pytest.importorskip("jax")
    x, weights, step = rng.standard_normal((6, 7)), rng.standard_normal((3, 2)), rng.standard_normal((3, 2))
    value, slope = jax.jit(jax.value_and_grad(lambda x, w: edges(x, w).sum(), 1))(
        x.astype("f"), weights.astype("f")
    )
    expected = (edges(x, weights + 1e-6 * step).sum() - edges(x, weights).sum()) / 1e-6
    np.testing.assert_allclose([value, (slope * step).sum()], [edges(x, weights).sum(), expected], rtol=1e-4)


def test_the_jobs_are_differentiable(rng):
    torch = pytest.importorskip("torch")
    x, y, psf = (
        torch.tensor(rng.random(shape) + 0.1, requires_grad=True) for shape in ((8, 8), (8, 8), (3, 2))
    )
    assert torch.autograd.gradcheck(
        lambda x, psf: skimage.richardson_lucy(x, psf, 2, clip=False), (x, psf), fast_mode=True
    )
    assert torch.autograd.gradcheck(skimage.match_template, (x, psf), fast_mode=True)
    assert torch.autograd.gradcheck(
        lambda x, y: skimage.structural_similarity(x, y, data_range=1), (x, y), fast_mode=True
    )


def test_a_padding_without_a_gradient_is_named(rng):
    image = pytest.importorskip("torch").tensor(rng.random((8, 8)), requires_grad=True)
    with pytest.raises(TypeError, match=r"mode 'mean'.*edge"):
        skimage.match_template(image, rng.random((3, 3)), pad_input=True, mode="mean")


def test_writing_to_a_saved_tensor_is_noticed():
    torch = pytest.importorskip("torch")
    for write in (faltung.fuse(lambda x: x * 7), lambda x, out: ndimage.gaussian_laplace(x, 1, out)):
        saved = torch.ones(5, 5)
        loss = (torch.ones(5, 5, requires_grad=True) * saved).sum()
        write(torch.ones(5, 5), out=saved)
        with pytest.raises(RuntimeError, match="inplace"):
            loss.backward()


def test_a_magnitude_has_no_slope_on_flat_ground():
    torch = pytest.importorskip("torch")
    x = torch.zeros(12, 12, requires_grad=True)
    faltung.fuse(lambda x: ndimage.gaussian_gradient_magnitude(x, 1))(x).sum().backward()
    assert not x.grad.any()


def test_jax_matches_faint_texture_without_float64(rng):
    jax = pytest.importorskip("jax")
    image = rng.random((30, 40), np.float32)
    image[:10] += 5000
    template = image[2:7, 3:9]
    with jax.enable_x64(False):
        scores = jax.jit(skimage.match_template)(image, template)
        slope = jax.grad(lambda x: skimage.match_template(x, template)[15, 9])(jax.numpy.asarray(image))
    assert scores.dtype == slope.dtype == np.float32
    np.testing.assert_allclose(scores, skimage.match_template(image, template), atol=2e-3)
    assert np.isfinite(slope).all() and slope[15:20, 9:15].all()
