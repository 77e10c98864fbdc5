"""The fade exception's bound by groups, where it is far tighter than a share of each result's magnitude."""

import numpy as np
import oracle
import pytest
from native.clauses import GAP, Expected
from native.samples import noise

import faltung
from faltung._core.planner import BidName

SHAPES = [((9001,), (1201,)), ((70, 101), (23, 25)), ((14, 19, 27), (7, 7, 9))]

pytestmark = pytest.mark.usefixtures("no_direct_sums")


def check(x, weights):
    assert "method: fft" in repr(faltung.plan(x, weights, mode="full"))
    actual = faltung.signal.fftconvolve(x, np.flip(weights))
    Expected(x, weights.conj().astype(x.dtype), "full").assert_fade_exception(actual, is_full=True)


def with_louder_groups(rng, x, kind):
    """x lies between a half and one, and each group begins just past the gap."""
    gap, third = GAP[x.real.dtype.name] * 1.001, x.shape[-1] // 3
    if kind == "hot pixels":
        x[..., :third][rng.random(x[..., :third].shape) < 0.05] = -gap
    elif kind == "plateau":
        x[..., :third] = gap
    elif kind == "steps":
        x[..., :third] *= 2 * gap
        x[..., : third // 2] *= 2 * gap
    elif kind == "fade":
        x[..., :third] *= 2 * gap * np.logspace(9, 0, third)
    return x * 0.37


@pytest.mark.parametrize("kind", ["hot pixels", "plateau", "steps", "fade"])
@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64"])
@pytest.mark.parametrize(("shape", "taps"), SHAPES, ids=str)
def test_a_quiet_group_beside_louder_ones(rng, shape, taps, dtype, kind):
    """Nothing cancels, so every sum is far above the noise."""
    x = with_louder_groups(rng, rng.uniform(0.5, 1, shape).astype(dtype), kind)
    check(x, rng.uniform(0.5, 1, taps).astype(dtype))


def test_complex_samples_are_grouped_by_their_moduli(rng):
    """The real parts alone have no gap."""
    x = np.ones(9001, np.complex64)
    x[:3000], x[3000:3010] = 2**14, 2**7 + 2**14 * 1j
    check(x, rng.uniform(0.5, 1, 1201).astype(np.float32))


def test_groups_far_down_a_long_fade(rng):
    x = noise(rng, 9001, "float64") * np.logspace(0, -200, 9001)
    x[6000:] = 1e-150
    check(x, rng.uniform(0.5, 1, 1201))


def test_factors_keep_the_bound_too(rng):
    x = with_louder_groups(rng, rng.uniform(0.5, 1, (6, 6000)).astype(np.float32), "plateau")
    weights = np.outer([1, 2, 1], np.ones(1201)).astype(np.float32)
    Expected(x, weights, "full").assert_fade_exception(faltung.signal.fftconvolve(x, weights), is_full=True)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_an_outlier_that_a_later_factor_hides_behind_a_nan(rng, dtype):
    x = rng.uniform(0.5, 1, (3000, 2)).astype(dtype)
    x[1400:1600] = 1e3, np.nan
    weights = faltung.Separable(np.ones(40, dtype), np.ones(2, dtype))
    planned = faltung.plan(x, weights, mode="valid", method=BidName("axis_by_axis"))
    assert "axis by axis: overlap-save" in repr(planned)
    oracle.assert_matches(planned(x), x, np.ones((40, 2), dtype), mode="valid")
