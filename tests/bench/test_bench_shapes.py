"""The rows of real shapes, cut down to take no time."""

from dataclasses import replace

import numpy as np
import oracle
import pytest

from faltung._bench import peers, run, table
from faltung._bench.case import Case, by_function, dense
from faltung._bench.check import reference_for
from faltung._bench.harness import Harness
from faltung._bench.result import WrongResult
from faltung._bench.row import Timed
from faltung._bench.rows import shapes


def cut_down(row):
    case = row.case
    side = {1: 300, 2: 20, 3: 6}[len(case.shape)]
    weights = case.weights[(slice(side),) * len(case.shape)]
    return replace(row, case=replace(case, shape=(side,) * len(case.shape), weights=weights))


@pytest.mark.parametrize("of_gpu", [False, True])
def test_the_rows_of_each_device_are_right_and_race_scipy(harness, monkeypatch, of_gpu):
    monkeypatch.setattr(shapes, "_UNTIMED_LENGTHS", 1)
    monkeypatch.setattr(shapes, "_TIMED_LENGTHS", 2)
    harness.is_gpu = of_gpu
    listed = list(shapes.rows(harness))
    harness.is_gpu = False
    rows = [cut_down(row) for row in listed if isinstance(row, shapes._AgainstScipy)]
    rows += [replace(row, lengths=(300, 900), taps=(20, 60)) for row in listed if row.name == "new-lengths"]
    results = list(run.results(harness, rows, peers.chosen(harness, "scipy,numpy")))
    assert list(table.faults(results)) == []
    assert all(result.best_peer("SciPy") and result.met is not None for result in results)


def test_layers_and_their_gradients_agree_with_pytorch(harness):
    tensors = pytest.importorskip("faltung._bench.tensors")
    results = [tensors.long_layer(harness, (2, 3, 20)), tensors.strided_bank(harness, (2, 90), (3, 10), 4)]
    assert list(table.faults(results)) == []


def test_changing_weights_never_come_twice(harness):
    seen = []

    def entry(case, x):
        call = by_function(case, x)
        return lambda pair: seen.append(pair[1].tobytes()) or call(pair)

    harness.seconds = 0.01
    (result,) = run.results(harness, [Timed("", Case((99,), dense(5), entry=entry, changing=True))], [])
    assert result.is_correct
    timed = seen[2:]  # one call compiles, and one is checked
    assert len(set(timed) - set(seen[:2])) == len(timed) > 0


@pytest.mark.parametrize(
    "keywords", [{"mode": "same"}, {"mode": "full"}, {"mode": "valid"}, {"boundary": "wrap"}]
)
def test_the_check_by_fft_finds_one_wrong_result(harness, keywords):
    case = Case((3, 11, 14), dense(3, 8, 13), axes=(1, 2), promise="whole", **keywords)
    x = case.inputs(harness)[0]
    result = oracle.reference(x, case.weights, **case.keywords).astype(np.float32)
    check = reference_for(harness, case, x).check
    check(result)
    result[1, -1, 0] += 0.1
    with pytest.raises(WrongResult):
        check(result)


def test_many_cores_add_the_rows_that_race_opencv(harness, monkeypatch):
    def names(cores):
        monkeypatch.setattr(Harness, "cores", cores)
        return {row.name for row in shapes.rows(harness)}

    added = names(16) - names(15)
    assert {"cores-1d-15", "cores-2d-3", "cores-3d-gauss"} <= added
    assert "cores-tiny" not in added
