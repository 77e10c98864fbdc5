"""Signals that end the command. They unwind it, so that it removes what it has not finished."""

import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

_ENDING = [each for each in signal.Signals if each.name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT")]


def unwinding() -> AbstractContextManager[None]:
    """Within the block they raise SystemExit, with the status that a shell would report."""
    return _handled_by(_exit)


@contextmanager
def postponed() -> Iterator[None]:
    """They take effect when the block is over."""
    received: list[int] = []
    try:
        with _handled_by(lambda number, frame: received.append(number)):
            yield
    finally:
        if received:
            signal.raise_signal(received[0])


def _exit(number: int, frame: Any) -> None:
    # A closing terminal sends two, and the second must not cut short what the first began.
    if not isinstance(sys.exception(), SystemExit):
        sys.exit(128 + number)


@contextmanager
def _handled_by(handler: Callable[[int, Any], None]) -> Iterator[None]:
    with ExitStack() as stack:
        for number in _ENDING:
            if signal.getsignal(number) not in (signal.SIG_IGN, None):  # as under nohup
                stack.callback(signal.signal, number, signal.signal(number, handler))
        yield
