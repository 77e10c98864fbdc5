"""How a caller and its helpers meet, in compiled code. `parallel.py` is the way in.

Each helper has a mailbox, and a caller offers its job to those that are idle:

    IDLE --caller--> job + OFFERED --helper--> job + WORKING --helper--> IDLE
                           |                         |
                           +--caller--> IDLE         +--caller--> job + AWAITED --both--> IDLE

Once the tasks have run out, the caller takes back the offers that still stand. So it never waits for a helper
that is slow to wake, only for one that has a task. Threads sleep on CPython's locks, which need no GIL and
are the same on every system.
"""

import ctypes
import sys
from collections.abc import Callable, Iterator
from typing import Generic, NamedTuple, TypeVar

import llvmlite.binding as llvm

from faltung._cpu import jit
from faltung._cpu.builder import CACHE_LINE, WORD, Code, Operand, Value

T = TypeVar("T")

INTERRUPTED = -1  # the status of a job whose caller has a Python exception to raise

_IDLE = 0
_OFFERED, _WORKING, _AWAITED = 1, 2, 3  # in the low bits of a job's address
# A thread spins for 0.1 to 0.3 ms before it sleeps, which bridges the gap between calls in a loop.
_SPINS = 24
_PAUSES_PER_SPIN = 256
_MICROSECONDS_PER_POLL = 10_000

_YIELD = "SwitchToThread" if sys.platform == "win32" else "sched_yield"
_PYTHON_FUNCTIONS = (
    "PyEval_RestoreThread",
    "PyEval_SaveThread",
    "PyObject_CallNoArgs",
    "PyThread_acquire_lock",
    "PyThread_acquire_lock_timed",
    "PyThread_allocate_lock",
    "PyThread_release_lock",
    "Py_DecRef",
)


class Job(NamedTuple, Generic[T]):
    """One call of `routine(params, x, out, worker)` on each of several threads."""

    routine: T  # -> routine
    params: T
    x: T
    out: T
    workers: T  # at most
    tasks_per_poll: T
    next_task: T  # -> routine
    poll: T  # -> routine
    check: T  # -> the Python function that a poll calls
    mailboxes: T  # -> the address of the first Mailbox, or null
    # These change, and start at zero:
    status: T  # the first result of a routine that is not zero
    claimed: T  # tasks
    offers: T
    joined: T  # helpers
    thread_state: T  # the caller's, while it has let go of the GIL


class Worker(NamedTuple, Generic[T]):
    """One thread's part in a job."""

    job: T  # -> Job
    number: T  # 0 for the caller, and less than the job's `workers`
    task: T  # the next one of its claim
    claim_end: T
    unpolled: T  # tasks


class Mailbox(NamedTuple, Generic[T]):
    """It lies on its helper's stack, since a helper never ends."""

    state: T
    is_asleep: T  # whoever clears this for a sleeping helper releases `wake`
    wake: T  # -> lock
    done: T  # -> lock, released at the end of an AWAITED job
    following: T  # -> Mailbox, or null


def link() -> None:
    """Tells LLVM where the functions are that these routines call."""
    functions = {name: getattr(ctypes.pythonapi, name) for name in _PYTHON_FUNCTIONS}
    functions[_YIELD] = getattr(ctypes.CDLL("kernel32" if sys.platform == "win32" else None), _YIELD)
    for name, function in functions.items():
        llvm.add_symbol(name, ctypes.cast(function, ctypes.c_void_p).value)


@jit.unoptimized
def emit_caller(code: Code, architecture: str) -> None:
    """Runs a job, and gives its status. It is entered and left with the GIL, and no helper outlasts it."""
    (address,) = code.arguments(1)
    job = address.fields(Job)
    job.thread_state.store(code.c_call("PyEval_SaveThread"))
    _recruit(address)
    worker = _work(address, 0)
    job.offers.store(job.workers.load())  # so that polls make no more
    for mailbox in _mailboxes(job):
        _dismiss(mailbox, address, worker, architecture)
    code.c_call("PyEval_RestoreThread", job.thread_state.load())
    code.finish(job.status.atomic_load())


