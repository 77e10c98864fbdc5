from math import prod

import numpy as np
import oracle
import pytest
from cut_calls import as_filter, calls
from hypothesis import given, settings
from hypothesis import strategies as st

import faltung
from faltung._routes.boxes import box_shape, boxes, samples_under, subproblem


def by_definition(part, x):
    """A subproblem's results from the oracle, which takes no negative pad: pad further, then crop."""
    spec, (weights,), samples = part.filter.spec, part.filter.weights, part.read(x)
    windows = [spec.windows[axis] for axis in spec.axes]
    each = {name: tuple(getattr(one, name) for one in windows) for name in ("boundary", "dilation", "up")}
    pool, pads = [one.pool for one in windows], np.maximum([(one.left, one.right) for one in windows], 0)
    axes = tuple(axis - len(spec.windows) for axis in spec.axes)
    sums, axes = oracle.sums(samples, weights, op=spec.op, axes=axes, cval=spec.cval, pad=pads, **each)
    for axis, window in zip(axes, windows, strict=True):
        sums = sums.take(max(-window.left, 0) + window.stride * np.arange(window.sums), axis)
    return oracle.reference(sums, np.ones((1,) * len(axes)), axes=axes, pool=pool, **part.filter.operands)


@settings(max_examples=200)
@given(calls(), st.data())
def test_any_box_is_that_part_of_the_whole(call, data):
    x, weights, keywords = call
    filter = as_filter(x, weights, **keywords)
    spec = filter.spec
    starts = [data.draw(st.integers(0, length - 1)) for length in spec.shape]
    box = tuple(slice(a, data.draw(st.integers(a + 1, n))) for a, n in zip(starts, spec.shape, strict=True))
    part = subproblem(filter, x.shape, box)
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
    spec = as_filter(x, faltung.kernels.box(9, ndim=len(axes)), axes=axes).spec
    box = box_shape(spec, x, 1 << 26)
    samples = prod(samples_under(spec, x.shape, box))
    assert 1 << 24 < 4 * (samples + prod(box)) <= 1 << 26
    assert samples < 1.6 * prod(box)
    assert all(box[axis] == x.shape[axis] for axis in whole_axes)


def test_a_long_kernel_outweighs_the_budget():
    x = large(1 << 24)
    (length,) = box_shape(as_filter(x, np.ones(100_001)).spec, x, 1000)
    assert 100_000 <= length < 200_000
