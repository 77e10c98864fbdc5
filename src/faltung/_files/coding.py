"""How a file's stored samples stand for values: a linear scaling, and a marker or a mask for missing data."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from faltung._core import dtypes
from faltung._routes import stored

# GDAL takes a float this near to the marker, relatively, for the marker.
_NEAR = 5e-7
# A type's extreme is a common marker, and files often declare it with only six digits.
_SIX_DIGITS = 1e-5


class Scaling(NamedTuple):
    """value = slope * sample + intercept. Each is a number, or an array that broadcasts over the samples."""

    slope: Any
    intercept: Any
    dtype: str = "float64"  # holds the values

    def within(self, shape: tuple[int, ...], index: Any) -> tuple[Any, Any]:
        """The slope and intercept of `samples[index]`."""
        return np.broadcast_to(self.slope, shape)[index], np.broadcast_to(self.intercept, shape)[index]


class Values:
    """Samples that are sliced as floats in their real units, with NaN for those that are missing."""

    def __init__(self, samples: Any, scaling: Scaling | None, missing: float | None, valid: Any) -> None:
        own = samples.dtype.name
        self._samples, self._scaling, self._valid = samples, scaling, valid
        self._missing = missing if missing is not None and holds(own, missing) else None
        self.dtype = np.promote_types(own, dtypes.float_for(scaling.dtype if scaling else own))
        self.shape, self.ndim = tuple(samples.shape), len(samples.shape)
        self.chunks = getattr(samples, "chunks", None)

    def __getitem__(self, index: Any) -> NDArray[Any]:
        samples = np.asarray(self._samples[index])
        values = samples.astype(self.dtype)
        if self._scaling:
            slope, intercept = self._scaling.within(self.shape, index)
            values *= slope
            values += intercept
        if self._missing is not None:
            values[_is_marker(samples, self._missing)] = np.nan
        if self._valid is not None:
            values[np.broadcast_to(self._valid, self.shape)[index] == 0] = np.nan
        stored.release_pages(self._samples)
        return values


class Derived:
    """An element-wise function, worked out for each slice. Of its arrays, those of NumPy may broadcast."""

    def __init__(self, function: Callable[..., Any], dtype: Any, *arrays: Any) -> None:
        self._function, self._arrays, self.dtype = function, arrays, np.dtype(dtype)
        self.shape = np.broadcast_shapes(*(array.shape for array in arrays))
        self.ndim = len(self.shape)

    def __getitem__(self, index: Any) -> NDArray[Any]:
        whole = (a if a.shape == self.shape else np.broadcast_to(a, self.shape) for a in self._arrays)
        with np.errstate(all="ignore"):
            values = self._function(*(np.asarray(array[index], self.dtype) for array in whole))
        for array in self._arrays:
            stored.release_pages(array)
        return values


def holds(dtype: str, marker: float) -> bool:
    """Whether a sample of this type can be the marker. A float is rounded to the type first."""
    if dtypes.is_integer(dtype):
        low, high = dtypes.limits(dtype)
        return low <= marker <= high and marker % 1 == 0
    return not float(np.finfo(dtype).max) * (1 + _SIX_DIGITS) < abs(marker) < np.inf


def marker_for(dtype: str, preferred: float) -> float:
    """`preferred` where the type holds it. Otherwise NaN, or the end of the range farthest from zero."""
    if not dtypes.is_integer(dtype):
        return float(_rounded(np.dtype(dtype), preferred).real) if holds(dtype, preferred) else np.nan
    return int(preferred) if holds(dtype, preferred) else max(dtypes.limits(dtype), key=abs)


def marked(samples: NDArray[Any], results: NDArray[Any], marker: float, levels: Any) -> NDArray[Any]:
    """`samples`, which are the `results` as stored, with the marker for NaN and for nothing else."""
    taken = _is_marker(samples, marker)
    if samples.dtype.kind in "fc":
        taken |= np.isclose(samples, marker, rtol=_NEAR, atol=0)
    if taken.any():
        below, above = np.array(_neighbours(samples.dtype, marker, levels), samples.dtype)
        samples = np.where(taken, np.where(results.real < marker, below, above), samples)
    return np.where(np.isnan(results), np.array(marker, samples.dtype), samples)


def _neighbours(dtype: np.dtype[Any], marker: float, levels: Any) -> tuple[float, float]:
    """The nearest samples below and above that no reader takes for the marker. At a type's end, one twice."""
    if levels is not None:
        low, high = levels.low, levels.high
        return marker + 1 if marker == low else marker - 1, marker - 1 if marker == high else marker + 1
    floats = np.finfo(dtype)
    if _is_extreme(dtype, marker) or np.isinf(marker):
        inside = np.sign(marker) * float(floats.max) * (1 - 2 * _SIX_DIGITS - float(floats.eps))
        return inside, inside
    step = max(abs(marker) * max(2 * _NEAR, float(floats.eps)), float(floats.tiny))
    return marker - step, marker + step


def _is_marker(samples: NDArray[Any], marker: float) -> NDArray[np.bool]:
    if samples.dtype.kind not in "fc":
        return samples == int(marker)
    if _is_extreme(samples.dtype, marker):
        return np.sign(marker) * samples.real >= np.finfo(samples.dtype).max * (1 - _SIX_DIGITS)
    return samples == _rounded(samples.dtype, marker)


def _is_extreme(dtype: np.dtype[Any], marker: float) -> bool:
    return abs(abs(marker) / float(np.finfo(dtype).max) - 1) <= _SIX_DIGITS


def _rounded(dtype: np.dtype[Any], marker: float) -> Any:
    return np.sign(marker) * np.finfo(dtype).max if _is_extreme(dtype, marker) else dtype.type(marker)
