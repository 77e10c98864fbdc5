import gc
import os
import signal

import numpy as np
import places
import pytest
from hypothesis import HealthCheck, settings

from faltung._core import planner
from faltung._core.cache import LRUCache
from faltung._cpu import direct
from faltung._cpu.fft import layout, tiling
from faltung._execute import choice, executor

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
os.environ.setdefault("JAX_PLATFORMS", "" if places.HAS_GPU else "cpu")
os.environ.setdefault("JAX_NUM_CPU_DEVICES", "2")
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
# PyTorch's first square root may lose half its digits where several of MKL's threads start it at once.
os.environ.setdefault("MKL_NUM_THREADS", "1")


@pytest.fixture(scope="session", params=["cpu", "gpu"])
def place(request):
    """Each device in turn. Without a GPU, "gpu" is the host twin running the same CUDA source."""
    return places.cpu() if request.param == "cpu" else places.gpu()


@pytest.fixture(scope="session")
def gpu():
    return places.gpu()


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def interruptible():
    """Makes Ctrl-C raise even in a shell's background job, which starts with it ignored."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)


def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("real_gpu") and not places.HAS_GPU:
            item.add_marker(pytest.mark.skip(reason="needs an NVIDIA GPU"))


def pytest_collection_finish():
    gc.freeze()  # or every full collection walks all the tests and libraries again


def _clear_caches():
    for cached in (
        choice.choose,
        planner.solve,
        tiling.best_tiling,
        layout.layout_of,
        direct.cached_bid,
        direct.tiling_of,
    ):
        cached.cache_clear()


@pytest.fixture
def forget(monkeypatch):
    """Drops all plans, for a test that changes how they are made: when called, and before and after it."""

    def drop():
        _clear_caches()
        monkeypatch.setattr(executor, "launches", LRUCache(0))

    drop()
    yield drop
    _clear_caches()
