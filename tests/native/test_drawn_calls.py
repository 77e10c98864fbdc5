"""Calls drawn at random, against the oracle.

Sizes, pads, boundaries and values cost nothing to vary. What is compiled into a kernel comes from a short
list, except on a real GPU, where compiling is quick enough to draw that freely too.
"""

from typing import NamedTuple

import numpy as np
import places
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from native.samples import BOUNDARIES, MODES, noise

import faltung


class Build(NamedTuple):
    """The choices that lead to another compiled kernel."""

    taps: tuple[int, ...]
    method: str = "direct"
    dtype: str = "float32"
    channels: int = 0  # interleaved, after the filtered axes
    keywords: tuple = ()


BUILDS = [
    Build((6,)),
    Build((6,), keywords=(("stride", 3),)),
    Build((6,), keywords=(("pool", 7), ("pool_op", "mean"))),
    Build((6,), channels=2),
    Build((3, 4)),
    Build((3, 4), channels=3),
    Build((3, 4), keywords=(("pool", 2),)),
    Build((3, 3)),
    Build((2, 3, 3)),
    Build((9, 6), "separable"),
    Build((3, 5, 4), "separable"),
    Build((127,), "fft"),
    Build((9, 9), "fft"),
]

# By rank: a little more than a tile, and the most taps.
LONGEST = {1: (7000,), 2: (80, 150), 3: (14, 36, 70)}
MOST_TAPS = {1: 140, 2: 11, 3: 5}


def each(strategy, count):
    return st.tuples(*[strategy] * count)


@st.composite
def free_builds(draw, rank, method):
    dtype = draw(st.sampled_from(["float32", "float32", "float64", "float16", "uint8", "int16", "complex64"]))
    steps = each(st.sampled_from([1, 1, 2, 3]), rank)
    optional = {"stride": steps, "dilation": steps, "pool": steps, "scale": st.just(-0.5), "bias": st.just(3)}
    optional |= {"activation": st.sampled_from(["abs"] if dtype == "complex64" else ["abs", "relu"])}
    pool_op = st.sampled_from(["mean"] if dtype == "complex64" else ["max", "mean"])
    keywords = draw(st.fixed_dictionaries({"pool_op": pool_op}, optional=optional))
    taps = draw(each(st.integers(1, MOST_TAPS[rank]), rank))
    return Build(taps, method, dtype, draw(st.sampled_from([0, 0, 2, 3])), tuple(keywords.items()))


def check_a_drawn_call(place, build, draw):
    rank, keywords = len(build.taps), dict(build.keywords)
    lengths = [
        draw(st.integers(1, 9) | st.integers(most // 2, most), label="length") for most in LONGEST[rank]
    ]
    halos = (np.array(build.taps) - 1) * keywords.get("dilation", 1)
    if draw(st.booleans(), label="padded"):
        least = [max(0, int(halo) + 1 - length) for halo, length in zip(halos, lengths, strict=True)]
        keywords["pad"] = [(draw(st.integers(0, 20)), n + draw(st.integers(0, 20))) for n in least]
    else:
        modes = [
            MODES if length > halo else ("same", "full") for halo, length in zip(halos, lengths, strict=True)
        ]
        keywords["mode"] = [draw(st.sampled_from(allowed), label="mode") for allowed in modes]
    keywords["boundary"] = draw(each(st.sampled_from(BOUNDARIES), rank), label="boundary")
    keywords["cval"] = draw(st.sampled_from([0, 2]), label="cval")
    keywords["op"] = draw(st.sampled_from(["correlate", "convolve"]), label="op")

    rng = np.random.default_rng(lengths)
    batch = draw(st.integers(1, 2), label="batch")
    x = noise(rng, (batch, *lengths, *[build.channels] * bool(build.channels)), build.dtype)
    weight_dtype = "complex64" if build.dtype == "complex64" else "float64" if x.itemsize == 8 else "float32"
    if build.method == "separable":
        weights = faltung.Separable(*(noise(rng, count, weight_dtype) for count in build.taps))
    else:
        weights = noise(rng, build.taps, weight_dtype)
    place.check(x, weights, axes=tuple(range(1, rank + 1)), method=build.method, **keywords)


@pytest.mark.parametrize("build", BUILDS, ids=lambda build: "-".join(map(str, build)))
@settings(max_examples=12 if places.HAS_GPU else 4)
@given(data=st.data())
def test_sizes_pads_and_boundaries(place, build, data):
    check_a_drawn_call(place, build, data.draw)


@pytest.mark.parametrize("method", ["direct", "separable", "fft"])
@pytest.mark.parametrize("rank", [1, 2, 3])
# Shrinking a failure would compile hundreds of kernels, and look like a hang.
@settings(max_examples=12 if places.HAS_GPU else 4, phases=[Phase.generate])
@given(data=st.data())
def test_any_keywords(place, rank, method, data):
    if place.name == "twin":
        pytest.skip("each example is a kernel to compile")
    check_a_drawn_call(place, data.draw(free_builds(rank, method), label="build"), data.draw)
