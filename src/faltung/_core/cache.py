"""Caches that take no lock, since a child of `fork` could inherit one held. Racing threads each compute."""

from collections.abc import Callable, Hashable
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class cached_property(Generic[T]):
    """As `functools.cached_property`, but without the lock that it takes in Python 3.11."""

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute = compute

    def __get__(self, instance: object, owner: type) -> T:
        return vars(instance).setdefault(self._compute.__name__, self._compute(instance))


class LRUCache(dict[Hashable, T | None]):
    """Bounded by its entries' sizes: two generations of at most `capacity` each, or one oversized entry.

    `cache[key]` is None for a key that it lacks. The dict itself is the young generation, so a hit is quick.
    """

    def __init__(self, capacity: int) -> None:
        self._capacity, self._filled = capacity, 0
        self._young: dict[Hashable, tuple[Hashable, T, int]] = {}
        self._old: dict[Hashable, tuple[Hashable, T, int]] = {}

    def __missing__(self, key: Hashable) -> T | None:
        entry = self._old.get(key)
        return self.put(*entry) if entry else None  # under its own key, since this one may be borrowed

    def put(self, key: Hashable, value: T, size: int) -> T:
        # Leave room for small entries, or each would push an oversized one a generation back.
        size = min(size, self._capacity * 7 // 8 + 1)
        if self._filled + size > self._capacity:
            self._old, self._young, self._filled = self._young, {}, 0
            self.clear()
        self[key], self._young[key] = value, (key, value, size)
        self._filled += size
        return value
