"""Times single launches with the GPU's own clock."""

from collections.abc import Callable
from statistics import median

from faltung._core.method import Context
from faltung._gpu.driver import Driver

# Clearing this many times the size of the L2 cache takes tens of microseconds on any card.
_CACHES_CLEARED = 5
_FEWEST_RUNS, _MOST_RUNS = 5, 100
_SECONDS = 0.1


def current_context(driver: Driver) -> Context:
    """The current stream of the driver's array library, and its allocator."""
    return driver.arrays.context(f"cuda:{driver.index}", None)()


def copy_seconds(driver: Driver, size: int) -> float:
    """The time of CUDA's own copy of `size` bytes. CuPy's `copy` method is a slower kernel."""
    context = current_context(driver)
    target, source = context.scratch(size), context.scratch(size)
    return median_seconds(driver, lambda: driver.copy(target[0], source[0], size, context.stream), warmup=1)


def median_seconds(driver: Driver, launch: Callable[[], object], warmup: int) -> float:
    """The median time of what `launch` queues on the current stream, after `warmup` untimed calls.

    A large buffer is cleared before each run. That evicts the last run's data from the cache, and keeps the
    GPU busy while Python queues the launch, so that the host's time stays out of the result.
    """
    context = current_context(driver)
    size = _CACHES_CLEARED * driver.attributes["L2CacheSize"]
    buffer, _owner = context.scratch(size)

    def timed(runs: int) -> float:
        events = []
        for _ in range(runs):
            driver.clear(buffer, size, context.stream)
            start = driver.record_event(context.stream)
            launch()
            events.append((start, driver.record_event(context.stream)))
        return median(driver.seconds_between(*pair) for pair in events)

    for _ in range(warmup):
        launch()
    return timed(min(max(int(_SECONDS / timed(1)), _FEWEST_RUNS), _MOST_RUNS))
