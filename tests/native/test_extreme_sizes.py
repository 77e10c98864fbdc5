"""Arrays beyond 32-bit indices, and beyond the limits of a launch's grid."""

import numpy as np
import oracle
import pytest
from native.samples import TAPS, noise

import faltung
from faltung._core.axis import Axis
from faltung._core.problem import Problem
from faltung._execute import devices
from faltung._gpu import direct


@pytest.mark.parametrize("method", ["direct", "fft"])
@pytest.mark.parametrize(
    ("shape", "axes", "taps"),
    [((1_100_000, 2), (0,), TAPS[1]), ((1_100_000, 2), (0, 1), TAPS[2]), ((70_000, 4, 5), (1, 2), TAPS[2])],
    ids=str,
)
def test_more_rows_or_images_than_a_grid_has(place, rng, shape, axes, taps, method):
    if place.name == "twin":
        pytest.skip("too slow without a real GPU")
    x, weights = noise(rng, shape), noise(rng, taps)
    result = place.run(x, weights, axes=axes, method=method)
    # Rows from all along the array, each far enough from the ends of its piece.
    for start in np.linspace(0, len(x) - 50, 20).astype(int):
        piece = np.s_[start : start + 50]
        inner = np.s_[3 * (start > 0) : 50 - 3 * (start + 50 < len(x))]
        expected = oracle.reference(x[piece], weights, axes=axes)
        np.testing.assert_allclose(result[piece][inner], expected[inner], atol=2e-5)


def test_rows_more_than_2_to_the_32_bytes_apart(rng):
    # Untouched pages of the array cost no memory.
    x = np.zeros((3, 2**31 + 5), np.uint8)[:, :200]
    x[...] = noise(rng, x.shape, "uint8")
    weights = noise(rng, TAPS[2])
    for method in ("direct", "fft"):
        oracle.assert_matches(faltung.correlate(x, weights, method=method), x, weights)


@pytest.mark.real_gpu
@pytest.mark.parametrize(
    ("method", "shape"),
    [
        ("direct", (32769, 65536)),
        ("separable", (32769, 65536)),
        ("fft", (32769, 65536)),
        ("direct", (2**31 + 77,)),
        ("fft", (2**31 + 77,)),
        ("direct", (1025, 1024, 2048)),
    ],
    ids=str,
)
def test_more_than_2_to_the_31_elements(method, shape):
    cupy = pytest.importorskip("cupy")
    if cupy.cuda.Device().mem_info[0] < 3 * np.prod(shape):
        pytest.skip("needs more free memory on the GPU")
    weights = np.asarray(faltung.Separable(*[[1, 2, 3]] * len(shape)))
    x = cupy.zeros(shape, np.uint8)
    x[(-2,) * len(shape)] = 1
    result = faltung.convolve(x, weights, dtype=np.uint8, method=method)
    corner = (slice(-3, None),) * len(shape)
    np.testing.assert_array_equal(result[corner].get(), weights)
    result[corner] = 0
    # A reduction this long takes CuPy seconds.
    strays = cupy.zeros(1, np.int32)
    cupy.ElementwiseKernel("uint8 value", "raw int32 found", "if (value) found[0] = 1;")(result, strays)
    assert strays.item() == 0
    del x, result
    cupy.get_default_memory_pool().free_all_blocks()


def test_taps_more_than_2_to_the_32_samples_apart(place, rng):
    x, weights = noise(rng, 4096), noise(rng, 3)
    result = place.run(x, weights, dilation=2**33 + 1, boundary="wrap")
    oracle.assert_matches(result, x, weights, boundary="wrap")


@pytest.mark.parametrize(("dilation", "bids"), [(2**20, 1), (2**33, 0)])
def test_tiled_kernels_decline_a_dilation_beyond_an_int(gpu, dilation, bids):
    line = Axis(2**20, 2**20, taps=3, dilation=dilation, x_step=1, out_step=1, tap_step=1)
    assert len(direct.bids(Problem((line,), *["float32"] * 4), devices.named("cuda"))) == bids
