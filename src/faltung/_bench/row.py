"""A line of the benchmark. Most are a `Timed` case; a row of any other sort implements `Row`."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any, Protocol

from faltung._bench.case import Case, by_plan
from faltung._bench.check import Reference
from faltung._bench.harness import Harness
from faltung._bench.peers import Peer
from faltung._bench.peers.offer import Offer
from faltung._bench.race import Contender, race, raising
from faltung._bench.result import COPY, Result, Target


class Row(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def problem(self) -> str:
        """What is measured, in a few words."""

    @property
    def target(self) -> Target | None: ...

    def prepare(self, harness: Harness, peers: Sequence[Peer]) -> Callable[[], Result]:
        """Compiles, in a thread beside other rows. What it returns measures, with the machine to itself."""


@dataclass(frozen=True)
class Measured:
    """A row with nothing to compile ahead, and no use for the peers."""

    name: str
    problem: str
    target: Target | None
    measure: Callable[[], Result]

    def prepare(self, harness: Harness, peers: Sequence[Peer]) -> Callable[[], Result]:
        return self.measure


@dataclass(frozen=True)
class Timed:
    """A case beside a copy of its input, and either the peers or the other cases that it is judged by."""

    name: str
    case: Case
    target: Target | None = None
    baselines: Mapping[str, Case] = field(default_factory=dict)

    @property
    def problem(self) -> str:
        return str(self.case)

    def prepare(self, harness: Harness, peers: Sequence[Peer]) -> Callable[[], Result]:
        return Contenders(harness, self.case, self.baselines, () if self.baselines else peers).race


class Contenders:
    """The contenders for one case, compiled and ready to race."""

    def __init__(
        self, harness: Harness, case: Case, baselines: Mapping[str, Case], peers: Sequence[Peer]
    ) -> None:
        self._harness, self._case = harness, case
        self._inputs = case.inputs(harness)
        self._reference = cache(
            lambda rule: Reference(harness, replace(case, boundary=rule), self._inputs[0])
        )
        self._method = re.search(r"method: (.*)", repr(by_plan(case, self._inputs[0])))
        call = case.entry(case, self._inputs[0])
        self._ours = Contender("faltung", call, self._inputs, self._reference(case.boundary).check)
        self._baselines = [
            Contender(COPY, harness.copy, replace(case, view="packed", data=None).inputs(harness))
        ]
        self._baselines += [self._baseline(name, other) for name, other in baselines.items()]
        self._peers = [each for peer in peers for each in self._entries(peer)]

    def race(self) -> Result:
        result = race(self._harness, self._ours, self._baselines, self._peers)
        return replace(result, method=self._method[1] if self._method else "")

    def _baseline(self, name: str, case: Case) -> Contender:
        inputs = case.inputs(self._harness)
        by_plan(case, inputs[0])  # compiles
        return Contender(
            name, case.entry(case, inputs[0]), inputs, Reference(self._harness, case, inputs[0]).check
        )

    def _entries(self, peer: Peer) -> Iterator[Contender]:
        try:
            offers = list(peer.offers(self._case, self._harness))
        except Exception as error:
            yield Contender(peer.library, raising(error), self._inputs)
            return
        for offer in offers:
            if offer.compiles:
                with suppress(Exception):  # it will fail again in the race, which reports it
                    offer.call(offer.convert(self._inputs[0]) if offer.convert else self._inputs[0])
            name = f"{peer.library} {offer.function}"
            yield Contender(name, offer.call, self._inputs, partial(self._check, offer), offer.convert)

    def _check(self, offer: Offer, result: Any) -> None:
        if not isinstance(result, self._harness.xp.ndarray):
            result = self._harness.xp.from_dlpack(result)
        self._reference(offer.boundary or self._case.boundary).check(result, of_peer=True)
