"""`prepare`, `out=` and `up=`, under short kernels and long ones."""

import copy
import pickle
import threading
import tracemalloc

import numpy as np
import oracle
import places
import pytest
import scipy.signal
from hypothesis import given, settings
from hypothesis import strategies as st
from streams import live
from streams.live import cut, prepared, streamed

import faltung
from faltung._cpu import jit
from faltung._execute import devices, executor
from faltung._routes.streams.buffered import _Scratch

SHORT, LONG = 9, 1500
each_kernel = pytest.mark.parametrize("taps", [SHORT, LONG])


def assert_full(actual, x, weights, **keywords):
    oracle.assert_matches(actual, x, weights, op="convolve", mode="full", **keywords)


def refuse(*arguments):
    raise AssertionError("a prepared call compiled, planned or allocated")


@pytest.mark.parametrize("dtype", ["float32", "float64", "int16"])
@pytest.mark.parametrize(
    ("taps", "up", "stride"), [(SHORT, 1, 1), (1000, 1, 1), (61, 3, 7), (5000, 1, 1), (9000, 2, 3)]
)
def test_a_prepared_call_compiles_nothing_and_allocates_no_array(rng, monkeypatch, taps, up, stride, dtype):
    weights, x = np.rint(live.reverb(taps, rng) * 999).astype(dtype), rng.standard_normal((40_000, 2)) * 99
    x[5000:25_000] = 0
    if dtype != "int16":
        x[9000, 0], x[30_000] = 1e30, (np.nan, np.inf)
    blocks = cut(x.astype(dtype), [4000, 4000, 3999, 1])
    stream = prepared(weights, blocks[0], axis=0, up=up, stride=stride)
    outs = [
        np.empty((2, -(-len(b) * up // stride)), "int64" if dtype == "int16" else dtype).T for b in blocks
    ]
    monkeypatch.setattr(jit, "_load", refuse)
    monkeypatch.setattr(executor, "_prepare", refuse)
    tracemalloc.start()
    try:
        for block, out in zip(blocks, outs, strict=True):
            stream(block, out=out)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 10_000  # Python's own small objects. The least of these blocks and results has 13 kB.


@pytest.mark.parametrize("is_on_host", [False, True])
def test_on_a_gpu_too(gpu, rng, monkeypatch, is_on_host):
    place, keywords = (places.cpu(), {"device": "cuda"}) if is_on_host else (gpu, {})
    weights, x = rng.standard_normal(SHORT), rng.standard_normal(3000, np.float32)
    blocks = list(map(place.put, cut(x, [600, 600, 599, 1])))
    stream, outs = prepared(weights, blocks[0], **keywords), [place.put(place.get(b) * 0) for b in blocks]
    driver = devices.named("cuda").driver
    with monkeypatch.context() as patch:
        for owner, name in (driver, "load"), (driver, "pinned"), (driver.arrays, "allocator"):
            patch.setattr(owner, name, refuse)
        patch.setattr(executor, "_prepare", refuse)
        for block, out in zip(blocks, outs, strict=True):
            assert stream(block, out=out) is out
    stream = copy.copy(stream)
    results = [*outs, stream(place.put(x[:700])), stream(blocks[0]), stream.flush()]
    assert_full(np.concatenate(list(map(place.get, results))), np.concatenate([x, x[:700], x[:600]]), weights)


def test_memory_that_a_program_borrows_is_kept_for_its_next_run():
    scratch, sizes = _Scratch(), []

    def allocate(size):
        sizes.append(size)
        return len(sizes), None

    for wanted in (10, 20), (10, 5), (30, 20):
        assert len({address for address, _ in map(scratch.lender(allocate), wanted)}) == 2
    assert sizes == [10, 20, 30]


@settings(max_examples=60)
@given(
    st.sampled_from(
        [(1, 1, 1), (9, 1, 4), (7, 3, 1), (2, 5, 1), (3, 7, 2), (40, 4, 6), (1100, 1, 1), (2100, 2, 1)]
    ),
    st.lists(st.integers(0, 200), min_size=1, max_size=8).filter(sum),
    st.integers(-1, 8),
    st.integers(0, 200),
    st.booleans(),
)
def test_any_blocks_join_to_one_convolution_wherever_prepare_comes(window, lengths, when, length, has_out):
    (taps, up, stride), rng = window, np.random.default_rng(len(lengths))
    weights, x = rng.standard_normal(taps), rng.standard_normal(sum(lengths), np.float32)
    stream, results = faltung.Stream(weights, up=up, stride=stride), []
    for index, block in enumerate(np.split(x, np.cumsum(lengths)[:-1])):
        if index == when:
            stream.prepare(np.full(length, np.nan, np.float32))
        out = np.empty(-(-len(block) * up // stride), np.float32) if has_out else None
        results.append(stream(block, out=out))
        assert not (has_out and len(results[-1])) or np.shares_memory(results[-1], out)
    assert_full(np.concatenate([*results, stream.flush()]), x, weights, up=up, stride=stride)


@pytest.mark.parametrize("stride", [250, 2**40])
def test_a_stride_longer_than_the_blocks(rng, monkeypatch, stride):
    weights, x = rng.standard_normal(SHORT), rng.standard_normal(1200, np.float32)
    stream = prepared(weights, x[:60], stride=stride)
    with monkeypatch.context() as patch:
        patch.setattr(executor, "_prepare", refuse)
        results = list(map(stream, cut(x, [60])))
    assert_full(np.concatenate([*results, stream.flush()]), x, weights, stride=stride)


@pytest.mark.parametrize(
    ("taps", "up", "stride"), [(801, 160, 147), (3, 7, 50), (5, 1, 37), (900, 481, 4801)]
)
def test_a_resampler_plans_a_few_launches_for_blocks_of_any_length(place, rng, monkeypatch, taps, up, stride):
    weights, x = rng.standard_normal(taps), rng.standard_normal(5000, np.float32)
    stream = prepared(weights, place.put(x[:128]), up=up, stride=stride)
    assert len(stream._engine._launches) <= 16
    with monkeypatch.context() as patch:
        patch.setattr(executor, "_prepare", refuse)
        results = [stream(place.put(block)) for block in cut(x, [128, 127, 1, 0, 100, 128])]
    joined = np.concatenate(list(map(place.get, [*results, stream.flush()])))
    assert np.allclose(joined, scipy.signal.upfirdn(weights, x, up, stride), atol=1e-5)


def test_a_long_kernel_resamples(rng):
    weights, x = rng.standard_normal(6200), rng.standard_normal(2000, np.float32)
    actual = streamed(prepared(weights, x[:100], up=3, stride=2), cut(x, [100, 1, 33]))
    assert_full(actual, x, weights, up=3, stride=2)


@each_kernel
def test_a_block_far_longer_than_the_prepared_one(rng, taps):
    weights, x = rng.standard_normal(taps), rng.standard_normal(22_000, np.float32)
    assert_full(streamed(prepared(weights, x[:64]), cut(x, [64, 20_000, 64, 64, 64])), x, weights)


def test_an_unprepared_stream_goes_on_from_short_blocks_to_long_ones(rng):
    weights, x = rng.standard_normal(4200), rng.standard_normal(9000, np.float32)
    assert_full(streamed(faltung.Stream(weights), cut(x, [64] * 80 + [3000, 64])), x, weights)


@each_kernel
@pytest.mark.parametrize(
    ("shape", "weights_shape", "axis", "result_axis"),
    [
        ((700, 2), (-1,), 0, 0),
        ((700, 2), (-1, 2), 0, 0),
        ((700, 1), (-1, 3), 0, 0),
        ((2, 3, 700), (3, -1), -1, -1),
        ((2, 700), (3, 1, -1), 1, 2),
    ],
)
def test_channels_and_banks(rng, taps, shape, weights_shape, axis, result_axis):
    x = rng.standard_normal(shape, np.float32)
    weights = rng.standard_normal([taps if length < 0 else length for length in weights_shape])
    blocks = cut(x, [300], axis)
    stream = prepared(weights, blocks[0], axis=axis)
    blocks[1] = np.asfortranarray(blocks[1])
    assert_full(streamed(stream, blocks, result_axis), x, weights, axes=axis)


@each_kernel
@pytest.mark.parametrize("is_prepared", [True, False])
@pytest.mark.parametrize("target", [np.s_[:], np.s_[::-1, ::-1]], ids=["itself", "backwards"])
def test_out_may_overlap_the_block(rng, taps, is_prepared, target):
    weights, x = rng.standard_normal(taps), rng.standard_normal((900, 2), np.float32)
    stream = prepared(weights, x[:300], axis=0) if is_prepared else faltung.Stream(weights, axis=0)
    results = [stream(block, out=block[target]) for block in cut(x.copy(), [300])]
    assert_full(np.concatenate([*results, stream.flush()]), x, weights, axes=0)


@each_kernel
@pytest.mark.parametrize("is_prepared", [True, False])
def test_a_bad_out_or_block_leaves_the_state_alone(rng, taps, is_prepared):
    weights, x = rng.standard_normal(taps), rng.standard_normal((200, 2), np.float32)
    stream = prepared(weights, x[:100], axis=0) if is_prepared else faltung.Stream(weights, axis=0)
    first, block, frozen = stream(x[:100], out=np.empty_like(x[:100])), x[100:], np.empty_like(x[100:])
    frozen.flags.writeable = False
    for out, error, message in [
        (np.empty((101, 2), np.float32), ValueError, r"out has shape \(101, 2\).*\(100, 2\)"),
        (np.empty(100, np.float32), ValueError, "out has shape"),
        (np.empty((100, 2)), TypeError, "out has type float64"),
        (block.tolist(), TypeError, "out is a list"),
        (frozen, ValueError, "read-only"),
        (np.lib.stride_tricks.as_strided(block, strides=(0, 4)), ValueError, "broadcast"),
    ]:
        with pytest.raises(error, match=message):
            stream(block, out=out)
    for call in stream, stream.prepare:
        with pytest.raises(ValueError, match=r"block has shape \(100, 3\)"):
            call(np.ones((100, 3), np.float32))
    assert_full(np.concatenate([first, stream(block), stream.flush()]), x, weights, axes=0)


@each_kernel
def test_prepare_starts_no_signal_and_outlasts_flush(rng, monkeypatch, taps):
    weights, x = rng.standard_normal(taps), rng.standard_normal(2000, np.float32)
    stream = prepared(weights, x[:100])
    assert stream.flush().size == 0
    first = streamed(stream, cut(x, [100]))
    assert_full(streamed(stream, [x.astype(float)]), x.astype(float), weights)
    monkeypatch.setattr(executor, "_prepare", refuse)
    np.testing.assert_array_equal(np.concatenate([*map(stream, cut(x, [100]))]), first[:2000])


@each_kernel
def test_blocks_of_another_kind_do_what_they_do_without_prepare(rng, taps):
    weights, x = rng.standard_normal(taps), rng.standard_normal(50, np.float32)
    for other in [], x.astype(">f4"), x.astype(np.int8), x.astype(float), np.ma.masked_greater(x, 1.5):
        stream, plain = prepared(weights, x), faltung.Stream(weights)
        for block in x, other, x:
            actual, expected = stream(block), plain(block)
            assert (type(actual), actual.dtype) == (type(expected), expected.dtype)
            np.testing.assert_allclose(np.ma.filled(actual, 99), np.ma.filled(expected, 99), atol=1e-4)


@pytest.mark.parametrize(
    ("taps", "is_prepared"), [(SHORT, False), (SHORT, True), (12_000, False), (12_000, True)]
)
@pytest.mark.parametrize("clone", [copy.copy, copy.deepcopy, lambda s: pickle.loads(pickle.dumps(s))])
def test_a_copy_goes_on_by_itself_with_the_same_bits(rng, taps, is_prepared, clone):
    weights, blocks = live.quantised(taps, rng), cut(rng.standard_normal((60_000, 2)), [300])
    stream = clone(prepared(weights, blocks[0], axis=0) if is_prepared else faltung.Stream(weights, axis=0))
    blocks[110][7, 0] = np.nan
    for block in blocks[:113]:
        stream(block)
    other = clone(stream)
    np.testing.assert_array_equal(streamed(other, blocks[113:]), streamed(stream, blocks[113:]))


@each_kernel
def test_tensors(rng, taps):
    torch = pytest.importorskip("torch")
    weights, x = rng.standard_normal(taps), rng.standard_normal(300, np.float32)
    blocks, out = list(map(torch.asarray, cut(x, [100]))), torch.empty(100)
    stream = prepared(weights, blocks[0])
    assert stream(blocks[0], out=out) is out
    assert out._version > 0
    results = [out, stream(blocks[1]), stream(blocks[2].requires_grad_())]
    assert results[2].requires_grad
    assert_full(torch.cat([*results, stream.flush()]).detach().numpy(), x, weights)


def test_a_call_that_is_interrupted_leaves_the_state_alone(rng):
    weights, x = rng.standard_normal(3000), rng.standard_normal(6000, np.float32)
    stream = prepared(weights, x[:2000])
    first, convolvers = stream(x[:2000]), stream._engine._convolvers
    feed = convolvers.feed

    def interrupted(*arguments):
        feed(*arguments)
        raise KeyboardInterrupt

    convolvers.feed = interrupted
    with pytest.raises(KeyboardInterrupt):
        stream(x[:2000])
    convolvers.feed = feed
    assert_full(np.concatenate([first, streamed(stream, cut(x[2000:], [2000]))]), x, weights)


def test_calls_from_many_threads_take_turns():
    block, results = np.ones(500, np.int64), []
    stream = prepared(np.ones(8000, np.int8), block)
    threads = [threading.Thread(target=lambda: results.extend(map(stream, [block] * 4))) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    np.testing.assert_array_equal(np.sort(np.concatenate(results)), np.arange(1, 8001))
