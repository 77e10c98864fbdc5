"""Seeded formulas of filters and element-wise steps, with arrays to try them on."""

from functools import partial

import numpy as np
from native.samples import BOUNDARIES

import faltung
from faltung import ndimage

# By rank: a little more than a tile.
LONGEST = {1: (9000,), 2: (70, 280), 3: (9, 40, 70), 4: (3, 4, 12, 40)}
UNARY = [
    abs,
    np.tanh,
    np.negative,
    np.square,
    lambda a: np.sqrt(abs(a) + 1),
    lambda a: 0.5 * a - 2,
    lambda a: np.clip(a, -1, 0.7),
]
BINARY = [
    np.add,
    np.subtract,
    np.multiply,
    np.hypot,
    np.maximum,
    lambda a, b: a / (1 + b * b),
    lambda a, b: np.where(a > b, a, b - (b - a) / 2),
]


def pick(rng, choices):
    return choices[rng.integers(len(choices))]


def array(rng, shape, dtype):
    """Packed, or some view."""
    layout = pick(rng, ["packed", "packed", "packed", "transposed", "offset", "stepped", "reversed"])
    stored = [2 * n + 1 if layout in ("offset", "stepped") else n for n in shape]
    values = rng.uniform(-2, 2, stored) if np.dtype(dtype).kind == "f" else rng.integers(0, 4, stored)
    values = values.astype(dtype, order="F" if layout == "transposed" else "C")
    index = {
        "offset": lambda n: slice(1, n + 1),
        "stepped": lambda n: slice(1, None, 2),
        "reversed": lambda n: slice(None, None, -1),
    }
    return values[tuple(index.get(layout, slice)(n) for n in shape)]


def a_filter(rng, rank, axes, boundary):
    if rng.random() < 0.2:
        axes, boundary = (
            tuple(sorted(rng.choice(rank, rng.integers(1, min(rank, 3) + 1), replace=False).tolist())),
            pick(rng, BOUNDARIES),
        )
    cval, taps = pick(rng, [0, 0, 1.5]), rng.integers(1, 8, len(axes)).tolist()
    kind = pick(rng, ["gaussian", "derivative", "mean", "dense", "factors", "fft"])
    if kind in ("gaussian", "derivative"):
        order = [int(kind == "derivative" and rng.random() < 0.5) for _ in axes]
        return partial(
            ndimage.gaussian_filter,
            sigma=pick(rng, [0.6, 1.3]),
            order=order,
            mode=boundary,
            cval=cval,
            axes=axes,
        )
    if kind == "mean":
        return partial(
            ndimage.uniform_filter, size=pick(rng, [3, 4, 11, 18]), mode=boundary, cval=cval, axes=axes
        )
    weights = rng.uniform(-1, 1, taps) * (rng.random(taps) < 0.8) / np.prod(taps) ** 0.5
    if kind == "factors":
        weights = faltung.Separable(*(rng.uniform(-1, 1, n) / n**0.5 for n in taps))
    keywords = pick(rng, [{}, {}, {"scale": -0.5, "bias": 0.25}, {"activation": "relu"}, {"dilation": 2}])
    method = "fft" if kind == "fft" else "auto"
    op = pick(rng, [faltung.correlate, faltung.convolve])
    return partial(op, weights=weights, axes=axes, boundary=boundary, cval=cval, method=method, **keywords)


def drawn(seed, with_ffts=True):
    """A function and its arrays. Only the first surely has all axes, so every filter's source includes it."""
    rng = np.random.default_rng(seed)
    rank, real = pick(rng, [1, 2, 2, 2, 3, 3, 4]), pick(rng, ["float32", "float32", "float64"])
    shape = [
        int(
            rng.integers(1, 6)
            if rng.random() < 0.15
            else rng.integers(n // 2, n) // pick(rng, [1, 4]) * 4 // 4 + 1
        )
        for n in LONGEST[rank]
    ]
    shape[-1] = shape[-1] if rng.random() < 0.5 else -(-shape[-1] // 4) * 4
    axes = tuple(range(rank))[-pick(rng, [1, 2, 2, 3]) :]
    if rng.random() < 0.25:  # colour
        shape, rank = [*shape, pick(rng, [2, 3])], rank + 1
    others = [
        [n if rng.random() < 0.7 else 1 for n in shape][pick(rng, [0, 0, 1]) :]
        for _ in range(rng.integers(3))
    ]
    dtypes = [real, real, real, "uint8", "int16", "float16", "bool"]
    arrays = [array(rng, each, pick(rng, dtypes)) for each in (shape, *others)]
    boundary, steps, full = pick(rng, BOUNDARIES), [], [0]
    for number in range(len(arrays), len(arrays) + rng.integers(3, 11)):
        kind, first = pick(rng, ["filter", "filter", "unary", "binary", "binary"]), pick(rng, full)
        step = (
            a_filter(rng, rank, axes, boundary)
            if kind == "filter"
            else pick(rng, UNARY if kind == "unary" else BINARY)
        )
        if not with_ffts and getattr(step, "keywords", {}).get("method") == "fft":
            step = partial(step, method="auto")
        steps.append((step, [first, int(rng.integers(number))] if kind == "binary" else [first]))
        full.append(number)
    read = {each for _, taken in steps for each in taken}
    results = [each for each in full if each not in read]

    def function(*given):
        values = [each.astype(real) for each in given]
        for step, taken in steps:
            values.append(step(*(values[each] for each in taken)))
        return tuple(values[each] for each in results)

    return function, arrays
