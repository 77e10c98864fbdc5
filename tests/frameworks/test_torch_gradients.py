import numpy as np
import pytest
from gradient_cases import CALLS

import faltung

torch = pytest.importorskip("torch")
eager = pytest.importorskip("faltung._routes.torch.eager")
F = torch.nn.functional


def leaves(arrays, device, dtype=None):
    return [torch.tensor(each, device=device, dtype=dtype, requires_grad=True) for each in arrays]


@pytest.mark.parametrize("name", CALLS)
def test_gradcheck_in_both_modes(device, name):
    inputs = leaves(CALLS[name].inputs(), device)
    assert torch.autograd.gradcheck(CALLS[name], inputs, check_forward_ad=True, fast_mode=True)


@pytest.mark.parametrize(
    "name",
    [
        "cval",
        "stride and dilation",
        "strided bank",
        "bank",
        "depthwise, relu and max",
        "complex",
        "up and silu",
    ],
)
def test_second_derivatives(device, name):
    inputs = leaves(CALLS[name].inputs(), device)
    assert torch.autograd.gradgradcheck(CALLS[name], inputs, check_fwd_over_rev=True, fast_mode=True)


@pytest.mark.parametrize("layout", ["contiguous_format", "channels_last"])
def test_a_fused_layer_has_the_gradients_of_pytorchs_own(device, rng, layout):
    arrays = [rng.standard_normal(shape) for shape in ((3, 4, 70, 150), (4, 7, 7), (1, 4, 1, 1))]
    x, weights, bias = ours = leaves(arrays, device, torch.float32)
    x = x.contiguous(memory_format=getattr(torch, layout))
    y = faltung.correlate(x, weights, axes=(2, 3), bias=bias, activation="relu", pool=2)
    x, weights, bias = theirs = leaves(arrays, "cpu")
    expected = F.max_pool2d(F.conv2d(x, weights[:, None], bias.flatten(), padding=3, groups=4).relu(), 2)
    g = torch.tensor(rng.standard_normal(y.shape))
    gradients = torch.autograd.grad(y, ours, g.to(y)), torch.autograd.grad(expected, theirs, g)
    for actual, wanted in zip(*gradients, strict=True):
        assert actual.dtype == torch.float32
        torch.testing.assert_close(actual.to(wanted), wanted, rtol=0, atol=1e-5 * wanted.abs().max().item())


@pytest.mark.parametrize("layout", ["contiguous_format", "channels_last"])
@pytest.mark.parametrize(("taps", "stride"), [((3, 3), 2), ((2, 7), (3, 4)), ((4, 1), (2, 1))])
def test_a_strided_layer_has_the_gradients_of_pytorchs_own(device, rng, layout, taps, stride):
    arrays = [rng.standard_normal(shape) for shape in ((2, 3, 22, 69), (3, *taps))]
    x, weights = ours = leaves(arrays, device, torch.float32)
    x = x.contiguous(memory_format=getattr(torch, layout))
    y = faltung.correlate(x, weights, axes=(2, 3), stride=stride, pad=1)
    x, weights = theirs = leaves(arrays, "cpu")
    expected = F.conv2d(x, weights[:, None], stride=stride, padding=1, groups=3)
    g = torch.tensor(rng.standard_normal(y.shape))
    gradients = torch.autograd.grad(y, ours, g.to(y)), torch.autograd.grad(expected, theirs, g)
    for actual, wanted in zip(*gradients, strict=True):
        torch.testing.assert_close(actual.to(wanted), wanted, rtol=0, atol=1e-5 * wanted.abs().max().item())


def test_a_strided_bank_slides_back_in_one_call_that_is_no_larger_than_x(device, rng, monkeypatch):
    x, bank = leaves([rng.standard_normal((2, 1, 1600)), rng.standard_normal((20, 100))], device)
    y, sizes, run = faltung.correlate(x, bank.detach(), axes=2, mode="valid", stride=40), [], eager.run

    def watched(filter, g, out):
        sizes.append((g.numel(), np.prod(filter.spec.shape)))
        return run(filter, g, out)

    monkeypatch.setattr(eager, "run", watched)
    (actual,) = torch.autograd.grad(y, x, y)
    assert sizes == [(y.numel(), x.numel())]
    torch.testing.assert_close(actual, *torch.autograd.grad(F.conv1d(x, bank[:, None], stride=40), x, y))


