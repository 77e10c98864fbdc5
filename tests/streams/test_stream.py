import numpy as np
import oracle
import places
import pytest
from cut_calls import assert_same, lengths_that_sum_to
from hypothesis import given, settings
from hypothesis import strategies as st
from streams.live import streamed

import faltung


def split(signal, lengths, axis=0):
    return np.split(signal, np.cumsum(lengths)[:-1], axis)


@settings(max_examples=60)
@given(st.sampled_from([(1, 2), (9, 1), (6, 4)]), st.integers(1, 700).flatmap(lengths_that_sum_to))
def test_any_blocks_join_to_one_full_convolution(window, lengths):
    check_joined(places.cpu(), window, lengths)


# Each length of block is a kernel to compile. These are empty, below the halo, below the stride, and long.
@pytest.mark.parametrize(
    ("window", "lengths"), [((1, 2), (1, 0, 1, 401)), ((9, 1), (3, 0, 600, 3)), ((6, 4), (0, 301, 1, 1, 302))]
)
def test_blocks_on_the_gpu_join_to_one_full_convolution(gpu, window, lengths):
    check_joined(gpu, window, lengths)


def check_joined(place, window, lengths):
    taps, stride = window
    rng = np.random.default_rng(len(lengths))
    signal, weights = rng.standard_normal(sum(lengths), np.float32), rng.standard_normal(taps)
    stream, blocks = faltung.Stream(weights, stride=stride), list(map(place.put, split(signal, lengths)))
    assert type(faltung.Stream(weights, stride=stride)(blocks[0])) is type(blocks[0])
    joined = streamed(stream, blocks, get=place.get)
    assert joined.dtype == np.float32
    oracle.assert_matches(joined, signal, weights, op="convolve", mode="full", stride=stride)


@pytest.mark.parametrize(
    ("shape", "weights_shape", "axis", "result_axis"),
    [((50, 2), (4,), 0, 0), ((50, 2), (4, 2), -2, 0), ((3, 50), (3, 4), 1, 1), ((50,), (3, 4), None, 1)],
)
def test_channels_and_banks(rng, shape, weights_shape, axis, result_axis):
    signal, weights = rng.standard_normal(shape), rng.standard_normal(weights_shape)
    joined = streamed(
        faltung.Stream(weights, axis=axis), split(signal, [1, 0, 30, 19], axis or 0), result_axis
    )
    oracle.assert_matches(joined, signal, weights, op="convolve", mode="full", axes=axis or 0)


@pytest.mark.parametrize("library", ["torch", "jax.numpy"])
def test_results_are_arrays_of_the_blocks_library(rng, library):
    convert = pytest.importorskip(library).asarray
    signal, weights = rng.standard_normal(30, np.float32), rng.standard_normal(9)
    stream, blocks = faltung.Stream(weights), list(map(convert, split(signal, [1, 0, 29])))
    results = [*map(stream, blocks), stream.flush()]
    assert {type(result) for result in results} == {type(blocks[0])}
    assert_same(np.concatenate(results), faltung.convolve(signal, weights, mode="full"))


def test_results_come_at_once_and_flush_starts_afresh():
    stream = faltung.Stream([1, 10, 100], stride=2)
    assert stream.flush().size == 0
    for _ in range(2):
        results = [stream([1]), stream([]), stream([2]), stream([3, 4]), stream.flush()]
        assert [result.tolist() for result in results] == [[1], [], [], [123], [340]]
        assert {result.dtype.name for result in results} == {"int64"}


def test_the_caller_may_reuse_blocks_and_weights(rng):
    signal, weights, buffer = rng.standard_normal(30), rng.standard_normal(4), np.empty(10)
    stream, expected = faltung.Stream(weights), faltung.convolve(signal, weights, mode="full")
    weights[:] = 0
    blocks = (np.positive(block, out=buffer) for block in split(signal, [10, 10, 10]))
    assert_same(streamed(stream, blocks), expected)


def test_a_bad_block_leaves_the_state_alone(rng):
    signal, weights = rng.standard_normal((20, 2)), rng.standard_normal(4)
    stream = faltung.Stream(weights, axis=0)
    first = stream(signal[:10])
    with pytest.raises(ValueError, match=r"block has shape \(10, 3\).*\(any, 2\)"):
        stream(np.ones((10, 3)))
    with pytest.raises(TypeError, match="block has type"):
        stream(np.full((10, 2), "a"))
    joined = np.concatenate([first, stream(signal[10:]), stream.flush()])
    assert_same(joined, faltung.convolve(signal, weights, axes=0, mode="full"))


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({}, "axis is None"),
        ({"axis": 2}, "axis is 2"),
        ({"stride": 0}, "stride is 0"),
        ({"up": 0}, "up is 0"),
        ({"device": "tpu"}, "tpu"),
    ],
)
def test_bad_arguments_are_named(keywords, message):
    with pytest.raises(ValueError, match=message):
        faltung.Stream([1.0, 2.0], **keywords)(np.ones((5, 2)))


def test_host_blocks_through_the_gpu(gpu, rng):
    signal, weights = rng.standard_normal(5000, np.float32), rng.standard_normal(9)
    joined = streamed(faltung.Stream(weights, device="cuda"), split(signal, [100, 0, 4000, 900]))
    expected = np.convolve(signal, weights)
    np.testing.assert_allclose(joined, expected, atol=1e-5 * np.abs(expected).max())
