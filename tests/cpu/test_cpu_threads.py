import itertools
import os
import signal
import sys
import threading
import time

import numpy as np
import pytest

import faltung
from faltung._core import cpu_quota
from faltung._core.threads import run_on, worker_count


@pytest.mark.parametrize(
    ("workers", "own", "openmp", "expected"),
    [(5, "3", "7", 5), (None, "3", "7", 3), (None, "", "7,2", 7), (None, "", "many", 11), (None, "", "", 11)],
)
def test_the_number_of_workers(monkeypatch, workers, own, openmp, expected):
    monkeypatch.setenv("FALTUNG_NUM_THREADS", own)
    monkeypatch.setenv("OMP_NUM_THREADS", openmp)
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(11)), raising=False)
    monkeypatch.setattr(cpu_quota, "cores", lambda: None)
    assert worker_count(workers) == expected


@pytest.mark.parametrize(("own", "quota", "expected"), [("", 3, 3), ("", 20, 11), ("7", 3, 7)])
def test_a_quota_caps_only_the_default(monkeypatch, own, quota, expected):
    monkeypatch.setenv("FALTUNG_NUM_THREADS", own)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(11)), raising=False)
    monkeypatch.setattr(cpu_quota, "cores", lambda: quota)
    assert worker_count(None) == expected


V1_PERIODS = {"cpu.cfs_period_us": "100000", "job/cpu.cfs_period_us": "50000"}
# The process's group, the branch that is mounted and its file system, the files there, and the cores.
CONTROL_GROUPS = {
    "v2": ("0::/", "/", "cgroup2", {"cpu.max": "250000 100000"}, 3),
    "v2 without a limit": ("0::/", "/", "cgroup2", {"cpu.max": "max 100000"}, None),
    "v2 under a tighter parent": (
        "0::/pod/job/task",
        "/",
        "cgroup2",
        {"pod/cpu.max": "20000 100000", "pod/job/cpu.max": "400000 100000"},
        1,
    ),
    "v1 inside a container's branch": (
        "5:memory:/other\n4:cpu,cpuacct:/docker/abc/job\n0::/",
        "/docker/abc",
        "cgroup",
        {"cpu.cfs_quota_us": "800000", "job/cpu.cfs_quota_us": "100000", **V1_PERIODS},
        2,
    ),
    "v1 without a limit": ("4:cpu:/", "/", "cgroup", {"cpu.cfs_quota_us": "-1", **V1_PERIODS}, None),
    "another's branch": ("0::/own", "/other", "cgroup2", {"cpu.max": "100000 100000"}, None),
}


@pytest.mark.parametrize("name", CONTROL_GROUPS)
def test_the_quota_of_a_control_group(tmp_path, name):
    listing, branch, file_system, files, expected = CONTROL_GROUPS[name]
    mounts = (
        f"1 0 8:1 / / rw - ext4 /dev/sda1 rw\n2 1 0:9 {branch} {tmp_path} rw shared:4 - {file_system} none rw"
    )
    for path, text in {"cgroup": listing, "mountinfo": mounts, **files}.items():
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(text + "\n")
    assert cpu_quota.cores(tmp_path) == expected


def test_a_system_without_control_groups_has_no_quota(tmp_path):
    assert cpu_quota.cores(tmp_path) is None


@pytest.mark.parametrize("text", ["0", "-1", "two"])
def test_a_bad_number_of_threads_is_named(monkeypatch, text):
    monkeypatch.setenv("FALTUNG_NUM_THREADS", text)
    with pytest.raises(ValueError, match=f"FALTUNG_NUM_THREADS is '{text}'"):
        worker_count(None)


def test_all_workers_run_at_once():
    meeting, seen = threading.Barrier(4, timeout=60), set()

    def step():
        meeting.wait()
        seen.add(threading.get_ident())

    run_on(4, step)
    assert len(seen) == 4
    assert threading.get_ident() in seen


@pytest.mark.skipif(sys.platform != "linux", reason="needs affinities")
def test_helpers_keep_to_the_cores_that_the_caller_may_use():
    meeting, seen = threading.Barrier(2, timeout=60), []

    def step():
        meeting.wait()
        seen.append(os.sched_getaffinity(0))

    allowed = os.sched_getaffinity(0)
    try:
        for cores in {min(allowed)}, {max(allowed)}, allowed:
            os.sched_setaffinity(0, cores)
            seen.clear()
            run_on(2, step)
            assert cores in seen
            assert all(each <= cores for each in seen)
    finally:
        os.sched_setaffinity(0, allowed)


def test_an_error_on_a_helper_stops_the_caller():
    caller = threading.get_ident()

    def step():
        if threading.get_ident() != caller:
            raise ZeroDivisionError
        time.sleep(0.001)
        return True

    with pytest.raises(ZeroDivisionError):
        run_on(2, step)


@pytest.mark.parametrize("caller_is_busy", [True, False])
def test_ctrl_c_waits_for_the_helpers(caller_is_busy, interruptible):
    caller, meeting, finished = threading.get_ident(), threading.Barrier(2, timeout=60), []

    def step():
        meeting.wait()
        if threading.get_ident() == caller:
            while caller_is_busy:
                time.sleep(0.001)
            return
        for _ in range(2):
            time.sleep(0.05)
            signal.pthread_kill(caller, signal.SIGINT)
        time.sleep(0.05)
        finished.append(True)

    with pytest.raises(KeyboardInterrupt):
        run_on(2, step)
    assert finished


def test_a_call_made_by_a_helper_does_not_wait_for_itself():
    outer, inner = itertools.count(), itertools.count()

    def step():
        if is_due := next(outer) < 20:
            mine = itertools.count()
            run_on(3, lambda: next(mine) < 5 and next(inner) >= 0)
        return is_due

    run_on(3, step)
    assert next(inner) == 100


def test_a_tile_too_large_for_memory_is_an_error_that_leaves_out_alone():
    x, out = np.broadcast_to(np.float32(1), 2**47 - 115), np.zeros(1, np.float32)  # a prime: one window
    with pytest.raises(MemoryError):
        faltung.correlate(x, [1.0], pool=x.size, out=out, method="direct")
    assert out[0] == 0
