import pytest

from faltung._cpu import jit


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
