"""The kernels that only gradients use: for the weights on each device, and for a max pool on the GPU."""

import re

import numpy as np
import pytest
from gpu import nvrtc
from weight_gradient_oracle import CASES, LONG_CASES, check, gradient_for, run, unpool

import faltung
from faltung._core import planner
from faltung._core.axis import Axis
from faltung._core.planner import BidName
from faltung._core.problem import Problem, WeightGradient
from faltung._cpu import weight_gradient as cpu_weight_gradient
from faltung._execute import devices, executor
from faltung._gpu import weight_gradient as gpu_weight_gradient


@pytest.fixture(autouse=True)
def small_boxes(monkeypatch):
    """So that small arrays cross the edges of the CPU's boxes, and a GPU block gets several tiles."""
    monkeypatch.setattr(cpu_weight_gradient, "_BOX_SAMPLES", 3000)
    monkeypatch.setattr(gpu_weight_gradient, "_BLOCKS_PER_MULTIPROCESSOR", 0.02)
    slices = gpu_weight_gradient._slices
    monkeypatch.setattr(gpu_weight_gradient, "_slices", lambda *arguments: int(slices(*arguments)))


@pytest.mark.parametrize("boundary", ["constant", "reflect", "mirror", "nearest", "wrap"])
def test_every_boundary_of_a_plane(place, rng, boundary):
    x = rng.standard_normal((2, 70, 264), np.float32)
    window = {"boundary": boundary, "cval": 0.5}
    check(place, x, gradient_for(rng, x, (1, 3, 5), (1, 2)), (1, 3, 5), (1, 2), **window)


@pytest.mark.parametrize("case", CASES)
def test_shapes_of_problem(place, rng, case):
    x_shape, shape, axes, window = CASES[case]
    x = rng.standard_normal(x_shape, np.float32)
    check(place, x, gradient_for(rng, x, shape, axes, **window), shape, axes, **window)


@pytest.mark.parametrize("case", ["a kernel for each channel", "four axes"])
def test_a_convolution_has_its_taps_reversed(place, rng, case):
    x_shape, shape, axes, window = CASES[case]
    x = rng.standard_normal(x_shape, np.float32)
    check(place, x, gradient_for(rng, x, shape, axes, **window), shape, axes, op="convolve", **window)


@pytest.mark.parametrize("case", LONG_CASES)
def test_as_a_correlation(place, rng, case):
    x_shape, shape, axes, window, form = LONG_CASES[case]
    x = rng.standard_normal(x_shape, np.float32)
    method = BidName(f"by_correlation.{form}" + ".fft" * ("stride" not in window))
    for _ in range(2):  # the same launch, with other values
        check(place, x, gradient_for(rng, x, shape, axes, **window), shape, axes, method=method, **window)


@pytest.mark.parametrize("kind", ["complex", "broadcast", "half", "infinite", "silent over a NaN"])
def test_gradients_of_any_kind_become_weights(place, rng, kind):
    x, shape = rng.standard_normal((2, 300), np.float32), (1, 130)
    g = gradient_for(rng, x, shape, (1,), {"complex": "complex64", "half": "float16"}.get(kind, "float32"))
    if kind == "broadcast":
        g = np.broadcast_to(np.float32(2), g.shape)
    elif kind == "infinite":
        g[1, 150] = np.inf
    elif kind == "silent over a NaN":
        x[0, 150], g[0, 100:250] = np.nan, 0
    dtype = "complex64" if kind == "complex" else "float32"
    with np.errstate(invalid="ignore"):
        check(place, x, g, shape, (1,), dtype, method=BidName("by_correlation.items.fft"))


def test_a_step_with_large_weights_on_the_gpu_binds_nothing_again(gpu, monkeypatch):
    monkeypatch.setattr(executor, "_MOST_WEIGHTS_KEPT", 2)
    x, weights = gpu.put(np.ones(9, np.float32)), gpu.put(np.ones(3, np.float32))
    faltung.correlate(x, weights)
    monkeypatch.delattr(executor, "_new_launch")
    assert gpu.get(faltung.correlate(x, weights)).tolist() == [2, *[3] * 7, 2]


