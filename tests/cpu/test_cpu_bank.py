"""A bank of kernels as a matrix product."""

import numpy as np
import oracle
import places
import pytest
from cpu.fences import fenced, fenced_copy

import faltung
from faltung._core.planner import BidName
from faltung._cpu import bank

BANK = BidName("bank")

# Rows of 50 and more cross a task, 70 taps a run, and 17 or 33 kernels a panel.
CASES = {
    "a long stride": ((2, 1, 1700), (17, 70), {"axes": 2, "stride": 32, "mode": "valid"}),
    "a boundary": ((301,), (33, 9), {"axes": 0, "stride": 5, "dilation": 2, "boundary": "reflect"}),
    "fewer windows than a block": ((1, 40), (4, 30), {"axes": 1, "stride": 9, "cval": 2}),
    "planes": ((1, 23, 31), (5, 4, 6), {"axes": (1, 2), "stride": (2, 3), "op": "convolve"}),
    "kernels last": ((90, 1), (7, 18), {"axes": 0, "mode": "full"}),
    "two banks for each channel": ((3, 1, 1, 60), (3, 2, 3, 8), {"axes": 3, "stride": 4}),
}


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("case", CASES)
def test_shapes_of_problem(rng, case, dtype):
    shape, kernels, keywords = CASES[case]
    x, weights = (rng.standard_normal(each).astype(dtype) for each in (shape, kernels))
    places.cpu().check(x, weights, method=BANK, **keywords)


@pytest.mark.parametrize("signals", [1, 3])
def test_the_steps_after_the_sums_follow_in_slabs(rng, monkeypatch, forget, signals):
    monkeypatch.setattr(bank, "_SLAB_BYTES", 2000)
    x, weights = rng.standard_normal((signals, 1, 400), np.float32), rng.standard_normal((19, 12))
    after = {"bias": rng.standard_normal((1, 19, 1)), "activation": "abs", "pool": 3, "dtype": "float16"}
    places.cpu().check(x, weights, axes=2, stride=6, method=BANK, **after)


def test_each_width_of_vector(each_width, rng):
    x, weights = rng.integers(0, 255, 500, np.uint8)[::-1], rng.standard_normal((35, 20), np.float32)
    places.cpu().check(x, weights, axes=0, stride=7, dtype="float32", method=BANK)


@pytest.mark.parametrize("at_the_end", [False, True])
def test_nothing_beyond_x_or_out_is_touched(rng, at_the_end):
    x, weights = fenced_copy(rng.standard_normal(99, np.float32), at_the_end), rng.standard_normal((5, 9))
    out = fenced(5 * 10 * 4, at_the_end).view(np.float32).reshape(5, 10)
    keywords = {"axes": 0, "stride": 10, "mode": "valid"}
    oracle.assert_matches(
        faltung.correlate(x, weights, out=out, method=BANK, **keywords), x, weights, **keywords
    )


def test_a_zero_weight_ignores_its_sample_and_a_finite_sum_does_not_overflow(rng):
    x, weights = rng.standard_normal(400, np.float32), rng.standard_normal((6, 80), np.float32)
    x[[3, 207]], x[300:303] = (np.nan, np.inf), (3e38, 3e38, -3e38)
    weights[::2, 3::4], weights[:, ::20], weights[:, 1::20], weights[:, 2::20] = 0, 1, 1, 1
    places.cpu().check(x, weights, axes=0, stride=20, mode="valid", method=BANK)


def test_a_long_sum_of_equal_terms_stays_accurate():
    x, weights = np.full(200_000, 0.1, np.float32), np.full((4, 200_000), 0.1, np.float32)
    sums = faltung.correlate(x, weights, axes=0, mode="valid", method=BANK)
    np.testing.assert_allclose(sums, x.size * float(x[0]) ** 2, rtol=2e-6)
