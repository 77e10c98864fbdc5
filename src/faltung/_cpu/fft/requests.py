"""A way back into Python for a long routine: to have a table made, or to hear of Ctrl-C."""

import ctypes
import threading
from collections.abc import Callable, Generator

from faltung._core.threads import check_cancelled
from faltung._cpu import jit
from faltung._cpu.fft.records import REQUESTS

_CALLBACK = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)
_Answer = Callable[[str], int]


class _Line(threading.local):
    """Each thread's callback. It resumes a generator, inside its `try`.

    A function could be interrupted before its first statement, and ctypes would swallow the exception.
    """

    def __init__(self) -> None:
        self.answers: list[_Answer] = []
        self.errors: list[BaseException] = []
        server = _serve(self.answers, self.errors)
        next(server)
        self._callback = _CALLBACK(server.send)
        self.address = ctypes.cast(self._callback, ctypes.c_void_p).value or 0


def _serve(answers: list[_Answer], errors: list[BaseException]) -> Generator[int, int, None]:
    reply = 0
    while True:
        try:
            while True:
                request = yield reply
                check_cancelled()
                reply = answers[-1](REQUESTS[request])
        except GeneratorExit:
            return
        except BaseException as error:
            errors.append(error)
            reply = 0


_line = _Line()


def call(routine: int, answer: _Answer, *words: int) -> int:
    """The routine's first argument takes an index into REQUESTS. It must return soon if that gives it 0."""
    _line.answers.append(answer)
    try:
        result = jit.call(routine, _line.address, *words)
    finally:
        _line.answers.pop()
        errors, _line.errors[:] = _line.errors[:], []
    if errors:
        raise errors[0]
    return result
