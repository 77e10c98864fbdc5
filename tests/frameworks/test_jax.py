import numpy as np
import oracle
import pytest
from gradient_cases import CALLS

import faltung

jax = pytest.importorskip("jax")
jnp = jax.numpy
check_grads = pytest.importorskip("jax.test_util").check_grads


@pytest.fixture(autouse=True)
def on_the_device(device):
    with jax.default_device(jax.devices(device)[0]), jax.enable_x64():
        yield


def arrays(name):
    return tuple(map(jnp.asarray, CALLS[name].inputs()))


@pytest.mark.parametrize("transform", [lambda f: f, jax.jit], ids=["eager", "jit"])
def test_values(rng, transform):
    x, weights = rng.standard_normal((2, 40, 150), np.float32), rng.standard_normal((3, 3))
    keywords = {"axes": [1, 2], "boundary": "reflect"}
    for own in (weights, jnp.asarray(weights)):
        y = transform(lambda x, own=own: faltung.correlate(x, own, **keywords))(jnp.asarray(x))
        assert isinstance(y, jax.Array) and y.dtype == x.dtype and y.device == jnp.asarray(x).device
        oracle.assert_matches(np.asarray(y), x, weights, **keywords)


def test_types_follow_jaxs_own_rules():
    x = jnp.array([1, 2, 4], "int16")
    assert faltung.convolve(x, [1, 10]).dtype == "int64"
    with jax.enable_x64(False):
        y = faltung.convolve(x, [1, 10], mode="full")
    assert y.dtype == "int32" and y.tolist() == [1, 12, 24, 40]
    assert faltung.convolve(x.astype("bfloat16"), [0.5]).tolist() == [0.5, 1, 2]
    assert faltung.convolve(jnp.ones((0, 3)), [1, 2], axes=1).shape == (0, 3)


def test_host_weights_changed_in_place_take_effect():
    weights = np.ones(1)
    assert faltung.correlate(jnp.ones(2), weights).tolist() == [1, 1]
    weights += 1
    assert faltung.correlate(jnp.ones(2), weights).tolist() == [2, 2]


@pytest.mark.parametrize("name", CALLS)
def test_check_grads(name):
    check_grads(jax.jit(CALLS[name].__call__), arrays(name), order=1, eps=1e-6)


def test_second_derivatives():
    check_grads(jax.jit(CALLS["cval"].__call__), arrays("cval"), order=2)


def test_omitting_nan():
    def call(x, weights):
        return faltung.correlate(x.at[1, 1:3].set(np.nan), weights**2, nan="omit")

    check_grads(jax.jit(call), arrays("cval"), order=1, modes=["rev"])


def test_keeping_nan_under_signed_weights(rng):
    x, weights = rng.standard_normal(12), np.array([0.1, -0.1, 0.3])
    holes = np.where(np.isin(np.arange(12), [3, 7, 8]), np.nan, 0)
    finite = np.isfinite(oracle.reference(holes, weights, nan="keep"))

    def call(x, weights):
        return faltung.correlate(x + holes, weights, nan="keep")

    oracle.assert_matches(np.asarray(jax.jit(call)(x, weights)), x + holes, weights, nan="keep")
    check_grads(jax.jit(lambda *each: call(*each)[finite]), (x, weights), order=1, eps=1e-6)
    with pytest.raises(ValueError, match="sums to 0"):
        call(jnp.asarray(x), [1, -1])


@pytest.mark.parametrize(
    "mapped", [(1, None, None, None), (None, 2, None, None), (None, None, 0, None), (0,) * 4]
)
def test_vmap_of_grad(mapped):
    call, singles = CALLS["depthwise, relu and max"], arrays("depthwise, relu and max")
    seconds = [each if axis is None else 1 - each for each, axis in zip(singles, mapped, strict=True)]
    both = [
        a if axis is None else jnp.stack([a, b], axis)
        for a, b, axis in zip(singles, seconds, mapped, strict=True)
    ]
    gradient = jax.jit(jax.grad(lambda *inputs: (call(*inputs) ** 2).sum(), (0, 1, 2, 3)))
    for together, *alone in zip(
        jax.vmap(gradient, mapped)(*both), gradient(*singles), gradient(*seconds), strict=True
    ):
        np.testing.assert_allclose(together, np.stack(alone), 1e-12, 1e-12)


def test_vmap_over_one_factor():
    x, first, second = arrays("small factors")
    call = CALLS["small factors"]
    mapped = jax.vmap(lambda factor: call(x, np.asarray(first), factor))(jnp.stack([second, -second]))
    np.testing.assert_allclose(mapped, [call(x, first, second), call(x, first, -second)], 1e-12)


def test_drop_ins_and_plans():
    x, weights = arrays("cval")
    plan = faltung.plan(x, weights)

    def function(x, weights):
        return faltung.signal.correlate(weights, faltung.ndimage.gaussian_laplace(plan(x), 0.3))

    np.testing.assert_allclose(plan(x), faltung.correlate(np.asarray(x), weights), 1e-12)
    check_grads(jax.jit(function), (x, weights), order=1, modes=["rev"])


def test_a_python_number_as_scale():
    assert jax.grad(lambda scale: faltung.correlate(jnp.ones(3), [2.0], scale=scale).sum())(1.0) == 6


def test_shards_add_up_the_gradient_of_shared_weights(device):
    devices, split = jax.devices(device)[:2], jax.sharding.PartitionSpec("batch")
    x, weights = arrays("cval")

    def call(x, weights):
        return faltung.correlate(x, weights[0], axes=1, activation="relu")

    mesh = jax.sharding.Mesh(np.array(devices), ("batch",))
    sharded = jax.shard_map(call, mesh=mesh, in_specs=(split, jax.sharding.PartitionSpec()), out_specs=split)
    gradients = [jax.jit(jax.grad(lambda w, f=f: f(x, w).sum()))(weights) for f in (sharded, call)]
    np.testing.assert_allclose(*gradients, 1e-12)


def test_a_linear_filter_has_a_transpose():
    x, weights = arrays("line")
    (transposed,) = jax.linear_transpose(lambda x: faltung.correlate(x, weights), x)(x)
    np.testing.assert_allclose(transposed, faltung.convolve(x, weights), 1e-12)
    with pytest.raises(TypeError, match="not linear"):
        jax.linear_transpose(lambda x: faltung.correlate(x, weights, activation="relu"), x)(x)


def test_what_cannot_be_done_raises():
    x, weights = arrays("line")
    with pytest.raises(TypeError, match="cannot be written"):
        faltung.correlate(x, weights, out=x)
    with pytest.raises(ValueError, match="mode is"):
        jax.jit(lambda x: faltung.correlate(x, weights, mode="nearest"))(x)
    with pytest.raises(TypeError, match="floating or complex"):
        jax.grad(lambda x: faltung.correlate(x, weights, dtype="int32").sum() * 1.0)(x)
    with pytest.raises(TypeError, match="traced array"):
        jax.grad(lambda weights: faltung.correlate(np.ones(9), weights).sum())(weights)
    with pytest.raises(TypeError, match="traced array"):
        jax.grad(lambda weights: faltung.plan(x, weights)(x).sum())(weights)
