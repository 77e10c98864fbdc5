"""Where results go: rounded and clipped to what the file can hold, and counted on the way."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from faltung._core import dtypes
from faltung._routes import stored
from faltung._routes.boxes import Box


class Levels(NamedTuple):
    """The whole numbers that a file stores."""

    low: int
    high: int
    per_unit: int = 1  # how many of them make a value of 1


@dataclass
class Tally:
    clipped: int = 0
    advance: Callable[[int], None] = lambda results: None


@dataclass(frozen=True)
class Sink:
    """Takes boxes of results as an array does, and passes them on to `array`."""

    array: Any
    levels: Levels | None  # None for floating types
    shape: tuple[int, ...]
    dtype: np.dtype[Any]  # of the results that it takes
    corner: tuple[int, ...]  # where in `array` it starts
    tally: Tally = field(default_factory=Tally)

    @property
    def chunks(self) -> tuple[int, ...] | None:
        return stored.write_unit(self.array)

    def channels(self, axis: int, start: int, count: int) -> "Sink":
        """The same sink, for some of its channels."""
        shape, corner = list(self.shape), list(self.corner)
        shape[axis], corner[axis] = count, start
        return replace(self, shape=tuple(shape), corner=tuple(corner))

    def __setitem__(self, box: Box, results: NDArray[Any]) -> None:
        if self.levels:
            results, clipped = _quantized(results, self.levels, self.array.dtype)
            self.tally.clipped += clipped
        places = zip(box, self.corner, strict=True)
        stored.write(
            self.array, tuple(slice(at + each.start, at + each.stop) for each, at in places), results
        )
        stored.release_pages(self.array)
        self.tally.advance(results.size)


def sink_for(array: Any, levels: Levels | None = None) -> Sink:
    """By default an integer array holds the whole range of its type."""
    if levels is None and dtypes.is_integer(array.dtype.name):
        levels = Levels(*dtypes.limits(array.dtype.name))
    return Sink(array, levels, tuple(array.shape), np.dtype(array.dtype.name), (0,) * len(array.shape))


def _quantized(results: NDArray[Any], levels: Levels, dtype: np.dtype[Any]) -> tuple[NDArray[Any], int]:
    """The nearest levels, and how many results lay beyond them. NaN is one of those, and becomes 0."""
    if results.dtype.kind == "f":
        results = np.rint(results * levels.per_unit if levels.per_unit != 1 else results)
    if levels.low <= results.min().item() and results.max().item() <= levels.high:
        return results.astype(dtype), 0
    # The highest level of a 64-bit type is no float, but the next number is.
    too_low, too_high = results < levels.low, results >= levels.high + 1
    outside = too_low | too_high | (results != results)
    narrow = np.where(outside, 0, results).astype(dtype)
    narrow[too_low], narrow[too_high] = levels.low, levels.high
    return narrow, int(np.count_nonzero(outside))
