"""Laws of convolution, which need no oracle: impulse, linearity, shift and the adjoint."""

import numpy as np
import pytest
from native.samples import SHAPES, noise
from numpy.testing import assert_allclose

pytestmark = pytest.mark.parametrize(
    ("method", "taps"),
    [("direct", (6,)), ("direct", (3, 4)), ("direct", (2, 3, 3)), ("fft", (127,)), ("fft", (9, 9))],
    ids=str,
)


def assert_close(actual, expected):
    assert_allclose(actual, expected, rtol=0, atol=4e-6 * np.abs(expected).max())


def test_an_impulse_gives_the_weights_back(place, rng, method, taps):
    weights, x = noise(rng, taps), np.zeros(SHAPES[len(taps)], np.float32)
    spot = tuple(length - 2 for length in x.shape)
    x[spot] = 1
    result = place.run(x, weights, op="convolve", mode="full", method=method)
    assert_close(result, np.pad(weights, [(start, 1) for start in spot]))
    assert np.count_nonzero(result) == weights.size


def test_linear_in_the_data_and_the_weights(place, rng, method, taps):
    (x, y), (v, w) = noise(rng, (2, *SHAPES[len(taps)])), noise(rng, (2, *taps))
    terms = [place.run(data, weights, method=method) for data in (x, 2 * y) for weights in (v, -3 * w)]
    assert_close(place.run(x + 2 * y, v - 3 * w, method=method), sum(terms))


def test_a_shift_of_the_data_shifts_the_result(place, rng, method, taps):
    x, weights = noise(rng, SHAPES[len(taps)]), noise(rng, taps)
    shift = {"shift": [length // 3 for length in x.shape], "axis": tuple(range(x.ndim))}
    shifted = place.run(np.roll(x, **shift), weights, boundary="wrap", method=method)
    assert_close(shifted, np.roll(place.run(x, weights, boundary="wrap", method=method), **shift))


def test_convolve_is_the_adjoint_of_correlate(place, rng, method, taps):
    (x, y), weights = noise(rng, (2, *SHAPES[len(taps)])), noise(rng, taps)
    forward = place.run(x, weights, method=method).astype(float)
    backward = place.run(y, weights, op="convolve", method=method).astype(float)
    assert abs(np.vdot(forward, y) - np.vdot(x, backward)) < 1e-6 * np.linalg.norm(forward) * np.linalg.norm(
        y
    )
