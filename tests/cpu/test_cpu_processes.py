"""Fresh processes: the cache on disk in every state, and `fork` while other threads compile and compute."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import faltung
from faltung._core import disk_cache

CALL = """
import numpy as np, faltung
x = np.ones((600, 600), np.float32)
assert (faltung.correlate(x, np.eye(5), mode="valid", workers=2) == 5).all()
"""

FFT = """
assert np.allclose(faltung.correlate(x, np.eye(5), mode="valid", method="fft"), 5)
"""

WITHOUT_COMPILING = """
from faltung._cpu import jit
jit.optimized = None
"""

FORKING = """
import itertools, os, signal, threading

def keep_busy():
    calls = zip(["uint8", "int16", "float64", "float16"], ["direct", "fft"] * 2)
    for dtype, method in itertools.cycle(calls):
        faltung.correlate(x.astype(dtype), np.eye(5), workers=3, method=method)
        if done:
            return

done = False
threads = [threading.Thread(target=keep_busy) for _ in range(2)]
for thread in threads:
    thread.start()
statuses = []
for dtype, method in zip(["uint16", "float32", "int8", *["float32"] * 3], ["direct", "fft"] * 3):
    if not (child := os.fork()):
        signal.alarm(120)
        y = faltung.correlate(x.astype(dtype), np.eye(5), mode="valid", workers=2, method=method)
        os._exit(0 if np.allclose(y, 5) and threading.active_count() == 2 else 1)
    statuses.append(os.waitpid(child, 0)[1])
done = True
assert not any(statuses), statuses
"""

LEAVING = """
import threading, time

x, weights = np.ones((2000, 2000), np.float32), np.random.default_rng(0).random((99, 99))
faltung.correlate(x[:200], weights, method="direct", workers=3)
keywords = {"method": "direct", "workers": 3}
threading.Thread(target=faltung.correlate, args=(x, weights), kwargs=keywords, daemon=True).start()
time.sleep(0.05)
"""


def race(script, cache, processes=1):
    source = str(Path(faltung.__file__).parents[1])
    environment = os.environ | {"FALTUNG_CACHE_DIR": str(cache), "PYTHONPATH": source}
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", script]
    running = [subprocess.Popen(command, env=environment) for _ in range(processes)]
    assert [process.wait(300) for process in running] == [0] * processes


def test_racing_processes_fill_a_cold_cache_and_mend_a_corrupt_one(tmp_path):
    race(CALL + FFT, tmp_path, processes=3)
    race(WITHOUT_COMPILING + CALL + FFT, tmp_path)

    files = sorted((tmp_path / "cpu").iterdir())
    damages = [
        lambda code: code[: len(code) // 2],
        lambda code: b"",
        lambda code: code[:-99] + bytes(range(99)),
    ]
    assert len(files) >= len(damages)
    for number, file in enumerate(files):
        file.write_bytes(damages[number % len(damages)](file.read_bytes()))
    race(CALL + FFT, tmp_path, processes=3)
    race(WITHOUT_COMPILING + CALL + FFT, tmp_path)
    assert sorted((tmp_path / "cpu").iterdir()) == files


def test_a_cache_that_cannot_be_written_only_costs_time(tmp_path):
    """A file stands where the folder should: unlike permissions, that stops the superuser too."""
    (tmp_path / "cpu").write_text("in the way")
    race(CALL, tmp_path, processes=2)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["in the way"]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_fork_while_other_threads_compile_and_compute(tmp_path):
    race(CALL + FORKING, tmp_path)


def test_the_interpreter_exits_while_a_daemon_thread_computes():
    race(CALL + LEAVING, disk_cache.folder())
