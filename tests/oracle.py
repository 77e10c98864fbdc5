"""The definition of a call, as slowly and plainly as it can be written: `numpy.pad` and a sum in wide types.

It shares no code with the package, and knows nothing of SciPy.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

_NUMPY_PAD = {"reflect": "symmetric", "mirror": "reflect", "nearest": "edge", "wrap": "wrap"}


def _each(value, count):
    return list(value) if isinstance(value, list | tuple) else [value] * count


def _wide(array):
    array = np.asarray(array)
    if array.dtype.kind in "biu":
        return np.asarray(array.astype(object) * 1, object)
    return array.astype(np.clongdouble if array.dtype.kind == "c" else np.longdouble)


def _pad(x, axis, widths, boundary, cval):
    if boundary != "constant":
        return x.take(np.pad(np.arange(x.shape[axis]), widths, _NUMPY_PAD[boundary]), axis)
    left, right = (np.full((*x.shape[:axis], n, *x.shape[axis + 1 :]), cval, x.dtype) for n in widths)
    return np.concatenate([left, x, right], axis)


def _upsampled(x, axis, widths, up, between):
    """`x` has one sample more at each end than `widths` need."""
    (left, right), x = widths, np.moveaxis(x, axis, 0)
    spread = np.full((len(x) * up, *x.shape[1:]), between, x.dtype)
    spread[::up] = x
    return np.moveaxis(spread[up - left % up : (len(x) - 2) * up + 1 + right % up], 0, axis)


def sums(x, weights, *, op="correlate", axes=None, mode="same", pad=None, boundary="constant", cval=0,
         stride=1, dilation=1, up=1, between=0, in_float64=False):  # fmt: skip
    """The window sums, as long doubles or Python integers, and the filtered axes of the result.

    Long doubles are slow, NaN among them most of all, so a narrow result may have its sums `in_float64`.
    """
    x, weights = _wide(x), _wide(weights)
    if not (x.dtype == weights.dtype == object and isinstance(cval, int)):
        is_complex = isinstance(cval, complex) or x.dtype.kind == "c"
        x = x.astype(np.clongdouble if is_complex else np.longdouble)
        weights = weights.astype(np.longdouble) if weights.dtype == object else weights
    axes = list(range(x.ndim)) if axes is None else [axis % x.ndim for axis in _each(axes, 1)]
    if weights.ndim == len(axes):
        weights = np.moveaxis(weights[(..., *[None] * (x.ndim - len(axes)))], range(len(axes)), axes)
    rank = max(x.ndim, weights.ndim)
    axes = [axis + rank - x.ndim for axis in axes]
    x, weights = x[(None,) * (rank - x.ndim)], weights[(None,) * (rank - weights.ndim)]
    weights = np.flip(weights, axes) if op == "convolve" else np.conj(weights)

    count = len(axes)
    strides, dilations = _each(stride, count), _each(dilation, count)
    # An axis's zeros also run through the constant boundary of the others, so all are extended first.
    pads, ups = [], _each(up, count)
    for index, axis in enumerate(axes):
        extent, gap = (weights.shape[axis] - 1) * dilations[index] + 1, ups[index] - 1
        centre = extent // 2 if op == "correlate" else (extent - 1) // 2
        by_mode = {"same": (centre, extent - 1 - centre + gap), "causal": (extent - 1, gap)}
        by_mode |= {"valid": (0, 0), "full": (extent - 1, extent - 1)}
        pads.append(
            by_mode[_each(mode, count)[index]] if pad is None else np.broadcast_to(pad, (count, 2))[index]
        )
        x = _pad(
            x, axis, [n // ups[index] + bool(gap) for n in pads[-1]], _each(boundary, count)[index], cval
        )
    for axis, widths, factor in zip(axes, pads, ups, strict=True):
        x = _upsampled(x, axis, widths, factor, between) if factor > 1 else x
    dtype = np.result_type(x, weights)
    if in_float64 and dtype.kind != "O":
        x, weights = (a.astype(complex if a.dtype.kind == "c" else float) for a in (x, weights))
    skips_zeros = dtype.kind != "O" and not weights.all() and not np.isfinite(x).all()

    # Each filtered axis becomes two: the windows in its place, and their taps at the end.
    for axis, step, gap in zip(axes, strides, dilations, strict=True):
        x = sliding_window_view(x, (weights.shape[axis] - 1) * gap + 1, axis)
        x = x[(*[slice(None)] * axis, slice(None, None, step), ..., slice(None, None, gap))]
        weights = weights[..., None].swapaxes(axis, -1)
    return np.asarray(_dot(x, weights, count, skips_zeros), dtype), axes


def _dot(windows, weights, count, skips_zeros):
    """The sum of products over the last `count` axes, in which a weight of zero may ignore its sample."""
    taps = "abcdefgh"[:count]
    if not skips_zeros:
        return np.einsum(f"...{taps},...{taps}->...", windows, weights)
    total = 0
    for tap in np.ndindex(*weights.shape[weights.ndim - count :]):
        weight = weights[(..., *tap)]
        total = total + np.where(weight != 0, weight * windows[(..., *tap)], 0)
    return total


def reference(x, weights, *, nan="propagate", scale=1, bias=0, activation=None, pool=None, pool_op="max",
              dtype=None, method=None, workers=None, device=None, **window):  # fmt: skip
    """The result of `faltung.correlate`, or of `convolve` by `op`, before it is rounded to its type."""
    with np.errstate(all="ignore"):
        if nan != "propagate":
            x, cval = np.asarray(x).astype(np.longdouble), window.pop("cval", 0)
            known = ~np.isnan(x)
            y, axes = sums(np.where(known, x, 0), weights, cval=np.nan_to_num(cval), **window)
            used, _ = sums(known * 1.0, weights, cval=0.0 if np.isnan(cval) else 1.0, between=1, **window)
            y = y / used * sums(np.ones(x.shape), weights, cval=1.0, between=1, **window)[0]
            y = np.where((used != 0) & (known if nan == "keep" else True), y, np.nan)
        else:
            y, axes = sums(x, weights, **window)
        if not (np.ndim(scale) == np.ndim(bias) == 0 and scale == 1 and bias == 0):
            scale, bias = _wide(scale), _wide(bias)
            if not y.dtype == scale.dtype == bias.dtype == object:
                y, scale, bias = (
                    a.astype(np.longdouble) if a.dtype == object else a for a in (y, scale, bias)
                )
            y = y * scale + bias
        if activation == "silu":
            y = y.astype(_real(y)) / (1 + np.exp(-y.astype(_real(y))))
        elif activation:
            y = np.abs(y) if activation == "abs" else np.where(y < 0, 0, y)
        for axis, size in zip(axes, _each(pool or 1, len(axes)), strict=True):
            if size > 1:
                whole = y.take(range(y.shape[axis] // size * size), axis)
                windows = whole.reshape(*y.shape[:axis], y.shape[axis] // size, size, *y.shape[axis + 1 :])
                y = windows.max(axis + 1) if pool_op == "max" else windows.astype(_real(y)).mean(axis + 1)
        return np.asarray(y)


def _real(array):
    return np.longdouble if array.dtype == object else array.dtype


def magnitude(x, weights, **keywords):
    """|weights| applied to |x|, through the same scale and pooling: what errors are measured against."""

    def size(values):
        wide = np.asarray(values).astype(np.clongdouble if np.iscomplexobj(values) else np.longdouble)
        return np.where(np.isfinite(wide), np.abs(wide), 0)

    keywords = keywords | {name: size(keywords[name]) for name in ("scale", "bias") if name in keywords}
    if keywords.get("activation") == "silu":  # whose slope is at most 1.1
        keywords["activation"] = None
    if keywords.get("nan", "propagate") != "propagate":
        sizes, keywords["cval"] = np.where(np.isnan(x), np.nan, size(x)), abs(keywords.get("cval", 0))
        return reference(sizes, size(weights), **keywords) * _cancellation(sizes, weights, keywords)
    return reference(size(x), size(weights), **keywords | {"cval": float(size(keywords.get("cval", 0)))})


def _cancellation(x, weights, keywords):
    """How many times signed weights magnify a quotient's rounding: that of its sum, and of its divisor."""
    if (weights >= 0).all():
        return 1
    window = {name: keywords[name] for name in keywords.keys() & sums.__kwdefaults__.keys()}
    window |= {"cval": 1.0 - np.isnan(window["cval"]), "between": 1}
    used, sizes = (sums(~np.isnan(x) * 1.0, each, **window)[0] for each in (weights, abs(weights)))
    total, gain = (
        sums(np.ones(x.shape), each, **window | {"cval": 1.0})[0] for each in (weights, abs(weights))
    )
    with np.errstate(all="ignore"):
        return abs(total / gain * sizes / used) * (1 + sizes / abs(used))


