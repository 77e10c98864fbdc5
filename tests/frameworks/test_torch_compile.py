import re

import numpy as np
import pytest
from gradient_cases import CALLS

import faltung

torch = pytest.importorskip("torch")
replaces_options = pytest.mark.skipif(
    torch.__version__ < "2.9", reason="cannot trace a named tuple's _replace"
)


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


def assert_compiles_whole(function, *batches, **settings):
    """The compiled function gives the eager one's result and gradients, on each batch of inputs."""
    compiled = torch.compile(function, fullgraph=True, **{"backend": "aot_eager", **settings})
    for inputs in batches:
        outcomes = []
        for version in (compiled, function):
            y = version(*inputs)
            outcomes.append((y.detach().clone(), *torch.autograd.grad(y.abs().square().sum(), inputs)))
        torch.testing.assert_close(*outcomes)


def leaves(name, device):
    return [torch.tensor(each, device=device, requires_grad=True) for each in CALLS[name].inputs()]


@pytest.mark.parametrize(
    "name", ["stride and dilation", "depthwise, relu and max", "long factors", "complex", "up and stride"]
)
def test_native_calls(device, name):
    assert_compiles_whole(CALLS[name].__call__, leaves(name, device))


@replaces_options
def test_drop_ins_host_weights_and_plans(device):
    x, weights = leaves("cval", device)
    edges, plan = np.array([[1.0, -1.0]]), faltung.plan(x, np.ones((2, 3)))

    def function(x, weights):
        x = faltung.ndimage.gaussian_filter(plan(x), 0.3)
        x = faltung.correlate(faltung.ndimage.sobel(x), edges, scale=0.5)
        x = faltung.convolve(x, faltung.Separable([1.0, 2.0], [3.0, 1.0, 1.0]), dtype=torch.float64)
        x = faltung.ndimage.correlate(faltung.ndimage.uniform_filter(x, 3), weights)
        x = faltung.ndimage.laplace(faltung.signal.convolve2d(x, edges, "same"))
        return faltung.numpy.convolve(faltung.signal.fftconvolve(x, weights, "same")[0], weights[0])

    assert_compiles_whole(function, (x, weights))


def test_sizes_may_change(device):
    weights = leaves("cval", device)[1]
    xs = [torch.randn(n, n + 3, dtype=torch.float64, device=device, requires_grad=True) for n in (6, 11)]

    def function(x, weights):
        return faltung.correlate(x, weights, boundary=("reflect", "constant"), stride=(1, 2))

    assert_compiles_whole(function, *((x, weights) for x in xs), dynamic=True)


def test_a_keyword_may_change(device):
    def function(x, sigma):
        return faltung.correlate(faltung.ndimage.gaussian_filter1d(x, sigma), [1.0, 2.0], scale=sigma)

    x, compiled = torch.randn(20, device=device), torch.compile(function, fullgraph=True, backend="eager")
    for sigma in (1.0, 1.5):
        torch.testing.assert_close(compiled(x, sigma), function(x, sigma))


def test_forward_mode_keeps_its_tangent(device):
    def tangent(x):
        return torch.func.jvp(lambda x: faltung.correlate(x, [3.0]), (x,), (x,))[1]

    compiled = torch.compile(tangent, fullgraph=True, backend="aot_eager")
    assert compiled(torch.tensor([1.0, 2.0], device=device)).tolist() == [3, 6]


@replaces_options
def test_out(device):
    x, out = torch.tensor([1.0, 2.0], device=device), torch.zeros(2, device=device)
    torch.compile(lambda: faltung.correlate(x, [3.0], out=out), fullgraph=True, backend="aot_eager")()
    assert out.tolist() == [3, 6]


def streamed(x):
    echo = faltung.Stream([1.0, 0.0, 0.5])
    echo.prepare(x)
    return torch.cat([echo(x), echo.flush()])


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (streamed, [2, 4, 7, 2, 3]),
        (lambda x: faltung.plan(x, [3.0])(x), [6, 12, 18]),
        (lambda x: faltung.fuse(lambda x: x + 1).plan(x)(x), [3, 5, 7]),
        (lambda x: faltung.skimage.richardson_lucy(x, np.ones(1), 2, clip=False), [2, 4, 6]),
    ],
    ids=["Stream", "plan", "fused plan", "richardson_lucy"],
)
def test_what_breaks_the_graph_runs_outside_it(function, expected):
    graphs = []

    def backend(graph, inputs):
        graphs.append(graph.print_readable(print_output=False))
        return graph

    result = torch.compile(function, backend=backend)(torch.tensor([2.0, 4.0, 6.0]))
    assert result.tolist() == pytest.approx(expected)
    assert not any(re.search(r"faltung/_(cpu|execute|fuse)/", each) for each in graphs)


@pytest.mark.real_gpu
@pytest.mark.parametrize("mode", ["default", "reduce-overhead"])
def test_inductor(mode):
    name = "depthwise, relu and max"
    assert_compiles_whole(CALLS[name].__call__, *[leaves(name, "cuda")] * 3, backend="inductor", mode=mode)


@pytest.mark.parametrize("name", ["bank", "depthwise, relu and max"])
def test_opcheck(device, name):
    """Of every operator call that the forward and backward passes make."""
    calls = {}

    class Recorder(torch.utils._python_dispatch.TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, arguments=(), keywords=None):
            if operator.namespace == "faltung":
                calls.setdefault(operator, arguments)
            return operator(*arguments, **keywords or {})

    with Recorder():
        CALLS[name](*leaves(name, device)).sum().backward()
    assert len(calls) == 2
    for operator, arguments in calls.items():
        own = torch.utils._pytree.tree_map_only(
            torch.Tensor, lambda t: t.detach().requires_grad_(), arguments
        )
        assert set(torch.library.opcheck(operator, own).values()) == {"SUCCESS"}


def test_a_node_that_version_0_1_0_exported_still_runs(rng):
    x, weights = (torch.tensor(rng.standard_normal(shape)) for shape in ((9, 11), (2, 3)))
    expected = faltung.convolve(x, weights, boundary="wrap", stride=(1, 2), scale=2j)
    text = (
        '[["convolve", null, "same", null, "wrap", 0, [1, 2], 1, "propagate", null, null, "max", '
        'null, "auto", null, null, "saturate", false, false, false], [{"real": 0.0, "imag": 2.0}, 0]]'
    )
    torch.testing.assert_close(torch.ops.faltung.filter(x, [weights], None, None, text), expected)
