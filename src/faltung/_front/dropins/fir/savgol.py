"""`savgol_filter`. Error messages hold the phrases that callers match in SciPy's."""

from typing import Any

from faltung._call.options import Options, constant, number
from faltung._core import dtypes
from faltung._core.axis import cut
from faltung._front.docstrings import completed_from
from faltung._front.dropins.array_kinds import taken
from faltung._front.dropins.fir import design
from faltung._front.dropins.fir.arguments import DOCSTRING, time_axis
from faltung._front.dropins.fir.lines import matmul, with_ends
from faltung._front.dropins.originals import Declined, falls_back_on, type_of
from faltung._front.entry import run

_MODES = ("mirror", "constant", "nearest", "wrap", "interp")


@falls_back_on("scipy.signal")
@completed_from(DOCSTRING)
def savgol_filter(
    x: Any,
    window_length: int,
    polyorder: int,
    deriv: int = 0,
    delta: float = 1.0,
    axis: int = -1,
    mode: str = "interp",
    cval: float = 0.0,
) -> Any:
    """Smooth or differentiate by a polynomial fitted to each window, as `scipy.signal.savgol_filter` does.

    Parameters
    ----------
    window_length : int
        The samples in a window.
    polyorder : int
        The polynomial's degree, which is less than `window_length`.
    deriv : int, optional
        Which derivative of the polynomial to take.
    delta : float, optional
        The distance between samples, for a derivative.
    mode : {"interp", "mirror", "constant", "nearest", "wrap"}, optional
        "interp" takes the results near each end from the polynomial of the window there. The others are
        boundaries, as in `faltung.ndimage`.

    Returns
    -------
    y : array
        Of the shape of `x`: float32 if `x` is, and otherwise float64.

    Notes
    -----
    The fit uses orthogonal polynomials, so it stays right for wide windows and high degrees.

    Examples
    --------
    >>> faltung.signal.savgol_filter([0, 1, 4, 9, 16, 25], 5, 2, deriv=1).round(9) + 0
    array([ 0.,  2.,  4.,  6.,  8., 10.])
    """
    if mode not in _MODES:
        raise ValueError(f"mode must be one of {', '.join(map(repr, _MODES))}; it is {mode!r}")
    if polyorder >= window_length:
        raise ValueError(
            f"polyorder must be less than window_length: they are {polyorder} and {window_length}"
        )
    taps, degree = _count("window_length", window_length), _count("polyorder", polyorder)
    derivative = _count("deriv", deriv)
    spacing = number("delta", constant("delta", delta)) if derivative else 1
    if spacing == 0:
        raise ValueError("delta is 0; for a derivative it takes the distance between samples")
    (x,) = taken(x)
    if dtypes.is_complex(type_of(x)):
        raise Declined("complex samples, of which it keeps the real part,")
    dtype = "float32" if type_of(x) == "float32" and getattr(x.dtype, "isnative", True) else "float64"
    axis = time_axis(x, axis)
    if mode == "interp" and taps > x.shape[axis]:
        raise ValueError(
            "If mode is 'interp', window_length must be less than or equal to the size of x: "
            f"they are {taps} and {x.shape[axis]}"
        )

    fit, pad = design.polynomial_fit(taps, degree, derivative, spacing), (((taps - 1) // 2, taps // 2),)
    boundary, cval = ("constant", 0) if mode == "interp" else (mode, cval)
    y = run(x, None, Options(axes=axis, pad=pad, boundary=boundary, cval=cval, dtype=dtype), fit.centre)
    if mode != "interp" or taps == 1:
        return y
    first, last = (
        matmul(fit.coefficients, cut(x, axis, *end), axis, dtype) for end in ((0, taps), (-taps, None))
    )
    return with_ends(
        y, axis, matmul(fit.first_half, first, axis, dtype), matmul(fit.last_half, last, axis, dtype)
    )


def _count(argument: str, value: Any) -> int:
    if value < 0:
        raise ValueError(f"{argument} is {value!r}; it takes integers of at least 0")
    if value != int(value):
        raise Declined(f"a fraction as {argument}")
    return int(value)
