"""Puts each kind of method under strain, on a card with 40 GB or more:

    PYTHONPATH=src python tests/gpu/stress.py [huge] [threads] [changing] [exhausted]

It takes a few minutes, mostly compiling.
"""

import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from math import ceil, prod
from typing import NamedTuple

import cupy
import numpy as np

import faltung
from faltung import ndimage
from faltung._bench import fresh, kinds


class Job(NamedTuple):
    call: object  # of x, and of a gain for its weights
    rank: int = 2
    reach: int = 8  # of a window
    dtype: str = "float32"
    up: int = 1


def filtering(weights, **keywords):
    return lambda x, gain=1: faltung.correlate(x, gain * weights, **keywords)


@faltung.fuse
def edges(x, gain=1):
    return gain * np.hypot(ndimage.sobel(x, 0), ndimage.sobel(x, 1))


JOBS = {
    "tensor cores": Job(filtering(kinds.skirt((7, 7))), dtype="float16"),
    "tensor cores, factors": Job(lambda x, gain=1: ndimage.gaussian_filter(x, 2 + gain / 99), dtype="uint8"),
    "strips": Job(lambda x, gain=1: ndimage.gaussian_filter(x, 6 + gain / 99), reach=24),
    "box": Job(lambda x, gain=1: ndimage.uniform_filter(x, 31), reach=15),
    "wide box": Job(lambda x, gain=1: ndimage.uniform_filter(x, 301), reach=150),
    "maximum": Job(lambda x, gain=1: ndimage.maximum_filter(x, 31), reach=15),
    "maximum of a volume": Job(lambda x, gain=1: ndimage.maximum_filter(x, 3), rank=3),
    "up-sampling": Job(filtering(kinds.skirt((5, 5)), up=2), up=2),
    "fused": Job(edges),
    "kept NaN": Job(filtering(kinds.skirt((5, 5)), nan="keep")),
    "wary run": Job(lambda x, gain=1: ndimage.gaussian_filter(x, 1 + gain / 99, order=(0, 1, 0)), rank=3),
    "FFT with rims": Job(filtering(kinds.skirt((75, 75))), reach=37),
    "FFT in tiles": Job(filtering(kinds.disc((31, 31))), reach=15),
    "FFT through memory": Job(filtering(kinds.skirt((40_001,))), rank=1, reach=20_000),
}


def samples(job, shape):
    """Noise with runs of zeros, and a few NaN if it can hold them."""
    period = cupy.random.default_rng(0).random(min(prod(shape), 50_000_017), np.float32)
    period[len(period) // 3 : len(period) // 2] = 0
    if job.dtype == "uint8":
        period *= 255
    else:
        period[12_345::300_007] = np.nan
    x, period = cupy.empty(prod(shape), job.dtype), period.astype(job.dtype)
    for start in range(0, x.size, len(period)):
        x[start : start + len(period)] = period[: x.size - start]
    return x.reshape(shape)


def cube(job, elements):
    return (16 * ceil(elements ** (1 / job.rank) / job.up / 16),) * job.rank


def same_bits(a, b):
    return bool((a.view(np.uint8) == b.view(np.uint8)).all())


def huge(job):
    """Around the first result, the last, and the one numbered 2**31, it gives what it does on a crop."""
    x = samples(job, cube(job, 1.01 * 2**31))
    result, side = job.call(x), round(20_000 ** (1 / job.rank))
    for number in 0, 2**31, result.size - 1:
        centre = [int(each) // job.up for each in np.unravel_index(number, result.shape)]
        kept = [(max(each - side, 0), each + side) for each in centre]
        read = tuple(slice(max(start - job.reach, 0), stop + job.reach) for start, stop in kept)
        within = tuple(
            slice((start - own.start) * job.up, (stop - own.start) * job.up)
            for (start, stop), own in zip(kept, read, strict=True)
        )
        actual = result[tuple(slice(start * job.up, stop * job.up) for start, stop in kept)].get()
        expected = job.call(x[read].copy())[within].get()
        tolerance = {"float32": 1e-5, "float16": 1e-3, "uint8": 1}[job.dtype]
        np.testing.assert_allclose(actual.astype(float), expected, rtol=0, atol=tolerance)


def threads(job):
    """Eight of them, each on a stream of its own, get the bits that one does."""
    x = samples(job, cube(job, 30_000_000))
    inputs = [cupy.roll(x, 1000 * number) for number in range(8)]
    expected = [job.call(each) for each in inputs]
    cupy.cuda.Device().synchronize()

    def repeat(number):
        with cupy.cuda.Stream(non_blocking=True):
            for result in [job.call(inputs[number]) for _ in range(8)]:
                assert same_bits(result, expected[number])

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(repeat, range(8)))


def exhausted(job):
    """With more and more memory it fails cleanly, until it gives the same bits as with plenty."""
    x = samples(job, cube(job, 30_000_000))
    expected = job.call(x, 1.5)
    for limit in 1, expected.nbytes + 4096, 2 * expected.nbytes, 1 << 32:
        pool, result = cupy.cuda.MemoryPool(), None
        pool.set_limit(limit)
        with cupy.cuda.using_allocator(pool.malloc), suppress(cupy.cuda.memory.OutOfMemoryError):
            result = job.call(x, 1.5)
        assert (result is None) == (limit == 1) or 1 < limit < 1 << 32
        assert result is None or same_bits(result, expected)


def changing(calls=10_000):
    """Memory stays flat over calls with ever new lengths and weights."""
    rng, jobs = np.random.default_rng(0), list(JOBS.values())
    inputs, held = [samples(job, cube(job, 2_000_000)) for job in jobs], []
    for call in range(calls):
        job, x = jobs[call % len(jobs)], inputs[call % len(jobs)]
        job.call(x[: rng.integers(len(x) * 3 // 4, len(x))], 1 + rng.random())
        if (call + 1) % (calls // 2) == 0:
            cupy.cuda.Device().synchronize()
            held.append(fresh.memory("VmRSS") + cupy.get_default_memory_pool().total_bytes())
    print(f"changing: {(held[1] - held[0]) / 1e6:.1f} MB more after the second half", flush=True)
    assert held[1] - held[0] < 32e6


if __name__ == "__main__":
    for strain in sys.argv[1:] or ["huge", "threads", "exhausted", "changing"]:
        if strain == "changing":
            changing()
            continue
        for name, job in JOBS.items():
            {"huge": huge, "threads": threads, "exhausted": exhausted}[strain](job)
            cupy.get_default_memory_pool().free_all_blocks()
            print(f"{strain}: {name}", flush=True)
