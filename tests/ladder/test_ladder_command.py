"""`faltung ladder`, on inputs so small that it takes no time. No test here judges a speed."""

import json
import re

import pytest

from faltung import ladder
from faltung._bench import events
from faltung._bench.harness import Harness
from faltung.ladder import _stages

IMAGE = ("2d", "--size", "9x35")


@pytest.fixture
def climb(gpu, command, monkeypatch):
    monkeypatch.setattr(Harness, "seconds", 0)
    monkeypatch.setattr(events, "_MOST_RUNS", 1)
    for name in ("MATRIX_WIDTH", "MATRIX_HEIGHT", "MASK_SIZE", "SEED", "WARMUP"):
        monkeypatch.delenv(name, raising=False)
    return lambda *arguments, status=0: command("ladder", *arguments, status=status)


def plant(monkeypatch, old, new):
    """Edits the kernels' source."""
    source = _stages.Textbook.source
    monkeypatch.setattr(_stages.Textbook, "source", lambda stage, job: source(stage, job).replace(old, new))


@pytest.mark.parametrize(
    ("arguments", "stages", "moved", "products"),
    [
        ("1d --size 301 --kernel-size 6 --threads 33", ladder.stages(1), 301 + 296, 296 * 6),
        ("pool --size 301 --kernel-size 6 --pool-size 7", ladder.stages(1, pool=True), 301 + 43, 301 * 6),
        ("2d --size 9x35", ladder.stages(2), 2 * 315, 315 * 9),
        ("3d --size 5x6x7 --kernel-size 2x3x3 --normalize", ladder.stages(3), 2 * 210, 210 * 18),
    ],
)
def test_json(climb, arguments, stages, moved, products):
    (result,) = json.loads(climb(*arguments.split(), "--json"))["ladders"]
    assert tuple(stage["name"] for stage in result["stages"]) == stages
    for stage in [*result["stages"], result["cpu"]]:
        assert stage["beyond_tolerance"] == 0
        assert 0 < stage["largest_difference"] < result["tolerance"] < 2e-5
        seconds = stage["seconds"]
        assert stage["gb_per_second"] * seconds == pytest.approx(4e-9 * moved)
        assert stage["gflop_per_second"] * seconds == pytest.approx(2e-9 * products)
        assert stage["speedup_over_first"] * seconds == pytest.approx(result["stages"][0]["seconds"])
        assert stage["speedup_over_cpu"] * seconds == pytest.approx(result["cpu"]["seconds"])


def test_the_table_the_arrays_and_the_chart(climb, tmp_path):
    printed = climb(*IMAGE, "--show", "--plot", "chart.png")
    assert "2d: 9x35 * 3x3, zero-padded" in printed
    for name in ("x", "weights", "float64 reference", *ladder.stages(2)):
        assert f"{name}:\n[[" in printed
    for name in (*ladder.stages(2), "cpu"):
        assert re.search(rf"^{name} +[\d.]+ [mu]?s( +[\d.]+){{4}} +0 +\d\.\de-0\d", printed, re.MULTILINE)
    assert (tmp_path / "chart.png").read_bytes().startswith(b"\x89PNG")


def test_the_environment_sets_2d_alone_and_yields_to_options(climb, monkeypatch):
    def facts(*arguments):
        (result,) = json.loads(climb(*arguments, "--json"))["ladders"]
        return result["shape"], result["taps"], result["seed"], result["warmup"]

    for name, value in {
        "MATRIX_WIDTH": 35,
        "MATRIX_HEIGHT": 9,
        "MASK_SIZE": 2,
        "SEED": 7,
        "WARMUP": 0,
    }.items():
        monkeypatch.setenv(name, str(value))
    assert facts("2d") == ([9, 35], [2, 2], 7, 0)
    assert facts("2d", "--size", 10, "--kernel-size", 3, "--seed", 0, "--warmup", 1) == (
        [10, 10],
        [3, 3],
        0,
        1,
    )
    assert facts("1d", "--size", 301, "--kernel-size", 6, "--threads", 33) == ([301], [6], 0, 3)
    monkeypatch.setenv("MASK_SIZE", "big")
    assert "MASK_SIZE is 'big'" in climb("2d", status=1)


def test_a_halo_that_is_not_loaded_fails_the_command(climb, monkeypatch):
    plant(monkeypatch, "n < tile_height * tile_width", "n < side * side")
    assert "wrong results from 2d-output-tile\n" in climb("2d", "--size", "33x35", status=1)


def test_elements_that_are_not_written_are_counted(climb, monkeypatch):
    plant(monkeypatch, "!is_inner ||", "!is_inner || column == 34 ||")
    printed = climb(*IMAGE, status=1)
    assert re.search(r"^2d-input-tile .* 9 +nan", printed, re.MULTILINE)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("1d --kernel-size 2049", "holds at most 2048"),
        ("3d --kernel-size 9", "3d-input-tile holds at most 8"),
        ("2d --size 3x4x5", "--size is '3x4x5'"),
        ("2d --kernel-size 0", "--kernel-size is '0'"),
        ("3d --size 5000", "at most 2,000,000,000"),
        ("2d --pool-size 2", "pool is 2"),
        ("2d --plot nowhere/chart.png", "a folder that exists"),
    ],
)
def test_refusals(command, arguments, message):
    assert message in command("ladder", *arguments.split(), status=1)


def test_says_what_it_needs_without_a_gpu(without_cupy):
    done = without_cupy("ladder", "1d")
    assert done.returncode == 1
    assert re.fullmatch(r"faltung: the ladder runs on a GPU: .*pip install.*\n", done.stderr)
