"""Up-sampling with all phases in one pass."""

import numpy as np
import oracle
import places
import pytest
from cpu.fences import fenced, fenced_copy
from native.samples import assert_same_bits, noise, sprinkled

import faltung
from faltung._core.planner import BidName

# Each has several tiles. 147 results are no whole groups, and 70 samples cross a run.
CASES = {
    "a line": ("results", (9001,), (301,), {"up": 147, "stride": 160, "boundary": "wrap"}),
    "a long window": ("results", (9001,), (140,), {"up": 2, "dilation": 3, "stride": 3}),
    "a bank": ("results", (2001,), (3, 9), {"axes": 0, "up": 3, "bias": np.arange(3.0)[:, None]}),
    "a plane": ("results", (40, 131), (5, 4), {"up": (3, 2), "stride": (2, 1), "cval": 2}),
    "colour": ("results", (30, 70, 3), (3, 4, 3), {"axes": (0, 1), "up": 2, "boundary": "reflect"}),
    "stereo": ("channels", (5001, 2), (31,), {"axes": 0, "up": 5, "stride": 3, "mode": "full"}),
    "many channels": ("batch", (301, 37), (31,), {"axes": 0, "up": 5, "stride": 3, "cval": 2}),
}


def keywords_of(name):
    layout, _, _, keywords = CASES[name]
    return {**keywords, "method": BidName(f"polyphase.{layout}")}


@pytest.mark.parametrize("name", CASES)
def test_shapes_of_problem_with_nan_under_zero_weights(rng, name):
    x, weights = (noise(rng, shape) for shape in CASES[name][1:3])
    weights.flat[1::3] = 0
    x = sprinkled(rng, x, [np.nan, np.inf], 6)
    result = places.cpu().check(x, weights, **keywords_of(name))
    assert_same_bits(faltung.correlate(x, weights, workers=1, **keywords_of(name)), result)


@pytest.mark.parametrize("name", ["colour", "stereo", "many channels"])
def test_two_parts_to_a_sum(rng, name):
    x, weights = (noise(rng, shape, "complex64") for shape in CASES[name][1:3])
    places.cpu().check(x, weights, **keywords_of(name))
    places.cpu().check(sprinkled(rng, x.real, [np.nan], 999), abs(weights), nan="omit", **keywords_of(name))


def test_each_width_of_vector(each_width, rng):
    places.cpu().check(*(noise(rng, shape) for shape in CASES["stereo"][1:3]), **keywords_of("stereo"))


@pytest.mark.parametrize("at_the_end", [False, True])
def test_nothing_beyond_x_or_out_is_touched(rng, at_the_end):
    x, weights = fenced_copy(noise(rng, 99), at_the_end), noise(rng, 9)
    out, keywords = fenced(149 * 4, at_the_end).view(np.float32), {"up": 3, "stride": 2}
    faltung.correlate(x, weights, out=out, method=BidName("polyphase"), **keywords)
    oracle.assert_matches(out, x, weights, **keywords)


def test_a_long_sum_of_equal_terms_stays_accurate():
    x, weights = np.full(20_004, 0.1, np.float32), np.full(40_000, 0.1, np.float32)
    sums = faltung.correlate(x, weights, up=2, mode="valid", method=BidName("polyphase"))
    np.testing.assert_allclose(sums, 20_000 * float(x[0]) ** 2, rtol=2e-6)
