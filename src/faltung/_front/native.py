"""`correlate`, `convolve` and `plan`."""

from collections.abc import Sequence
from typing import Any, TypeAlias

from faltung._call.options import Options
from faltung._call.resolve import Call
from faltung._front.entry import run
from faltung._front.plan import Plan

Integers: TypeAlias = int | Sequence[int]
Words: TypeAlias = str | Sequence[str]


def correlate(
    x: Any,
    weights: Any,
    *,
    axes: Integers | None = None,
    mode: Words = "same",
    pad: Any = None,
    boundary: Words = "constant",
    cval: complex = 0,
    stride: Integers = 1,
    dilation: Integers = 1,
    nan: str = "propagate",
    scale: Any = 1,
    bias: Any = 0,
    activation: str | None = None,
    pool: Integers | None = None,
    pool_op: str = "max",
    dtype: Any = None,
    out: Any = None,
    method: str = "auto",
    device: Any = None,
    workers: int | None = None,
) -> Any:
    """Slide `weights` over `x`. Along each filtered axis:

        y[i] = sum over j of conj(weights[j]) * x[i*stride + j*dilation - left]

    The result is the same kind of array as `x`, on the same device. `mode`, `boundary`, `stride`, `dilation`
    and `pool` take one value, or one for each filtered axis.

    Parameters
    ----------
    x : array
        Any rank, strides and numeric type.
    weights : array or Separable
        On the host or on x's device. With one dimension for each of `axes`, they match them in the order
        given. With more, they align with `x` from the right and broadcast: a kernel per channel, or a bank.
    axes : int or sequence of int
        The axes to filter; the others are batch axes. Required unless `weights.ndim == x.ndim`.
    mode : {"same", "valid", "full"}
        N, N-K+1 or N+K-1 results before `stride`, for weights that span K samples.
    pad : int, (left, right), or a pair for each axis
        Instead of `mode`: how many samples to add on each side.
    boundary : {"constant", "reflect", "mirror", "nearest", "wrap"}
        What lies outside `x`, as in `scipy.ndimage`. "constant" is `cval`.
    stride, dilation : int
        The distance between windows, and between taps.
    nan : {"propagate", "omit"}
        "omit" gives NaN samples no weight, and rescales each result by the share of the weights it used.
    scale, bias : number, or array of x's rank with length 1 on the filtered axes
        Each sum becomes `sum * scale + bias`.
    activation : {None, "relu", "abs"}
        Applied after `bias`.
    pool : int
        The size of non-overlapping windows, pooled last by `pool_op` ("max" or "mean"). A ragged end is
        dropped.
    dtype : type
        The result's. By default `out`'s; else x's if it is floating; else int64 if everything keeps to
        integers; else float32 for 8- and 16-bit `x` and float64 for wider. Narrower integers are rounded and
        saturated.
    out : array
        Receives the result. It may overlap `x`, at the cost of a copy.
    method : {"auto", "direct", "separable", "fft"}
        A forced method that cannot do the job raises ValueError.
    device : {None, "cpu", "cuda", "cuda:N"}
        Where to compute; by default where `x` lives.
    workers : int
        CPU threads. By default `FALTUNG_NUM_THREADS`, else `OMP_NUM_THREADS`, else every available core.

    Examples
    --------
    >>> correlate([1.0, 2.0, 4.0], [1.0, 10.0])
    array([10., 21., 42.])
    """
    # The fields of `Options`, in a plain tuple: making the named one would show in a small call.
    options = (
        "correlate", axes, mode, pad, boundary, cval, stride, dilation, nan,
        activation, pool, pool_op, dtype, method, device, workers,
    )  # fmt: skip
    return run(x, out, options, weights, scale, bias)


def convolve(
    x: Any,
    weights: Any,
    *,
    axes: Integers | None = None,
    mode: Words = "same",
    pad: Any = None,
    boundary: Words = "constant",
    cval: complex = 0,
    stride: Integers = 1,
    dilation: Integers = 1,
    nan: str = "propagate",
    scale: Any = 1,
    bias: Any = 0,
    activation: str | None = None,
    pool: Integers | None = None,
    pool_op: str = "max",
    dtype: Any = None,
    out: Any = None,
    method: str = "auto",
    device: Any = None,
    workers: int | None = None,
) -> Any:
    """`correlate` with the weights reversed and not conjugated; see there for the keywords.

    In mode "same" even kernels are centred as in `scipy.ndimage`, which makes the two functions adjoint.

    Examples
    --------
    >>> convolve([1.0, 2.0, 4.0], [1.0, 10.0], mode="full")
    array([ 1., 12., 24., 40.])
    """
    options = (
        "convolve", axes, mode, pad, boundary, cval, stride, dilation, nan,
        activation, pool, pool_op, dtype, method, device, workers,
    )  # fmt: skip
    return run(x, out, options, weights, scale, bias)


_PLAN_KEYWORDS = frozenset(correlate.__kwdefaults__ or ()) - {"scale", "bias", "out"}


def plan(
    x: Any,
    weights: Any,
    *,
    op: str = "correlate",
    scale: Any = 1,
    bias: Any = 0,
    out: Any = None,
    **keywords: Any,
) -> Plan:
    """Prepare `correlate` or `convolve` (by `op`) for arrays of x's shape, type and device.

    It takes the keywords of `correlate`, and copies `weights`, `scale` and `bias`. `p(x)` and `p(x, out=y)`
    then only launch kernels, and `print(p)` explains the choice of method. An `out` here lends its type.

    Examples
    --------
    >>> import numpy as np
    >>> smooth = plan(np.empty(4), [0.5, 0.5], mode="valid")
    >>> smooth(np.array([0.0, 2.0, 4.0, 8.0]))
    array([1., 3., 6.])
    """
    if unknown := keywords.keys() - _PLAN_KEYWORDS:
        raise TypeError(f"plan() got an unexpected keyword argument {min(unknown)!r}")
    return Plan(x, out, Call(Options(op, **keywords), weights, scale, bias))
