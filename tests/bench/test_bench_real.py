"""The rows of real data, cut down to take no time, and the check that they are held to."""

from dataclasses import replace
from functools import partial

import numpy as np
import oracle
import pytest

from faltung import ndimage
from faltung._bench import kinds, peers, random_real, run, table
from faltung._bench.case import Case
from faltung._bench.check import reference_for
from faltung._bench.result import WrongResult
from faltung._bench.rows import real


def cut_down(case):
    side, taps = {1: (3000, 65), 2: (60, 9), 3: (14, 3)}[len(case.shape)]
    middle = tuple(slice(n // 2 - taps // 2, n // 2 + taps // 2 + 1) for n in case.weights.shape)
    return replace(case, shape=(side,) * len(case.shape), weights=case.weights[middle].copy())


def test_every_row_is_right_and_races_scipy(harness):
    rows = [
        replace(
            row,
            case=cut_down(row.case),
            baselines={name: cut_down(case) for name, case in row.baselines.items()},
            for_peers=cut_down(row.for_peers),
        )
        for row in real.rows(harness)
    ]
    results = list(run.results(harness, rows, peers.chosen(harness, "scipy")))
    assert list(table.faults(results)) == []
    assert all(result.peers and result.met is not None for result in results)


@pytest.mark.parametrize("dropin", random_real._FUNCTIONS)
def test_each_drop_in_and_its_original_compute_the_case(harness, monkeypatch, rng, dropin):
    monkeypatch.setattr(random_real, "_FUNCTIONS", {dropin: random_real._FUNCTIONS[dropin]})
    monkeypatch.setattr(random_real, "_FEWEST_SAMPLES", 2000)
    row = random_real._problem(harness, dropin, rng, 4000)
    (result,) = run.results(harness, [row], peers.chosen(harness, peers.originals(harness)))
    assert list(table.faults([result])) == []
    (original,) = result.peers
    assert original.endswith(dropin.partition(".")[2])


@pytest.mark.parametrize("pairing", ["pair", "batch"])
def test_pairs_are_computed_whichever_is_the_larger(harness, monkeypatch, pairing):
    function = random_real._Function(1, ranks=(1, 2), pairings={pairing: 1})
    monkeypatch.setattr(random_real, "_FUNCTIONS", {"signal.fftconvolve": function})
    monkeypatch.setattr(random_real, "_FEWEST_SAMPLES", 500)
    monkeypatch.setattr(random_real, "_BATCHED_SAMPLES", {1: (20, 60), 2: (30, 60)})
    rows = [random_real._problem(harness, "", np.random.default_rng(seed), 0) for seed in range(60)]
    by_kind = {(row.case.mode == "valid", row.case.taps > np.prod(lengths(row.case))): row for row in rows}
    assert len(by_kind) == 4
    results = list(run.results(harness, list(by_kind.values()), peers.chosen(harness, "scipy")))
    assert list(table.faults(results)) == []


def lengths(case):
    return [case.shape[axis] for axis in case.filtered]


@pytest.mark.parametrize("is_gpu", [False, True])
def test_random_real_problems_are_large_and_follow_the_seed(harness, is_gpu):
    harness.is_gpu = is_gpu
    first, second = (list(random_real.rows(harness, 60, seed)) for seed in (0, 1))
    assert all(np.prod(row.case.shape) >= 100_000 for row in first)
    assert {name for row in first for name in row.data} == set(kinds.DATA)
    assert any(row.case.changing for row in first)
    assert any(row.case.boundary == "wrap" for row in first + second)
    assert not {row.problem for row in first} & {row.problem for row in second}


def checked(harness, promise, *data):
    """The right result for those kinds of data, and its check."""
    case = Case((4000,), kinds.disc((33,)), "float64", data=kinds.mixture(*data), promise=promise)
    x = case.inputs(harness)[0]
    return oracle.reference(x, case.weights).astype(float), reference_for(harness, case, x).check


def test_only_the_fade_exception_allows_a_tail_the_rounding_of_its_peak(harness):
    result, check = checked(harness, "fade", kinds.fading)
    check(result + 5e-15)
    with pytest.raises(WrongResult):
        check(result + 5e-14)
    result, check = checked(harness, "magnitude", kinds.fading)
    check(result)
    check(result + 5e-15, of_peer=True)
    with pytest.raises(WrongResult):
        check(result + 5e-15)


@pytest.mark.parametrize("promise", ["magnitude", "fade"])
@pytest.mark.parametrize(("kind", "error"), [(kinds.filled, 1e-6), (kinds.mask, 1e-300)])
def test_outliers_stay_in_their_windows_and_empty_windows_are_zero(harness, promise, kind, error):
    result, check = checked(harness, promise, kind)
    check(result)
    with pytest.raises(WrongResult):
        check(result + error)


def test_nothing_may_be_negative_where_no_sample_or_weight_is(harness):
    result, check = checked(
        harness, "fade", lambda x, rng: x.fill(1), lambda x, rng: kinds.fading(x, rng, 30)
    )
    with pytest.raises(WrongResult, match="negative"):
        check(result - 1e-20)


@pytest.mark.parametrize(("shape", "taps"), [((300,), (41,)), ((3000,), (1577,)), ((90, 90), (41, 41))])
def test_a_laplacians_weights_are_known_only_to_the_rounding_of_their_terms(harness, shape, taps):
    weights, sigma = random_real._weights_of("gaussian_laplace", taps), taps[0] // 8
    data = kinds.mixture(partial(kinds.sparse, share=0))
    case = Case(shape, weights, data=data, promise="magnitude", dropin="ndimage.gaussian_laplace")
    x = case.inputs(harness)[0]
    result, check = ndimage.gaussian_laplace(x, sigma, mode="constant"), reference_for(harness, case, x).check
    check(result)
    with pytest.raises(WrongResult):
        check(result * np.float32(1.001))
