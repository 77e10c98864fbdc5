import os

import numpy as np
import places
import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
os.environ.setdefault("JAX_PLATFORMS", "" if places.HAS_GPU else "cpu")
os.environ.setdefault("JAX_NUM_CPU_DEVICES", "2")
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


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


def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("real_gpu") and not places.HAS_GPU:
            item.add_marker(pytest.mark.skip(reason="needs an NVIDIA GPU"))
