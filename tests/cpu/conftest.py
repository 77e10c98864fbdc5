import pytest

from faltung._call import filter
from faltung._core import planner
from faltung._core.recent import Recent


@pytest.fixture
def forget(monkeypatch):
    """Drops all plans, for a test that changes how they are made: when called, and before and after it."""

    def drop():
        planner.solve.cache_clear()
        monkeypatch.setattr(filter, "_prepared", Recent(0))

    drop()
    yield drop
    planner.solve.cache_clear()
