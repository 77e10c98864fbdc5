"""`correlate`, `convolve` and `plan`."""

from collections.abc import Sequence
from typing import Any, TypeAlias

from faltung._call.options import Options
from faltung._call.resolve import Call
from faltung._front.docstrings import completed_from
from faltung._front.entry import breaks_the_graph, run
from faltung._front.plan import Plan

Integers: TypeAlias = int | Sequence[int]
Words: TypeAlias = str | Sequence[str]


def correlate(
    x: Any,
    weights: Any,
    *,
    axes: Integers | Words | None = None,
    mode: Words = "same",
    pad: Any = None,
    boundary: Words = "constant",
    cval: complex = 0,
    stride: Integers = 1,
    dilation: Integers = 1,
    up: Integers = 1,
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
    """Slide `weights` over `x`.

    Along each filtered axis, ``y[i] = sum over j of conj(weights[j]) * x[i*stride + j*dilation - left]``.

    Parameters
    ----------
    x : array_like
        Of any rank, strides and numeric dtype.
    weights : array_like or Separable
        On the host or on x's device. With one dimension for each of `axes`, they match them in the order
        given. With more, they align with `x` from the right and broadcast: a kernel per channel, or a bank.
    axes : int, str, or a sequence of either, optional
        The axes to filter; the others are batch axes. Required unless ``weights.ndim == x.ndim``. Names are
        dimensions of an `xarray.DataArray`; weights, scale and bias that are DataArrays then align by name.
    mode : {"same", "valid", "full", "causal"}, or one for each axis, optional
        N, N-K+1, N+K-1 or N results before `stride`, for weights that span K samples. A "causal" result
        depends on no later sample than its own.
    pad : int, (left, right), or a pair for each axis, optional
        Instead of `mode`: how many samples to add on each side.
    boundary : {"constant", "reflect", "mirror", "nearest", "wrap"}, or one for each axis, optional
        How `x` is extended, by the names of `scipy.ndimage`.
    cval : scalar, optional
        What lies outside `x` under boundary "constant".
    stride, dilation : int or sequence of int, optional
        The distance between windows, and between taps.
    up : int or sequence of int, optional
        Up-samples: once `x` is extended, ``up - 1`` zeros go between its samples, and the other keywords
        count them too. "same" and "causal" then give ``N*up`` results. The zeros take no memory or time.
    nan : {"propagate", "omit", "keep"}, optional
        "omit" gives NaN samples no weight, and multiplies each result by the sum of the weights over the sum
        of those it used; where those sum to zero it is NaN. "keep" also leaves a result NaN where its own
        sample was, and takes mode "same" with no stride, `up` or pool. Both take real weights of any sign,
        unless they cancel.
    scale, bias : scalar, or array of x's rank with length 1 on the filtered axes, optional
        Each sum becomes ``sum * scale + bias``.
    activation : {None, "relu", "abs", "silu"}, optional
        Applied after `bias`. "silu" is ``v / (1 + exp(-v))``.
    pool : int or sequence of int, optional
        The size of non-overlapping windows, which are pooled last. A ragged end is dropped.
    pool_op : {"max", "mean"}, optional
        What a pooling window gives.
    dtype : dtype, optional
        The result's. By default that of `out`; else x's if it is floating; else int64 if everything keeps to
        integers; else float32 for 8- and 16-bit `x` and float64 for wider.
    out : array, optional
        Receives the result. It may overlap `x`, at the cost of a copy.
    method : {"auto", "direct", "separable", "fft"}, optional
        A forced method that cannot do the job raises ValueError.
    device : {None, "cpu", "cuda", "cuda:N"}, optional
        Where to compute; by default where `x` is.
    workers : int, optional
        CPU threads. By default `FALTUNG_NUM_THREADS`, else `OMP_NUM_THREADS`, else every available core.

    Returns
    -------
    y : array
        `out`, or a new array of x's library, on x's device. A DataArray gives one only if `axes` are names:
        with x's name and attributes, and its coordinates on the new grid.

    Notes
    -----
    Unlike in `scipy.ndimage`, `mode` sets the size of the result, the default boundary is zeros, and integers
    are widened, or rounded and saturated to `dtype`. Unlike in `scipy.signal`, the inputs are never swapped.

    Examples
    --------
    >>> faltung.correlate([1.0, 2.0, 4.0], [1.0, 10.0])
    array([10., 21., 42.])
    >>> faltung.correlate([0, 3, 1, 1, 8], [-1, 1], mode="valid", activation="abs", pool=2)
    array([3, 7])
    """
    # The fields of `Options`, in a plain tuple: making the named one would show in a small call.
    options = (
        "correlate", axes, mode, pad, boundary, cval, stride, dilation, nan,
        activation, pool, pool_op, dtype, method, device, workers, up,
    )  # fmt: skip
    return run(x, out, options, weights, scale, bias)


@completed_from(correlate.__doc__)
def convolve(
    x: Any,
    weights: Any,
    *,
    axes: Integers | Words | None = None,
    mode: Words = "same",
    pad: Any = None,
    boundary: Words = "constant",
    cval: complex = 0,
    stride: Integers = 1,
    dilation: Integers = 1,
    up: Integers = 1,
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
    """Slide `weights`, reversed and not conjugated, over `x`.

    Mode "same" centres even kernels as `scipy.ndimage` does, which makes this the adjoint of `correlate`.

    Examples
    --------
    >>> faltung.convolve([1.0, 2.0, 4.0], [1.0, 10.0], mode="full")
    array([ 1., 12., 24., 40.])
    >>> faltung.convolve([2.0, 4.0, 8.0], [0.5, 1.0, 0.5], up=2, boundary="nearest")
    array([2., 3., 4., 6., 8., 8.])
    """
    options = (
        "convolve", axes, mode, pad, boundary, cval, stride, dilation, nan,
        activation, pool, pool_op, dtype, method, device, workers, up,
    )  # fmt: skip
    return run(x, out, options, weights, scale, bias)


_PLAN_KEYWORDS = frozenset(correlate.__kwdefaults__ or ()) - {"scale", "bias", "out"}


@breaks_the_graph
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
    """Prepare `correlate` or `convolve` for arrays of one shape, dtype and device.

    Parameters
    ----------
    x : array_like
        Lends its shape, dtype and device. Its values are not read.
    weights, scale, bias
        As in `correlate`. They are copied.
    op : {"correlate", "convolve"}, optional
        The function to prepare.
    out : array, optional
        Lends its dtype, and is not written.
    **keywords
        The other keywords of `correlate`.

    Returns
    -------
    p : Plan
        ``p(x)`` only launches kernels, and ``print(p)`` explains the choice of method.

    Examples
    --------
    >>> smooth = faltung.plan(np.empty(4), [0.5, 0.5], mode="valid")
    >>> smooth(np.array([0.0, 2.0, 4.0, 8.0]))
    array([1., 3., 6.])
    """
    if unknown := keywords.keys() - _PLAN_KEYWORDS:
        raise TypeError(f"plan() got an unexpected keyword argument {min(unknown)!r}")
    return Plan(x, out, Call(Options(op, **keywords), weights, scale, bias))
