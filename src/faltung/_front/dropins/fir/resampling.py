"""`upfirdn`, `resample_poly` and `decimate`. Messages hold the phrases that callers match in SciPy's."""

import operator
from importlib import import_module
from math import gcd
from typing import Any

import numpy as np

from faltung._arrays import library_of
from faltung._call.options import constant
from faltung._core import dtypes
from faltung._front.docstrings import completed_from
from faltung._front.dropins.array_kinds import taken
from faltung._front.dropins.common import converted
from faltung._front.dropins.fir import design
from faltung._front.dropins.fir.arguments import DOCSTRING, check_taps, promoted, time_axis
from faltung._front.dropins.fir.lines import in_precision_of, namespace
from faltung._front.dropins.fir.padding import MODES
from faltung._front.dropins.fir.polyphase import Fir
from faltung._front.dropins.originals import Declined, falls_back_on, type_of

_BACKGROUNDS = ("mean", "median", "minimum", "maximum")


@falls_back_on("scipy.signal")
@completed_from(DOCSTRING)
def upfirdn(
    h: Any, x: Any, up: int = 1, down: int = 1, axis: int = -1, mode: str = "constant", cval: Any = 0
) -> Any:
    """Up-sample, filter and down-sample, as `scipy.signal.upfirdn` does.

    Parameters
    ----------
    h : array_like
        The taps of the filter, in one dimension.
    mode : str, optional
        How `x` is padded: "constant", "symmetric", "reflect", "edge" or "wrap", as by `numpy.pad`;
        "antisymmetric" or "antireflect", which also turn the image over; "smooth" or "line", which go on
        with the slope of the last two samples, or with that from the first to the last.

    Returns
    -------
    y : array
        With ``((N - 1) * up + len(h) - 1) // down + 1`` results for N samples.

    Examples
    --------
    >>> faltung.signal.upfirdn([0.5, 1, 0.5], [2, 4, 8], up=2)
    array([1., 2., 3., 4., 6., 8., 4.])
    """
    x, h = taken(x, h)
    check_taps("h", h)
    up, down = _factors(up, down)
    dtype, axis = promoted(type_of(h), type_of(x), "float32"), time_axis(x, axis)
    if not isinstance(mode, str) or (mode := mode.lower()) not in MODES:
        raise ValueError(f"Unknown mode: {mode!r}; it takes one of {', '.join(MODES)}")
    count = ((x.shape[axis] - 1) * up + h.shape[0] - 1) // down + 1
    return Fir(h, axis, dtype, 0, up, down, mode, cval if mode == "constant" else 0)(x, count)


