"""`faltung verify` and `faltung info`."""

import re

import numpy as np
import pytest

import faltung
from faltung._bench.case import Case, dense
from faltung._diagnostics import verify

SMALL = Case((40, 50), dense(3, 3))


def test_verify_passes_without_a_gpu(without_cupy):
    done = without_cupy("verify")
    assert done.returncode == 0, done.stdout + done.stderr
    assert re.search(r"GPU not checked: .*pip install", done.stdout)
    assert re.search(r"^(\d\d) of \1 results are right", done.stdout, re.MULTILINE)


@pytest.mark.real_gpu
def test_verify_passes_on_the_gpu(command):
    assert "cuda:0" in command("verify", "--device", "cuda")


def test_verify_finds_the_gpu(gpu, command, monkeypatch):
    monkeypatch.setattr(verify, "CASES", [SMALL])
    monkeypatch.setattr(verify, "METHODS", ["direct"])
    printed = command("verify")
    assert re.findall(r"^(cpu|cuda:0): ", printed, re.MULTILINE) == ["cpu", "cuda:0"]


@pytest.mark.parametrize("error", [0.01, np.nan])
@pytest.mark.parametrize("where", [(0, 0), (17, 23), (39, 49)])
def test_verify_fails_on_one_wrong_element(command, monkeypatch, error, where):
    correlate = faltung.correlate

    def faulty(x, weights, **keywords):
        result = correlate(x, weights, **keywords)
        result[where] += error if keywords.get("method") == "fft" else 0
        return result

    monkeypatch.setattr(verify, "CASES", [SMALL])
    monkeypatch.setattr(verify, "_PRODUCTS_PER_SLAB", 3000)
    monkeypatch.setattr(faltung, "correlate", faulty)
    printed = command("verify", "--device", "cpu", status=1)
    assert "cpu, 40x50 * 3x3, fft: wrong" in printed
    assert "2 of 3 results are right" in printed


def test_verify_refuses_an_unknown_device(command):
    assert "device is 'tpu'" in command("verify", "--device", "tpu", status=1)


def test_info_works_without_a_gpu(without_cupy, monkeypatch, tmp_path):
    monkeypatch.setenv("FALTUNG_NUM_THREADS", "3")
    monkeypatch.setenv("FALTUNG_CACHE_DIR", str(tmp_path))
    done = without_cupy("info")
    assert done.returncode == 0, done.stderr
    for fact in (
        r"vector width +(128|256|512) bits",
        r"threads +3\n",
        "pip install",
        re.escape(str(tmp_path)),
    ):
        assert re.search(fact, done.stdout)


def test_info_describes_the_gpu(gpu, command):
    printed = command("info")
    for fact in ("multiprocessors", "threads", "blocks", "shared memory", "memory clock", "bus width"):
        assert re.search(rf"cuda:0\n(.*\n)*  {fact} +[1-9]", printed)
    assert re.search(r"peak bandwidth +\d+ GB/s\n  measured bandwidth +\d+ GB/s", printed)