def test_ties_share_the_gradient_of_a_maximum(device):
    (x,) = leaves([[1.0, 1.0, 2.0, 3.0, -1.0, -1.0, 9.0]], device)
    faltung.correlate(x, [1.0], activation="relu", pool=2).sum().backward()
    assert x.grad.tolist() == [0.5, 0.5, 0, 1, 0, 0, 0]


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_gradients_have_the_types_of_their_inputs(device, rng, dtype):
    arrays = rng.integers(-2, 3, (2, 3, 9)) * 1.0
    x, weights = half = leaves([arrays[0], arrays[1, 0, :3]], device, getattr(torch, dtype))
    faltung.correlate(x, weights, axes=1, boundary="reflect").sum().backward()
    x, weights = double = leaves([arrays[0], arrays[1, 0, :3]], device)
    faltung.correlate(x, weights, axes=1, boundary="reflect").sum().backward()
    for narrow, wide in zip(half, double, strict=True):
        torch.testing.assert_close(narrow.grad, wide.grad.to(narrow.dtype))


def test_weights_on_the_host_learn_from_integer_data(device):
    (weights,) = leaves([[1.0, 1.0]], "cpu")
    x = torch.tensor([1, 2, 4], dtype=torch.uint8, device=device)
    faltung.correlate(x, weights, mode="valid").sum().backward()
    assert weights.grad.tolist() == [3, 6]


def test_host_weights_changed_after_the_call_leave_its_gradient_alone(device):
    (x,), weights = leaves([[1.0, 2.0, 4.0]], device), np.array([10.0, 1.0])[::-1]
    y = faltung.correlate(x, weights, mode="valid", scale=np.array([2.0]))
    weights[:] = 0
    y.sum().backward()
    assert x.grad.tolist() == [2, 22, 20]


def test_an_empty_batch_has_zero_gradients(device):
    x, weights = leaves([np.zeros((0, 5)), np.ones(3)], device)
    faltung.correlate(x, weights, axes=1).sum().backward()
    assert x.grad.shape == (0, 5) and weights.grad.tolist() == [0, 0, 0]


@pytest.mark.parametrize("up", [1, (3, 2)])
def test_omitting_nan(device, rng, up):
    holes = torch.tensor(rng.random((4, 5)) < 0.3, device=device)
    inputs = leaves([rng.standard_normal((4, 5)), 1 + rng.random((2, 3))], device)
    holes[:2, :3] = True  # a whole window

    def call(x, weights):
        holed = x.masked_fill(holes, np.nan)
        y = faltung.correlate(holed, weights, up=up, nan="omit", cval=np.nan, pool=(1, 2))
        return y.nan_to_num(7.0)

    with torch.no_grad():
        fused = call(*inputs)
    torch.testing.assert_close(call(*inputs), fused)
    assert torch.autograd.gradcheck(call, inputs, fast_mode=True)


@pytest.mark.parametrize("nan", ["omit", "keep"])
@pytest.mark.parametrize("learned", [False, True])
def test_signed_weights_over_holes(device, rng, nan, learned):
    holes = torch.tensor([[0, 0, 0, 1, 0, 0, 0, 1, 1, 1, 0, 0]] * 2, device=device) > 0
    bank = np.array([[0.1, -0.1, 0.3], [-0.5, -1, -0.25]])  # the first cancels before a hole
    inputs = leaves([rng.standard_normal((2, 12)), bank, np.array([[2.0], [3.0]])], device)

    def call(x, weights, scale):
        keywords = {"scale": scale} if nan == "keep" else {}  # a NaN that is scaled spoils that gradient
        own = weights if learned else bank
        return faltung.correlate(x.masked_fill(holes, np.nan), own, axes=1, nan=nan, **keywords)

    result = call(*inputs)
    with torch.no_grad():
        torch.testing.assert_close(result, call(*inputs), equal_nan=True)
    assert result[0, 2].isnan() and result[:, 3].isnan().all() == (nan == "keep")
    assert torch.autograd.gradcheck(lambda *each: call(*each)[~result.isnan()], inputs, fast_mode=True)


