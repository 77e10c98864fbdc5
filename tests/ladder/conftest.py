import subprocess
import sys
from pathlib import Path

import pytest

import faltung
from faltung._cli import main


@pytest.fixture
def command(capsys, monkeypatch, tmp_path):
    """Runs `faltung` in this process, checks its exit status, and returns all that it printed."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0):
        with pytest.raises(SystemExit) as exit:
            main([str(argument) for argument in arguments])
        printed = capsys.readouterr()
        assert exit.value.code == status, printed
        return printed.out + printed.err

    return run


@pytest.fixture
def without_cupy(monkeypatch):
    """Runs `faltung` in a new process, which has neither CuPy nor the twin."""
    monkeypatch.setenv("PYTHONPATH", str(Path(faltung.__file__).parents[1]))
    script = "import sys; sys.modules['cupy'] = None; from faltung._cli import main; main()"
    return lambda *arguments: subprocess.run(
        [sys.executable, "-c", script, *arguments], capture_output=True, text=True
    )
