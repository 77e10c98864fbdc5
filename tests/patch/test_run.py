"""`faltung run` beside `python`, on the same scripts."""

import os
import subprocess
import sys
import zipfile

import pytest

from faltung._cli import main

ENVIRONMENT = os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}

DESCRIBING = """
import atexit, pickle, sys
import neighbour

def function():
    pass

print(sys.argv, sys.path, __name__, __file__, __package__, type(__loader__), __doc__, sorted(globals()))
atexit.register(lambda: print(pickle.loads(pickle.dumps(function)) is function))
"""
FAILING = """
def fail():
    raise ValueError("the script's own")

fail()
"""
POOL = """
import multiprocessing, sys
from scipy.ndimage import uniform_filter1d

def square(n):
    return n * n

if __name__ == "__main__":
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(pool.map(square, [2, 3]), uniform_filter1d([float("nan"), 0, 0, 0], 3)[-1])
    sys.exit(3)
"""


def outcome(folder, *arguments):
    done = subprocess.run(
        [sys.executable, *arguments], cwd=folder, env=ENVIRONMENT, capture_output=True, text=True
    )
    return done.returncode, done.stdout, done.stderr


def assert_as_python(folder, *arguments):
    expected = outcome(folder, *arguments)
    assert outcome(folder, "-m", "faltung", "run", *arguments) == expected
    return expected


def test_names_arguments_traceback_and_exit_handlers(tmp_path):
    (tmp_path / "tools").mkdir()
    (tmp_path / "tools" / "neighbour.py").touch()
    (tmp_path / "tools" / "script.py").write_text(DESCRIBING + FAILING)
    status, printed, errors = assert_as_python(tmp_path, "tools/script.py", "--help", "--", "-x", "a b")
    assert status == 1 and printed.endswith("True\n") and errors.endswith("the script's own\n")


def test_an_archive_with_a_main_module(tmp_path):
    with zipfile.ZipFile(tmp_path / "tool.zip", "w") as archive:
        archive.writestr("__main__.py", DESCRIBING)
        archive.writestr("neighbour.py", "")
    assert assert_as_python(tmp_path, "tool.zip")[0] == 0


def test_the_script_is_patched_starts_processes_and_sets_the_status(tmp_path):
    (tmp_path / "script.py").write_text(POOL)
    assert outcome(tmp_path, "-m", "faltung", "run", "script.py") == (3, "[4, 9] 0.0\n", "")


@pytest.mark.parametrize(("name", "cause"), [("missing.py", "there is no script"), (".", "no __main__.py")])
def test_a_missing_script_is_named(capsys, monkeypatch, tmp_path, name, cause):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SystemExit, match="1"):
        main(["run", name])
    message = capsys.readouterr().err
    assert cause in message and repr(name) in message
