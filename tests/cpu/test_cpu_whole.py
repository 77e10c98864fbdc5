"""Weights as large as the data: one transform for all of x, by a team; and many small pairs."""

import tracemalloc
from unittest import mock

import numpy as np
import oracle
import pytest
from native.clauses import Expected
from native.samples import assert_same_bits, noise, sprinkled
from scipy.signal import correlate

import faltung
from faltung._cpu.fft import kernels, program, scratch, team

pytestmark = pytest.mark.usefixtures("no_direct_sums")


def ramp(x):
    return np.linspace(0, 1, x.shape[-1], dtype=x.real.dtype)


# What each does to noise, for x and for the weights.
DATA = {
    "noise": (lambda rng, x: x, lambda rng, w: w),
    "non-negative": (lambda rng, x: abs(x) * (ramp(x) < 0.4), lambda rng, w: abs(w) * 1e-9 ** ramp(w)),
    "holes": (
        lambda rng, x: sprinkled(rng, x, [np.nan, np.inf, -np.inf], 3),
        lambda rng, w: w * (rng.random(w.shape) < 0.2),
    ),
    "an outlier": (lambda rng, x: sprinkled(rng, x, [1e20], 1), lambda rng, w: w * (ramp(w) < 0.5)),
    "a fill value": (lambda rng, x: np.where(ramp(x) > 0.8, 1e30, x), lambda rng, w: w * (ramp(w) < 0.3)),
    "crowded holes": (lambda rng, x: sprinkled(rng, x, [np.nan], x.size // 20), lambda rng, w: w),
    "padded weights": (
        lambda rng, x: sprinkled(rng, x * (ramp(x) > 0.5), [np.nan], 1),
        lambda rng, w: w * (abs(ramp(w) - 0.4) < 0.2),
    ),
    "a fade": (lambda rng, x: x * 1e-25 ** ramp(x), lambda rng, w: w * 1e-12 ** (1 - ramp(w))),
}


def drawn(rng, kind, shape, taps, dtype):
    makers = zip(DATA[kind], (shape, taps), strict=True)
    return [make(rng, noise(rng, each, dtype)).astype(dtype) for make, each in makers]


@pytest.mark.parametrize("kind", DATA)
@pytest.mark.parametrize(
    ("shape", "taps", "mode", "dtype"),
    [
        ((1009,), (1009,), "same", "float64"),
        ((37, 53), (37, 53), "full", "float32"),
        ((3, 401), (2, 397), "same", "complex64"),
        ((11, 13, 31), (11, 13, 31), "same", "float32"),
    ],
    ids=str,
)
def test_a_team_keeps_every_clause(in_slices, rng, shape, taps, mode, dtype, kind):
    in_slices(6)
    x, weights = drawn(rng, kind, shape, taps, dtype)
    expected = Expected(x, weights, mode)
    expected.assert_keeps_every_tail(alone := faltung.correlate(x, weights, mode=mode, workers=1))
    assert_same_bits(alone, faltung.correlate(x, weights, mode=mode, workers=3))
    plain = faltung.signal.fftconvolve(x, np.flip(weights), "full")
    Expected(x, weights.conj(), "full").assert_fade_exception(plain, is_full=True)


@pytest.mark.parametrize("kind", DATA)
@pytest.mark.parametrize(
    ("shape", "taps", "dtype", "slices"),
    [
        ((1024,), (1024,), "float32", 3),  # folded three times
        ((56, 48), (55, 41), "float64", 1),  # a radix of 7
        ((16, 37), (16, 30), "float32", 4),  # along one axis only
        ((4, 12, 32), (4, 12, 32), "complex64", 5),
    ],
    ids=str,
)
def test_a_wrapped_array_is_its_own_period(in_slices, rng, shape, taps, dtype, slices, kind):
    in_slices(slices)
    x, weights = drawn(rng, kind, shape, taps, dtype)
    planned = faltung.plan(x, weights, boundary="wrap")
    assert f"circular in {x.real.dtype}, tile {shape[0]}" in str(planned)
    wrapped = np.pad(x, [(k // 2, (k - 1) // 2) for k in taps], "wrap")
    Expected(wrapped, weights, "valid").assert_keeps_every_tail(first := planned(x))
    assert_same_bits(first, planned(x))


@pytest.mark.parametrize(
    ("dtype", "keywords"),
    [
        ("int16", {}),
        ("int64", {}),
        ("float32", {"stride": (3, 2), "dilation": (1, 2), "scale": 2, "activation": "relu"}),
        ("float32", {"pool": 2}),
        ("float32", {"nan": "omit"}),
    ],
    ids=str,
)
def test_the_other_steps_of_a_circular_tile(in_slices, rng, dtype, keywords):
    in_slices(3)
    x, weights = noise(rng, (32, 48, 3), dtype), noise(rng, (31, 24), dtype)
    if "nan" in keywords:
        x, weights = sprinkled(rng, x, [np.nan], 300), abs(weights)
    keywords = {"axes": (0, 1), "boundary": "wrap", **keywords}
    planned = faltung.plan(x, weights, **keywords)
    assert "circular" in str(planned)
    oracle.assert_matches(planned(x), x, weights, **keywords)


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64"])
@pytest.mark.parametrize("shape", [(150,), (13, 18)], ids=str)
def test_each_pair_of_a_batch_keeps_every_clause(monkeypatch, rng, shape, dtype):
    """The first call makes spectra on the way, and the second keeps them."""
    monkeypatch.setattr(program, "_BATCH_BYTES", 20_000)
    x, weights = map(
        np.array, zip(*(drawn(rng, kind, shape, shape, dtype) for kind in 2 * [*DATA]), strict=True)
    )
    planned = faltung.plan(x, weights, mode="full", axes=tuple(range(1, x.ndim)))
    for actual, signal, kernel in zip(first := planned(x), x, weights, strict=True):
        Expected(signal, kernel, "full").assert_keeps_every_tail(actual)
    assert_same_bits(first, planned(x))


@pytest.fixture
def tables(monkeypatch):
    """The names of those that have been asked for."""
    names, table = set(), kernels.Kernels.table
    monkeypatch.setattr(kernels.Kernels, "table", lambda *given: names.add(given[1]) or table(*given))
    return names


def test_a_long_kernel_for_each_channel_needs_no_table(tables, rng):
    x, weights = noise(rng, (3, 150, 130)), noise(rng, (150, 130))
    keywords = {"axes": 2, "pad": [(129, 0)]}
    oracle.assert_matches(faltung.correlate(x, weights, **keywords), x, weights, **keywords)
    assert not tables


@pytest.mark.parametrize("offset", [0, 5])
def test_the_corners_of_a_full_result_need_no_guard(tables, rng, offset):
    x, weights = noise(rng, (2, 70, 90)) + np.float32(offset)
    Expected(x, weights, "full").assert_keeps_every_tail(faltung.correlate(x, weights, mode="full"))
    assert tables == {"float32"}


@pytest.mark.parametrize("boundary", ["constant", "wrap"])
def test_a_whole_array_takes_a_few_buffers_of_its_transform(monkeypatch, rng, boundary):
    monkeypatch.setattr(scratch, "_kept", [])
    x, weights = noise(rng, (2, 32, 128, 128))
    out = np.empty_like(x)
    faltung.correlate(weights, x, boundary=boundary, out=out)  # compiles
    scratch._kept.clear()
    planned = faltung.plan(x, weights, boundary=boundary)
    tracemalloc.start()
    planned(x, out=out)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4.5 * x.nbytes * (1 if boundary == "wrap" else 1.5**3)


def test_ctrl_c_is_heard_between_a_team_s_steps(monkeypatch, in_slices, rng):
    in_slices(4)
    x, weights = noise(rng, (2, 40, 50))
    planned, steps = faltung.plan(x, weights), []
    expected = planned(x)

    def interrupted(*given):
        steps.append(given)
        if len(steps) == 3:
            raise KeyboardInterrupt
        return team.give_help(*given)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(program, "give_help", interrupted)
        planned(x)
    assert len(steps) == 3
    assert_same_bits(planned(x), expected)


@pytest.mark.parametrize(("samples", "taps"), [(300_000, 40_001), (130_000, 80_001)])
def test_a_wide_blur_of_noise_needs_no_strict_run(rng, samples, taps):
    x, weights = noise(rng, samples), np.hanning(taps).astype(np.float32)
    run = program.OverlapSave._filter
    with mock.patch.object(program.OverlapSave, "_filter", autospec=True, side_effect=run) as runs:
        result = faltung.correlate(x, weights, mode="valid")
    exact, magnitudes = (correlate(v.astype(float), weights.astype(float), "valid") for v in (x, abs(x)))
    assert np.linalg.norm(result - exact) <= 2e-6 * np.linalg.norm(magnitudes)
    assert runs.call_count == 1