@falls_back_on("scipy.signal")
@completed_from(DOCSTRING)
def resample_poly(
    x: Any,
    up: int,
    down: int,
    axis: int = 0,
    window: Any = design.KAISER,
    padtype: str = "constant",
    cval: Any = None,
) -> Any:
    """Change the sample rate by the factor ``up / down``, as `scipy.signal.resample_poly` does.

    Parameters
    ----------
    window : str, tuple, float or array_like, optional
        The window of the low-pass filter, as `scipy.signal.get_window` takes it; or, as a list or an array,
        the filter's own taps.
    padtype : str, optional
        How `x` is padded: by any mode of `upfirdn`, or with its "mean", "median", "minimum" or "maximum".

    Returns
    -------
    y : array
        With ``ceil(N * up / down)`` results for N samples. The first lies where the first sample does.

    Examples
    --------
    >>> faltung.signal.resample_poly(np.zeros((44_100, 2)), 48_000, 44_100).shape
    (48000, 2)
    """
    if up != int(up) or down != int(down):
        raise ValueError(f"up is {up!r} and down is {down!r}; each must be an integer")
    up, down = _factors(up, down)
    up, down = up // gcd(up, down), down // gcd(up, down)
    if cval is not None and padtype != "constant":
        raise ValueError(f"cval has no effect when padtype is {padtype!r}; it takes None")
    is_designed = not isinstance(window, list) and getattr(window, "ndim", 0) == 0
    x, h = taken(x, None if is_designed else window)
    x_dtype = type_of(x)
    if up == down == 1:
        return x.copy("K") if type(x) is np.ndarray else converted(x, x_dtype)
    if padtype not in MODES + _BACKGROUNDS:
        raise ValueError(f"padtype must be one of: {', '.join(MODES + _BACKGROUNDS)}; it is {padtype!r}")
    if dtypes.is_integer(x_dtype) and (h is None or padtype in ("mean", "median")):
        x_dtype = "float64"
    if h is None:
        h, dtype = design.resampler(up, down, constant("window", window)), promoted(x_dtype, "float32")
    else:
        check_taps("window", h)
        dtype = promoted(type_of(h), x_dtype, "float32")
        h = h if up == 1 else up * in_precision_of(dtype, h)

    axis = time_axis(x, axis)
    fir, count = Fir(h, axis, dtype, (h.shape[0] - 1) // 2, up, down), -(-x.shape[axis] * up // down)
    if padtype in MODES:
        return fir._replace(mode=padtype, cval=0 if cval is None else cval)(x, count)
    # The filter's phases differ in gain, so taking the background off changes more than the ends.
    x = in_precision_of(dtype, x)
    background = _background(x, axis, padtype)
    y = fir(x - background, count)
    y += background
    return y


@falls_back_on("scipy.signal")
@completed_from(DOCSTRING)
def decimate(
    x: Any, q: int, n: int | None = None, ftype: Any = "iir", axis: int = -1, zero_phase: bool = True
) -> Any:
    """Keep every `q`-th sample after a low-pass filter, as `scipy.signal.decimate` does.

    Parameters
    ----------
    q : int
        The factor by which the sample rate falls.
    n : int, optional
        The filter's order: by default ``20 * q`` for "fir", and 8 for "iir".
    ftype : {"iir", "fir"} or scipy.signal.dlti, optional
        The filter. Faltung computes "fir", and a system without poles. SciPy computes the rest.
    zero_phase : bool, optional
        Whether the filter's delay is taken out.

    Returns
    -------
    y : array
        With ``ceil(N / q)`` results for N samples.

    Examples
    --------
    >>> faltung.signal.decimate(np.ones(1000), 10, ftype="fir")[50].round(6).item()
    1.0
    """
    h = _taps_of_system(ftype) if ftype != "fir" else None
    (x,), q = taken(x), operator.index(q)
    if q < 1:
        raise ValueError(f"q is {q}; it takes an integer of at least 1")
    if h is None:
        h = design.low_pass(design.resampler_taps(1, q) if n is None else operator.index(n) + 1, q, "hamming")
        dtype = type_of(x) if type_of(x) in ("float32", "complex64", "complex128") else "float64"
    elif q == 1 and zero_phase:
        return resample_poly(x, 1, 1)
    else:
        dtype = promoted(type_of(h), type_of(x), "float32")
    axis = time_axis(x, axis)
    return Fir(h, axis, dtype, (len(h) - 1) // 2 if zero_phase else 0, down=q)(x, -(-x.shape[axis] // q))


def _factors(up: Any, down: Any) -> tuple[int, int]:
    if int(up) < 1 or int(down) < 1:
        raise ValueError(f"up is {up!r} and down is {down!r}; both up and down must be >= 1")
    return int(up), int(down)


def _background(x: Any, axis: int, statistic: str) -> Any:
    xp = namespace(x)
    if library_of(x).name != "torch":
        function = {"mean": xp.mean, "median": xp.median, "minimum": xp.min, "maximum": xp.max}[statistic]
        return function(x, axis=axis, keepdims=True)
    if statistic == "median":  # PyTorch's is the lower of the middle two
        return (x.median(axis, True).values - (-x).median(axis, True).values) / 2
    return {"mean": xp.mean, "minimum": xp.amin, "maximum": xp.amax}[statistic](x, axis, True)


def _taps_of_system(system: Any) -> Any:
    if isinstance(system, str) and system == "iir":
        raise Declined("an IIR filter")
    if not isinstance(system, import_module("scipy.signal").dlti):
        raise ValueError(f'invalid ftype: {system!r}; it takes "iir", "fir" or a scipy.signal.dlti')
    transfer = system.to_tf()
    if len(transfer.den) > 1:
        raise Declined("an IIR filter")
    check_taps("ftype", transfer.num)
    return np.divide(transfer.num, transfer.den)
