import pytest

from faltung._bench.harness import Harness


@pytest.fixture
def harness():
    """On the CPU, with the fewest inputs and repeats."""
    harness = Harness()
    harness.cache_bytes, harness.seconds = 1, 0
    return harness
