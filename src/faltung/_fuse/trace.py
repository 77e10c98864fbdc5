"""What a function did with its arrays, as a list of steps. Only its ends and filters see complex values."""

from collections.abc import Iterable
from typing import Any, TypeAlias

from faltung._arrays.numpy import numpy_dtype
from faltung._call.filter import Filter

# An operation, its dtype, a place in one of the trace's lists or None, and then the steps that it takes.
# "array", "number" and "filter" have a place. So has "part": 0 or 1. The rest are "complex", "astype",
# "where" and the `UFUNCS`.
Step: TypeAlias = tuple[Any, ...]


class Trace:
    def __init__(self) -> None:
        self.steps: list[Step] = []
        self.shapes: list[tuple[int, ...]] = []  # of each step's value
        self.arrays: list[Any] = []  # the function's arguments, and then any others that it has met
        self.numbers: list[Any] = []  # NumPy's scalars, of real types that are not 16-bit floats
        self.filters: list[Filter] = []
        self.argument_count = 0
        self.in_filters: set[int] = set()  # the arrays that weights, scales or biases were made from

    def add(self, shape: tuple[int, ...], *step: Any) -> int:
        self.steps.append(step)
        self.shapes.append(shape)
        return len(self.steps) - 1

    def add_number(self, dtype: str, value: Any) -> int:
        self.numbers.append(numpy_dtype(dtype).type(value))
        return self.add((), "number", dtype, len(self.numbers) - 1)

    def needed_for(self, results: Iterable[int]) -> list[int]:
        """Those steps and all that lead to them, in order."""
        needed = set(results)
        for number in range(max(needed, default=-1), -1, -1):
            if number in needed:
                needed.update(self.steps[number][3:])
        return sorted(needed)

    def places(self, operation: str, steps: Iterable[int]) -> list[int]:
        return [self.steps[number][2] for number in steps if self.steps[number][0] == operation]
