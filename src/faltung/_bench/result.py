"""What a row must reach, and what it measured."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

# A measurement, or why there is none: "wrong: ..." or "failed: ...".
Cell: TypeAlias = float | str

COPY = "copy"
BEST_PEER = "best peer"
LOSS = 1.05  # from this many times the best peer's time, it is more than noise


class Target(NamedTuple):
    """At most `times` the cell named `of`, `plus` a fixed amount."""

    times: float = 0
    of: str | None = None
    plus: float = 0


def copies(count: float) -> Target:
    return Target(count, COPY)


def faster(speed_up: float, than: str = BEST_PEER) -> Target:
    return Target(1 / speed_up, than)


def at_most(amount: float) -> Target:
    return Target(plus=amount)


@dataclass
class Result:
    value: Cell  # Faltung's
    unit: str = "seconds"  # or "bytes", or what is counted
    baselines: dict[str, Cell] = field(default_factory=dict)  # a copy, and Faltung called in other ways
    peers: dict[str, Cell] = field(default_factory=dict)  # by "library function"
    method: str = ""  # that the planner chose
    retimed: bool = False  # an earlier race was a loss, and these are the figures of a second
    # From the row:
    name: str = ""
    problem: str = ""
    target: Target | None = None

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> "Result":
        kept: dict[str, Any] = {name: saved[name] for name in cls.__dataclass_fields__ if name in saved}
        kept["target"] = saved["target"] and Target(**saved["target"])
        return cls(**kept)

    def to_json(self) -> dict[str, Any]:
        named = {"name": self.name, "problem": self.problem} | vars(self)
        return named | {"target": self.target and self.target._asdict(), "met": self.met}

    @property
    def is_correct(self) -> bool:
        """Whether every call of Faltung's ran and gave the right answer."""
        return not any(isinstance(cell, str) for cell in (self.value, *self.baselines.values()))

    def best_peer(self, library: str = "") -> str | None:
        """The name of the fastest right peer, of all or of one library."""
        right = {n: c for n, c in self.peers.items() if not isinstance(c, str) and n.startswith(library)}
        return min(right, key=right.__getitem__, default=None)

    def measured(self, name: str | None) -> float | None:
        cell = (self.baselines | self.peers).get((self.best_peer() if name == BEST_PEER else name) or "")
        return None if isinstance(cell, str) else cell

    def ratio(self, name: str | None) -> float | None:
        """Faltung's figure over the named one."""
        other = self.measured(name)
        return None if isinstance(self.value, str) or not other else self.value / other

    @property
    def is_loss(self) -> bool:
        return (self.ratio(BEST_PEER) or 0) > LOSS

    @property
    def met(self) -> bool | None:
        """None where there is no target, or what it refers to was not measured."""
        if self.target is None:
            return None
        if isinstance(self.value, str):
            return False
        other = self.measured(self.target.of) if self.target.of else 0
        return None if other is None else self.value <= self.target.times * other + self.target.plus


class WrongResult(Exception):
    pass
