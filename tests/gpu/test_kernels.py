"""Every tuned kernel against the oracle: on the card if there is one, else on the twin."""

import numpy as np
import oracle
import pytest
from gpu.cases import CASES
from gpu.stage_cases import STAGE_CASES
from gpu.watch import watching

FLOATING = [name for name, case in CASES.items() if case.dtype.startswith("float")]


@pytest.mark.parametrize("name", CASES)
def test_matches_the_oracle(gpu, rng, name):
    CASES[name].check_clean(gpu, rng)


@pytest.mark.parametrize("name", FLOATING)
def test_nan_and_silence_stay_in_their_windows(gpu, rng, name):
    CASES[name].check(gpu, *CASES[name].spoiled_arrays(rng))


@pytest.mark.parametrize(
    "name", ["plane", "plane-in-tap-blocks", "line-in-panels", "unstaged", "volume", "factors", "fft-plane"]
)
def test_a_finite_sum_does_not_overflow_on_the_way(gpu, rng, name):
    case = CASES[name]
    x, weights = case.arrays(rng)
    x[...] = 0
    x[tuple(slice(n // 3, n // 3 + 40) for n in x.shape)] = 3e38
    for array in weights._factors if case.separable else [weights]:
        array[...] = 0
        array.flat[:3] = [1, 1, -1.5]
    case.check(gpu, x, weights)


@pytest.mark.parametrize("name", ["volume", "volume-ragged", "volume-planes-apart"])
@pytest.mark.parametrize(("sample", "weight"), [(3e38, 1), (3e12, 1e26)])
@pytest.mark.parametrize("holes_from", [0, 5, 7])  # the plane: before the overflow, in it, and after
def test_overflow_is_told_from_holes_and_infinities(gpu, rng, name, sample, weight, holes_from):
    case = CASES[name]
    x, weights = case.arrays(rng)
    x[...], weights[...] = 0, 0
    x[4:7] = sample
    x[holes_from:][rng.random(x[holes_from:].shape) < 0.03] = np.nan
    x[7][rng.random(x[7].shape) < 0.1] = -np.inf
    weights[:3, 1, 1], weights[-1, 0, 2] = np.multiply([1, 1, -1.5], weight), 0.25 * weight
    case.check(gpu, x, weights)


@pytest.mark.parametrize("name", ["plane", "plane-in-tap-blocks", "line-in-panels"])
@pytest.mark.parametrize("fill", [1, 1e30])
@pytest.mark.parametrize("halfway", [1e37, 4e38])  # what the first half of the terms adds up to
def test_holes_in_a_fill_value_are_told_from_overflow(gpu, rng, name, fill, halfway):
    case = CASES[name]
    x, weights = case.arrays(rng)
    x[...], weights[...], half = fill, 0, weights.size // 2
    x.flat[rng.integers(x.size, size=2)] = np.nan
    weights.flat[:half], weights.flat[-half:] = halfway / half / fill, -0.5 * halfway / half / fill
    case.check(gpu, x, weights)


@pytest.mark.parametrize("name", ["factors", "factors-ragged", "factors-volume", "strips"])
@pytest.mark.parametrize(("sample", "gain"), [(1, 1), (3e38, 1), (3e20, 1e9)])
def test_holes_under_factors_with_zeros(gpu, rng, name, sample, gain):
    case = CASES[name]
    x, weights = case.arrays(rng)
    x[tuple(slice(n // 2, n // 2 + 9) for n in x.shape)] = sample
    x[rng.random(x.shape) < 0.002] = np.nan
    x.flat[rng.integers(x.size, size=3)] = -np.inf
    for factor, each in zip(weights._factors, (gain, gain, 1), strict=False):
        factor[...] = 0
        factor[[0, 1, -1]] = np.multiply([0.75, 0.5, -1], each)
    case.check(gpu, x, weights)


@pytest.mark.parametrize(
    "name", ["fft-line", "fft-plane-large", "fft-volume", "fft-planes", "fft-line-in-passes"]
)
def test_an_outlier_of_any_size_moves_other_results_by_under_one_percent(gpu, rng, name):
    case = CASES[name]
    x, weights = case.arrays(rng)
    x, weights = np.ones_like(x), np.abs(weights)
    spot = tuple(n // 2 for n in x.shape)
    keywords = {key: value for key, value in case.keywords.items() if key != "device_weights"}
    clean = oracle.reference(x, weights, **keywords)
    x[spot] = np.nan
    beyond = ~np.isnan(oracle.reference(x, weights, **keywords))
    # The worst size is the one that leaves the other results just above the guard's threshold.
    with watching():
        for x[spot] in np.geomspace(1e5, 1e9, 14):
            result = gpu.run(x, weights, **case.forced)
            np.testing.assert_allclose(result[beyond], clean[beyond].astype(float), rtol=1e-2)


@pytest.mark.parametrize("name", STAGE_CASES)
def test_stages(gpu, name):
    kernels = STAGE_CASES[name].check(gpu)
    assert any(kernel.name == name.partition("-")[0] or kernel.config.get("has_merge") for kernel in kernels)
