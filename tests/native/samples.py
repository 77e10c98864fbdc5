"""Data and shapes for the tests of the native functions.

A kernel's shape is compiled in, so the tests share a few. The arrays beside them are a little larger than a
GPU tile along every axis, and are no multiple of a vector.
"""

import numpy as np

BOUNDARIES = ("constant", "reflect", "mirror", "nearest", "wrap")
MODES = ("same", "valid", "full")

# By rank: the shape of x, and of weights that have an even side where they can, to expose their centring.
SHAPES = {1: (6301,), 2: (69, 139), 3: (11, 35, 67)}
TAPS = {1: (6,), 2: (3, 4), 3: (2, 3, 3)}


def noise(rng, shape, dtype="float32"):
    """Floats around zero, or integers over the type's whole range."""
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return rng.random(shape) < 0.5
    if dtype.kind in "iu":
        return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
    values = rng.standard_normal(shape)
    return np.asarray(values + 1j * rng.standard_normal(shape) if dtype.kind == "c" else values).astype(dtype)


def pair(rng, rank, dtype="float32"):
    """x and dense weights of that rank."""
    return noise(rng, SHAPES[rank], dtype), noise(rng, TAPS[rank], dtype)


def sprinkled(rng, x, values, count):
    """x with `count` samples replaced by some of `values`."""
    x = x.copy()
    x.flat[rng.choice(x.size, min(count, x.size), replace=False)] = rng.permutation(np.resize(values, count))
    return x


def assert_same_bits(actual, expected):
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    assert actual.tobytes() == expected.tobytes()
