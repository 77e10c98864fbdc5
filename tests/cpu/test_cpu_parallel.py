"""Compiled routines on several threads."""

import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import faltung
from faltung._core.expression import Expression, applied
from faltung._cpu import jit, parallel
from faltung._cpu.builder import WORD
from faltung._cpu.parallel import Parallel
from faltung._execute import auxiliary


def emit_tally(code):
    """Counts each task's visits, and fails at the one numbered `failing`."""
    count, failing, visits, worker = code.arguments(4)
    for task in parallel.tasks(worker, count):
        (visits + task * WORD).fetch_and_add(1)
        with code.when(task == failing):
            code.finish(7)
    code.finish()


def emit_meeting(code, waiting):
    """Each worker signs in, and those that are `waiting` stay until `count` have, or the job is cancelled."""
    count, arrived, present, worker = code.arguments(4)
    number = parallel.worker_number(worker)
    (present + number * WORD).fetch_and_add(1)
    arrived.fetch_and_add(1)
    wanted = (number == 0).select(2, count) if waiting == "helpers" else count
    with code.loop(lambda: (arrived.atomic_load() < wanted) & ~parallel.is_cancelled(worker)):
        code.pause(jit.host().architecture)
    (present + number * WORD).fetch_and_add(1)
    code.finish()


def tally(count, workers, failing=-1, seconds=1.0):
    visits = np.zeros(count, np.int64)
    status = Parallel(jit.routine(emit_tally), count, seconds)(count, failing, visits.ctypes.data, workers)
    return status, visits


def meet(workers, count, present, waiting="all"):
    arrived = np.zeros(1, np.int64)
    job = Parallel(jit.routine(emit_meeting, waiting), workers, 1.0)
    return job(count, arrived.ctypes.data, present.ctypes.data, workers)


@pytest.mark.parametrize("workers", [1, 2, 16])
@pytest.mark.parametrize("count", [1, 3, 1000])
def test_every_task_is_done_once(count, workers):
    for pause in 0, 0, 0.002:  # with the helpers spinning, and asleep
        time.sleep(pause)
        status, visits = tally(count, workers)
        assert status == 0
        assert (visits == 1).all()


def test_a_null_worker_has_every_task():
    visits = np.zeros(50, np.int64)
    jit.call(jit.routine(emit_tally), len(visits), -1, visits.ctypes.data, 0)
    assert (visits == 1).all()


def test_a_failure_is_returned_and_stops_the_rest():
    status, visits = tally(1_000_000, workers=3, failing=0, seconds=1e4)
    assert status == 7
    assert visits[0] == 1
    assert visits.max() == 1
    assert tally(100, workers=1, failing=40)[1].tolist() == [1] * 41 + [0] * 59


def test_all_workers_run_at_once_each_under_its_own_number():
    present = np.zeros(8, np.int64)
    assert meet(5, 5, present) == 0
    assert present.tolist() == [2] * 5 + [0] * 3


def test_calls_from_many_threads_share_the_helpers():
    def calls(seed):
        sizes = np.random.default_rng(seed).integers(1, (300, 9), (150, 2)).tolist()
        return all((tally(count, workers)[1] == 1).all() for count, workers in sizes)

    with ThreadPoolExecutor(4) as threads:
        assert all(threads.map(calls, range(4)))


@pytest.mark.parametrize("waiting", ["all", "helpers"])
def test_ctrl_c_stops_every_worker_and_waits_for_them(waiting, interruptible):
    """The meeting is for more than can come. The caller is either in it, or asleep until its helpers end."""
    present, caller = np.zeros(3, np.int64), threading.get_ident()
    jit.routine(emit_meeting, waiting)

    def interrupt():
        while np.count_nonzero(present) < 2:
            time.sleep(0.001)
        time.sleep(0.02)
        signal.pthread_kill(caller, signal.SIGINT)

    threading.Thread(target=interrupt).start()
    with pytest.raises(KeyboardInterrupt):
        meet(3, 99, present, waiting)
    assert 1 not in present
    assert (tally(100, 3)[1] == 1).all()


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_idle_helpers_sleep():
    tally(100, 4)
    helpers = [thread.native_id for thread in threading.enumerate() if thread.name == "faltung"]

    def states():
        return {Path(f"/proc/self/task/{each}/stat").read_text().rpartition(") ")[2][0] for each in helpers}

    deadline = time.monotonic() + 60
    while states() != {"S"} and time.monotonic() < deadline:
        time.sleep(0.002)
    assert len(helpers) >= 3
    assert states() == {"S"}


@pytest.mark.parametrize("workers", [1, 2, 7])
def test_a_call_that_polls_after_every_tile_gives_the_same_bits(monkeypatch, forget, rng, workers):
    x, weights = rng.standard_normal((700, 900), np.float32), rng.standard_normal((9, 9))
    expected = faltung.correlate(x, weights, method="direct", workers=1)
    monkeypatch.setattr(parallel, "_SECONDS_PER_POLL", 0)
    forget()
    out = np.full_like(x, np.nan)
    faltung.correlate(x, weights, method="direct", workers=workers, out=out)
    np.testing.assert_array_equal(out, expected)


def test_a_small_call_stays_on_its_thread(monkeypatch):
    monkeypatch.setattr(Parallel, "__call__", None)
    assert faltung.correlate(np.ones(1000), np.ones(7), workers=8)[500] == 7


def test_an_elementwise_pass_covers_a_ragged_last_task(rng):
    x = rng.standard_normal(274_489, np.float32)
    out = np.full(len(x) + 1, -1, np.float32)
    auxiliary.elementwise(applied("abs", Expression("x", "float32")), {"x": x, "out": out[:-1]}, 3)
    np.testing.assert_array_equal(out, [*abs(x), -1])
