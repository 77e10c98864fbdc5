"""Ladders' results as JSON, from which the table and the chart are made."""

from collections.abc import Iterator, Sequence
from math import isfinite, prod
from typing import Any, TypeAlias

from faltung._bench.harness import Harness
from faltung._bench.style import figure
from faltung._core.threads import worker_count
from faltung._core.versions import __version__
from faltung._gpu.driver import Driver
from faltung.ladder._measure import LadderResult, StageResult

Json: TypeAlias = dict[str, Any]

_HEADINGS = ("stage", "median", "GB/s", "GFLOP/s", "x first", "x CPU", "wrong", "max diff", "")


def report(driver: Driver, ladders: Sequence[LadderResult]) -> Json:
    return {
        "gpu": driver.limits.model,
        "cpu": Harness().hardware,
        "cpu_threads": worker_count(None),
        "versions": {"Faltung": __version__, **driver.versions},
        "ladders": [_ladder(ladder) for ladder in ladders],
    }


def _ladder(ladder: LadderResult) -> Json:
    return ladder.job._asdict() | {
        "problem": str(ladder.job),
        "seed": ladder.seed,
        "warmup": ladder.warmup,
        "tolerance": ladder.tolerance,
        "copy_seconds": ladder.copy_seconds,
        "stages": [_stage(ladder, stage) for stage in ladder.stages],
        "cpu": _stage(ladder, ladder.cpu),
    }


def _stage(ladder: LadderResult, stage: StageResult) -> Json:
    """Rates count what the problem asks for, whatever the stage really moves and multiplies."""
    job = ladder.job
    return stage._asdict() | {
        "largest_difference": stage.largest_difference if isfinite(stage.largest_difference) else None,
        "gb_per_second": 4 * (prod(job.shape) + prod(job.result_shape)) / stage.seconds / 1e9,
        "gflop_per_second": 2 * prod(job.taps) * prod(job.sums_shape) / stage.seconds / 1e9,
        "speedup_over_first": ladder.stages[0].seconds / stage.seconds,
        "speedup_over_cpu": ladder.cpu.seconds / stage.seconds,
    }


def lines(document: Json) -> Iterator[str]:
    yield f"{document['gpu']}; {document['cpu_threads']} threads of {document['cpu']}"
    for ladder in document["ladders"]:
        yield f"\n{ladder['ladder']}: {ladder['problem']}"
        yield _line(*_HEADINGS)
        yield from map(_row, [*ladder["stages"], ladder["cpu"]])
        yield (
            f"A copy of x takes {figure(ladder['copy_seconds'])}. "
            f"An element is wrong if it is over {ladder['tolerance']:.1e} from the float64 sum."
        )


def _row(stage: Json) -> str:
    rates = ("gb_per_second", "gflop_per_second", "speedup_over_first", "speedup_over_cpu")
    difference = stage["largest_difference"]
    return _line(
        stage["name"],
        figure(stage["seconds"]),
        *(f"{stage[rate]:.{0 if stage[rate] >= 100 else 1 if stage[rate] >= 10 else 2}f}" for rate in rates),
        str(stage["beyond_tolerance"]),
        "nan" if difference is None else f"{difference:.1e}",
        stage["idea"],
    )


def _line(name: str, *cells: str) -> str:
    *figures, idea = cells
    return f"{name:14}{''.join(each.rjust(9) for each in figures)}  {idea}".rstrip()
