"""The convolutions of `scipy.signal`. Error messages hold the phrases that callers match in SciPy's."""

from collections.abc import Sequence
from math import isfinite
from typing import Any, TypeAlias

from faltung._call.options import Options, choice, dtype_name, number
from faltung._core import dtypes
from faltung._front.docstrings import SIGNAL, completed_from
from faltung._front.dropins.common import PROMOTED, as_arrays, converted, remembered
from faltung._front.dropins.pairs import MODES, Pairing, pairing, promoted, window

Shape: TypeAlias = tuple[int, ...]

_BOUNDARIES = {
    "fill": "constant",
    "pad": "constant",
    "wrap": "wrap",
    "circular": "wrap",
    "symm": "reflect",
    "symmetric": "reflect",
}


@completed_from(SIGNAL)
def convolve(in1: Any, in2: Any, mode: str = "full", method: str = "auto") -> Any:
    """Convolve two N-D arrays, as `scipy.signal.convolve` does.

    Notes
    -----
    Under an FFT, a NaN or an outlier stays in its windows and integers are exact; in SciPy neither holds.

    Examples
    --------
    >>> faltung.signal.convolve([1, 2, 4], [1, 10])
    array([ 1, 12, 24, 40])
    """
    a, b = as_arrays(in1, in2)
    if a.shape == b.shape == ():
        return a * b
    return _over_every_axis("convolve", a.shape, a.dtype, b.shape, b.dtype, mode, method).run(a, b)


@completed_from(SIGNAL)
def correlate(in1: Any, in2: Any, mode: str = "full", method: str = "auto") -> Any:
    """Cross-correlate two N-D arrays, as `scipy.signal.correlate` does. `in2` is conjugated.

    Notes
    -----
    Under an FFT, a NaN or an outlier stays in its windows and integers are exact; in SciPy neither holds.

    Examples
    --------
    >>> faltung.signal.correlate([1, 2, 4], [1, 10])
    array([10, 21, 42,  4])
    """
    a, b = as_arrays(in1, in2)
    if a.shape == b.shape == ():
        return a * (b.conj() if dtypes.is_complex(dtype_name(b.dtype, "in2")) else b)
    return _over_every_axis("correlate", a.shape, a.dtype, b.shape, b.dtype, mode, method).run(a, b)


@completed_from(SIGNAL)
def convolve2d(in1: Any, in2: Any, mode: str = "full", boundary: str = "fill", fillvalue: Any = 0) -> Any:
    """Convolve two 2-D arrays, as `scipy.signal.convolve2d` does.

    Notes
    -----
    An empty input raises ValueError, where SciPy gives zeros.

    Examples
    --------
    >>> faltung.signal.convolve2d([[1, 2, 4]], [[1, 10]], "same", "wrap")
    array([[41, 12, 24]])
    """
    a, b = as_arrays(in1, in2)
    return _in_a_plane("convolve", a.shape, a.dtype, b.shape, b.dtype, mode, boundary, fillvalue).run(a, b)


@completed_from(SIGNAL)
def correlate2d(in1: Any, in2: Any, mode: str = "full", boundary: str = "fill", fillvalue: Any = 0) -> Any:
    """Cross-correlate two 2-D arrays, as `scipy.signal.correlate2d` does. `in2` is conjugated.

    Notes
    -----
    In mode "valid" with the larger input second, SciPy conjugates `in1` instead. An empty input raises
    ValueError, where SciPy gives zeros.

    Examples
    --------
    >>> faltung.signal.correlate2d([[1, 2, 4]], [[1, 10]], "valid")
    array([[21, 42]])
    """
    a, b = as_arrays(in1, in2)
    return _in_a_plane("correlate", a.shape, a.dtype, b.shape, b.dtype, mode, boundary, fillvalue).run(a, b)


@completed_from(SIGNAL)
def fftconvolve(in1: Any, in2: Any, mode: str = "full", axes: int | Sequence[int] | None = None) -> Any:
    """Convolve two N-D arrays along `axes`, as `scipy.signal.fftconvolve` does.

    Notes
    -----
    It takes the fastest method, which need not be an FFT. A NaN or an outlier stays in its windows, and a
    window of zeros gives exactly zero; in SciPy neither holds.

    Examples
    --------
    >>> faltung.signal.fftconvolve([1, np.nan, 0, 0, 4], [1, 10])
    array([ 1., nan, nan,  0.,  4., 40.])
    """
    a, b = as_arrays(in1, in2)
    if a.shape == b.shape == ():
        return a * b
    if len(a.shape) == len(b.shape) and (0 in a.shape or 0 in b.shape):
        return converted(a.reshape(-1)[:0], "float64")
    paired, crop = _along_axes(a.shape, a.dtype, b.shape, b.dtype, mode, axes)
    return paired.run(a, b[crop] if crop else b)


@completed_from(SIGNAL)
def oaconvolve(in1: Any, in2: Any, mode: str = "full", axes: int | Sequence[int] | None = None) -> Any:
    """Convolve a long array with a short one, as `scipy.signal.oaconvolve` does.

    Notes
    -----
    This is `fftconvolve` under another name: that too cuts long inputs into blocks.

    Examples
    --------
    >>> faltung.signal.oaconvolve([1, 2, 4], [1, 10])
    array([ 1., 12., 24., 40.])
    """
    return fftconvolve(in1, in2, mode, axes)


