"""Runs one ladder on random data: every stage is held to a float64 sum at every element, and timed."""

import re
from collections.abc import Callable
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from faltung._bench.events import copy_seconds, median_seconds
from faltung._bench.harness import Harness
from faltung._bench.race import Contender, race
from faltung._gpu.driver import Driver
from faltung.ladder._job import Job
from faltung.ladder._runner import StageRunner
from faltung.ladder._stages import Library, Stage, stages_of

# Of the largest sum that the weights could give, since no sample is beyond 1.
_TOLERANCE = 2e-6


class StageResult(NamedTuple):
    name: str
    idea: str
    seconds: float
    beyond_tolerance: int  # elements
    largest_difference: float


class LadderResult(NamedTuple):
    job: Job
    seed: int
    warmup: int
    tolerance: float
    stages: list[StageResult]
    cpu: StageResult
    copy_seconds: float  # of x, on the GPU

    @property
    def wrong(self) -> list[str]:
        return [stage.name for stage in (*self.stages, self.cpu) if stage.beyond_tolerance]


def measure(
    driver: Driver, job: Job, seed: int, warmup: int, show: Callable[[str, NDArray[Any]], None]
) -> LadderResult:
    """`show` is given each array, with its name."""
    rng = np.random.default_rng(seed)
    x, weights = (2 * rng.random(shape, np.float32) - 1 for shape in (job.shape, job.taps))
    arrays = driver.arrays
    runner = StageRunner(driver, job, arrays.from_host(x, f"cuda:{driver.index}"), weights)
    expected = reference(runner, x)
    tolerance = _TOLERANCE * job.scale * float(abs(weights).sum())
    for name, array in (("x", x), ("weights", weights), ("float64 reference", expected)):
        show(name, array)

    def judged(name: str, idea: str, seconds: float, result: NDArray[Any]) -> StageResult:
        show(name, result)
        differences = abs(result - expected)
        within = int(np.count_nonzero(differences <= tolerance))  # which a NaN is not
        return StageResult(name, idea, seconds, result.size - within, float(differences.max()))

    def on_gpu(stage: Stage) -> StageResult:
        # Recycled memory would hold the last stage's answers where this one writes nothing.
        out = arrays.from_host(np.full(job.result_shape, np.nan, np.float32), runner.device)
        with runner.ready(stage, out) as queue:
            seconds = median_seconds(driver, queue, warmup)
        is_chosen = isinstance(stage, Library) and stage.method == "auto"
        choice = _choice(runner.plan(runner.x, "auto")) if is_chosen else ""
        return judged(stage.name, stage.idea + choice, seconds, arrays.to_host(out))

    stages = [on_gpu(stage) for stage in stages_of(job.ladder)]
    copy = copy_seconds(driver, x.nbytes)
    plan = runner.plan(x, "auto")
    result = plan(x)
    seconds = float(race(Harness(), Contender("cpu", plan, [x])).value)
    cpu = judged("cpu", f"Faltung on the CPU{_choice(plan)}", seconds, result)
    return LadderResult(job, seed, warmup, tolerance, stages, cpu, copy)


def reference(runner: StageRunner, x: NDArray[Any]) -> NDArray[np.float64]:
    """A sum of shifted slices in float64. The array library does it on the GPU, by no kernel of ours."""
    job, arrays = runner.job, runner.driver.arrays
    if job.mode == "same":
        x = np.pad(x, [(taps // 2, (taps - 1) // 2) for taps in job.taps])
    padded = arrays.from_host(x, runner.device).astype(np.float64)
    sums: Any = 0
    for tap, weight in np.ndenumerate(runner.weights):
        sums += job.scale * float(weight) * padded[tuple(map(slice, tap, np.add(tap, job.sums_shape)))]
    if job.pool > 1:
        sums = sums[: prod(job.result_shape) * job.pool].reshape(-1, job.pool).max(axis=1)
    return arrays.to_host(sums)


def _choice(plan: Any) -> str:
    return "".join(f": {family}" for family in re.findall(r"method: (\w+)", repr(plan)))
