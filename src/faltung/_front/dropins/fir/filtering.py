"""`lfilter` and `filtfilt`. Error messages hold the phrases that callers match in SciPy's."""

import operator
from math import prod
from typing import Any

import numpy as np

from faltung._call.operands import to_host
from faltung._core import dtypes
from faltung._core.axis import cut
from faltung._front.docstrings import completed_from
from faltung._front.dropins.array_kinds import beside, taken
from faltung._front.dropins.fir import design
from faltung._front.dropins.fir.arguments import DOCSTRING, check_taps, promoted, time_axis
from faltung._front.dropins.fir.lines import as_type, flipped, in_precision_of, matmul, with_ends
from faltung._front.dropins.fir.polyphase import Fir
from faltung._front.dropins.originals import Declined, falls_back_on, type_of

_PADDINGS = {"odd": "antireflect", "even": "reflect", "constant": "edge", None: "edge"}
_IDENTITY = np.ones(1)


@falls_back_on("scipy.signal")
@completed_from(DOCSTRING)
def lfilter(b: Any, a: Any, x: Any, axis: int = -1, zi: Any = None) -> Any:
    """Apply a causal filter, as `scipy.signal.lfilter` does.

    Parameters
    ----------
    zi : array_like, optional
        The state that earlier samples left: the shape of `x`, with ``len(b) - 1`` along `axis`.

    Returns
    -------
    y : array
        Of the shape of `x`.
    zf : array
        Only if `zi` is given: the state for the samples that follow.

    Examples
    --------
    >>> faltung.signal.lfilter([1, 10], 1, [1.0, 2.0, 4.0], zi=[0.5])
    (array([ 1.5, 12. , 24. ]), array([40.]))
    """
    x, b, a, zi = _taken(x, b, a, zi)
    dtype = promoted(*[type_of(each) for each in (b, a, x, zi) if each is not None])
    if dtypes.is_integer(dtype):
        raise Declined("integer coefficients with integer samples")
    axis, order = time_axis(x, axis), b.shape[0] - 1
    fir, length = Fir(_normalized(b, a, dtype), axis, dtype), x.shape[axis]
    if zi is None:
        return fir(x, length)

    expected = *x.shape[:axis], order, *x.shape[axis + 1 :]
    if len(zi.shape) != len(expected):
        raise ValueError(f"Dimensions of parameters x and zi must match: {expected} and {tuple(zi.shape)}")
    if zi.shape[axis] != order or any(n not in (1, m) for n, m in zip(zi.shape, expected, strict=True)):
        raise ValueError(f"Unexpected shape for parameter zi: expected {expected}, found {tuple(zi.shape)}.")
    # A state is the start of the results to come, as far as the samples so far give them.
    full = fir(x, length + order)
    full = with_ends(full, axis, cut(full, axis, 0, order) + beside(as_type(zi, dtype), x), None)
    return cut(full, axis, 0, length), cut(full, axis, length, None)


