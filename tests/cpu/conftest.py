import pytest

from faltung._call import filter
from faltung._core import planner
from faltung._core.recent import Recent
from faltung._cpu.fft import exact, layout, tiling


def _clear_caches():
    for cached in (planner.solve, tiling.best_tiling, layout.layout_of, exact.direct_bid):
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