# By the size of the result's real type: the promised L2 error, or the rounding of a 16-bit result.
_TOLERANCE = {2: 8e-3, 4: 2e-6, 8: 1e-14}


def assert_matches(actual, x, weights, **keywords):
    """Holds a NumPy result to the oracle, element by element and in the L2 norm."""
    keywords["in_float64"] = actual.dtype.kind not in "biu" and actual.real.itemsize <= 4
    expected = reference(x, weights, **keywords)
    assert actual.shape == expected.shape
    if actual.size == 0:
        return None
    if actual.dtype.kind in "biu":
        return _assert_integers_match(actual, expected, x, weights, keywords)
    tolerance = _TOLERANCE[actual.itemsize // (2 if actual.dtype.kind == "c" else 1)]
    with np.errstate(all="ignore"):
        expected = expected.astype(_real(expected))
        finite = np.isfinite(
            expected.astype(np.complex128 if actual.dtype.kind == "c" else float).astype(actual.dtype)
        )
        actual = actual.astype(np.clongdouble if actual.dtype.kind == "c" else np.longdouble)
        np.testing.assert_array_equal(np.isfinite(actual), finite)
        if actual.dtype.kind != "c":
            np.testing.assert_array_equal(actual[~finite], expected[~finite] * np.inf)
        if not finite.any():
            return None
        size = np.nan_to_num(magnitude(x, weights, **keywords)[finite], posinf=0)
        error = np.abs(actual - expected)[finite]
    norm = np.sqrt((size**2).sum())
    assert np.sqrt((error**2).sum()) <= tolerance * norm
    # An FFT spreads its rounding evenly, but never by more than this share of a result's own magnitude.
    share = 1e-2 if tolerance > 1e-10 else 1e-7
    spread = np.minimum(4 * tolerance * size.max(), share * size)
    allowed = 2 * tolerance * size + (0 if keywords.get("method") == "direct" else spread)
    worst = np.argmax(error - allowed)
    assert error[worst] <= allowed[worst], f"off by {error[worst]} at {np.argwhere(finite)[worst]}"
    return None


def _assert_integers_match(actual, expected, x, weights, keywords):
    if actual.dtype == bool:
        np.testing.assert_array_equal(actual, expected != 0)
        return
    limits = np.iinfo(actual.dtype)
    if expected.dtype == object:
        wrapped = (expected + 2**63) % 2**64 - 2**63
        exact = wrapped if actual.itemsize == 8 else np.clip(wrapped, limits.min, limits.max)
        np.testing.assert_array_equal(actual, exact.astype(np.int64).astype(actual.dtype))
        return
    clipped = np.clip(np.nan_to_num(expected), limits.min, limits.max)
    slack = 4 * _TOLERANCE[4 if actual.itemsize <= 2 else 8] * magnitude(x, weights, **keywords).max()
    assert np.abs(actual.astype(np.longdouble) - clipped).max() <= 0.5 + slack
