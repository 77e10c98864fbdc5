import pytest

from faltung._cpu import cost, jit
from faltung._cpu.fft import team, tiling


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


@pytest.fixture
def in_slices(monkeypatch, forget):
    """Has a team take the FFT's tiles in so many slices, however small they are."""

    def cut(count):
        monkeypatch.setattr(tiling, "_LEAST_SLICED_BYTES", 0)
        monkeypatch.setattr(tiling, "_SLICE_BYTES", 1)
        monkeypatch.setattr(tiling, "MOST_SLICES", count)
        monkeypatch.setattr(team, "_STEPS_PER_TILE", 1e-3)  # so that each is worth the helpers

    return cut


@pytest.fixture
def no_direct_sums(monkeypatch, forget):
    """Prices them out, both as the planner's choice and as a tile's fallback."""
    monkeypatch.setattr(cost, "seconds", lambda tiling: 1.0)
