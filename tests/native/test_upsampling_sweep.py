"""Random calls with `up`, by each method, against the oracle. Most of them compile a kernel."""

from math import prod

import numpy as np
import pytest
from native.samples import BOUNDARIES, MODES, noise, sprinkled

import faltung
from faltung._core.planner import BidName

DTYPES = ("float32", "float32", "float32", "float64", "float16", "complex64", "uint8", "int16", "int64")
# By rank: the factors and strides, and the most taps and samples along an axis.
FACTORS = {1: (2, 3, 4, 7, 160), 2: (1, 2, 2, 3, 7), 3: (1, 2, 3)}
STRIDES = {1: (1, 1, 2, 3, 6, 147), 2: (1, 1, 1, 2, 6), 3: (1, 1, 2)}
MOST_TAPS, LONGEST = {1: (6, 60, 300), 2: (6, 10), 3: (4,)}, {1: (5, 200, 3000), 2: (6, 40, 130), 3: (6, 14)}
MOST_PRODUCTS = 2e6


def drawn_call(rng):
    def pick(*values):
        return values[rng.integers(len(values))]

    def each(*values):
        return tuple(pick(*values) for _ in range(rank))

    rank, dtype = pick(1, 1, 2, 2, 3), pick(*DTYPES)
    before, after = pick((), (), (2,)), pick((), (), (), (2,), (3,), (19,))
    taps, lengths = (tuple(rng.integers(1, each(*most[rank])).tolist()) for most in (MOST_TAPS, LONGEST))
    keywords = {"up": each(*FACTORS[rank]), "stride": each(*STRIDES[rank]), "dilation": each(*[1] * 6, 2, 3)}
    keywords |= {"axes": tuple(range(len(before), len(before) + rank)), "op": pick("correlate", "convolve")}
    keywords |= {"boundary": each(*BOUNDARIES), "cval": pick(0, 0, 2), "device_weights": pick(False, True)}
    keywords |= pick({"mode": each(*MODES, "causal")}, {"pad": rng.integers(0, 30, (rank, 2)).tolist()})
    keywords |= pick({}, {}, {}, {}, {"pool": each(1, 2, 3), "pool_op": "mean"})

    x = noise(rng, before + lengths + after, dtype)
    shape = pick(taps, taps, before + taps + after, (3, *[1] * len(before), *taps, *[1] * len(after)))
    weights = noise(rng, shape, pick("float64", "int8" if dtype == "uint8" else dtype))
    if "float" in dtype and pick(False, False, True):
        x, weights = sprinkled(rng, x, [np.nan], x.size // 10), abs(weights) * (rng.random(shape) > 0.3)
        keywords["nan"] = pick("propagate", "omit")
    elif "float" in dtype and shape == taps and pick(False, True):
        weights = faltung.Separable(*map(rng.random, taps))
        keywords |= pick({}, {"scale": 2.0, "bias": 0.5, "activation": "silu"})
    return pick(x, x, np.asfortranarray(x)), weights, keywords


@pytest.mark.parametrize("method", ["auto", BidName("by_phase"), BidName("polyphase")], ids=str)
def test_drawn_calls(place, method):
    rng, left = np.random.default_rng(0), {"cpu": 150, "cuda": 40, "twin": 12}[place.name]
    while left:
        x, weights, keywords = drawn_call(rng)
        if x.size * prod(weights.shape) * prod(keywords["up"]) > MOST_PRODUCTS:
            continue
        try:
            place.check(x, weights, method=method, **keywords)
            left -= 1
        except ValueError as error:
            is_declined = method != "auto" and "cannot do this job" in str(error)
            assert is_declined or "leaves no results" in str(error)
