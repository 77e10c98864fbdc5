"""`numpy.convolve` and `numpy.correlate`."""

from functools import reduce
from operator import mul
from typing import Any

import numpy as np

from faltung._call.options import Options
from faltung._front.docstrings import completed_from
from faltung._front.dropins.common import as_arrays, remembered
from faltung._front.dropins.pairs import MODES, Pairing, Window, pairing, promoted, window


def convolve(a: Any, v: Any, mode: str = "full") -> Any:
    """Convolve two 1-D arrays, as `numpy.convolve` does.

    Parameters
    ----------
    a, v : array_like
        NumPy, CuPy, PyTorch, JAX or Dask arrays, of lengths N and K, where either may be the longer.
    mode : {"full", "valid", "same"}, optional
        N + K - 1 results, abs(N - K) + 1, or max(N, K).

    Returns
    -------
    result : array
        In the inputs' library and on their device. Quantities multiply their units.

    Notes
    -----
    The shorter input serves as the weights. Unlike in NumPy, a weight of zero ignores a NaN, a NaN weight
    counts even where it lies on padding, masked samples count as NaN, and long double is refused.

    Examples
    --------
    >>> faltung.numpy.convolve([1, 2, 4], [1, 10])
    array([ 1, 12, 24, 40])
    """
    a, v = as_arrays(a, v)
    a, v = a if a.shape else a.reshape(1), v if v.shape else v.reshape(1)
    return _run("convolve", a, v, mode)


@completed_from(convolve.__doc__)
def correlate(a: Any, v: Any, mode: str = "valid") -> Any:
    """Cross-correlate two 1-D arrays, as `numpy.correlate` does. `v` is conjugated.

    Examples
    --------
    >>> faltung.numpy.correlate([1, 2, 4], [1, 10])
    array([21, 42])
    """
    return _run("correlate", *as_arrays(a, v), mode)


def _run(op: str, a: Any, v: Any, mode: Any) -> Any:
    translated = _translate(op, a.shape, a.dtype, v.shape, v.dtype, mode)
    if type(a) is type(v) is np.ndarray:
        return translated.run(a, v)
    # NumPy's functions let quantities multiply their units. astropy has `unit`; pint and unyt have `units`.
    units = [getattr(each, "unit", None) or getattr(each, "units", None) for each in (a, v)]
    units = [unit for unit in units if hasattr(unit, "__rtruediv__")]  # not xarray's, which are text
    result = translated.run(*[each.magnitude if hasattr(each, "magnitude") else each for each in (a, v)])
    return reduce(mul, units, result)


@remembered("mode")
def _translate(
    op: str, a_shape: tuple[int, ...], a_dtype: Any, v_shape: tuple[int, ...], v_dtype: Any, mode: Any
) -> Pairing:
    for name, shape in (("a", a_shape), ("v", v_shape)):
        if len(shape) != 1 or shape[0] == 0:
            raise ValueError(f"{name} has shape {shape}; it takes one dimension, and cannot be empty")
    mode, (n,), (k,) = _mode(mode), a_shape, v_shape
    if mode == "same" and k > n:  # NumPy keeps the longer input's length
        wanted = Window(n // 2 if op == "correlate" else (n - 1) // 2, k)
    else:
        wanted = window(mode, n, k)
    return pairing(a_shape, v_shape, [wanted], Options(op, dtype=promoted(a_dtype, v_dtype, ("a", "v"))))


def _mode(mode: Any) -> str:
    if mode in MODES:
        return mode
    if type(mode) is int and 0 <= mode < len(MODES):  # NumPy's older spelling
        return MODES[mode]
    error = ValueError if type(mode) in (int, str) else TypeError
    raise error(f"mode is {mode!r}; it takes 'valid', 'same' or 'full'")
