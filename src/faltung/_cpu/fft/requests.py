"""A way back into Python for a long routine: to have a table made, to get help, or to hear of Ctrl-C."""

import ctypes
import threading
from collections.abc import Callable, Generator
from types import TracebackType

from faltung._core.threads import check_cancelled
from faltung._cpu.builder import WORD, Operand, Value
from faltung._cpu.fft.records import REQUESTS

_CALLBACK = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)
_MOST_ARGUMENTS = 3
_Request = ctypes.c_int64 * (1 + _MOST_ARGUMENTS)

# Takes one of REQUESTS and its arguments. It must not give 0.
Answer = Callable[[str, list[int]], int]


def ask(callback: Value, request: str, *arguments: Operand) -> Value:
    """Python's answer; or 0, after which the routine must return soon."""
    record = callback.code.stack((1 + _MOST_ARGUMENTS) * WORD)
    for index, value in enumerate((REQUESTS.index(request), *arguments)):
        (record + index * WORD).store(value)
    return callback.call(record)


class Requests:
    """Answers the routines that run inside a `with`, one at a time. Its end raises what an answer did."""

    def __init__(self, answer: Answer) -> None:
        self._errors: list[BaseException] = []
        reply = _replying(answer, self._errors)
        server = _serve(reply, self._errors)
        next(server)
        self._callbacks = _CALLBACK(server.send), _CALLBACK(reply)
        self.of_caller, self.of_helpers = (ctypes.c_int64.from_buffer(each).value for each in self._callbacks)

    def __enter__(self) -> "Requests":
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        if self._errors and not error:
            raise self._errors[0]


def _replying(answer: Answer, errors: list[BaseException]) -> Callable[[int], int]:
    lock = threading.Lock()

    def reply(address: int) -> int:
        try:
            if errors:
                return 0
            check_cancelled()
            request, *arguments = _Request.from_address(address)
            with lock:
                return answer(REQUESTS[request], arguments)
        except BaseException as error:
            errors.append(error)
            return 0

    return reply


def _serve(reply: Callable[[int], int], errors: list[BaseException]) -> Generator[int, int, None]:
    """Ctrl-C could interrupt a function before its `try`, and ctypes would swallow the exception.

    A generator resumes inside it.
    """
    result = 0
    while True:
        try:
            while True:
                result = reply((yield result))
        except GeneratorExit:
            return
        except BaseException as error:
            errors.append(error)
            result = 0
