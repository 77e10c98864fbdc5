"""Tensors as plain arrays: layouts, types, streams, threads and CUDA graphs."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import oracle
import pytest

import faltung

torch = pytest.importorskip("torch")

VIEWS = {
    "exact_integer": lambda x: x,
    "permuted": lambda x: x.permute(2, 0, 1),
    "sliced": lambda x: x[:, 1::2, 3:],
    "expanded": lambda x: x[:1].expand(3, -1, -1),
}


@pytest.mark.parametrize("view", VIEWS)
def test_any_strides(device, rng, view):
    x = VIEWS[view](torch.tensor(rng.standard_normal((3, 40, 150), np.float32), device=device))
    weights = rng.standard_normal((3, 3))
    y = faltung.correlate(x, torch.tensor(weights, device=device), axes=(1, 2), boundary="reflect")
    assert (y.device, y.dtype) == (x.device, x.dtype)
    oracle.assert_matches(y.cpu().numpy(), x.cpu().numpy(), weights, axes=(1, 2), boundary="reflect")


def test_the_result_keeps_channels_last(device):
    x = torch.ones(2, 3, 8, 9, device=device).contiguous(memory_format=torch.channels_last)
    assert faltung.correlate(x, np.ones((3, 3)), axes=(2, 3)).stride() == x.stride()


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int64", "float16", "bfloat16", "complex64"])
def test_types(device, dtype):
    x = torch.tensor([1, 0, 1, 1], device=device).to(getattr(torch, dtype))
    assert faltung.convolve(x, x[:3], mode="full").tolist() == [1, 0, 2, 1, 1, 1]


def test_lazy_conjugates_and_negatives(device):
    x, weights = torch.tensor([[2 + 1j], [1 + 3j]], device=device)
    assert faltung.correlate(x, weights).item() == 5 - 5j
    assert faltung.correlate(x.conj(), weights).item() == -1 - 7j
    assert faltung.convolve(x, weights.conj()).item() == 5 - 5j
    assert faltung.convolve(x.conj().imag, weights.conj().imag).item() == 3


def test_out_and_weights_changed_in_place(device):
    x, weights = torch.tensor([1.0, 2, 4, 8], device=device), torch.ones(3, device=device)
    assert faltung.correlate(x, weights, out=x) is x
    assert x.tolist() == [3, 7, 14, 12]
    weights[:2] = 0
    cval = torch.tensor(1.0)
    assert faltung.correlate(x, weights, cval=cval).tolist() == [7, 14, 12, 1]
    assert faltung.correlate(x, weights, cval=cval.add_(1)).tolist() == [7, 14, 12, 2]


def test_meta_tensors_give_shapes():
    y = faltung.correlate(torch.empty(4, 9, dtype=torch.int8, device="meta"), [0.5, 0.5], axes=1, stride=2)
    assert (y.shape, y.dtype, y.device.type) == ((4, 5), torch.float32, "meta")


def test_bad_tensors_are_named():
    with pytest.raises(TypeError, match="dense"):
        faltung.correlate(torch.eye(3).to_sparse(), np.ones((2, 2)))
    with pytest.raises(TypeError, match="float8"):
        faltung.correlate(torch.ones(3).to(torch.float8_e5m2), [1.0])
    with pytest.raises(TypeError, match="takes a PyTorch tensor"):
        faltung.correlate(torch.ones(3), [1.0], out=np.ones(3, np.float32))


def test_fresh_threads_give_the_same_bits(device):
    x = torch.randn(4, 200, 300, device=device)

    def gradient(workers):
        weights = torch.ones(3, 3, device=device, requires_grad=True)
        faltung.correlate(x, weights, axes=(1, 2), workers=workers).square().sum().backward()
        return weights.grad

    with ThreadPoolExecutor(4) as pool:
        first, *others = pool.map(gradient, [1, 2, 3, 4])
    assert all(torch.equal(first, other) for other in others)


def test_no_framework_is_imported_for_numpy_arrays():
    program = (
        "import faltung, sys; faltung.convolve([1.0], [1.0]); assert not {'torch', 'jax'} & {*sys.modules}"
    )
    subprocess.run([sys.executable, "-c", f"import sys; sys.path[:] = {sys.path}; {program}"], check=True)


@pytest.mark.real_gpu
def test_work_goes_to_the_callers_stream():
    x, weights = torch.ones(64, 64, device="cuda"), torch.ones(3, 3, device="cuda", requires_grad=True)

    def step():
        y = faltung.correlate(x, weights)
        return y, torch.autograd.grad(y.sum(), weights)[0]

    step()
    torch.cuda.synchronize()
    with torch.cuda.stream(side := torch.cuda.Stream()):
        step()
        torch.cuda._sleep(400_000_000)
        x.fill_(2)
        y, gradient = step()
        assert not side.query()  # nothing waited for the GPU
    side.synchronize()
    assert (y[1:-1, 1:-1] == 18).all() and gradient[1, 1] == 2 * 64 * 64


@pytest.mark.real_gpu
def test_a_training_step_replays_from_a_cuda_graph():
    x = torch.randn(2, 3, 64, 64, device="cuda", requires_grad=True)
    weights = torch.randn(3, 3, 3, device="cuda", requires_grad=True)
    blur = faltung.plan(
        x, np.arange(225.0).reshape(15, 15) / 225, axes=(2, 3), scale=np.full((1, 3, 1, 1), 0.5)
    )

    def step():
        y = faltung.correlate(blur(x), weights, axes=(2, 3), boundary="reflect", activation="relu", pool=2)
        return y.detach(), *torch.autograd.grad(y.square().sum(), (x, weights))

    torch.cuda.synchronize()
    with torch.cuda.stream(side := torch.cuda.Stream()):
        step()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), stream=side):
        captured = step()
    with torch.no_grad():
        x.normal_()
        weights.normal_()
    graph.replay()
    assert all(map(torch.equal, captured, step()))
