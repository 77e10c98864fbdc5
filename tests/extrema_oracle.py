"""Maximum and minimum filters by NumPy's sliding windows, which are exact and let NaN through."""

import numpy as np

from faltung import ndimage

MODES = {
    "reflect": "symmetric",
    "mirror": "reflect",
    "nearest": "edge",
    "wrap": "wrap",
    "constant": "constant",
}


def expected(name, x, size, mode="reflect", cval=0, origin=0):
    along = (np.broadcast_to(each, x.ndim).tolist() for each in (size, mode, origin))
    for axis, (taps, own_mode, shift) in enumerate(zip(*along, strict=True)):
        pads = [(0, 0)] * x.ndim
        pads[axis] = taps // 2 + shift, (taps - 1) // 2 - shift
        fill = {"constant_values": np.array(cval, x.dtype)} if own_mode == "constant" else {}
        windows = np.lib.stride_tricks.sliding_window_view(
            np.pad(x, pads, MODES[own_mode], **fill), taps, axis
        )
        x = getattr(np, name).reduce(windows, -1)
    return x


def samples(rng, shape, dtype, holes=3):
    """Over the type's whole range, with a few NaN and infinities. A bool is seldom true."""
    if dtype == "bool":
        return rng.random(shape) < 0.02
    if "int" in dtype:
        return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
    x = rng.standard_normal(shape).astype(dtype)
    x.flat[rng.integers(x.size, size=holes)] = [np.nan, np.inf, -np.inf][:holes]
    return x


def check(place, name, x, size, **keywords):
    actual = place.get(getattr(ndimage, f"{name}_filter")(place.put(x), size, **keywords))
    np.testing.assert_array_equal(actual, expected(name, x, size, **keywords), strict=True)
