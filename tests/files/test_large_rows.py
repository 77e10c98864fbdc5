import numpy as np
import pytest

from faltung._bench import command
from faltung._bench.harness import Harness
from faltung._bench.result import WrongResult
from faltung._bench.rows import large


def test_large_rows_run_only_when_asked_for():
    usual, asked = (
        {row.name for row in command.choose("rows", Harness(), names, 0, 0)} for names in ([], ["large"])
    )
    assert asked == {row.name for row in large.rows(Harness())}
    assert not usual & asked


def test_a_small_volume_is_measured_and_checked(monkeypatch):
    pytest.importorskip("zarr")
    monkeypatch.setattr(large, "_CHUNK", 16)
    assert min(large._volume("zstd", 50)["faltung"]) > 0
    with pytest.raises(WrongResult):
        large._check_volume("a copy", *[np.random.default_rng(0).random((50, 50, 50))] * 2)
