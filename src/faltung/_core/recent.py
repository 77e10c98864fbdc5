"""A bounded cache whose entries have sizes."""

from collections.abc import Hashable
from typing import Generic, TypeVar

T = TypeVar("T")


class Recent(Generic[T]):
    """Keeps what was used lately, in two generations of at most `capacity` each, beyond one oversized entry.

    It takes no lock, so it survives `fork`; racing threads can only make it forget an entry early.
    """

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._filled = 0
        self._young: dict[Hashable, tuple[T, int]] = {}
        self._old: dict[Hashable, tuple[T, int]] = {}

    def get(self, key: Hashable) -> T | None:
        if entry := self._young.get(key):
            return entry[0]
        if entry := self._old.get(key):
            return self.put(key, *entry)
        return None

    def put(self, key: Hashable, value: T, size: int) -> T:
        if self._filled + size > self._capacity:
            self._old, self._young, self._filled = self._young, {}, 0
        self._young[key] = value, size
        self._filled += size
        return value
