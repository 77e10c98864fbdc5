"""A captured CUDA graph goes on using the scratch memory that its call was given."""

import gc
import weakref
from contextlib import contextmanager

import oracle
import places
import pytest
from native.samples import noise

import faltung
from faltung._core.method import Context
from faltung._core.planner import BidName

KEYWORDS = {"method": BidName("fft.by_planes")}


@pytest.mark.skipif(places.HAS_GPU, reason="stands in for a card")
def test_a_plan_holds_a_graphs_memory_for_as_long_as_it_lives(gpu, rng, monkeypatch):
    from twin.memory import Adapter, scratch

    class Pool:
        pass

    pools = weakref.WeakSet()

    @contextmanager
    def graph_memory(self):
        pools.add(pool := Pool())
        yield pool

    monkeypatch.setattr(Adapter, "context", lambda *arguments: lambda: Context(scratch, is_captured=True))
    monkeypatch.setattr(Adapter, "graph_memory", graph_memory)
    x = gpu.put(noise(rng, 999))
    planned = faltung.plan(x, noise(rng, 7))
    planned(x), planned(x)
    gc.collect()
    assert len(pools) == 2
    del planned
    gc.collect()
    assert not pools


@pytest.mark.real_gpu
@pytest.mark.parametrize("call", ["plan", "plan in place", "plain"])
def test_a_replay_leaves_later_arrays_alone(rng, call):
    import cupy

    values, weights = noise(rng, (40, 70, 130)), noise(rng, (5, 6, 7))
    with cupy.cuda.Stream(non_blocking=True) as stream:
        x = cupy.asarray(values)
        out = x if call == "plan in place" else cupy.empty_like(x)
        planned = faltung.plan(x, weights, **KEYWORDS)

        def run():
            return faltung.correlate(x, weights, out=out, **KEYWORDS) if call == "plain" else planned(x, out)

        run()
        stream.begin_capture()
        run()
        graph = stream.end_capture()
        x.set(values)
        later = [cupy.full(1 << bits, 7, cupy.uint8) for bits in range(24, 8, -1) for _ in range(4)]
        graph.launch(stream)
        assert all(bool((each == 7).all()) for each in later)
        oracle.assert_matches(out.get(), values, weights)
