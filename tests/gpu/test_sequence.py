"""Calls that keep their addresses are replayed as a graph, and give what their launches would."""

from unittest import mock

import numpy as np
import oracle
import places
import pytest
from native.samples import noise

import faltung
import faltung._gpu
from faltung._core.method import Context
from faltung._core.planner import BidName
from faltung._gpu.fft import transform

SIZES = (1, 1e30, 1), (1e-8, 1, 1e8)


@pytest.fixture
def graph_of(gpu, monkeypatch):
    driver = faltung._gpu.device(0).driver
    monkeypatch.setattr(driver, "graph_of", mock.Mock(wraps=driver.graph_of))
    if not places.HAS_GPU:  # a pool gives the same memory again, as CuPy's does
        from twin.memory import Adapter, address, guarded

        pool = guarded(1 << 25)
        monkeypatch.setattr(
            Adapter, "context", lambda *_: lambda: Context(lambda size: (address(pool), pool))
        )
    return driver.graph_of


@pytest.mark.parametrize("variant", ["one_kernel", "by_planes", "in_passes"])
def test_a_replay_reads_the_samples_and_weights_of_its_own_call(gpu, graph_of, rng, variant):
    values, taps = noise(rng, (12, 40, 70)), noise(rng, (2, 3, 6, 7))
    x, out, weights = gpu.put(values), gpu.put(values), [gpu.put(each) for each in taps]
    for call in range(14):
        if call == 10:
            values[5, 20, 30], taps[0] = np.nan, -taps[0]
            x[...], weights[0][...] = gpu.put(values), gpu.put(taps[0])
        faltung.correlate(x, weights[call % 2], out=out, method=BidName(f"fft.{variant}"))
        if call in (0, 8, 9, 12, 13):
            oracle.assert_matches(gpu.get(out), values, taps[call % 2])
    assert graph_of.call_count == (2 if variant == "one_kernel" else 1)


def test_a_replay_skips_only_the_rounds_that_its_own_samples_do_not_need(gpu, graph_of, rng, monkeypatch):
    monkeypatch.setattr(transform, "_TAPS_FOR_A_ROUND", (0, 0))
    plain, weights = noise(rng, 9000), rng.uniform(0.5, 1, 2999).astype("float32")
    kinds = [plain, plain * (plain > 0.99), *(plain * np.repeat(np.float32(each), 3000) for each in SIZES)]
    x, out = gpu.put(plain), gpu.put(plain)

    def filtered(values):
        x[...] = gpu.put(values)
        faltung.correlate(x, weights, out=out, method=BidName("fft.in_passes.float32"))
        return gpu.get(out).copy()

    launched = [filtered(each) for each in kinds]
    assert graph_of.call_count == 1
    for values, expected in zip(kinds, launched, strict=True):
        np.testing.assert_array_equal(filtered(values), expected)


def test_calls_that_never_repeat_make_no_graph(gpu, graph_of, rng):
    x, weights = gpu.put(noise(rng, 9000)), noise(rng, 300)
    results = [faltung.correlate(x, weights, method="fft") for _ in range(8)]
    assert all(np.array_equal(gpu.get(each), gpu.get(results[0])) for each in results)
    assert not graph_of.called
