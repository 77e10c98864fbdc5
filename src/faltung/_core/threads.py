"""Helper threads, and running a Python function on several. For compiled code, see `_cpu/parallel.py`."""

import ctypes
import os
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar, copy_context
from queue import SimpleQueue

from faltung._core import cpu_quota

_current_core = ctypes.PyDLL(None).sched_getcpu if sys.platform == "linux" else None
# The errors so far of each `run_on` that this thread is working for, outermost first.
_errors: ContextVar[tuple[list[BaseException], ...]] = ContextVar("errors", default=())


class _CancelledError(Exception):
    """Ends a step early. `run_on` raises the error that caused it instead."""


def check_cancelled() -> None:
    """Long steps call this now and then, because Ctrl-C reaches only the main thread."""
    if any(_errors.get()):
        raise _CancelledError


def worker_count(workers: int | None) -> int:
    """`workers`, else `FALTUNG_NUM_THREADS`, else `OMP_NUM_THREADS`, else the cores this process may use."""
    if workers is not None:
        return workers
    if text := os.environ.get("FALTUNG_NUM_THREADS"):
        if not text.strip().isdecimal() or int(text) < 1:
            raise ValueError(f"FALTUNG_NUM_THREADS is {text!r}; it takes an integer of at least 1")
        return int(text)
    # OpenMP allows a list, one count for each level of nesting. A value it would ignore is ignored here.
    outermost = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if outermost.isdecimal() and int(outermost) > 0:
        return int(outermost)
    return usable_cores()


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, cpu_quota.cores() or cores)


class _Share:
    """One helper's part in a call. Whoever holds the lock decides whether it still runs."""

    def __init__(self, work: Callable[[], None]) -> None:
        self._work: Callable[[], None] | None = work
        self._lock = threading.Lock()

    def run(self) -> None:
        with self._lock:
            if self._work:
                self._work()

    def close(self) -> None:
        with self._lock:
            self._work = None


class Threads:
    """Helpers that are started on demand, shared by all calls, and never end. A forked child has its own."""

    def __init__(self, make_target: Callable[[], Callable[[], object]]) -> None:
        self._make_target = make_target
        self._forget()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._forget)

    def _forget(self) -> None:
        self._threads: list[threading.Thread] = []
        self._cores: set[int] = set()

    def start(self, count: int) -> int:
        """Readies this many to help the calling thread, and tells how many there are of those."""
        try:
            while len(self._threads) < count:
                thread = threading.Thread(target=self._make_target(), name="faltung", daemon=True)
                thread.start()
                self._threads.append(thread)
                self._cores = set()
        except RuntimeError:  # no thread to be had: the others do all the work
            count = len(self._threads)
        if count and _current_core:
            self._keep_off(_current_core())
        return count

    def _keep_off(self, core: int) -> None:
        """Unless another core is idle, Linux wakes a thread on its waker's, where they only take turns."""
        allowed = os.sched_getaffinity(0)
        if (cores := allowed - {core} or allowed) != self._cores:
            self._cores = cores
            with suppress(OSError):
                for thread in self._threads:
                    os.sched_setaffinity(thread.native_id or 0, cores)


def _serve() -> None:
    while True:
        _shares.get().run()


def _forget_shares() -> None:
    global _shares
    _shares = SimpleQueue()


_shares: SimpleQueue[_Share] = SimpleQueue()
_helpers = Threads(lambda: _serve)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_shares)


def _repeat(step: Callable[[], object]) -> None:
    check_cancelled()
    while step():
        check_cancelled()


def run_on(workers: int, step: Callable[[], object]) -> None:
    """Calls `step` on up to `workers` threads, this one included, on each until it returns something false.

    `step` claims its own work, since a helper that is busy elsewhere may never join in. An exception on any
    thread, Ctrl-C included, stops them all after their current step, or at its next `check_cancelled`. None
    is still running on return.
    """
    if workers < 2:
        _repeat(step)
        return
    errors: list[BaseException] = []
    nested = *_errors.get(), errors

    def work() -> None:
        try:
            context = copy_context()  # so that the thread's next call does not see this one's errors
            context.run(_errors.set, nested)
            context.run(_repeat, step)
        except BaseException as error:
            errors.append(error)

    shares = [_Share(work) for _ in range(workers - 1)]
    try:
        for share in shares[: _helpers.start(len(shares))]:
            _shares.put(share)
        work()
    except BaseException as error:
        errors.append(error)
    while True:
        try:
            for share in shares:
                share.close()
            break
        except BaseException as error:  # Ctrl-C must not free the arrays under a helper
            errors.append(error)
    if errors:
        raise errors[0]
