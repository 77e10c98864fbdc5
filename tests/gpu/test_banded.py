"""The tensor cores keep the promises, though their operands are narrow and their sums are truncated."""

from unittest import mock

import ml_dtypes
import numpy as np
import oracle
import places
import pytest
from gpu.cases import CASES
from gpu.watch import watching

import faltung
from faltung import ndimage
from faltung._core.planner import BidName
from faltung._core.problem import Problem
from faltung._gpu import banded

HALVES = ["float16", "bfloat16"]
SHAPE = 20, 40
DENSE = BidName("banded.dense")


def check(gpu, x, weights, device_weights=False, **keywords):
    """Each result is the rounding of a sum that is within 2e-6 of its own magnitude."""
    result = gpu.run(x, weights, method=DENSE, device_weights=device_weights, **keywords)
    with np.errstate(all="ignore"):
        exact = oracle.reference(x, weights, in_float64=True, **keywords).astype(float)
        slack = 2e-6 * oracle.magnitude(x, weights, in_float64=True, **keywords).astype(float)
        low, high = ((exact + each).astype(result.dtype).astype(float) for each in (-slack, slack))
    result = result.astype(float)
    np.testing.assert_array_equal(np.isnan(result), np.isnan(exact))
    assert not ((result < low) | (result > high)).any()


def check_loud_factors(gpu):
    """Where the large taps meet zeros, the faint ones decide the result."""
    x = np.zeros((70, 128), np.uint8)
    x[::5, ::7] = 200
    factor = np.array([0.3, 1e12, 0.4], np.float32)
    keywords = {"dtype": "uint8", "method": BidName("banded.factors.4x2x4x1")}
    expected = oracle.reference(x, np.outer(factor, factor)).clip(0, 255).round()
    np.testing.assert_array_equal(gpu.run(x, faltung.Separable(factor, factor), **keywords), expected)


@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize("device_weights", [False, True])
def test_weights_of_any_range_keep_their_digits(gpu, rng, dtype, device_weights):
    x = np.zeros(SHAPE, dtype)
    x[3::7, 3::7] = rng.uniform(1, 2, (3, 6))  # each result sees one weight
    weights = rng.standard_normal((7, 7)) * 10.0 ** rng.integers(-36, 36, (7, 7))
    check(gpu, x, weights.astype(np.float32), device_weights, dtype="bfloat16")


@pytest.mark.parametrize("dtype", HALVES)
def test_subnormal_weights_are_not_dropped(gpu, dtype):
    x, weights = np.zeros(SHAPE, dtype), np.zeros((7, 7), np.float32)
    x[10, 20], weights[0, 0], weights[3, 3] = 2.0**15, 2.0**-140, 1
    check(gpu, x, weights, dtype="bfloat16")


@pytest.mark.parametrize("dtype", ["uint8", *HALVES])
@pytest.mark.parametrize("taps", [7, 31])
def test_truncation_does_not_bias_a_mean(gpu, rng, dtype, taps):
    weights = rng.random((taps, taps))
    x, weights = np.full((16, 16), 255, dtype), weights / weights.sum()
    # The bias takes the level off before the result is rounded, and so lays the sum's error bare.
    error = gpu.run(x, weights, method=DENSE, boundary="wrap", bias=-255.0, dtype="bfloat16").astype(float)
    assert np.abs(error).max() <= 1e-6 * 255


@pytest.mark.parametrize("sigma", [1.3, 2, 8])
def test_a_flat_image_keeps_its_level_where_results_are_truncated(gpu, sigma):
    x = np.broadcast_to(np.arange(1, 256, 23, np.uint8)[:, None, None], (12, 16, 16)).copy()

    def by_factors(problem, card):
        return banded.bids(problem, card) if problem.separable else []

    with (
        mock.patch.dict(faltung._gpu.METHODS, {Problem: [by_factors]}),
        mock.patch("faltung._core.planner._COMPOSITES", ()),
        watching() as kernels,
    ):
        result = gpu.get(ndimage.gaussian_filter(gpu.put(x), sigma, axes=(1, 2)))
    assert [kernel.name for kernel in kernels] == ["banded_separable"]
    np.testing.assert_array_equal(result, x)


