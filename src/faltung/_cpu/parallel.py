"""Runs a routine on several threads, which share out its tasks. Python does nothing for each thread or task.

def emit(code):
    params, x, out, worker = code.arguments(4)
    for task in parallel.tasks(worker, count):
        ...
    code.finish(status)

status = Parallel(jit.routine(emit), count, seconds)(params, x, out, workers)
"""

import ctypes
import os
from collections.abc import Callable, Iterator
from functools import cache, partial
from time import perf_counter

from faltung._core.threads import Threads, check_cancelled, worker_count
from faltung._cpu import helpers, jit
from faltung._cpu.builder import Value
from faltung._cpu.helpers import Job, Worker

# A shorter call stays on its thread. A longer one takes a worker for each so much of one core's time.
_LEAST_SECONDS = 60e-6
_SECONDS_PER_WORKER = 30e-6
# This long after the last call the helpers are asleep, and each has to be worth so many times as much.
_SECONDS_AWAKE = 300e-6
_WAKING_FACTOR = 2
# The caller listens for Ctrl-C this often. Tiles that need repair throughout take some thirty times as long.
_SECONDS_PER_POLL = 0.01

_JobRecord = ctypes.c_int64 * len(Job._fields)


def tasks(worker: Value, count: Value) -> Iterator[Value]:
    """The numbers below `count` that fall to this worker, in rising order. A null worker has them all."""
    code, task = worker.code, worker.code.variable(-1)

    def advance() -> Value:
        for is_alone in code.branches(worker == 0):
            task.value = task.value + 1 if is_alone else _job(worker).next_task.call(worker, count)
        return task.value < count

    with code.loop(advance):
        yield task.value


def worker_number(worker: Value) -> Value:
    """Below `Parallel.workers(...)`, and 0 on the calling thread: an index for a worker's own memory."""
    return worker.record(Worker).number


def is_cancelled(worker: Value) -> Value:
    """For a long task to ask every few milliseconds. If so, it must return without calling into Python."""
    return _job(worker).poll.call(worker) != 0


def _job(worker: Value) -> Job[Value]:
    return worker.record(Worker).job.record(Job)


class Parallel:
    """A routine with so many tasks, which take about `seconds` on two cores."""

    def __init__(self, routine: int, tasks: int, seconds: float) -> None:
        self._routine = routine
        worth = int(2 * seconds / _SECONDS_PER_WORKER) if seconds >= _LEAST_SECONDS else 1
        self.most_workers, self._worth_waking = max(1, min(tasks, worth)), max(1, worth // _WAKING_FACTOR)
        self.tasks_per_poll = max(1, int(tasks * _SECONDS_PER_POLL / seconds))

    def workers(self, wanted: int | None) -> int:
        """The most threads that a call takes. Helpers that are busy elsewhere may never join in."""
        return min(worker_count(wanted), self.most_workers)

    def __call__(self, params: int, x: int, out: int, workers: int | None) -> int:
        """Gives 0, or the first other result of the routine, after which no thread starts another task.

        Ctrl-C stops them in the same way, and is raised here. No helper is still at work by then.
        """
        global _last_end
        check_cancelled()
        lead, next_task, poll = _routines()
        workers = self.workers(workers)
        if perf_counter() - _last_end > _SECONDS_AWAKE:
            workers = min(workers, self._worth_waking)
        _helpers.start(workers - 1)
        settings = workers, self.tasks_per_poll, next_task, poll, id(check_cancelled), _FIRST_MAILBOX
        status = lead(_JobRecord(self._routine, params, x, out, *settings))
        _last_end = perf_counter()
        return status


@cache
def _routines() -> tuple[Callable[[object], int], int, int]:
    helpers.link()
    # Unlike a `CFUNCTYPE`, this keeps the GIL for the routine to release, and raises what a poll has left.
    caller = ctypes.PYFUNCTYPE(ctypes.c_int64, ctypes.c_void_p)
    lead = caller(jit.routine(helpers.emit_caller, jit.host().architecture))
    return lead, jit.routine(helpers.emit_next_task), jit.routine(helpers.emit_poll)


def _helper() -> Callable[[], object]:
    serve = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p)
    return partial(serve(jit.routine(helpers.emit_helper, jit.host().architecture)), _first_mailbox)


_last_end = 0.0  # of any call
_first_mailbox = (ctypes.c_int64 * 1)()
_FIRST_MAILBOX = ctypes.addressof(_first_mailbox)
_helpers = Threads(_helper)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=partial(_first_mailbox.__setitem__, 0, 0))
