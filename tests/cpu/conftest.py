import pytest

from faltung._call import filter
from faltung._core import planner
from faltung._core.recent import Recent
from faltung._cpu import direct, jit
from faltung._cpu.fft import layout, tiling


def _clear_caches():
    for cached in (planner.solve, tiling.best_tiling, layout.layout_of, direct.cached_bid):
        cached.cache_clear()


@pytest.fixture
def forget(monkeypatch):
    """Drops all plans, for a test that changes how they are made: when called, and before and after it."""

    def drop():
        _clear_caches()
        monkeypatch.setattr(filter, "_prepared", Recent(0))

    drop()
    yield drop
    _clear_caches()


@pytest.fixture(params=[16, 32, 64], ids="{} bytes".format)
def each_width(request, monkeypatch, forget):
    """Vectors as wide as NEON's, AVX2's and AVX-512's. LLVM splits those too wide for this machine."""

    class Processor(jit.Processor):
        vector_bytes, registers = request.param, 16 if request.param == 32 else 32
        register_class = ""

    Processor.__name__ += str(request.param)  # its `repr` is part of the disk cache's key
    processor = Processor(*jit.host())
    monkeypatch.setattr(jit, "host", lambda: processor)
    monkeypatch.setattr(jit, "_addresses", {})
    return request.param