def test_a_long_kernel_is_given_to_an_fft_and_a_short_one_is_not(place):
    def winner(taps):
        axes = (
            Axis(8, 8, x_step=2**16, out_step=2**16),
            Axis(2**16, 2**16, taps, x_step=1, out_step=1, tap_step=1),
        )
        problem = WeightGradient(Problem(axes, *["float32"] * 4))
        return planner.solve(devices.named(place.name), problem)[0].family

    assert [winner(15), winner(16384)] == ["direct", "fft"]


@pytest.mark.parametrize(
    ("x_dtype", "g_dtype", "dtype"),
    [
        ("uint8", "float16", "float32"),
        ("float64",) * 3,
        ("complex64",) * 3,
        ("float32", "complex128", "complex128"),
    ],
)
def test_types(place, rng, x_dtype, g_dtype, dtype):
    x = (rng.random((30, 50)) * 100 + (1j * rng.random((30, 50)) if "complex" in x_dtype else 0)).astype(
        x_dtype
    )
    check(place, x, gradient_for(rng, x, (3, 3), (0, 1), g_dtype), (3, 3), (0, 1), dtype, cval=2)


def test_views_and_a_broadcast_gradient(place, rng):
    x = rng.standard_normal((80, 131), np.float32)[::-1, 1::2].T
    check(place, x, np.broadcast_to(np.float32(2), x.shape), (2, 3), (0, 1))


@pytest.mark.parametrize("rank", [2, 4])
def test_a_nan_reaches_only_the_taps_that_weigh_it(place, rng, rank):
    x_shape, shape, axes, window = CASES["four axes"] if rank == 4 else ((70, 264), (3, 5), (0, 1), {})
    x = rng.standard_normal(x_shape, np.float32)
    x[(0,) * rank] = x[(3,) * rank] = np.nan
    g = gradient_for(rng, x, shape, axes, **window)
    g[(slice(1, 6),) * rank] = 0
    gradient = check(place, x, g, shape, axes, **window)
    assert 0 < np.isnan(gradient).sum() < gradient.size


def test_a_long_sum_of_equal_terms_stays_accurate(place):
    x = np.full((512, 1024), 0.1, np.float32)
    actual = run(place, x, x, (3, 5), (0, 1), boundary="wrap")
    np.testing.assert_allclose(actual, x.size * float(x[0, 0]) ** 2, rtol=2e-6)


@pytest.mark.parametrize(("pool", "relu"), [((2, 2), True), ((1, 3), False)])
def test_ties_for_a_maximum_share_its_gradient(gpu, rng, pool, relu):
    g = rng.standard_normal((3, 17, 23), np.float32).astype(np.float16)
    windows = rng.integers(-2, 3, (3, 17, pool[0], 23, pool[1])).astype(np.float32)
    windows[1, 2, 0, 3, 1] = np.nan
    top = windows.max((2, 4), keepdims=True)
    live = (windows == top) & (top > 0 if relu else True)
    ties = np.maximum(live.sum((2, 4), np.float32, keepdims=True), 1)
    z, on_gpu = (
        gpu.put(windows.reshape(3, -1, 23 * pool[1]).transpose(2, 0, 1)),
        gpu.put(g.transpose(2, 0, 1)),
    )
    actual = gpu.get(unpool(z, on_gpu, relu)).transpose(1, 2, 0)
    np.testing.assert_array_equal(actual.reshape(windows.shape), live * g[:, :, None, :, None] / ties)


@pytest.mark.parametrize("architecture", [75, 90])
def test_the_kernels_compile_without_spills(gpu, monkeypatch, architecture):
    card, kernels = devices.named("cuda"), []
    compile = card.compile
    monkeypatch.setattr(card, "compile", lambda *new: (kernels.extend(new), compile(*new))[1])
    # Sizes of their own, so that no earlier call has been prepared for them.
    for x_shape, taps in (((architecture, 256), (7, 7)), ((architecture, 3, 3, 3), (2, 3, 2, 3))):
        x = np.ones(x_shape, np.float32)
        run(gpu, x, x, taps, None)
    unpool(*(gpu.put(np.ones((architecture * n, n), np.float32)) for n in (2, 1)), relu=True)
    assert {kernel.name for kernel in kernels} == {
        "weight_gradient_tiled",
        "weight_gradient_general",
        "weight_gradient_total",
        "unpool",
    }
    for text in {kernel.text for kernel in kernels}:
        assert set(re.findall(r"(\d+) bytes spill stores", nvrtc.compile_for(architecture, text)[1])) == {"0"}
