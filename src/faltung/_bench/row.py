"""A line of the benchmark. Most are a `Timed` case; a row of any other sort implements `Row`."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any, Protocol

import numpy as np

from faltung._bench.case import Case, by_plan
from faltung._bench.check import Reference, reference_for
from faltung._bench.harness import Harness
from faltung._bench.peers import Peer
from faltung._bench.peers.offer import Offer
from faltung._bench.race import Contender, race, raising, reweighting
from faltung._bench.result import COPY, Result, Target

_UNDER_THE_MASK = -9999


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
    """A case beside a copy of its input, and the peers or the other cases that it is judged by."""

    name: str
    case: Case
    target: Target | None = None
    baselines: Mapping[str, Case] = field(default_factory=dict)
    for_peers: Case | None = None  # a row with baselines races the peers only if it has this

    @property
    def problem(self) -> str:
        return str(self.case)

    def prepare(self, harness: Harness, peers: Sequence[Peer]) -> Callable[[], Result]:
        peers = peers if self.for_peers or not self.baselines else ()
        return Contenders(harness, self.case, self.baselines, peers, self.for_peers).race


class Contenders:
    """The contenders for one case, compiled and ready to race."""

    def __init__(
        self,
        harness: Harness,
        case: Case,
        baselines: Mapping[str, Case],
        peers: Sequence[Peer],
        for_peers: Case | None = None,
    ) -> None:
        self._harness = harness
        self._inputs = cache(lambda case: case.inputs(harness))
        self._references: dict[tuple[Case, str], Reference] = {}
        self._ours = self._contender("faltung", case)
        self._method = self._compile(case, self._ours)
        self._baselines = [
            Contender(COPY, harness.copy, replace(case, view="packed", data=None).inputs(harness))
        ]
        self._baselines += [self._baseline(name, other) for name, other in baselines.items()]
        self._peers = [each for peer in peers for each in self._entries(peer, for_peers or case)]

    def race(self) -> Result:
        result = race(self._harness, self._ours, self._baselines, self._peers)
        return replace(result, method=self._method)

    def _reference(self, case: Case, boundary: str) -> Reference:
        if (case, boundary) not in self._references:
            x = self._inputs(case)[0]
            self._references[case, boundary] = reference_for(
                self._harness, replace(case, boundary=boundary), x
            )
        return self._references[case, boundary]

    def _contender(self, name: str, case: Case) -> Contender:
        inputs, check = self._inputs(case), self._reference(case, case.boundary).check
        call = case.entry(case, inputs[0])
        if case.masked:
            return Contender(name, call, inputs, lambda result: check(result.filled(np.nan)), _masked)
        return self._with_weights(case, Contender(name, call, inputs, check))

    def _with_weights(self, case: Case, contender: Contender) -> Contender:
        if not case.changing:
            return contender
        weights = self._harness.xp.asarray(case.argument)
        return contender._replace(convert=lambda x: (x, weights), renew=reweighting())

    def _compile(self, case: Case, contender: Contender) -> str:
        """Returns the method that a plan takes, or nothing where no plan is like the call."""
        if case.changing or case.dropin:
            contender.warm_up()
            return ""
        plan = contender.call if case.entry is by_plan else by_plan(case, contender.inputs[0])
        return re.findall(r"method: (.*)", repr(plan))[0]

    def _baseline(self, name: str, case: Case) -> Contender:
        contender = self._contender(name, case)
        if case.promise == "fade":  # a plan lacks the exception, and so may compile other kernels
            contender.warm_up()
        else:
            self._compile(case, contender)
        return contender

    def _entries(self, peer: Peer, case: Case) -> Iterator[Contender]:
        inputs = self._inputs(case)
        try:
            offers = list(peer.offers(case, self._harness))
        except Exception as error:
            yield Contender(peer.library, raising(error), inputs)
            return
        for offer in offers:
            name, check = f"{peer.library} {offer.function}", partial(self._check, case, offer)
            contender = self._with_weights(case, Contender(name, offer.call, inputs, check, offer.convert))
            if offer.compiles:
                with suppress(Exception):  # it will fail again in the race, which reports it
                    contender.warm_up()
            yield contender

    def _check(self, case: Case, offer: Offer, result: Any) -> None:
        if not isinstance(result, self._harness.xp.ndarray):
            result = self._harness.xp.from_dlpack(result)
        self._reference(case, offer.boundary or case.boundary).check(result, of_peer=True)


def _masked(x: Any) -> Any:
    missing = np.isnan(x)
    return np.ma.MaskedArray(np.where(missing, _UNDER_THE_MASK, x), missing)