@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize("share", [0.002, 0.05])
@pytest.mark.parametrize("holes", [[np.nan], [np.inf], [np.nan, np.inf, -np.inf]])
def test_holes_stay_in_their_windows(gpu, rng, dtype, share, holes):
    x, weights = rng.standard_normal(SHAPE).astype(dtype), rng.standard_normal((7, 7), np.float32)
    count = int(x.size * share) + 1
    x.flat[rng.integers(0, x.size, count)] = rng.choice(holes, count)
    weights[rng.random((7, 7)) < 0.5] = 0
    weights[0, 0] = -1e-20  # in a round of its own
    check(gpu, x, weights, dtype="bfloat16")


@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize("weight", [np.nan, -np.inf])
def test_weights_on_the_device_need_not_be_finite(gpu, rng, dtype, weight):
    x, weights = rng.integers(-1, 2, SHAPE).astype(dtype), rng.standard_normal((7, 7), np.float32)
    weights[2, 3] = weight
    result = gpu.run(x, weights, method=DENSE, device_weights=True, dtype="bfloat16").astype(float)
    np.testing.assert_array_equal(result, oracle.reference(x, weights))


def test_a_finite_sum_does_not_overflow_on_the_way(gpu):
    x, weights = np.full(SHAPE, 3e38, ml_dtypes.bfloat16), np.zeros((7, 7), np.float32)
    weights[0, :2], weights[3, 3] = 1.0001, -1.5
    check(gpu, x, weights)


def test_an_outlier_under_the_zeros_of_a_band_leaves_no_trace(gpu, rng):
    x = (1e-30 * rng.standard_normal(SHAPE)).astype(ml_dtypes.bfloat16)
    x[10, 20] = 1e38
    check(gpu, x, rng.standard_normal((7, 7), np.float32))


def test_integers_are_exact_up_to_the_last_that_float32_holds(gpu, rng):
    x, weights = rng.integers(254, 256, SHAPE).astype(np.uint8), np.array([[1, 65533], [3, 255]])
    gpu.check(x, weights, method=DENSE, dtype="int32")


@pytest.mark.parametrize(("bits", "parts"), [(8, 1), (9, 2), (17, 3)])
def test_short_weights_take_fewer_parts(gpu, rng, bits, parts):
    weights = (rng.integers(2 ** (bits - 1), 2**bits, (7, 7)) | 1).astype(np.float32)
    with watching() as kernels:
        check(gpu, rng.standard_normal(SHAPE).astype("bfloat16"), weights)
    assert [kernel.config["parts"] for kernel in kernels] == [parts]


@pytest.mark.parametrize(
    ("dtype", "result"), [("uint8", "uint8"), ("uint8", "int32"), ("float16", "float16")]
)
@pytest.mark.parametrize("width", [3, 63])
def test_rows_of_every_alignment_are_read_and_written_whole(gpu, rng, dtype, result, width):
    x, weights = rng.integers(0, 8, (17, width)).astype(dtype), rng.integers(1, 4, (3, 3))
    answer = gpu.run(x, weights, method=DENSE, dtype=result)
    np.testing.assert_array_equal(answer, oracle.reference(x, weights))


def test_faint_factors_beside_loud_ones(gpu):
    check_loud_factors(gpu)


@pytest.mark.parametrize("name", ["banded-own-kernels", "banded-channels-last"])
def test_one_channel_of_holes_or_faint_weights_leaves_the_others_alone(gpu, rng, name):
    case = CASES[name]
    x, weights = case.spoiled_arrays(rng)
    weights.flat[0] = 1e-9
    case.check(gpu, x, weights)


@pytest.mark.parametrize(
    ("dtype", "keywords"),
    [
        ("float32", {}),
        ("float16", {"dtype": "float32"}),
        ("float16", {"cval": 0.1}),
        ("float16", {"stride": 2}),
        ("float16", {"nan": "omit"}),
    ],
)
def test_what_they_cannot_keep_is_declined(gpu, rng, dtype, keywords):
    with pytest.raises(ValueError, match="cannot do this job"):
        gpu.run(np.ones(SHAPE, dtype), rng.random((7, 7)), method=BidName("banded"), **keywords)


@pytest.mark.skipif(places.HAS_GPU, reason="needs the twin to stand in for other cards")
@pytest.mark.parametrize(("model", "dtype"), [("T4", "bfloat16"), ("GeForce GTX 1660", "float16")])
def test_cards_without_the_instruction_decline(gpu, rng, model, dtype):
    from twin.driver import T4, Driver

    with watching(Driver(T4._replace(model=model))), pytest.raises(ValueError, match="cannot do this job"):
        gpu.run(np.ones(SHAPE, dtype), rng.random((7, 7)), method=BidName("banded"))
