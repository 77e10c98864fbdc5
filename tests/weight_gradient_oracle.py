"""The weight gradient by its definition, and the check that holds a device's kernels to it."""

import numpy as np
import oracle

from faltung._call.options import Options
from faltung._call.resolve import resolve
from faltung._execute import auxiliary

# The shapes of x and of the weights, the filtered axes, and the window.
CASES = {
    "line in tap blocks": ((5001,), (70,), (0,), {"mode": "full"}),
    "a kernel for each channel": ((3, 4, 21, 45), (1, 4, 3, 3), (2, 3), {"boundary": "reflect"}),
    "plane in tap blocks": ((33, 50), (10, 18), (0, 1), {"mode": "valid"}),
    "volume": ((9, 12, 37), (3, 2, 3), (0, 1, 2), {"boundary": "wrap", "stride": (2, 1, 1)}),
    "stride and dilation": ((41, 301), (3, 4), (0, 1), {"stride": (2, 3), "dilation": (3, 2), "pad": (5, 1)}),
    "bank over one signal": ((1, 900), (5, 7), (1,), {"boundary": "mirror"}),
    "first axis": ((90, 37), (5, 1), (0,), {"boundary": "nearest"}),
    "channels last": ((20, 30, 3), (3, 3, 3), (0, 1), {}),
    "four axes": ((4, 5, 6, 7), (2, 3, 2, 3), (0, 1, 2, 3), {"boundary": "reflect"}),
    "longer than the axis": ((3, 2), (1, 17), (1,), {"boundary": "mirror"}),
    "taps far apart": ((2, 40000), (2, 3), (1,), {"dilation": 15000, "stride": 7}),
}


# The same, for gradients that are large enough to be offered as a correlation, and the forms that they take.
LONG_CASES = {
    "blocks between two edges": ((2, 2100), (2, 130), (1,), {"boundary": "reflect"}, "blocks"),
    "blocks of a plane": ((70, 90), (12, 11), (0, 1), {"cval": 0.5}, "blocks"),
    "as long as x, reversed": (
        (3, 2, 140),
        (1, 2, 140),
        (2,),
        {"pad": [(139, 0)], "op": "convolve"},
        "items",
    ),
    "channels last": ((3, 200, 2), (1, 129, 2), (1,), {"boundary": "wrap"}, "items"),
    "one pair, reversed": ((300,), (150,), (0,), {"mode": "full", "op": "convolve"}, "whole"),
    "strided bank": ((2, 1, 700), (1, 5, 40), (2,), {"stride": 16, "dilation": 2}, "whole"),
}


def by_definition(x, g, shape, axes, method=None, **window):
    """Each weight's gradient is the sum of g against the correlation with a single weight of one."""
    gradient = np.zeros(shape, np.clongdouble)
    taps = [length if axis in axes else 1 for axis, length in enumerate(shape)]
    summed = tuple(axis for axis, length in enumerate(shape) if axis in axes or length == 1)
    for tap in np.ndindex(*taps):
        impulse = np.zeros(taps)
        impulse[tap] = 1
        products = np.where(g != 0, oracle.sums(x, impulse, axes=axes, **window)[0] * g.conj(), 0)
        place = tuple(slice(at, at + 1) if axis in axes else slice(None) for axis, at in enumerate(tap))
        gradient[place] = products.sum(summed, keepdims=True)
    return gradient


def spec_of(x, shape, axes, dtype="float32", **window):
    return resolve(x, None, Options(axes=axes, dtype=dtype, **window), np.empty(shape, dtype)).spec


def unpool(sums, g, relu):
    """The gradient of the sums of a max pool, by the device's own kernel."""
    pool = tuple(n // m for n, m in zip(sums.shape, g.shape, strict=True))
    spec = spec_of(sums, (1,) * sums.ndim, None, pool=pool, activation="relu" if relu else None)
    assert auxiliary.unpool(spec, sums, g)
    return sums


def gradient_for(rng, x, shape, axes, dtype="float32", **window):
    g_shape = spec_of(x, shape, axes, dtype, **window).shape
    g = rng.standard_normal(g_shape) + (1j * rng.standard_normal(g_shape) if "complex" in dtype else 0)
    return g.astype(dtype)


def run(place, x, g, shape, axes, dtype="float32", **window):
    spec = spec_of(x, shape, axes, dtype, **window)
    return place.get(auxiliary.weight_gradient(spec, shape, place.put(x), place.put(g)))


def check(place, x, g, shape, axes, dtype="float32", **window):
    actual = run(place, x, g, shape, axes, dtype, **window)
    with np.errstate(invalid="ignore"):
        expected = by_definition(x, g, shape, axes, **window)
    assert actual.dtype == dtype
    size = np.sqrt(g.size / np.prod([n for axis, n in enumerate(shape) if axis not in axes]))
    tolerance = 20 * np.finfo(dtype).eps
    np.testing.assert_allclose(actual, expected, tolerance, tolerance * size * np.nanmax(np.abs(x * 1.0)))
    return actual
