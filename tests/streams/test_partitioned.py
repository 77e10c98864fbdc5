"""A stream under a long kernel, against direct sums."""

import numpy as np
import oracle
import pytest
from native.clauses import Expected
from streams import live
from streams.live import cut, prepared, streamed

import faltung


@pytest.mark.parametrize("seed", range(28))
def test_a_prepared_stream_keeps_the_promises_with_the_fade_exception(seed):
    live.assert_keeps_the_promises(seed, 3000 + 7 * seed, is_prepared=True)


@pytest.mark.parametrize("seed", range(28, 42))
def test_an_unprepared_stream_keeps_every_tail(seed):
    live.assert_keeps_the_promises(seed, 4100 + seed, is_prepared=False)


@pytest.mark.parametrize("kind", [live.reverb, live.delayed, live.quantised, live.half_band])
@pytest.mark.parametrize("loud", [np.nan, -np.inf, 1e30])
def test_a_sample_reaches_only_its_windows_and_no_zero_weight(rng, kind, loud):
    weights, x = kind(3001, rng).astype(np.float32), np.zeros(9000, np.float32)
    x[3500:6000], x[[77, 4000]] = rng.random(2500), loud
    actual = streamed(prepared(weights, x[:100]), cut(x, [100]))
    Expected(x, weights[::-1], "full").assert_fade_exception(actual, is_full=True)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_faint_weights_keep_their_digits_without_prepare_and_their_sign_with_it(dtype):
    weights, x = (np.arange(4200) % 700 == 0).clip(1e-25).astype(dtype), np.zeros(9000, dtype)
    x[[10, 333]] = 1, 0.3
    expected, blocks = Expected(x, weights[::-1], "full"), cut(x, [100])
    expected.assert_keeps_every_tail(streamed(faltung.Stream(weights), blocks))
    expected.assert_fade_exception(streamed(prepared(weights, blocks[0]), blocks), is_full=True)


@pytest.mark.parametrize("taps", [1024, 12_345, 70_000, 300_000], ids="{} taps".format)
def test_clicks_give_the_kernel_through_every_level(rng, taps):
    weights, x = live.reverb(taps, rng), np.zeros(3 * taps)
    x[[5, 2 * taps - 70]] = 2, -3
    actual = streamed(prepared(weights, x[:480]), cut(x, [480]))[: len(x)]
    expected = np.zeros_like(x)
    expected[5:][:taps], expected[2 * taps - 70 :][:taps] = 2 * weights, -3 * weights
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-13)
    assert not actual[expected == 0].any()


def test_a_float32_sum_does_not_overflow_on_the_way():
    weights, x = np.repeat(np.float32([1, -1]), 1000), np.full(4000, 3e38, np.float32)
    actual = streamed(prepared(weights, x[:64]), cut(x, [64]))
    assert np.isinf(actual[1:1998]).all()
    np.testing.assert_allclose(actual[1999:4000], 0, atol=1e29)


@pytest.mark.parametrize(
    ("x_dtype", "weight_dtype", "dtype"),
    [
        ("int16", "int16", None),
        ("int16", "int8", "int32"),
        ("int64", "int64", None),
        ("uint64", "uint32", "uint64"),
        ("bool", "uint64", None),
    ],
)
def test_integers_are_exact(rng, x_dtype, weight_dtype, dtype):
    def extremes(dtype, count):
        least, most = (0, 1) if dtype == "bool" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        values = rng.integers(least, most, count, dtype, endpoint=True)
        values[: count // 3], values[-9:] = most, least
        return values

    x, weights = extremes(x_dtype, 5000), extremes(weight_dtype, 3000)
    actual = streamed(prepared(weights, x[:100], dtype=dtype), cut(x, [100, 7]))
    exact = np.convolve(x.astype(np.uint64), weights.astype(np.uint64)).view(np.int64)
    expected = exact.clip(-(2**31), 2**31 - 1) if dtype == "int32" else exact
    np.testing.assert_array_equal(actual, expected.astype(dtype or np.int64), strict=True)


@pytest.mark.parametrize(
    ("x_dtype", "weight_dtype", "dtype"),
    [
        ("complex64", "complex128", None),
        ("complex128", "float64", None),
        ("float32", "complex64", None),
        ("float32", "float32", "complex64"),
        ("float16", "float32", None),
        ("int16", "float64", "int16"),
        ("int32", "int32", "float64"),
    ],
)
def test_other_types(rng, x_dtype, weight_dtype, dtype):
    def noise(dtype, count):
        values = 9 * rng.standard_normal(2 * count).view(complex)
        return (values if "complex" in dtype else values.real).astype(dtype)

    x, weights = noise(x_dtype, 1500), noise(weight_dtype, 1100)
    actual = streamed(prepared(weights, x[:64], dtype=dtype), cut(x, [64]))
    assert actual.dtype == faltung.Stream(weights[:1], dtype=dtype)(x[:0]).dtype
    oracle.assert_matches(actual, x, weights, op="convolve", mode="full", dtype=dtype)


@pytest.mark.parametrize("dtype", ["float32", "int16"])
def test_a_channel_whose_kernel_is_all_zeros(rng, dtype):
    weights, x = np.outer(rng.integers(-9, 9, 1100), [0, 1]).astype(dtype), np.ones((300, 2), dtype)
    actual = streamed(prepared(weights, x[:100], axis=0), cut(x, [100]))
    oracle.assert_matches(actual, x, weights, op="convolve", mode="full", axes=0)


def test_weights_that_are_not_finite_reach_what_they_do_in_one_call(rng):
    weights, x = rng.random(1100), 1 + rng.random(2000)
    weights[600] = np.inf
    expected = faltung.convolve(x, weights, mode="full")
    np.testing.assert_array_equal(streamed(prepared(weights, x[:500]), cut(x, [500])), expected)


@pytest.mark.parametrize("is_prepared", [True, False])
def test_the_bits_depend_neither_on_the_blocks_nor_on_the_other_channels(rng, is_prepared):
    weights, x = live.quantised(12_000, rng), rng.standard_normal((20_000, 3))
    x[9000:] *= rng.random((11_000, 1)) < 1e-3

    def results(x, lengths):
        stream = prepared(weights, x[:128], axis=0) if is_prepared else faltung.Stream(weights, axis=0)
        return np.concatenate([stream(block) for block in cut(x, lengths)])

    whole = results(x, [128])
    np.testing.assert_array_equal(results(x, [1, 0, 333, 64, 100]), whole)
    np.testing.assert_array_equal(results(x[:, 2], [77]), whole[:, 2])
