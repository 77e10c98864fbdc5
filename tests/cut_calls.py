"""Random calls for the routes that cut x into parts, and must hide the seams."""

import numpy as np
from hypothesis import assume
from hypothesis import strategies as st

import faltung
from faltung._call.options import Options
from faltung._call.resolve import resolve
from faltung._core.axis import BOUNDARIES

# Each of these compiles a kernel, so there are few: (taps, stride, dilation, pool, up).
WINDOWS = [
    ((4,), 1, 1, None, 1),
    ((7,), 3, 2, None, 1),
    ((2,), 2, 1, 3, 1),
    ((1,), 5, 1, None, 1),
    ((3, 4), 1, 1, None, 1),
    ((2, 5), (2, 1), 1, (1, 2), 1),
    ((7,), 2, 1, None, 3),
    ((2,), 3, 2, 2, 5),
    ((3, 4), (1, 3), 1, None, (4, 2)),
]


@st.composite
def calls(draw):
    """x, weights and the keywords of `correlate`, with `op`. The call has at least one result."""
    rng = np.random.default_rng(draw(st.integers(0, 99)))
    taps, stride, dilation, pool, up = draw(st.sampled_from(WINDOWS))
    count = len(taps)

    def each(values):
        return tuple(draw(values) for _ in taps)

    keywords = {
        "stride": stride,
        "dilation": dilation,
        "pool": pool,
        "up": up,
        "axes": tuple(range(-count, 0)),
    }
    keywords |= {
        "op": draw(st.sampled_from(["correlate", "convolve"])),
        "cval": draw(st.sampled_from([0, 2.5])),
    }
    keywords["boundary"] = each(st.sampled_from(BOUNDARIES))
    if draw(st.booleans()):
        keywords["mode"] = each(st.sampled_from(["same", "valid", "full", "causal"]))
    else:
        keywords["pad"] = each(st.tuples(st.integers(0, 25), st.integers(0, 25)))
    channels, kernels = draw(st.sampled_from([((), ()), ((), ()), ((3,), ()), ((3,), (3,)), ((), (3,))]))
    x = rng.standard_normal(channels + each(st.integers(1, 60 // count)))
    weights = rng.standard_normal(kernels + taps)
    if kernels:
        keywords |= {name: rng.standard_normal((3,) + (1,) * count) for name in ("scale", "bias")}
    try:
        assume(0 not in as_filter(x, weights, **keywords).spec.shape)
    except ValueError:
        assume(False)
    return x, weights, keywords


def as_filter(x, weights, *, scale=1, bias=0, **keywords):
    return resolve(x, None, Options(**keywords), weights, scale, bias)


def run(x, weights, *, op="correlate", **keywords):
    return getattr(faltung, op)(x, weights, **keywords)


def assert_same(actual, expected):
    """Equal to rounding, for data and weights of about 1."""
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=100 * np.finfo(expected.dtype).resolution)


def lengths_that_sum_to(total):
    """Chunk or block lengths, some of them zero."""
    cuts = st.lists(st.integers(0, total), max_size=6)
    return cuts.map(lambda at: tuple(np.diff([0, *sorted(at), total]).tolist()))
