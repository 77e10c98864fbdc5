"""Signals and long kernels for a partitioned convolution, and a check of every promise on them."""

import itertools

import numpy as np
from native.clauses import Expected

import faltung
from faltung._bench import kinds


def cut(signal, lengths, axis=0):
    """Into blocks of these lengths, over and over."""
    ends = itertools.accumulate(itertools.cycle(lengths))
    return np.split(signal, list(itertools.takewhile(lambda end: end < signal.shape[axis], ends)), axis)


def streamed(stream, blocks, axis=0, get=np.asarray):
    return np.concatenate([*(get(stream(block)) for block in blocks), get(stream.flush())], axis)


def prepared(weights, block, **keywords):
    stream = faltung.Stream(weights, **keywords)
    stream.prepare(block)
    return stream


def _spots(x, rng, count):
    return rng.integers(len(x), size=count)


def _stretch(x, rng):
    start = rng.integers(len(x))
    return slice(start, start + rng.integers(1, len(x) // 2))


def silence(x, rng):
    x[_stretch(x, rng)] = 0


def clicks(x, rng):
    x[:] = 0
    x[_spots(x, rng, 3)] = rng.lognormal(0, 5, 3)


def outliers(x, rng):
    x[_spots(x, rng, 2)] = 10 ** rng.uniform(4, 30, 2)


def underflow(x, rng):
    part = x[_stretch(x, rng).start :]
    part *= np.logspace(0, 1.5 * np.log10(float(np.finfo(x.dtype).smallest_subnormal)), len(part))


def quiet_stretch(x, rng):
    x[_stretch(x, rng)] *= 10 ** rng.uniform(-25, -5)


def not_finite(x, rng):
    x[_spots(x, rng, 2)] = rng.choice([np.nan, np.inf, -np.inf], 2)


def dropout(x, rng):
    x[_stretch(x, rng)][:300] = rng.choice([np.nan, np.inf])


def stuffed(x, rng):
    x[1::2] = 0


def rectified(x, rng):
    np.abs(x, out=x)


def constant(x, rng):
    x[:] = 0.7


def extreme(x, rng):
    limits = np.finfo(x.dtype)
    x *= rng.choice([float(limits.max) * 1e-5, float(limits.tiny) * 1e5]) / max(np.abs(x).max(), 1)


DATA = [constant, clicks, extreme, kinds.speech, underflow, quiet_stretch, silence, outliers, stuffed]
DATA += [rectified, not_finite, dropout]


def reverb(taps, rng):
    return rng.standard_normal(taps) * np.logspace(0, -3, taps)


def delayed(taps, rng):
    """With long runs of zeros before, within and after."""
    weights = reverb(taps, rng)
    weights[: taps // 9] = weights[taps // 2 : taps // 2 + 300] = weights[-taps // 20 :] = 0
    return weights


def quantised(taps, rng):
    """As a sound file has it: towards the end, most taps are zero."""
    return np.rint(reverb(taps, rng) * 200) / 256


def half_band(taps, rng):
    return np.abs(reverb(taps, rng)) * (np.arange(taps) % 2)


def echoes(taps, rng):
    return reverb(taps, rng) * (rng.random(taps) < 0.01)


def mean(taps, rng):
    return np.full(taps, 1 / taps)


def skirt(taps, rng):
    return kinds.skirt((taps,), sigmas=12)


WEIGHTS = [reverb, delayed, quantised, half_band, echoes, mean, skirt]


def assert_keeps_the_promises(seed, taps, is_prepared):
    """On a mixture of data, under the seed's kind of weights."""
    rng, dtype = np.random.default_rng(seed), ("float32", "float64")[seed % 2]
    weights = WEIGHTS[seed % len(WEIGHTS)](taps, rng).astype(dtype)
    x = rng.standard_normal(taps * 3 // 2).astype(dtype)
    for index in sorted(rng.choice(len(DATA), rng.integers(1, 4), replace=False)):
        DATA[index](x, rng)
    # So that partitions, and not `flush`, make every result.
    x = np.pad(x, (0, taps - 1))
    stream = prepared(weights, x[:128]) if is_prepared else faltung.Stream(weights)
    actual = np.concatenate([stream(block) for block in cut(x, rng.integers(1, 129, 9))])
    assert type(stream._signal).__name__ == "Partitioned"
    expected = Expected(x[: 1 - taps], weights[::-1], "full")
    if is_prepared:
        expected.assert_fade_exception(actual, is_full=True)
    else:
        expected.assert_keeps_every_tail(actual)
