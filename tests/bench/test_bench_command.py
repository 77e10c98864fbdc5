"""`faltung bench`, on inputs so small that it takes no time. No test here judges a speed."""

import json
from dataclasses import replace

import numpy as np
import pytest

from faltung._bench import command, random_problems, random_real, rows, sweep
from faltung._bench.case import Case, dense
from faltung._bench.harness import Harness
from faltung._bench.peers import Offer, numpy_correlate
from faltung._bench.result import Result, Target, at_most, copies, faster
from faltung._bench.row import Measured, Timed
from faltung._cli import main

SIGNAL = Case((1000,), dense(7))


@pytest.fixture
def bench(capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Harness, "cache_bytes", 1 << 14)

    def run(*arguments, status=0):
        with pytest.raises(SystemExit) as exit:
            main(["bench", "--device", "cpu", "--seconds", "0", *arguments])
        printed = capsys.readouterr()
        assert exit.value.code == status, printed
        return printed.out + printed.err

    return run


def only(monkeypatch, *chosen):
    monkeypatch.setattr(rows, "grouped", lambda harness: [("test", row) for row in chosen])


def test_the_table_the_json_and_the_saved_run_agree(bench, tmp_path):
    table = bench("tiny*", "--peers", "scipy,numpy", "--save", "run.json")
    assert [line.split()[0] for line in table.splitlines()[2:5]] == ["row", "tiny", "tiny-plan"]
    assert bench("--load", "run.json") == table
    run = json.loads(bench("--load", "run.json", "--json"))
    assert run == json.loads((tmp_path / "run.json").read_text())
    for result in run["results"]:
        assert set(result["peers"]) == {"SciPy ndimage", "NumPy correlate"}
        assert min(result["value"], result["baselines"]["copy"], *result["peers"].values()) > 0
        assert result["method"].startswith("direct")
        assert result["met"] in (True, False)


def test_a_wrong_result_is_not_timed_and_fails_the_run(bench, monkeypatch):
    wrong = replace(SIGNAL, entry=lambda case, x: lambda x: x)
    only(monkeypatch, Timed("bad", wrong, copies(1e9)), Timed("good", SIGNAL))
    bad, good = json.loads(bench("--json", "--peers", "none", status=1))["results"]
    assert bad["value"].startswith("wrong: off by")
    assert bad["met"] is False
    assert good["value"] > 0


def test_a_faulty_peer_is_reported_and_the_run_goes_on(bench, monkeypatch):
    offers = [Offer("lazy", lambda x: x), Offer("broken", lambda x: 1 / 0)]
    monkeypatch.setattr(numpy_correlate, "offers", lambda case, harness: offers)
    table = bench("tiny", "--peers", "numpy,scipy")
    assert " wrong " in table.splitlines()[3]
    assert "tiny, NumPy lazy: wrong: off by" in table
    assert "tiny, NumPy broken: failed: ZeroDivisionError" in table


def test_a_run_that_is_cut_off_keeps_its_results(bench, monkeypatch):
    def interrupt():
        raise KeyboardInterrupt

    only(monkeypatch, Timed("first", SIGNAL), Measured("second", "", None, interrupt))
    bench("--peers", "none", "--save", "run.json", status=130)
    assert [each["name"] for each in json.loads(bench("--load", "run.json", "--json"))["results"]] == [
        "first"
    ]


@pytest.mark.parametrize(
    ("target", "met"),
    [
        (copies(2), True),
        (copies(1.9), False),
        (faster(3), True),
        (faster(3.1), False),
        (faster(4, than="B slow"), True),
        (faster(1, than="C off"), None),
        (at_most(1.9), False),
        (Target(1, "copy", plus=1), True),
    ],
)
def test_targets(target, met):
    peers = {"A quick": 6.0, "B slow": 8.0, "C off": "wrong: off by 1"}
    assert Result(2.0, baselines={"copy": 1.0}, peers=peers, target=target).met is met


@pytest.mark.parametrize("is_gpu", [False, True])
def test_rows_have_distinct_names(is_gpu):
    harness = Harness()
    harness.is_gpu = is_gpu
    names = [row.name for _, row in rows.grouped(harness)] + list(rows.GROUPS)
    assert len(set(names)) == len(names) > 40


