"""The rows of signals, cut down to take no time."""

from dataclasses import replace

import pytest

import faltung
from faltung._bench import peers, run, table
from faltung._bench.rows import signals


@pytest.fixture
def rows(harness):
    return [replace(row, shape=tuple(min(n, 400) for n in row.shape)) for row in signals.rows(harness)]


def test_the_rows_are_right_and_race_scipy(harness, rows):
    results = list(run.results(harness, rows, peers.chosen(harness, "scipy")))
    assert list(table.faults(results)) == []
    assert all(result.best_peer("SciPy") and result.met is not None for result in results)


def test_one_wrong_result_is_found(harness, rows):
    def spoiled(signal, xp, x):
        y = rows[0].call(signal, xp, x)
        y[-1] += 1e-3 * (signal is faltung.signal)
        return y

    (result,) = run.results(harness, [replace(rows[0], call=spoiled)], [])
    assert result.value.startswith("wrong: it is off by")
