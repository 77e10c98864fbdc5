"""Calls that between them reach every tuned kernel and each of its variants. Sizes cross tile edges."""

from typing import NamedTuple

import ml_dtypes  # noqa: F401  (gives NumPy bfloat16)
import numpy as np
from gpu.watch import watching

import faltung
from faltung._core.planner import BidName


class Case(NamedTuple):
    method: str  # the name of a bid
    shape: tuple
    taps: tuple
    keywords: dict = {}  # noqa: RUF012
    dtype: str = "float32"
    separable: bool = False
    weight_dtype: str = "float64"

    @property
    def forced(self):
        return {"method": BidName(self.method), **self.keywords}

    def check(self, place, x, weights, driver=None, fallback=True):
        with watching(driver, fallback):
            place.check(x, weights, **self.forced)

    def check_clean(self, place, rng, driver=None):
        """Random data needs no fallback. Under an FFT it gets a few silent windows, which must give zero."""
        x, weights = self.arrays(rng)
        if self.method.startswith("fft") and x.ndim == len(self.taps):
            pool, stride, dilation = (self.keywords.get(name, 1) for name in ("pool", "stride", "dilation"))
            sides = (np.array(self.taps) - 1) * dilation + (2 * np.array(pool) - 1) * stride
            for corner in np.linspace(sides, x.shape - 2 * sides, 3, dtype=int):
                x[tuple(map(slice, corner, corner + sides))] = 0
        self.check(place, x, weights, driver, fallback=False)

    def spoiled_arrays(self, rng):
        """With NaN and infinity under weights that have zeros, and a patch of silence."""
        x, weights = self.arrays(rng)
        x[tuple(slice(n // 2, None) for n in x.shape)] = 0
        x.flat[rng.integers(0, x.size // 4, 4)] = [np.nan, np.nan, np.inf, np.nan]
        for array in weights._factors if self.separable else [weights]:
            array.flat[1::3] = 0
        return x, weights

    def arrays(self, rng):
        def random(shape, dtype):
            if np.dtype(dtype).kind in "iu":
                return rng.integers(0, 100, shape).astype(dtype)
            values = rng.standard_normal(shape)
            return (values + 1j * rng.standard_normal(shape) if "complex" in dtype else values).astype(dtype)

        x = random(self.shape, self.dtype)
        if self.keywords.get("nan") in ("omit", "keep"):
            x[rng.random(self.shape) < 0.05] = np.nan
            factors = [rng.random(taps) for taps in self.taps] if self.separable else [rng.random(self.taps)]
        elif self.separable:
            factors = [random(taps, self.weight_dtype) for taps in self.taps]
        else:
            factors = [random(self.taps, self.weight_dtype)]
        return x, faltung.Separable(*factors) if self.separable else factors[0]


REFLECT = {"boundary": "reflect"}
COLOUR = {"axes": (0, 1), **REFLECT}

CASES = {
    "line": Case("direct", (7001,), (7,), {"mode": "valid"}),
    "line-pooled": Case("direct", (9000,), (5,), {"pool": 256}),
    "line-odd-pool": Case("direct", (9000,), (4,), {"pool": 37, "pool_op": "mean", "boundary": "wrap"}),
    "line-in-tap-blocks": Case("direct", (7000,), (333,), {"mode": "full"}),
    "line-in-panels": Case("direct", (4000,), (2500,), {"boundary": "mirror"}),
    "line-decimated": Case("direct", (9000,), (21,), {"stride": 4}),
    "line-complex": Case("direct", (4000,), (15,), {}, "complex64", weight_dtype="complex64"),
    "short-lines": Case("direct", (300, 20), (5,), {"axes": 1, **REFLECT}),
    "bank": Case("direct", (4000,), (3, 9), {"axes": 0, "bias": np.arange(3.0)[:, None]}),
    "down-columns": Case("direct", (150, 260), (63,), {"axes": 0}),
    "plane": Case("direct", (70, 260), (3, 3), {"cval": 1.5}),
    "plane-ragged": Case("direct", (67, 261), (5, 4), REFLECT),
    "plane-tall-blocks": Case("direct", (70, 260), (7, 7), {"boundary": "nearest"}),
    "plane-device_weights": Case("direct", (70, 260), (5, 5), {"device_weights": True, "op": "convolve"}),
    "plane-in-tap-blocks": Case("direct", (70, 260), (17, 19), REFLECT),
    "plane-float64": Case("direct", (70, 130), (5, 5), {}, "float64"),
    "plane-int64": Case("direct", (70, 130), (3, 3), {}, "int64", weight_dtype="int64"),
    "plane-pooled": Case("direct", (70, 264), (3, 3), {"pool": 2, "activation": "relu", "scale": 2.0}),
    "plane-odd-pool": Case("direct", (70, 264), (3, 3), {"pool": (3, 5)}),
    "plane-strided": Case("direct", (140, 300), (3, 4), {"stride": (2, 3), "dilation": (3, 2)}),
    "plane-holes": Case("direct", (70, 132), (5, 5), {"nan": "omit"}),
    "plane-holes-kept": Case("direct", (70, 132), (5, 5), {"nan": "keep", "device_weights": True}),
    "colour": Case("direct", (70, 100, 3), (5, 5), {**COLOUR, "dtype": "uint8", "scale": 0.1}, "uint8"),
    "colour-pooled": Case("direct", (70, 101, 3), (3, 3), {**COLOUR, "pool": 2}),
    "colour-own-kernels": Case("direct", (70, 140, 3), (3, 3, 3), COLOUR),
    "tiny-images": Case("direct", (301, 8, 8), (3, 3), {"axes": (1, 2), **REFLECT}),
    "volume-in-panels": Case("direct", (6, 40, 132), (9, 10, 11), REFLECT),
    "unstaged": Case("unstaged", (5, 37, 43), (3, 3), {"axes": (1, 2), "cval": 2.5, "bias": 1.0}),
    "unstaged-lines": Case("unstaged", (19, 131), (6,), {"axes": 1, "dilation": 2, **REFLECT}, "uint16"),
    "unstaged-own-kernels": Case(
        "unstaged", (9, 13, 11, 6), (2, 3, 2, 6), {"axes": (0, 1, 2), "boundary": "wrap"}
    ),
    "unstaged-strided": Case(
        "unstaged", (37, 41), (7, 5), {"stride": 2, "mode": "full", "device_weights": True}
    ),
    "unstaged-holes": Case("unstaged", (37, 41, 3), (3, 4), {**COLOUR, "nan": "omit"}, "float64"),
    "unstaged-pooled": Case("unstaged", (11, 20, 31), (1, 2, 5), {"pool": 3, "activation": "relu"}),
    "unstaged-mean": Case("unstaged", (23, 31, 5), (3, 2), {**COLOUR, "pool": (2, 5), "pool_op": "mean"}),
    "unstaged-complex": Case("unstaged", (37, 41), (2, 3), {}, "complex64", weight_dtype="complex64"),
    "volume": Case("volume", (20, 35, 132), (3, 3, 3), {"cval": -2.0}),
    "volume-ragged": Case("volume", (20, 35, 133), (5, 4, 5), {"device_weights": True, **REFLECT}),
    "volume-planes-apart": Case("volume", (12, 20, 132), (7, 7, 7), {"mode": "full"}),
    "volume-pooled": Case("volume", (21, 35, 132), (3, 3, 3), {"pool": 2}, "uint16"),
    "volume-int64": Case(
        "volume", (12, 20, 70), (3, 3, 3), {"device_weights": True}, "int64", False, "int64"
    ),
    "factors-int64": Case("separable", (70, 260), (9, 9), {}, "int64", True, "int64"),
    "factors-volume-int64": Case("separable", (12, 20, 70), (3, 5, 3), {}, "int64", True, "int64"),
    "strips-int64": Case("strips", (70, 260), (21, 9), {}, "int64", True, "int64"),
    "many-channels": Case("volume", (20, 35, 128), (3, 3), COLOUR),
    "factors": Case("separable", (70, 500), (25, 25), REFLECT, separable=True),
    "factors-ragged": Case(
        "separable", (71, 301), (4, 9), {"device_weights": True, "pool": 3}, separable=True
    ),
    "factors-colour": Case("separable", (70, 200, 3), (9, 9), COLOUR, "uint8", separable=True),
    "factors-holes": Case("separable", (70, 200), (7, 7), {"nan": "omit", "stride": 2}, separable=True),
    "factors-padded": Case("padded_separable", (70, 300), (7, 18), {"cval": 0.5}, separable=True),
    "factors-padded-wide": Case("padded_separable", (90, 150, 3), (71, 9), COLOUR, "float64", separable=True),
    "strips": Case("strips", (150, 300), (33, 25), REFLECT, separable=True),
    "strips-long": Case("strips", (110, 141), (70, 61), {"mode": "full", "cval": 0.5}, separable=True),
    "strips-colour": Case("strips", (70, 100, 3), (23, 9), COLOUR, "uint8", separable=True),
    "strips-pooled": Case(
        "strips", (2, 71, 150), (14, 6), {"axes": (1, 2), "pool": 2}, "float64", separable=True
    ),
    "strips-holes": Case("strips", (70, 200), (11, 7), {"nan": "omit", "dilation": (1, 2)}, separable=True),
    "factors-volume": Case("separable", (24, 70, 68), (9, 5, 7), REFLECT, separable=True),
    "factors-volume-ragged": Case(
        "separable", (12, 33, 67), (3, 4, 5), {"device_weights": True}, separable=True
    ),
    "banded": Case("banded.dense.4x2x4x1", (70, 128), (7, 7), REFLECT, "float16"),
    "banded-wide": Case("banded.dense.4x2x4x1", (66, 56), (15, 15), {"activation": "relu"}, "float16"),
    "banded-ragged": Case(
        "banded.dense.4x4x4x1",
        (67, 251),
        (5, 5),
        {"mode": "full", "boundary": "wrap", "bias": 1.0},
        "float16",
    ),
    "banded-colour": Case("banded", (70, 48, 3), (5, 5), {**COLOUR, "dtype": "uint8"}, "uint8"),
    "banded-exact": Case("banded", (70, 132), (3, 3), {"dtype": "int32"}, "uint8", weight_dtype="int64"),
    "banded-own-kernels": Case(
        "banded.dense.4x2x4x1",
        (2, 40, 56),
        (2, 31, 31),
        {"axes": (1, 2), "device_weights": True, "op": "convolve"},
        "bfloat16",
        weight_dtype="bfloat16",
    ),
    "banded-channels-last": Case(
        "banded.dense.2x2x1x16",
        (35, 19, 32),
        (5, 3, 32),
        {**COLOUR, "bias": np.arange(32.0)[None, None], "device_weights": True},
        "float16",
    ),
    "banded-factors": Case(
        "banded.factors.4x2x4x1", (70, 128), (17, 17), {**REFLECT, "dtype": "int16"}, "uint8", separable=True
    ),
    "banded-factors-colour": Case(
        "banded.factors",
        (70, 45, 3),
        (35, 8),
        {"axes": (0, 1), "dtype": "uint8", "device_weights": True},
        "uint8",
        separable=True,
    ),
    "fft-line": Case("fft", (20000,), (300,), {"mode": "valid"}),
    "fft-line-long": Case(
        "fft.one_kernel.float32.8192", (30000,), (2047,), {"device_weights": True, **REFLECT}
    ),
    "fft-line-pooled": Case("fft", (20000,), (100,), {"pool": 50, "activation": "abs", "stride": 2}),
    "fft-line-complex": Case("fft", (9000,), (200,), {"dilation": 2}, "complex64", weight_dtype="complex64"),
    "fft-line-whole": Case("fft", (9000,), (200,), {"mode": "full"}, "int32", weight_dtype="int64"),
    "fft-bank": Case("fft", (9000,), (3, 150), {"axes": 0, "scale": np.arange(3.0)[:, None]}),
    "fft-plane": Case("fft.one_kernel.float32.32x128", (160, 230), (15, 14), {"cval": 0.5}),
    "fft-plane-large": Case("fft.one_kernel.float32.64x256", (230, 330), (21, 21), REFLECT),
    "fft-plane-float64": Case("fft", (130, 150), (13, 13), {"pool": (2, 3), "pool_op": "mean"}, "float64"),
    "fft-plane-holes": Case("fft", (130, 150), (13, 13), {"nan": "omit"}),
    "fft-colour": Case("fft", (70, 100, 3), (15, 15), {**COLOUR, "dtype": "uint8", "scale": 0.1}, "uint8"),
    "fft-volume": Case("fft.one_kernel.float32.8x16x32", (30, 35, 40), (3, 5, 4), REFLECT),
    "fft-planes": Case("fft.by_planes.float32.32x128", (23, 70, 130), (5, 6, 7), {"cval": 1.0}),
    "fft-line-in-passes": Case("fft.in_passes.float32.32768", (100000,), (500,), {"boundary": "wrap"}),
    "fft-volume-in-passes": Case(
        "fft.in_passes.float32.64x64x128", (40, 70, 70), (9, 9, 9), {"device_weights": True}
    ),
    "fft-whole-line": Case("fft.in_passes.float32.36864.hermitian", (36000,), (300,), {"mode": "full"}),
    "fft-whole-plane": Case(
        "fft.in_passes.float32.448x320.hermitian", (430, 305), (19, 21), {"device_weights": True}
    ),
    "fft-circular": Case(
        "fft.in_passes.float32.24x48x96.hermitian", (24, 48, 96), (5, 6, 7), {"boundary": "wrap"}
    ),
    "fft-pairs": Case(
        "fft.one_kernel.float32.32x32",
        (5, 17, 16),
        (5, 16, 15),
        {"axes": (1, 2), "mode": "full", "device_weights": True},
    ),
    "up-line": Case("polyphase.across.4", (9001,), (3201,), {"up": 160, "stride": 147, "mode": "full"}),
    "up-line-idle-lanes": Case(
        "polyphase.across.1.64.28", (3001, 2), (40,), {"axes": 0, "up": 10, "stride": 11, **REFLECT}
    ),
    "up-plane": Case("polyphase.down.2", (70, 260), (5, 5), {"up": 2, "op": "convolve", "cval": 1.5}),
    "up-colour-holes": Case(
        "polyphase.down.2", (31, 50, 3), (4, 7, 3), {**COLOUR, "up": (3, 2), "stride": (7, 1), "nan": "omit"}
    ),
    "up-channels": Case(
        "polyphase.across",
        (301, 37),
        (11, 37),
        {"axes": 0, "up": 3, "stride": 2, "activation": "silu", "device_weights": True, "op": "convolve"},
        "int16",
    ),
    "four-axes": Case("general", (5, 6, 7, 8), (2, 3, 2, 3), REFLECT),
    "four-axes-pooled": Case(
        "general", (6, 6, 7, 8), (2, 1, 2, 3), {"pool": (3, 2, 3, 4), "pool_op": "mean"}
    ),
}

# Transforms in float64. Their blocks differ most from card to card.
WIDE_FFTS = {
    "line": Case("fft.one_kernel", (9000,), (200,), REFLECT, "complex128", weight_dtype="complex128"),
    "plane": Case("fft.one_kernel", (130, 150), (13, 13), {"pool": (2, 3)}, "float64"),
    "volume": Case("fft.one_kernel", (20, 25, 40), (3, 5, 4), {}, "int32", weight_dtype="int64"),
    "planes": Case("fft.by_planes", (23, 70, 130), (5, 6, 7), {"cval": 1.0}, "float64"),
    "plane-in-passes": Case("fft.in_passes", (130, 150), (13, 13), REFLECT, "float64"),
}
