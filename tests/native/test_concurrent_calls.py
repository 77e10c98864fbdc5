"""Calls from many threads at once, and on a real GPU, streams and graphs."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import oracle
import pytest
from native.samples import SHAPES, assert_same_bits, noise

import faltung

THREADS = 8
METHODS = pytest.mark.parametrize(
    ("method", "taps"), [("direct", (3, 4)), ("separable", (9, 6)), ("fft", (9, 9))]
)


def outer_product(rng, taps):
    return np.outer(*(noise(rng, count) for count in taps))


def together(function):
    """The results of `function(index)` on each thread, all started at the same moment."""
    barrier = threading.Barrier(THREADS)

    def start(index):
        barrier.wait()
        return function(index)

    with ThreadPoolExecutor(THREADS) as pool:
        return list(pool.map(start, range(THREADS)))


@METHODS
def test_threads_with_weights_of_their_own(place, rng, method, taps):
    x, weights = noise(rng, SHAPES[2]), [outer_product(rng, taps) for _ in range(THREADS)]
    place.run(x, outer_product(rng, taps), method=method)  # so that the kernel is compiled once
    results = together(lambda index: [place.run(x, weights[index], method=method) for _ in range(3)])
    for own, (first, *later) in zip(weights, results, strict=True):
        oracle.assert_matches(first, x, own)
        for result in later:
            assert_same_bits(result, first)


@METHODS
def test_threads_sharing_a_plan(place, rng, method, taps):
    inputs = [place.put(noise(rng, SHAPES[2])) for _ in range(THREADS)]
    planned = faltung.plan(inputs[0], outer_product(rng, taps), method=method)
    results = together(lambda index: place.get(planned(inputs[index])))
    for x, result in zip(inputs, results, strict=True):
        assert_same_bits(result, place.get(planned(x)))


@pytest.fixture
def cupy():
    return pytest.importorskip("cupy")


def keep_busy(cupy, cycles):
    """Queues a kernel that occupies the current stream."""
    source = 'extern "C" __global__ void spin(long long n) { for (n += clock64(); clock64() < n;); }'
    cupy.RawKernel(source, "spin")((1,), (1,), (np.int64(cycles),))


@pytest.mark.real_gpu
@METHODS
@pytest.mark.parametrize("device_weights", [False, True])
def test_a_warm_call_waits_its_turn_on_the_stream_and_does_not_synchronise(
    cupy, method, taps, device_weights
):
    library = cupy if device_weights else np
    factors = [library.ones(count, np.float32) for count in taps]
    weights = faltung.Separable(*factors) if method == "separable" else library.outer(*factors)
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        x = cupy.zeros((300, 300), np.float32)
        x.fill(1)
        faltung.correlate(x, weights, method=method)
        keep_busy(cupy, 10**9)
        x.fill(2)
        result = faltung.correlate(x, weights, method=method)
        assert not stream.done
        np.testing.assert_allclose(result.get()[9:-9, 9:-9], 2 * np.prod(taps), 2e-6)


@pytest.mark.real_gpu
@pytest.mark.parametrize(
    ("shape", "taps", "keywords"),
    [
        ((300, 300), (3, 4), {"method": "direct"}),
        ((300, 300), (9, 6), {"method": "separable"}),
        ((300, 300), (9, 9), {"method": "fft"}),
        ((300, 300), (3, 4), {"pool": 149}),
        ((1, 100_000), (1, 30_000), {"method": "fft", "pad": ((0, 0), (0, 5))}),
    ],
    ids=str,
)
def test_a_plan_in_a_graph(cupy, rng, shape, taps, keywords):
    with cupy.cuda.Stream(non_blocking=True) as stream:
        x = cupy.asarray(noise(rng, shape))
        planned = faltung.plan(x, outer_product(rng, taps), **keywords)
        out = planned(x)
        planned(x, out=out)
        stream.begin_capture()
        planned(x, out=out)
        graph = stream.end_capture()
        for hole in (np.s_[:0], np.s_[:, 40:200]):  # the second replay needs what the first did not
            values = noise(rng, shape)
            values[hole] = np.nan
            x.set(values)
            graph.launch(stream)
            np.testing.assert_array_equal(out.get(), planned(x).get())


@pytest.mark.real_gpu
@METHODS
def test_threads_on_streams_of_their_own(cupy, rng, method, taps):
    inputs = noise(rng, (THREADS, 700, 900))
    weights = [outer_product(rng, taps) for _ in range(THREADS)]

    def work(index):
        with cupy.cuda.Stream(non_blocking=True):
            x = cupy.asarray(inputs[index])
            results = [
                faltung.correlate(x, weights[(index + turn) % THREADS], method=method) for turn in range(16)
            ]
            return [result.get() for result in results]

    for index, results in enumerate(together(work)):
        for turn, result in enumerate(results):
            alone = faltung.correlate(
                cupy.asarray(inputs[index]), weights[(index + turn) % THREADS], method=method
            )
            assert_same_bits(result, alone.get())
