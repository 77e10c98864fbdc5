"""A cached property that is safe under `fork`."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class once(Generic[T]):
    """Python 3.11's own takes a lock, which a child may inherit held. Here racing threads each compute."""

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute = compute

    def __get__(self, instance: object, owner: type) -> T:
        return vars(instance).setdefault(self._compute.__name__, self._compute(instance))