@jit.unoptimized
def emit_helper(code: Code, architecture: str) -> None:
    """Adds a mailbox to a list, and serves it for ever. Returns only if it can have no locks."""
    (first,) = code.arguments(1)
    # No other thread's writes may share a cache line with it, or with the line that is fetched beside it.
    own = (code.stack(4 * CACHE_LINE) + 2 * CACHE_LINE) & -2 * CACHE_LINE
    mailbox = own.fields(Mailbox)
    wake, done = (code.c_call("PyThread_allocate_lock") for _ in range(2))
    with code.when((wake != 0) & (done != 0)):
        own.put_record(Mailbox[Operand](_IDLE, 0, wake, done, 0))
        for lock in wake, done:
            _acquire(lock)
        last = code.variable(first)
        with code.loop(lambda: ~last.value.compare_and_swap(0, own)):
            last.value = last.value.atomic_load().fields(Mailbox).following
        has_slept = code.flag()
        with code.loop(lambda: code.constant(True, "bool")):
            has_slept.value = ~_spin(code, lambda: _is_offer(mailbox.state.atomic_load()), architecture)
            with code.when(has_slept.value):
                _sleep(mailbox)
            _accept(mailbox, has_slept.value)
    code.finish()


@jit.unoptimized
def emit_next_task(code: Code) -> None:
    """A worker's next task out of `count`; or `count` itself, if there is none or the job has failed.

    Claims shrink as the tasks run out: long ones keep threads off each other's pages, and short ones let them
    finish together.
    """
    address, count = code.arguments(2)
    worker = address.fields(Worker)
    job = worker.job.load().fields(Job)
    tasks_per_poll = job.tasks_per_poll.load()
    with code.when(worker.unpolled.load() == tasks_per_poll):
        worker.unpolled.store(0)
        job.poll.load().call(address)
    worker.unpolled.store(worker.unpolled.load() + 1)
    with code.when(worker.task.load() == worker.claim_end.load()):
        share = (count - job.claimed.atomic_load()) // job.workers.load()
        claim = (share >> 2).min(tasks_per_poll).max(1)
        worker.task.store(first := job.claimed.fetch_and_add(claim))
        worker.claim_end.store(first + claim)
    worker.task.store((task := worker.task.load()) + 1)
    code.finish((job.status.atomic_load() == 0).select(task.min(count), count))


@jit.unoptimized
def emit_poll(code: Code) -> None:
    """Gives the status of a worker's job. The caller first lets Python run, to hear of Ctrl-C."""
    (address,) = code.arguments(1)
    worker = address.record(Worker)
    job = worker.job.fields(Job)
    with code.when((worker.number == 0) & (job.status.atomic_load() == 0)):
        code.c_call("PyEval_RestoreThread", job.thread_state.load())
        result = code.c_call("PyObject_CallNoArgs", job.check.load())
        code.c_call("Py_DecRef", result)  # which takes a null, too
        job.thread_state.store(code.c_call("PyEval_SaveThread"))
        for has_raised in code.branches(result == 0):
            if has_raised:
                job.status.compare_and_swap(0, INTERRUPTED)
            else:
                _recruit(worker.job)  # other jobs may have let helpers go
    code.finish(job.status.atomic_load())


def _work(job_address: Value, number: Operand) -> Value:
    """Runs the job's routine, and gives the address of the `Worker` that did."""
    code, job = job_address.code, job_address.fields(Job)
    worker = code.stack(len(Worker._fields) * WORD)
    worker.put_record(Worker[Operand](job_address, number, 0, 0, 0))
    status = job.routine.load().call(job.params.load(), job.x.load(), job.out.load(), worker)
    with code.when(status != 0):
        job.status.compare_and_swap(0, status)
    return worker