@falls_back_on("scipy.signal")
@completed_from(DOCSTRING)
def filtfilt(
    b: Any,
    a: Any,
    x: Any,
    axis: int = -1,
    padtype: str | None = "odd",
    padlen: int | None = None,
    method: str = "pad",
    irlen: int | None = None,
) -> Any:
    """Apply a filter forwards and then backwards, as `scipy.signal.filtfilt` does.

    Parameters
    ----------
    padtype : {"odd", "even", "constant", None}, optional
        How `x` is padded: with its image through each end sample, turned over or not, or with that sample.
    padlen : int, optional
        The samples of padding at each end, by default ``3 * len(b)``. It must be less than the length of `x`.
    method : {"pad", "gust"}, optional
        "gust" does not pad, but starts each pass from the state that Gustafsson's method gives.
    irlen : int, optional
        For "gust", the length of the impulse response that counts. By default all of it.

    Returns
    -------
    y : array
        Of the shape of `x`.

    Notes
    -----
    Away from the ends the two passes are one, with `b` convolved with its reverse.

    Examples
    --------
    >>> faltung.signal.filtfilt([0.5, 0.5], 1, [0, 0, 0, 4, 0, 0, 0])
    array([0., 0., 1., 2., 1., 0., 0.])
    """
    x, b, a, _ = _taken(x, b, a, None)
    if method not in ("pad", "gust"):
        raise ValueError(f"method must be 'pad' or 'gust'; it is {method!r}")
    coefficients = promoted(type_of(b), type_of(a))
    if method == "pad" and dtypes.is_integer(coefficients):
        coefficients = "float64"
    dtype = promoted(coefficients, type_of(x))
    if dtypes.is_integer(dtype):
        raise Declined("integer coefficients with integer samples")
    axis, order = time_axis(x, axis), b.shape[0] - 1
    length, b = x.shape[axis], _normalized(b, a, promoted(dtype, "float64"))
    both_passes = Fir(b, 0, type_of(b))(flipped(b, 0), 2 * order + 1)
    fir = Fir(both_passes, axis, dtype, order)
    if method == "gust":
        return _from_gustafssons_states(fir, b, x, None if irlen is None else operator.index(irlen))

    if padtype not in tuple(_PADDINGS):
        raise ValueError(f"Unknown value {padtype!r} given to padtype; it takes one of {tuple(_PADDINGS)}")
    padlen = 0 if padtype is None else 3 * (order + 1) if padlen is None else padlen
    if length <= padlen:
        raise ValueError(f"The length of the input vector x must be greater than padlen, which is {padlen}.")
    if padlen >= order:  # no result then reads beyond the padding
        return fir._replace(mode=_PADDINGS[padtype])(x, length)
    padlen = max(operator.index(padlen), 0)

    def in_two_passes(x: Any) -> Any:
        """Each starts from the state that a constant signal would have left."""
        count = x.shape[axis]
        padded = Fir(_IDENTITY, axis, dtype, -padlen, mode=_PADDINGS[padtype])(x, count + 2 * padlen)
        forwards = Fir(b, axis, dtype, padlen, mode="edge")(padded, count + padlen)
        return Fir(flipped(b, 0), axis, dtype, order, mode="edge")(forwards, count)

    if length <= 4 * order:
        return in_two_passes(x)
    head = cut(in_two_passes(cut(x, axis, 0, 2 * order)), axis, 0, order)
    tail = cut(in_two_passes(cut(x, axis, -2 * order, None)), axis, order, None)
    return with_ends(fir(x, length), axis, head, tail)


def _from_gustafssons_states(fir: Fir, b: Any, x: Any, irlen: int | None) -> Any:
    """The states reach only `order` results at each end, and depend only on the samples there."""
    axis, order, length = fir.axis, b.shape[0] - 1, x.shape[fir.axis]
    if order == 0:
        return fir(x, length)
    if irlen is not None and irlen < 1:
        raise ValueError(f"irlen is {irlen}; it takes None, or an integer of at least 1")
    taps = tuple(to_host("b", b).tolist())
    if length < 2 * order:
        return matmul(design.gustafsson_line(taps, length, irlen), x, axis, fir.dtype)
    y, (first, last) = fir(x, length), design.gustafsson_ends(taps, irlen)
    head = cut(y, axis, 0, len(first)) - matmul(first, cut(x, axis, 0, order), axis, fir.dtype)
    tail = cut(y, axis, -order, None) - matmul(last, cut(x, axis, -order, None), axis, fir.dtype)
    return with_ends(y, axis, head, tail)


def _taken(x: Any, b: Any, a: Any, zi: Any) -> tuple[Any, Any, Any, Any]:
    """Declines a filter with feedback before anything is converted."""
    if (len(a) if isinstance(a, list | tuple) else prod(getattr(a, "shape", ()))) > 1:
        raise Declined("an IIR filter")
    x, b, a, zi = taken(x, b, a, zi)
    b, a = b if b.shape else b.reshape(1), a if a.shape else a.reshape(1)
    check_taps("b", b)
    check_taps("a", a)
    if a.shape[0] > 1:
        raise Declined("an IIR filter")
    return x, b, a, zi


def _normalized(b: Any, a: Any, dtype: str) -> Any:
    """`b / a`, with the precision of `dtype`."""
    b = in_precision_of(dtype, b)
    if type(a) is not np.ndarray:
        return beside(b, a) / a
    return b if a[0] == 1 else b / a.item()
