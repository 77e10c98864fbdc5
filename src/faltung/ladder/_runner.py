"""One job's arrays on a GPU, and any stage made ready to run on them."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from faltung import _gpu
from faltung._bench.events import current_context
from faltung._front import native
from faltung._gpu.driver import Driver, Module
from faltung.ladder._job import Job
from faltung.ladder._stages import Library, Stage

# A kernel's constant memory is one symbol, whoever calls it. This is held from the copy of the weights until
# the last launch that reads them has finished.
_constant_memory = threading.Lock()


def open_gpu(index: int | None) -> Driver:
    try:
        return _gpu.open_driver(index)
    except ValueError as error:
        raise ValueError(f"the ladder runs on a GPU: {error}") from error


@lru_cache(maxsize=256)
def _compiled(driver: Driver, source: str) -> Module:
    return driver.load(source)


class StageRunner:
    def __init__(self, driver: Driver, job: Job, x: Any, weights: NDArray[np.float32]) -> None:
        """`x` is a packed, aligned float32 array on the driver's GPU."""
        self.driver, self.job, self.x, self.weights = driver, job, x, weights
        self.device = f"cuda:{driver.index}"

    def plan(self, x: Any, method: str) -> Any:
        return native.plan(x, self.weights, method=method, **self.job.keywords)

    @contextmanager
    def ready(self, stage: Stage, out: Any) -> Iterator[Callable[[], object]]:
        """Yields a function that queues the stage on the current stream."""
        if isinstance(stage, Library):
            plan = self.plan(self.x, stage.method)
            yield lambda: plan(self.x, out=out)
            return

        driver, job = self.driver, self.job
        module, launches = _compiled(driver, stage.source(job)), stage.set_up(job).launches
        context = current_context(driver)
        addresses = {"x": driver.arrays.address(self.x), "out": driver.arrays.address(out)}
        if any(launch.writes == "sums" for launch in launches):
            addresses["sums"], _sums_owner = context.scratch(4 * prod(job.sums_shape))
        if stage.has_constant_weights:
            weights, last = module.symbol("weights"), []
        else:
            weights, _weights_owner = context.scratch(self.weights.nbytes)
            last = [weights]
        calls = [
            (module.launcher(kernel, 0), grid, block, (addresses[reads], addresses[writes], *sizes, *last))
            for kernel, grid, block, sizes, reads, writes in launches
        ]

        def queue() -> None:
            for launcher, grid, block, arguments in calls:
                launcher(grid, block, arguments, context.stream)

        with _constant_memory:
            try:
                driver.write(weights, self.weights, context.stream)
                yield queue
            finally:
                driver.synchronize(context.stream)
