"""Calls that every framework has to differentiate, and their inputs."""

from typing import NamedTuple

import numpy as np

import faltung


class Call(NamedTuple):
    """The shapes of x, of the weights or their factors, and of scale and bias where those are arrays."""

    x: tuple
    weights: list
    keywords: dict
    affine: tuple = ()
    complex: str = ""  # which of "x" and "weights" are
    op: str = "correlate"

    def inputs(self):
        rng = np.random.default_rng(1)

        def draw(shape, name):
            values = np.asarray(rng.standard_normal(shape))
            return np.asarray(values + 1j * rng.standard_normal(shape)) if name in self.complex else values

        return [draw(self.x, "x"), *(draw(shape, "weights") for shape in (*self.weights, *self.affine))]

    def __call__(self, x, *arrays):
        count = len(self.weights)
        weights = faltung.Separable(*arrays[:count]) if count > 1 else arrays[0]
        affine = dict(zip(("scale", "bias")[: len(arrays) - count], arrays[count:], strict=True))
        return getattr(faltung, self.op)(x, weights, **affine, **self.keywords)


_PLANE = {"axes": (1, 2)}
_PER_CHANNEL = ((2, 1, 1), (2, 1, 1))

CALLS = {
    "line": Call((9,), [(4,)], {}),
    "cval": Call((4, 5), [(2, 3)], {"mode": "full", "cval": 1.5}, op="convolve"),
    "reflect and mirror": Call((4, 5), [(2, 3)], {"boundary": ("reflect", "mirror"), "pad": (3, 2)}),
    "nearest and wrap": Call((4, 5), [(2, 3)], {"boundary": ("nearest", "wrap"), "mode": "full"}),
    "far past the ends": Call((2, 3), [(2, 3)], {"boundary": ("mirror", "reflect"), "pad": (8, 5)}),
    "stride and dilation": Call(
        (7, 9), [(2, 3)], {"stride": (2, 3), "dilation": (3, 2), "boundary": ("constant", "wrap")}
    ),
    "axes out of order": Call((4, 2, 5), [(3, 2)], {"axes": (2, 0), "mode": "valid"}, op="convolve"),
    "bank": Call((8,), [(3, 4)], {"axes": 0, "boundary": "reflect", "scale": 2.5, "bias": 1}),
    "strided bank": Call((2, 1, 14), [(5, 7)], {"axes": 2, "stride": 3}, ((1, 5, 1), ()), op="convolve"),
    "strides longer than the kernel": Call(
        (8, 9), [(2, 3)], {"stride": (3, 4), "boundary": ("reflect", "constant"), "scale": -2}
    ),
    "a stride beside a dilation": Call(
        (7, 6), [(3, 2)], {"axes": (1, 0), "stride": (2, 1), "dilation": (1, 2)}
    ),
    "complex and strided": Call((9,), [(2, 3)], {"axes": 0, "stride": 2}, (), "x weights"),
    "complex, strided and reversed": Call((9,), [(5,)], {"stride": 2}, (), "x weights", "convolve"),
    "depthwise, relu and max": Call(
        (2, 5, 7), [(2, 3, 3)], {**_PLANE, "activation": "relu", "pool": 2}, _PER_CHANNEL
    ),
    "abs and mean": Call(
        (2, 5, 7), [(3, 3)], {**_PLANE, "activation": "abs", "pool": (1, 3), "pool_op": "mean"}, ((), ())
    ),
    "small factors": Call((4, 5), [(2,), (3,)], {"cval": 0.5, "activation": "relu"}),
    "long factors": Call((5, 4), [(9,), (8,)], {"boundary": ("wrap", "constant"), "stride": (2, 1)}),
    "complex": Call((2, 6), [(2, 3)], {"axes": 1, "cval": 1j}, ((2, 1), ()), "x weights"),
    "complex factors": Call((4, 3), [(2,), (3,)], {"boundary": "reflect"}, (), "weights", "convolve"),
    "up and silu": Call(
        (3, 4), [(5, 3)], {"up": 2, "activation": "silu", "cval": 0.5}, ((), ()), op="convolve"
    ),
    "up and stride": Call((2, 7), [(2, 8)], {"axes": 1, "up": 3, "stride": 2, "boundary": "reflect"}),
    "up with unused taps": Call((5,), [(2, 5)], {"axes": 0, "up": 6, "stride": 4, "mode": "causal"}),
    "up-sampled factors": Call((3, 3), [(9,), (8,)], {"up": (2, 3), "dilation": (1, 2), "pool": (1, 2)}),
    "complex abs and max": Call((9,), [(4,)], {"activation": "abs", "pool": 2}, (), "x"),
}