DROP_INS = {
    "convolve": lambda a, b: faltung.signal.convolve(a, b, "same"),
    "swapped": lambda a, b: faltung.signal.correlate(b, a),
    "symmetric": lambda a, b: faltung.signal.convolve2d(a, b, boundary="symm"),
    "origin": lambda a, b: faltung.ndimage.convolve(a, b, origin=(0, 1)),
    "gaussian": lambda a, b: faltung.ndimage.gaussian_gradient_magnitude(a, 0.3) * b.sum(),
    "numpy": lambda a, b: faltung.numpy.correlate(a[0], b[0], "full"),
    "plan": lambda a, b: faltung.plan(a, np.ones((2, 3)))(a) * b.sum(),
}


@pytest.mark.parametrize("name", DROP_INS)
def test_drop_ins_and_plans(device, name):
    assert torch.autograd.gradcheck(DROP_INS[name], leaves(CALLS["cval"].inputs(), device), fast_mode=True)


@pytest.mark.parametrize("name", ["axes out of order", "bank", "depthwise, relu and max", "small factors"])
def test_per_sample_gradients_by_torch_func(device, name):
    call = CALLS[name]
    x, *others = (torch.tensor(each, device=device) for each in call.inputs())
    gradient = torch.func.grad(lambda *inputs: call(*inputs).square().sum(), (0, 1))
    batch = torch.stack([x, x.flip(0), -x], 1)
    mapped = torch.func.vmap(gradient, (1, *[None] * len(others)))(batch, *others)
    for index in range(3):
        torch.testing.assert_close([each[index] for each in mapped], list(gradient(batch[:, index], *others)))


def test_a_plan_checks_a_tensor_that_needs_a_gradient():
    (x,) = leaves([np.ones(5)], "cpu")
    with pytest.raises(ValueError, match="this plan takes"):
        faltung.plan(x, [1.0])(x[1:])


def test_a_subclass_of_tensor(device):
    class Picture(torch.Tensor):
        pass

    x, weights = leaves([[1.0, 2.0, 4.0], [1.0, 1.0]], device)
    faltung.correlate(x.as_subclass(Picture), weights, mode="valid", pool=2).sum().backward()
    assert (x.grad.tolist(), weights.grad.tolist()) == ([0, 1, 1], [2, 4])


def test_a_hessian_by_torch_func(device):
    x = torch.tensor([1.0, 2.0, 4.0], device=device)
    hessian = torch.func.hessian(lambda weights: faltung.correlate(x, weights, mode="valid").square().sum())
    assert hessian(x[:2]).tolist() == [[10, 20], [20, 40]]


def test_what_cannot_be_differentiated_raises(device):
    x, weights = leaves([np.ones(5), np.ones(3)], device)
    lost = [
        lambda: faltung.correlate(np.ones(5), weights),
        lambda: faltung.correlate([1.0, 2.0], [1.0], bias=weights[0]),
        lambda: faltung.correlate(np.ones((5, 5)), faltung.Separable(weights, [1.0])),
        lambda: faltung.ndimage.correlate(np.ones(5), weights),
        lambda: faltung.plan(x, weights),
        lambda: faltung.Stream(weights),
    ]
    for call in lost:
        with pytest.raises(TypeError, match="requires a gradient"):
            call()
    with pytest.raises(ValueError, match="takes no out"):
        faltung.correlate(x, [1.0], out=torch.empty_like(x))
    with pytest.raises(TypeError, match="floating or complex"):
        faltung.correlate(x, weights, dtype=torch.int32)
    with pytest.raises(TypeError, match="cval"):
        faltung.correlate(x, [1.0], cval=weights[0])
    with torch.no_grad():
        assert faltung.correlate(np.ones(3), weights).tolist() == [2, 3, 2]


def test_a_saved_tensor_overwritten_through_out_is_noticed(device):
    x, (weights,) = torch.ones(5, device=device), leaves([np.ones(3)], device)
    y = faltung.correlate(x, weights)
    faltung.correlate(x, [2.0], out=x)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()
