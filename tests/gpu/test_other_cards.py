"""Planning for cards with less shared memory than an H100, down to the 64 KB of a T4."""

import copy

import numpy as np
import pytest
from gpu.cases import WIDE_FFTS
from gpu.watch import watching
from twin.driver import CARDS, H100, T4

import faltung._gpu
from faltung._core.axis import Axis, packed_steps
from faltung._core.dtypes import real_of
from faltung._core.problem import Problem
from faltung._gpu import direct, fft
from faltung._gpu.card import Card
from faltung._gpu.fft.transform import block_sizes


def card_with(limits):
    """The GPU at hand, or the twin, held to another card's limits."""
    driver = copy.copy(faltung._gpu.open_driver(0))
    driver.limits = limits._replace(architecture=driver.limits.architecture)
    return Card(driver, {})


def problem_of(shape, taps, dtype):
    axes = [
        Axis(n, n, taps=k, left=k // 2, x_step=step, out_step=step, tap_step=tap_step)
        for n, k, step, tap_step in zip(shape, taps, packed_steps(shape), packed_steps(taps), strict=True)
    ]
    return Problem(tuple(axes), dtype, real_of(dtype), dtype, dtype)


@pytest.mark.parametrize("limits", CARDS, ids=lambda limits: f"sm_{limits.architecture}")
@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64", "complex128"])
@pytest.mark.parametrize(
    ("shape", "taps"), [((2**24,), (40_001,)), ((4096, 4096), (511, 511)), ((256, 256, 256), (41, 41, 41))]
)
def test_an_fft_underbids_direct_sums_of_a_large_kernel(gpu, limits, dtype, shape, taps):
    card, problem = card_with(limits), problem_of(shape, taps, dtype)
    by_fft, by_sums = (min(bid.seconds for bid in method.bids(problem, card)) for method in (fft, direct))
    assert by_fft < by_sums / 10


@pytest.mark.parametrize("name", WIDE_FFTS)
def test_float64_transforms_run_in_64_kb(gpu, rng, name):
    WIDE_FFTS[name].check_clean(gpu, rng, card_with(T4).driver)


def test_nan_and_silence_stay_in_their_windows_in_64_kb(gpu, rng):
    case = WIDE_FFTS["plane"]
    with watching(card_with(T4).driver) as kernels:
        result = gpu.check(*case.spoiled_arrays(rng), **case.forced)
    assert np.isnan(result).any()
    assert max(kernel.shared_bytes for kernel in kernels) <= T4.shared_per_block


def test_larger_cards_leave_the_smallest_block_alone(gpu):
    assert block_sizes("float64", card_with(T4)) == [11]
    assert block_sizes("float64", card_with(H100)) == [12, 13]
