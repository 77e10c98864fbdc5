from math import prod

import numpy as np
import oracle
import pytest
from cut_calls import as_filter, calls
from hypothesis import given, settings
from hypothesis import strategies as st

import faltung
from faltung._routes.boxes import box_shape, boxes, piece, samples_under


def by_definition(part, x):
    """A piece's results from the oracle, which takes no negative pad: pad further, then crop."""
    keywords = part.filter.options._asdict()
    pads, spec = keywords["pad"], part.filter.spec(part.read(x))
    window = {name: keywords[name] for name in ("op", "axes", "boundary", "cval", "dilation")}
    sums, axes = oracle.sums(part.read(x), part.filter.weights, pad=np.maximum(pads, 0), **window)
    for axis, (left, _) in zip(axes, pads, strict=True):
        starts = max(-left, 0) + spec.windows[axis].stride * np.arange(spec.windows[axis].sums)
        sums = sums.take(starts, axis)
    finish = {"scale": part.filter.scale, "bias": part.filter.bias, "pool": keywords["pool"]}
    return oracle.reference(sums, np.ones((1,) * len(axes)), axes=axes, **finish)


@settings(max_examples=200)
@given(calls(), st.data())
def test_any_box_is_that_part_of_the_whole(call, data):
    x, weights, keywords = call
    filter = as_filter(weights, **keywords)
    spec = filter.spec(x)
    starts = [data.draw(st.integers(0, length - 1)) for length in spec.shape]
    box = tuple(slice(a, data.draw(st.integers(a + 1, n))) for a, n in zip(starts, spec.shape, strict=True))
    part = piece(filter, spec, x.shape, box)
    assert part.read(x).shape == part.shape
    np.testing.assert_allclose(
        by_definition(part, x), oracle.reference(x, weights, **keywords)[box], atol=1e-12
    )


def test_boxes_cover_each_result_once():
    visits = np.zeros((7, 5, 3), int)
    for box in boxes(visits.shape, (3, 5, 2)):
        visits[box] += 1
    assert (visits == 1).all()
    assert not list(boxes((4, 0), (4, 0)))


def large(*shape):
    """An array with the strides of a packed one, which is never read."""
    strides = [4 * prod(shape[axis + 1 :]) for axis in range(len(shape))]
    return np.lib.stride_tricks.as_strided(np.zeros(1, np.float32), shape, strides)


@pytest.mark.parametrize(
    ("x", "axes", "whole_axes"),
    [
        (large(8192, 8192), (0, 1), [1]),
        (large(8192, 8192).T, (0, 1), [0]),
        (large(8192, 8192, 3), (0, 1), [1, 2]),
        (large(500, 512, 512), (1, 2), [1, 2]),
        (large(4000, 4000, 4000), (0, 1, 2), []),
    ],
)
def test_boxes_fit_the_budget_and_read_little_twice(x, axes, whole_axes):
    spec = as_filter(faltung.kernels.box(9, ndim=len(axes)), axes=axes).spec(x)
    box = box_shape(spec, x, 1 << 26)
    samples = prod(samples_under(spec, x.shape, box))
    assert 1 << 24 < 4 * (samples + prod(box)) <= 1 << 26
    assert samples < 1.6 * prod(box)
    assert all(box[axis] == x.shape[axis] for axis in whole_axes)


def test_a_long_kernel_outweighs_the_budget():
    x = large(1 << 24)
    (length,) = box_shape(as_filter(np.ones(100_001)).spec(x), x, 1000)
    assert 100_000 <= length < 200_000
