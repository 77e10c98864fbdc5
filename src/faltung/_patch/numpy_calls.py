"""A drop-in's call as SciPy's callers count on it: on plain NumPy arrays, and into SciPy's memory order."""

from collections.abc import Callable
from typing import Any

import numpy as np

from faltung._front.dropins.originals import Declined

# The parameters whose kind of array a drop-in would keep. The FIR filters convert theirs as SciPy does.
_ARRAYS = frozenset({"input", "weights", "output", "in1", "in2"})
# SciPy filters a line at a time in these, and stores the lines one after another.
_BY_LINES = ("lfilter", "filtfilt")
# Samples this far apart tell most arrays from blank ones. It is a prime, so they lie in different columns.
_GLANCE = 1009
_BLURS = ("gaussian_filter", "gaussian_filter1d", "uniform_filter", "uniform_filter1d")
# A blur of ones is off by fewer units in the last place than this.
_OVERSHOOT = 16


def call(dropin: Callable[..., Any], given: dict[str, Any]) -> Any:
    """With the arguments by name, in a dict that is given up."""
    for name in _ARRAYS.intersection(given):
        if type(given[name]) is not np.ndarray and _is_array(given[name]):
            given[name] = np.asarray(given[name])
    if type(x := given.get("input")) is np.ndarray:
        # SciPy subtracts the samples on either side before it weights them, and so gets exactly zero. Ridge
        # filters divide by their largest result, which would make a ridge of our rounding errors.
        if "order" in given and _is_blank(x) and np.any(given["order"]):
            raise Declined("a derivative of a blank array")
        # Kernels store across the lines sooner than NumPy would transpose the result.
        if not x.flags.c_contiguous and given.get("output") is None:
            is_widened = np.iscomplexobj(given.get("weights", 0))
            given["output"] = np.empty(x.shape, np.result_type(x, np.complex64 if is_widened else x))
    result = dropin(**given)
    if dropin.__name__ in _BY_LINES:
        return _by_lines(result, given.get("axis", -1))
    if dropin.__name__ in _BLURS:
        _keep_white(result)
    if type(result) is not np.ndarray or result is given.get("output"):
        return result
    return np.asarray(result, order="C")


def _is_array(value: Any) -> bool:
    """`output` may also name a type."""
    return value is not None and not isinstance(value, (type, np.dtype, str))


def _is_blank(x: Any) -> bool:
    """Whether all samples are the same. Zeros do not count, as their sums have no rounding errors."""
    return bool(x.size and (first := x.flat[0]) and (x.flat[::_GLANCE] == first).all() and (x == first).all())


def _keep_white(blur: Any) -> None:
    """Rounding may lift a blur of white above 1, and scikit-image refuses to convert such a picture."""
    if blur.dtype.char in "fd" and 0 < blur.max(initial=0) - 1 < _OVERSHOOT * np.finfo(blur.dtype).eps:
        np.minimum(blur, 1, out=blur)


def _by_lines(result: Any, axis: int) -> Any:
    """With `axis` innermost in memory, and the others in C order."""
    if isinstance(result, tuple):
        return tuple(_by_lines(each, axis) for each in result)
    if result.ndim == 1:
        return result
    return np.moveaxis(np.ascontiguousarray(np.moveaxis(result, axis, -1)), -1, axis)