@remembered("mode")
def _over_every_axis(
    op: str, a: Shape, a_dtype: Any, b: Shape, b_dtype: Any, mode: str, method: str
) -> Pairing:
    _check(a, b, mode)
    _check_valid(a, b, mode, range(len(a)))
    method = "direct" if choice("method", method, ("auto", "direct", "fft")) == "direct" else "auto"
    windows = [window(mode, n, k) for n, k in zip(a, b, strict=True)]
    options = Options(op, dtype=promoted(a_dtype, b_dtype), method=method, fade_exception=method == "auto")
    return pairing(a, b, windows, options)


@remembered("mode")
def _in_a_plane(
    op: str, a: Shape, a_dtype: Any, b: Shape, b_dtype: Any, mode: str, boundary: str, fillvalue: Any
) -> Pairing:
    if not len(a) == len(b) == 2:
        raise ValueError(f"in1 has shape {a} and in2 {b}; {op}2d inputs must both be 2-D arrays")
    _check(a, b, mode)
    _check_valid(a, b, mode, range(2))
    dtype = promoted(a_dtype, b_dtype)
    boundary = _BOUNDARIES[choice("boundary", boundary, _BOUNDARIES)]
    cval = _fill(fillvalue, dtype) if boundary == "constant" else 0
    windows = [window(mode, n, k) for n, k in zip(a, b, strict=True)]
    if mode == "same" and op == "correlate":  # alone in centring an even kernel the other way
        windows = [wanted._replace(start=k // 2) for wanted, k in zip(windows, b, strict=True)]
    if mode == "valid":
        boundary, cval = "constant", 0
    return pairing(a, b, windows, Options(op, boundary=boundary, cval=cval, dtype=dtype))


@remembered("mode")
def _along_axes(
    a: Shape, a_dtype: Any, b: Shape, b_dtype: Any, mode: str, axes: Any
) -> tuple[Pairing, tuple[slice, ...] | None]:
    """The pairing, and the part of the second input that it uses if that is not all."""
    _check(a, b, mode)
    axes = _axes(axes, len(a))
    others = [axis for axis in range(len(a)) if axis not in axes]
    if any(1 not in (a[axis], b[axis]) and a[axis] != b[axis] for axis in others):
        raise ValueError(f"incompatible shapes for in1 and in2: {a} and {b}; all but `axes` must broadcast")
    transformed = [axis for axis in axes if 1 not in (a[axis], b[axis])]
    _check_valid(a, b, mode, transformed)

    dtype = promoted(a_dtype, b_dtype)
    if transformed:  # otherwise SciPy only multiplies
        dtype = PROMOTED[_fft_dtype(dtype_name(a_dtype)), _fft_dtype(dtype_name(b_dtype))]
    windows = [window(mode, a[axis], b[axis]) for axis in axes]
    paired = pairing(a, b, windows, Options("convolve", axes, dtype=dtype, fade_exception=True))
    # "same" keeps in1's shape along the broadcast axes too, and so uses the middle one of a bank.
    banks = [axis for axis in others if mode == "same" and b[axis] > a[axis]]
    crop = [slice((k - 1) // 2, (k + 1) // 2) if axis in banks else slice(None) for axis, k in enumerate(b)]
    return paired, tuple(crop) if banks else None


def _fft_dtype(name: str) -> str:
    return "float64" if dtypes.is_integer(name) else PROMOTED[name, "float32"]


def _check(a: Shape, b: Shape, mode: str) -> None:
    if len(a) != len(b):
        raise ValueError(f"in1 and in2 should have the same dimensionality, but have shapes {a} and {b}")
    if 0 in a or 0 in b:
        raise ValueError(f"in1 has shape {a} and in2 {b}; they cannot be empty")
    if mode not in MODES:
        raise ValueError(f"mode is {mode!r}; acceptable mode flags are 'valid', 'same', or 'full'")


def _check_valid(a: Shape, b: Shape, mode: str, axes: Sequence[int]) -> None:
    if mode == "valid" and any(a[i] < b[i] for i in axes) and any(a[i] > b[i] for i in axes):
        raise ValueError(
            f"in1 has shape {a} and in2 {b}. For 'valid' mode, one must be at least as large as the other in "
            "every dimension"
        )


def _axes(axes: Any, rank: int) -> tuple[int, ...]:
    if axes is None:
        return tuple(range(rank))
    given = axes if isinstance(axes, tuple) else (axes,)
    if not given:
        raise ValueError("axes is (); when provided, axes cannot be empty")
    if not all(isinstance(axis, int) for axis in given):
        raise ValueError(f"axes is {axes!r}; axes must be a scalar or iterable of integers")
    if not all(-rank <= axis < rank for axis in given):
        raise ValueError(f"axes exceeds dimensionality of input: it is {axes!r}, for a rank of {rank}")
    distinct = {axis % rank for axis in given}
    if len(distinct) < len(given):
        raise ValueError(f"axes is {axes!r}; all axes must be unique")
    return tuple(sorted(distinct))


def _fill(fillvalue: Any, dtype: str) -> complex:
    """`fillvalue` as the result's type holds it."""
    while isinstance(fillvalue, tuple):
        if len(fillvalue) != 1:
            raise ValueError(f"`fillvalue` must be scalar or an array with one element, not {len(fillvalue)}")
        fillvalue = fillvalue[0]
    value = number("fillvalue", fillvalue)
    if dtypes.is_complex(dtype):
        return value
    if not isinstance(value, complex):
        if not dtypes.is_integer(dtype):
            return value
        least, most = dtypes.limits(dtype)
        if isfinite(value) and least <= int(value) <= most:
            return int(value)
    raise ValueError(f"could not cast `fillvalue` directly to the output type, {dtype}: it is {fillvalue!r}")