def test_start_up_rows_run_in_new_processes(bench):
    results = json.loads(bench("startup", "--json", "--peers", "none"))["results"]
    values = {result["name"]: result["value"] for result in results}
    assert [values.pop(f"recompiled{kind}") for kind in ("", "-large", "-fft")] == [0, 0, 0]
    assert min(values.values()) > 0


def test_a_sweep_is_judged_and_drawn_again_from_its_json(bench, monkeypatch, tmp_path):
    image = pytest.importorskip("matplotlib.image")
    monkeypatch.setattr(sweep, "_SERIES", [(None, (5000,), [3, 7]), (None, (64, 64), [3, 5])])
    table = bench("--sweep", "--peers", "scipy", "--save", "run.json")
    assert all(f"\n{series}: auto takes up to" in table for series in ("1d", "2d", "2d-separable"))
    bench("--load", "run.json", "--plot", "again.png")
    assert (image.imread(tmp_path / "sweep.png") == image.imread(tmp_path / "again.png")).all()


def test_random_problems_come_worst_first_and_can_be_run_again(bench, monkeypatch):
    large = random_problems.random_case
    monkeypatch.setattr(random_problems, "random_case", lambda rng, most: large(rng, 4000, 2000))
    results = json.loads(bench("--random", "--count", "4", "--peers", "scipy", "--json"))["results"]
    ratios = [each["value"] / min(each["peers"].values()) for each in results]
    assert ratios == sorted(ratios, reverse=True)
    worst = results[0]
    again = bench("--random", worst["name"], "--peers", "none")
    assert worst["problem"] in again
    assert worst["method"].partition(" ")[2] in again


def test_drop_ins_race_their_originals_and_come_worst_first(bench, monkeypatch):
    large = random_real._problem
    monkeypatch.setattr(random_real, "_FEWEST_SAMPLES", 2000)
    monkeypatch.setattr(random_real, "_problem", lambda *arguments: large(*arguments[:-1], 4000))
    table = bench("--random", "--real", "--count", "4", "--save", "run.json")
    results = json.loads(bench("--load", "run.json", "--json"))["results"]
    ratios = [each["value"] / min(each["peers"].values()) for each in results]
    assert ratios == sorted(ratios, reverse=True)
    assert table.count("(clean ") == 4
    assert results[0]["problem"] in bench("--random", "--real", results[0]["name"], "--peers", "none")


def test_a_random_problem_that_loses_runs_again(bench, monkeypatch):
    def row(name, *seconds):
        figures = iter(seconds)
        return Measured(name, "", faster(1), lambda: Result(next(figures), peers={"SciPy": 1.0}))

    problems = [row("near", 1.04), row("once", 2.0, 0.5), row("twice", 2.0, 1.06)]
    monkeypatch.setitem(command._RANDOM, "random-real", lambda *arguments: problems)
    table = bench("--random", "--real", "--save", "run.json")
    assert [line.split()[0] for line in table.splitlines() if "LOST TWICE" in line] == ["twice"]
    assert "2 lost by more than 5% and ran again. Lost again: twice\n" in table
    assert bench("--load", "run.json") == table


def test_random_problems_are_large_and_follow_the_seed():
    first, second = (list(random_problems.rows(Harness(), 200, seed)) for seed in (0, 1))
    assert all(np.prod(row.case.shape) > 1e6 for row in first)
    assert not {row.problem for row in first} & {row.problem for row in second}


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["4d-*"], "no row or group matches '4d-*'"),
        (["--peers", "npp"], "--peers is 'npp'"),
        (["--device", "tpu"], "device is 'tpu'"),
        (["--sweep", "--random"], "takes one of them"),
        (["--real"], "without --random"),
        (["--load", __file__], "is not a run saved by"),
        (["tiny", "--save", "missing/run.json"], "No such file"),
    ],
)
def test_bad_arguments_are_named(bench, arguments, cause):
    assert cause in bench(*arguments, status=1)
