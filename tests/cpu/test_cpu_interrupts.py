"""Ctrl-C is heard only between calls of compiled code, so the work in each is bounded."""

import threading
from math import prod

import numpy as np
import oracle
import pytest
from native.samples import noise

import faltung
from faltung._core.problem import Problem
from faltung._core.threads import run_on
from faltung._cpu import direct, jit, parallel, tiling
from faltung._cpu.fft import fallback, kernels, requests


def ones(*shape):
    return np.broadcast_to(np.float32(1), shape)


@pytest.mark.parametrize(
    ("shape", "taps", "keywords"),
    [
        ((2000, 2000), (1001, 1001), {}),
        ((2000, 2000), (1001, 1001), {"pool": 500}),
        ((2000, 2000), (301, 301), {"pool": 1999, "pool_op": "mean"}),
        ((8_000_000,), (1_000_000,), {}),
        ((200, 200, 200), (75, 75, 75), {}),
        ((9000, 9000), (3001, 3001), {"method": "separable"}),
        ((1 << 28,), (1,), {"pool": 1 << 28}),
        ((1 << 28,), (1,), {"pool": 1 << 28, "method": "fft"}),
    ],
    ids=str,
)
def test_a_step_of_direct_sums_is_bounded(monkeypatch, forget, rng, shape, taps, keywords):
    steps = []

    def record(self, arrays, context):
        dims, problem = self._unbound._tiling.dims, self._unbound._tiling.problem
        tiles = self._parallel.tasks_per_poll if self._parallel else self._unbound.params.tiles
        sums = min(tiles * prod(dim.sums for dim in dims), problem.sums)
        steps.append((sums, sum(axis.taps for axis in problem.axes) if problem.separable else problem.taps))

    monkeypatch.setattr(direct.DirectProgram, "__call__", record)
    keywords = {"method": "direct"} | keywords
    if is_separable := keywords["method"] == "separable":
        monkeypatch.setitem(faltung._cpu.METHODS, Problem, [direct.bids])  # or its passes would be FFTs
    weights = faltung.Separable(*map(ones, taps)) if is_separable else noise(rng, taps)
    faltung.correlate(ones(*shape), weights, **keywords)
    assert max(sums * taps for sums, taps in steps) <= 2**27 * jit.host().vector_bytes
    assert max(sums for sums, _ in steps) <= 2**25


@pytest.mark.parametrize("pool", [None, (40, 50)])
def test_tiles_cut_down_to_the_bound_give_right_results(monkeypatch, forget, rng, pool):
    for module in (tiling, direct):
        monkeypatch.setattr(module, "MOST_TILE_WORK", 1 << 16)
    x, weights = noise(rng, (90, 130)), noise(rng, (9, 11))
    oracle.assert_matches(faltung.correlate(x, weights, pool=pool, method="direct"), x, weights, pool=pool)


@pytest.mark.parametrize("slices", [1, 4], ids=["alone", "in a team"])
def test_ctrl_c_reaches_the_guard_in_the_middle_of_a_tile(monkeypatch, in_slices, rng, slices):
    x, weights = noise(rng, 60_000, "float64"), np.logspace(0, -100, 40_000)
    x *= np.logspace(150, 0, 60_000)  # every term is far below the loudest samples times weights
    weights, tables, heard, table = weights[::-1], [], [], kernels.Kernels.table
    monkeypatch.setattr(fallback, "_MOST_SECONDS", 0)
    in_slices(slices)

    def interrupt():
        if "segments" in tables:  # the last that the guard asks for, before its direct sums
            heard.append(True)
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(kernels.Kernels, "table", lambda *given: tables.append(given[1]) or table(*given))
        for module in (requests, parallel):
            patch.setattr(module, "check_cancelled", interrupt)
        faltung.correlate(x, weights, mode="valid", method="fft", workers=1)
    assert len(heard) == 1
    x, weights = np.where(np.arange(900) == 5, np.nan, x[-900:]), weights[-300:]
    oracle.assert_matches(faltung.correlate(x, weights, method="fft"), x, weights)


@pytest.mark.parametrize("inner", ["fft", "direct"])
def test_ctrl_c_stops_a_helper_in_the_middle_of_its_step(rng, inner):
    """As when a helper is deep in an FFT tile's guard."""
    caller, meeting, finished = threading.get_ident(), threading.Barrier(2, timeout=60), []
    x, weights = noise(rng, (300, 400)), noise(rng, (15, 15))
    planned = faltung.plan(x, weights, method=inner, workers=1)

    def step():
        meeting.wait()
        if threading.get_ident() == caller:
            raise KeyboardInterrupt
        for _ in range(10_000):
            planned(x)
        finished.append(True)

    with pytest.raises(KeyboardInterrupt):
        run_on(2, step)
    assert not finished
    oracle.assert_matches(planned(x), x, weights)
