"""What version 0.1.0 (commit 65c6b97) made public keeps working. More may be added; nothing may go or change.

`released/` holds its interface, and runs that it saved with `faltung bench --save`.
"""

import inspect
import json
import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from released import interface

import faltung

FOLDER = Path(__file__).parent / "released"
RELEASED = json.loads((FOLDER / "interface.json").read_text())


def parameters_of(name):
    return list(
        inspect.signature(eval(f"lambda {RELEASED['signatures'][name][1:-1]}: 0")).parameters.values()
    )


def printed_by(*arguments):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    return subprocess.check_output([sys.executable, *map(str, arguments)], env=environment, text=True)


@pytest.mark.parametrize("name", RELEASED["signatures"])
def test_arguments_keep_their_names_order_and_defaults(name):
    # The tests below call with what `**keywords` stood for, which may since have been spelled out.
    released = [each for each in parameters_of(name) if each.kind != each.VAR_KEYWORD]
    now = interface.signature(name)
    kept = [each for each in now.parameters.values() if each.name in {old.name for old in released}]
    assert list(map(repr, kept)) == list(map(repr, released))
    assert [each.kind for each in kept] == [each.kind for each in released]

    positional = [each.name for each in released if each.kind != each.KEYWORD_ONLY]
    assert list(now.parameters)[: len(positional)] == positional
    now.bind(*positional)  # whatever is new is optional


def test_plan_takes_the_keywords_of_correlate():
    defaults = {each.name: each.default for each in parameters_of("correlate")[2:]}
    x = np.arange(4.0)
    assert faltung.plan(x, [1.0, 1.0], **defaults)(x).tolist() == [0, 1, 3, 5]


@pytest.mark.parametrize("name", ["gaussian_laplace", "gaussian_gradient_magnitude"])
@pytest.mark.parametrize("keywords", [{"truncate": 0.5}, {"radius": 1}])
def test_gaussian_derivatives_take_the_keywords_of_gaussian_filter(name, keywords):
    impulse = np.eye(9)[4]
    assert np.flatnonzero(getattr(faltung.ndimage, name)(impulse, 2, **keywords))[0] == 3


def test_separable_keeps_its_shape_and_expands():
    weights = faltung.Separable([1, 2], [1, 0, 3])
    assert weights.shape == (2, 3)
    assert np.asarray(weights).tolist() == [[1, 0, 3], [2, 0, 6]]


def test_ladders_keep_their_stages():
    for released, now in zip(RELEASED["ladders"], interface.ladders(), strict=True):
        assert [stage for stage in now if stage in released] == released


@pytest.mark.parametrize("command", RELEASED["commands"])
def test_commands_keep_their_flags(command):
    released, now = RELEASED["commands"][command], interface.flags(command)
    # A flag that was required may since have become optional.
    for flag, was in released.items():
        # An argument that comes to take several values still takes one.
        repeated = was.replace("a value", "values") if flag.startswith("argument") else was
        assert now.get(flag) in (was, was.replace("required", "default None"), repeated), flag
    assert not [flag for flag in now.keys() - released if now[flag].endswith("required")]


@pytest.mark.parametrize("device", RELEASED["rows"])
def test_benchmark_rows_keep_their_names_problems_and_groups(device):
    now = json.loads(printed_by(interface.__file__, device))
    for choice, released in RELEASED["rows"][device].items():
        if choice != "frameworks" or find_spec("torch"):
            assert [row for row in released if row not in now[choice]] == [], choice


def loaded(capsys, *arguments):
    assert interface.app(["bench", "--load", *map(str, arguments)], standalone_mode=False) == 0
    return capsys.readouterr().out


def test_a_saved_run_shows_the_same_figures(capsys):
    saved = json.loads((FOLDER / "run.json").read_text())
    now = json.loads(loaded(capsys, FOLDER / "run.json", "--json"))
    results = saved.pop("results")
    assert saved.items() <= now.items()
    assert all(old.items() <= new.items() for old, new in zip(results, now["results"], strict=True))

    table = loaded(capsys, FOLDER / "run.json")
    assert all(result["name"] in table for result in results)


def test_a_saved_sweep_is_drawn(capsys, tmp_path):
    pytest.importorskip("matplotlib")
    loaded(capsys, FOLDER / "sweep.json", "--plot", tmp_path / "sweep.png")
    assert (tmp_path / "sweep.png").read_bytes().startswith(b"\x89PNG")
