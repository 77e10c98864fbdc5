"""The rows of scikit-image under the patch, cut down to take no time."""

from dataclasses import replace

import pytest
import scipy.ndimage

from faltung._bench import peers, run, table
from faltung._bench.harness import Harness
from faltung._bench.rows import patched
from faltung._patch.replacements import Replacement

pytest.importorskip("skimage")


@pytest.fixture
def harness():
    harness = Harness()
    harness.seconds = 0
    return harness


@pytest.fixture
def rows(harness):
    return [replace(row, shape=(64, 80)) for row in patched.rows(harness)]


def is_patched():
    return isinstance(scipy.ndimage.sobel, Replacement)


def test_the_rows_are_right_and_race_the_unpatched_call(harness, rows):
    results = list(run.results(harness, rows, peers.chosen(harness, "scipy")))
    assert list(table.faults(results)) == []
    assert all(result.best_peer("SciPy") and result.met is not None for result in results)


def test_only_faltungs_calls_are_patched(harness, rows):
    seen = []
    row = replace(rows[0], call=lambda ski, x: seen.append(is_patched()) or x)
    list(run.results(harness, [row], peers.chosen(harness, "scipy")))
    # The result to check against, then each contender's first call and its timed one.
    assert seen == [False, True, False, True, False]
    assert not is_patched()


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda ski, x: x + 1e-6 * is_patched(), "off by"),
        (lambda ski, x: x > 0.5 + 0.1 * is_patched(), "pixels differ"),
        (lambda ski, x: x[is_patched() :], "(63, 80)"),
    ],
)
def test_a_wrong_result_is_found(harness, rows, call, cause):
    (result,) = run.results(harness, [replace(rows[0], call=call)], [])
    assert result.value.startswith("wrong") and cause in result.value
