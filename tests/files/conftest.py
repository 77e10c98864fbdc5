import shlex
from functools import cache

import pytest
import typer.main

from faltung._cli import main
from faltung._files import sound_blocks

# Typer builds its parser anew on each call, which takes as long as filtering a small file.
_built_once = cache(typer.main.get_command)


class Command:
    """`faltung apply`, run in this process and in a folder of its own."""

    def __init__(self, folder, capfd):
        self._folder, self._capfd = folder, capfd

    def _run(self, arguments):
        with pytest.raises(SystemExit) as exit:
            main(["apply", *shlex.split(arguments)])
        return exit.value.code, self._capfd.readouterr().err

    def __call__(self, arguments, warns=""):
        """Succeeds, and says nothing but the warning."""
        code, said = self._run(arguments)
        assert code == 0, said
        assert warns in said and bool(said) == bool(warns), said

    def refuses(self, arguments, *causes):
        """Fails with one line that holds each of `causes`, and leaves every file as it was."""
        before = self._files()
        code, said = self._run(arguments)
        assert (code, said.count("\n")) == (1, 1), said
        assert all(cause in said for cause in causes), said
        assert self._files() == before

    def _files(self):
        return {path: path.is_file() and path.read_bytes() for path in self._folder.rglob("*")}


@pytest.fixture
def apply(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(typer.main, "get_command", _built_once)
    return Command(tmp_path, capfd)


@pytest.fixture
def short_blocks(monkeypatch):
    monkeypatch.setattr(sound_blocks, "_BLOCK_SAMPLES", 3000)


@pytest.fixture
def sample_rate():
    return 8000


@pytest.fixture
def stereo(apply, rng, sample_rate):
    soundfile = pytest.importorskip("soundfile")
    soundfile.write("in.wav", rng.uniform(-0.5, 0.5, (9001, 2)), sample_rate, "PCM_16")
    return soundfile.read("in.wav")[0]


@pytest.fixture
def image(rng):
    return rng.standard_normal((40, 50))


@pytest.fixture
def weights(rng):
    return rng.standard_normal((3, 4))
