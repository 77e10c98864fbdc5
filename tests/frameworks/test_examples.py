import re
import runpy
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def printed_by(tmp_path, monkeypatch, capsys):
    pytest.importorskip("skimage")
    monkeypatch.chdir(tmp_path)

    def run(name, *arguments):
        monkeypatch.setattr("sys.argv", [name, *arguments])
        runpy.run_path(str(EXAMPLES / name))
        return capsys.readouterr().out

    return run


def test_deconvolution_sharpens_the_photograph(printed_by, device):
    text = printed_by("deconvolve.py", *["--gpu"] * (device == "cuda"))
    blurred, restored = map(float, re.findall(r"([\d.]+) dB", text))
    assert restored > blurred + 3
    assert Path("deconvolved.png").exists()


def test_the_filter_is_learned(printed_by):
    pytest.importorskip("torch")
    assert float(printed_by("learn_a_filter.py").split()[-1]) < 0.005
