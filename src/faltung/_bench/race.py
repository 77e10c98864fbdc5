"""Checks contenders, then times the right ones in rounds, so that clock drift touches all alike."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from itertools import count, cycle, islice
from math import ceil
from statistics import median
from time import perf_counter
from typing import Any, NamedTuple, NoReturn

from faltung._bench.harness import Harness
from faltung._bench.result import Cell, Result, WrongResult

_ROUNDS = 3


class Contender(NamedTuple):
    name: str
    call: Callable[[Any], Any]  # of one input
    inputs: Sequence[Any]
    check: Callable[[Any], object] | None = None  # of the first input's result; raises WrongResult
    convert: Callable[[Any], Any] | None = None  # makes each input into the contender's own kind, untimed
    renew: Callable[[Any], Any] | None = None  # makes each input anew before every timed call, untimed
    within: Callable[[], AbstractContextManager[Any]] = nullcontext  # surrounds its calls, untimed

    def warm_up(self) -> None:
        self.call(self.convert(self.inputs[0]) if self.convert else self.inputs[0])


def race(
    harness: Harness, ours: Contender, baselines: Sequence[Contender] = (), peers: Sequence[Contender] = ()
) -> Result:
    """The median seconds for a call of each contender. One that fails or is wrong does not stop the rest."""
    timers = {contender.name: _Timer(harness, contender) for contender in (ours, *baselines, *peers)}
    for done in range(1, _ROUNDS + 1):
        for timer in timers.values():
            timer.run_until(harness.seconds * done / _ROUNDS)
    return Result(
        timers[ours.name].cell,
        baselines={contender.name: timers[contender.name].cell for contender in baselines},
        peers={contender.name: timers[contender.name].cell for contender in peers},
    )


def fault(error: Exception) -> str:
    """The cell for a contender that raised `error`."""
    if isinstance(error, WrongResult):
        return f"wrong: {error}"
    return f"failed: {type(error).__name__}: {' '.join(str(error).split())[:300]}"


def reweighting() -> Callable[[Sequence[Any]], Sequence[Any]]:
    """A `renew` for inputs that begin with x and weights. No weights come twice, so no cache holds them."""
    gains = (1 + step / 1024 for step in count(1))
    return lambda inputs: (inputs[0], inputs[1] * next(gains), *inputs[2:])


def raising(error: Exception) -> Callable[..., NoReturn]:
    """Stands in for a function that could not be made, so that the error is reported where it is called."""

    def stand_in(*arguments: Any) -> NoReturn:
        raise error

    return stand_in


class _Timer:
    """One contender's batches of calls. A slow one gets as few as one."""

    def __init__(self, harness: Harness, contender: Contender) -> None:
        self._harness, self._call, self._within = harness, contender.call, contender.within
        self._seconds: list[float] = []  # for a call, in each batch
        self._calls, self._spent = 1, 0.0
        self._fault: str | None = None
        try:
            inputs = list(map(contender.convert, contender.inputs)) if contender.convert else contender.inputs
            with self._within():
                result = contender.call(inputs[0])
            harness.wait(result)
            if contender.check:
                contender.check(result)
            self._inputs = map(contender.renew, cycle(inputs)) if contender.renew else cycle(inputs)
        except Exception as error:
            self._fault = fault(error)

    @property
    def cell(self) -> Cell:
        return self._fault or median(self._seconds)

    def run_until(self, seconds: float) -> None:
        try:
            with self._within():
                while not self._fault and (self._spent < seconds or not self._seconds):
                    self._batch()
        except Exception as error:
            self._fault = fault(error)

    def _batch(self) -> None:
        call, calls, harness = self._call, self._calls, self._harness
        batch_seconds = min(harness.longest_batch, harness.seconds / (2 * _ROUNDS))
        *others, last = islice(self._inputs, calls)
        harness.wait(last)
        start = perf_counter()
        for x in others:
            call(x)
        harness.wait(call(last))
        elapsed = perf_counter() - start
        self._spent += elapsed
        if elapsed >= batch_seconds / 2:
            self._seconds.append(elapsed / calls)
        else:
            self._calls = ceil(calls * batch_seconds / elapsed)
