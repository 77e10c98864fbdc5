"""Host arrays through the GPU, with `device="cuda"`."""

import numpy as np
import oracle
import pytest

import faltung
from faltung._execute import devices
from faltung._routes import pipeline

BOX_BYTES = 100_000


@pytest.fixture(autouse=True)
def driver(gpu, monkeypatch):
    monkeypatch.setattr(pipeline, "BOX_BYTES", BOX_BYTES)
    return devices.named("cuda").driver


@pytest.fixture
def x(rng):
    return rng.standard_normal((300, 200), np.float32)


@pytest.fixture
def weights(rng):
    return rng.standard_normal((3, 3))


def check(x, weights, **keywords):
    y = faltung.correlate(x, weights, device="cuda", **keywords)
    assert type(y) is np.ndarray
    oracle.assert_matches(y, x, weights, **keywords)
    return y


@pytest.mark.parametrize("boundary", ["constant", "reflect", "wrap"])
def test_boxes_join_without_a_seam(x, weights, boundary):
    alone = check(x, weights, boundary=boundary, workers=1)
    np.testing.assert_array_equal(check(x, weights, boundary=boundary, workers=4), alone)


def test_views_and_byte_orders(x, weights):
    assert check(x.astype(">f4").T[::-1], weights).flags.f_contiguous


def test_a_bank_with_a_pool(x, rng):
    check(x.ravel(), rng.standard_normal((3, 5)), axes=0, pool=4, bias=np.arange(3.0)[:, None])


def test_lists_and_empty_arrays(weights):
    assert faltung.correlate([[1.0]], weights, device="cuda").item() == weights[1, 1]
    assert faltung.correlate(np.ones((0, 4)), [1.0], axes=1, device="cuda").shape == (0, 4)


def test_out_may_be_x(x, weights):
    expected = check(x, weights)
    assert faltung.correlate(x, weights, device="cuda", out=x) is x
    np.testing.assert_array_equal(x, expected)


def test_a_tensor_on_the_host_stays_one(x, weights):
    torch = pytest.importorskip("torch")
    tensor = torch.tensor(x, requires_grad=True)
    y = faltung.correlate(tensor, weights, device="cuda")
    y.backward(y.detach())
    np.testing.assert_array_equal(y.detach().numpy(), check(x, weights))
    oracle.assert_matches(tensor.grad.numpy(), y.detach().numpy(), weights, op="convolve")


def test_the_card_holds_only_boxes(x, weights, driver, monkeypatch):
    sizes, write = [], driver.write
    monkeypatch.setattr(
        driver, "write", lambda at, values, stream: (sizes.append(values.nbytes), write(at, values, stream))
    )
    check(x, weights)
    assert len(sizes) > 4 and max(sizes) <= BOX_BYTES


@pytest.mark.parametrize("error", [KeyboardInterrupt, MemoryError])
def test_an_interruption_leaves_the_library_usable(x, weights, driver, monkeypatch, error):
    read, turns = driver.read, iter(range(1000))

    def failing(*arguments):
        read(*arguments)
        if next(turns) == 2:
            raise error

    monkeypatch.setattr(driver, "read", failing)
    with pytest.raises(error):
        faltung.correlate(x, weights, device="cuda", workers=3)
    check(x, weights, workers=3)


@pytest.mark.real_gpu
def test_an_array_larger_than_the_memory_it_may_use(rng, weights):
    import cupy

    x, pool = rng.standard_normal((1024, 1024), np.float32), cupy.get_default_memory_pool()
    try:
        pool.free_all_blocks()
        pool.set_limit(pool.total_bytes() + x.nbytes // 2)
        check(x, weights, workers=4)
    finally:
        pool.set_limit(0)


def test_an_array_on_the_gpu_stays_there(gpu, x, weights):
    with pytest.raises(ValueError, match="where x is not"):
        faltung.correlate(gpu.put(x), weights, device="cpu")
