"""Where results go: rounded and clipped to what the file can hold, and counted on the way."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from faltung._core import dtypes
from faltung._files import coding
from faltung._routes import stored
from faltung._routes.boxes import Box


class Levels(NamedTuple):
    """The integers that a file stores."""

    low: int
    high: int
    per_unit: float = 1  # how many of them make a value of 1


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
    kept: Collection[str] = ()  # of the source's `metadata`
    warnings: Collection[str] = ()
    left_behind: Collection[str] = ()  # the file's other images that lay on the source's grid, if that is new
    scaling: coding.Scaling | None = None  # as the file declares it
    missing: float | None = None  # what NaN is stored as
    valid: Any = None  # or an array of the same shape as `array`, which is told what is not NaN
    premultiplied: bool = False  # the file stores each colour times its opacity

    @property
    def chunks(self) -> tuple[int, ...] | None:
        return stored.write_unit(self.array)

    def channels(self, axis: int, start: int, count: int) -> "Sink":
        """The same sink, for some of its channels."""
        shape, corner = list(self.shape), list(self.corner)
        shape[axis], corner[axis] = count, start
        return replace(self, shape=tuple(shape), corner=tuple(corner))

    def __setitem__(self, box: Box, results: NDArray[Any]) -> None:
        places = zip(box, self.corner, strict=True)
        place = tuple(slice(at + each.start, at + each.stop) for each, at in places)
        if self.valid is not None:
            self.valid[place] = ~np.isnan(results)
        if self.scaling:
            slope, intercept = self.scaling.within(self.shape, box)
            results = (results - intercept) / slope
        stored.write(self.array, place, self._stored(results))
        stored.release_pages(self.array)
        self.tally.advance(results.size)

    def _stored(self, results: NDArray[Any]) -> NDArray[Any]:
        if self.levels is None:
            samples = results.astype(self.array.dtype, copy=False)
        else:
            keeps_nan = self.missing is not None or self.valid is not None
            numbers = np.where(np.isnan(results), 0, results) if keeps_nan else results
            samples, clipped = _quantized(numbers, self.levels, self.array.dtype)
            self.tally.clipped += clipped
        return samples if self.missing is None else coding.marked(samples, results, self.missing, self.levels)


def sink_for(array: Any, levels: Levels | None = None, **declared: Any) -> Sink:
    """By default an integer array holds the whole range of its type. `declared` are fields of `Sink`."""
    if levels is None and dtypes.is_integer(array.dtype.name):
        levels = Levels(*dtypes.limits(array.dtype.name))
    shape = tuple(array.shape)
    return Sink(array, levels, shape, np.dtype(array.dtype.name), (0,) * len(shape), **declared)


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
