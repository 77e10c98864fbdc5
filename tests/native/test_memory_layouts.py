"""Arrays as they lie in memory: views, byte order, `out`, and those with no elements or no axes."""

import numpy as np
import oracle
import pytest
from native.samples import SHAPES, TAPS, assert_same_bits, noise, pair
from numpy.testing import assert_array_equal

import faltung

ROWS, COLUMNS = SHAPES[2]

# Each takes an array of (2 * ROWS, 2 * COLUMNS) to a view of (ROWS, COLUMNS).
VIEWS = {
    "cropped": lambda a: a[3 : 3 + ROWS, 1 : 1 + COLUMNS],
    "every other": lambda a: a[::2, ::2],
    "upside down": lambda a: a[::-2, :COLUMNS],
    "mirrored": lambda a: a[:ROWS, : COLUMNS - 1 : -1],
    "transposed": lambda a: a.reshape(2 * COLUMNS, 2 * ROWS)[:COLUMNS, :ROWS].T,
}


@pytest.mark.parametrize("view", VIEWS)
def test_views_of_x(place, rng, view):
    x = VIEWS[view](noise(rng, (2 * ROWS, 2 * COLUMNS)))
    place.check(x, noise(rng, TAPS[2]), boundary="reflect")


@pytest.mark.parametrize("view", VIEWS)
def test_out_is_written_where_it_lies_and_nowhere_else(place, rng, view):
    x, weights = pair(rng, 2)
    memory = place.put(np.full((2 * ROWS, 2 * COLUMNS), 7, np.float32))
    out = VIEWS[view](memory)
    assert faltung.correlate(place.put(x), weights, out=out) is out
    after = place.get(memory)
    oracle.assert_matches(VIEWS[view](after), x, weights)
    VIEWS[view](after)[...] = 7
    assert (after == 7).all()


@pytest.mark.parametrize("offset", [0, 1, 2, 3])
def test_any_alignment(place, rng, offset):
    x = noise(rng, 67 * 132 + 3)[offset:][: 67 * 132].reshape(67, 132)
    weights, memory = noise(rng, (3, 3)), place.put(np.zeros(x.size + 3, np.float32))
    out = memory[3 - offset :][: x.size].reshape(x.shape)
    oracle.assert_matches(place.get(faltung.correlate(place.put(x), weights, out=out)), x, weights)


def test_a_broadcast_x(place, rng):
    row, weights = noise(rng, COLUMNS), noise(rng, TAPS[2])
    place.check(np.broadcast_to(row, SHAPES[2]), weights)
    place.check(np.broadcast_to(row[:ROWS, None], SHAPES[2]), weights)


def test_a_reversed_view(place):
    assert place.run(np.arange(8.0)[::-2], [1, 10], op="convolve", mode="full").tolist() == [
        7,
        75,
        53,
        31,
        10,
    ]


@pytest.mark.parametrize("device_weights", [False, True])
def test_views_of_the_weights(place, rng, device_weights):
    x, weights = noise(rng, SHAPES[2]), noise(rng, (8, 3))[::-2].T
    place.check(x, weights, device_weights=device_weights)
    place.check(x, weights, device_weights=device_weights, op="convolve")


def test_the_other_byte_order(rng):
    x, weights = pair(rng, 2)
    swapped = x.dtype.newbyteorder()
    out = np.empty(x.shape, swapped)
    assert faltung.correlate(x.astype(swapped), weights.astype(swapped), out=out) is out
    assert_same_bits(out.astype(x.dtype), faltung.correlate(x, weights))


def test_a_field_of_packed_records(rng):
    x, weights = pair(rng, 1)
    records = np.zeros(x.shape, [("flag", "u1"), ("x", "f4"), ("y", "f4")])
    records["x"] = x
    faltung.correlate(records["x"], weights, out=records["y"])
    assert_same_bits(records["y"], faltung.correlate(x, weights))


def test_read_only_inputs(rng):
    x, weights = pair(rng, 1)
    x.flags.writeable = weights.flags.writeable = False
    oracle.assert_matches(faltung.correlate(x, weights), x, weights)


def test_out_lends_its_type(place, rng):
    x, weights = pair(rng, 2)
    out = faltung.correlate(place.put(x), weights, out=place.put(np.empty(x.shape)), boundary="nearest")
    oracle.assert_matches(place.get(out), x, weights, boundary="nearest")


@pytest.mark.parametrize("shift", [0, 1, -1, 3000, SHAPES[1][0] - 1, SHAPES[1][0]])
def test_out_may_overlap_x(place, rng, shift):
    (length,), weights = SHAPES[1], noise(rng, TAPS[1])
    before = noise(rng, 3 * length)
    memory = place.put(before.copy())
    out = faltung.correlate(memory[length:][:length], weights, out=memory[length + shift :][:length])
    oracle.assert_matches(place.get(out), before[length:][:length], weights)


def test_out_may_be_x_reversed(place, rng):
    x, weights = pair(rng, 2)
    memory = place.put(x.copy())
    oracle.assert_matches(place.get(faltung.correlate(memory, weights, out=memory[::-1])), x, weights)


def test_out_may_hold_the_weights(place, rng):
    x, before = noise(rng, SHAPES[2]), noise(rng, SHAPES[2])
    memory = place.put(before.copy())
    result = faltung.correlate(place.put(x), memory[:3, :4], out=memory)
    oracle.assert_matches(place.get(result), x, before[:3, :4])


@pytest.mark.parametrize(
    ("shape", "taps", "keywords", "expected"),
    [
        ((0,), (3,), {}, (0,)),
        ((0, 9), (3,), {"axes": 1, "mode": "full"}, (0, 11)),
        ((4, 0), (3, 3), {"boundary": "wrap"}, (4, 0)),
        ((0, 1, 9), (5, 3), {"axes": 2}, (0, 5, 9)),
    ],
    ids=str,
)
def test_empty_arrays(place, shape, taps, keywords, expected):
    result = place.run(np.ones(shape, np.float32), np.ones(taps), **keywords)
    assert (result.shape, result.dtype) == (expected, np.float32)


def test_arrays_without_axes(place):
    assert_same_bits(place.run(np.float32(3), np.float32(2), bias=1), np.array(7, np.float32))


def test_no_filtered_axes(place):
    assert_array_equal(place.run(np.float32([1, 2]), np.float32(3), axes=(), bias=1), [4, 7])