def _mailboxes(job: Job[Value]) -> Iterator[Mailbox[Value]]:
    code = job.mailboxes.code
    address = code.variable(job.mailboxes.load().atomic_load())
    with code.loop(lambda: address.value != 0):
        yield (mailbox := address.value.fields(Mailbox))
        address.value = mailbox.following.atomic_load()


def _recruit(address: Value) -> None:
    """Spinning helpers start at once, so all offers go out before the first system call."""
    code, job = address.code, address.fields(Job)
    for mailbox in _mailboxes(job):
        with code.when(job.offers.load() + 1 < job.workers.load()):
            is_offered = mailbox.state.compare_and_swap(_IDLE, address + _OFFERED)
            job.offers.store(job.offers.load() + is_offered.to("int64"))
    _wake_others(address)


def _wake_others(address: Value) -> None:
    """Waking a thread takes some microseconds, so each one that has been woken helps with the rest."""
    code, job = address.code, address.fields(Job)
    for mailbox in _mailboxes(job):
        is_wanted = mailbox.state.atomic_load() == address + _OFFERED
        with code.when(is_wanted), code.when(mailbox.is_asleep.compare_and_swap(1, 0)):
            code.c_call("PyThread_release_lock", mailbox.wake.load())


def _dismiss(mailbox: Mailbox[Value], job_address: Value, worker: Value, architecture: str) -> None:
    """Returns once this helper has nothing more to do with the job."""
    code, state = worker.code, mailbox.state
    offered, working, awaited = (job_address + phase for phase in (_OFFERED, _WORKING, _AWAITED))
    with code.when(state.atomic_load() == offered):
        state.compare_and_swap(offered, _IDLE)
    is_done = _spin(code, lambda: state.atomic_load() != working, architecture)
    with code.when(~is_done), code.when(state.compare_and_swap(working, awaited)):
        wait = code.matched(mailbox.done.load(), _MICROSECONDS_PER_POLL, 0)
        with code.loop(lambda: code.c_call("PyThread_acquire_lock_timed", *wait).to("int32") != 1):
            job_address.record(Job).poll.call(worker)
        state.compare_and_swap(awaited, _IDLE)


def _sleep(mailbox: Mailbox[Value]) -> None:
    """A caller offers and then looks for sleepers. This does the reverse, so that one sees the other."""
    code = mailbox.state.code
    mailbox.is_asleep.compare_and_swap(0, 1)
    stays_awake = code.flag()
    with code.when(_is_offer(mailbox.state.atomic_load())):
        stays_awake.value = mailbox.is_asleep.compare_and_swap(1, 0)
    with code.when(~stays_awake.value):
        _acquire(mailbox.wake.load())


def _accept(mailbox: Mailbox[Value], has_slept: Value) -> None:
    """Works on the job on offer, if there still is one."""
    code, state = has_slept.code, mailbox.state
    offer = state.atomic_load()
    address = offer - _OFFERED
    with code.when(_is_offer(offer)), code.when(state.compare_and_swap(offer, address + _WORKING)):
        with code.when(has_slept):
            _wake_others(address)
        _work(address, address.fields(Job).joined.fetch_and_add(1) + 1)
        with code.when(~state.compare_and_swap(address + _WORKING, _IDLE)):
            code.c_call("PyThread_release_lock", mailbox.done.load())


def _is_offer(state: Value) -> Value:
    return state & (WORD - 1) == _OFFERED


def _spin(code: Code, has_happened: Callable[[], Value], architecture: str) -> Value:
    """Waits a short while for something, and tells whether it came. Any other thread may have the core."""
    count = code.variable(0)
    with code.loop(lambda: ~has_happened() & (count.value < _SPINS * _PAUSES_PER_SPIN)):
        code.pause(architecture)
        count.value += 1
        with code.when(count.value & (_PAUSES_PER_SPIN - 1) == 0):
            code.c_call(_YIELD)
    return count.value < _SPINS * _PAUSES_PER_SPIN


def _acquire(lock: Value) -> None:
    lock.code.c_call("PyThread_acquire_lock", *lock.code.matched(lock, 1))
