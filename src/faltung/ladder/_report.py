"""Climbs as JSON, from which the table and the chart are made."""

from collections.abc import Iterator, Sequence
from math import isfinite, prod
from typing import Any, TypeAlias

from faltung._bench.site import Site
from faltung._bench.style import figure
from faltung._core.threads import worker_count
from faltung._core.versions import __version__
from faltung._gpu.driver import Driver
from faltung.ladder._climb import Climb, Rung

Json: TypeAlias = dict[str, Any]

_HEADINGS = ("stage", "median", "GB/s", "GFLOP/s", "x first", "x CPU", "wrong", "max diff", "")


def report(driver: Driver, climbs: Sequence[Climb]) -> Json:
    return {
        "gpu": driver.limits.model,
        "cpu": Site().hardware,
        "cpu_threads": worker_count(None),
        "versions": {"Faltung": __version__, **driver.versions},
        "ladders": [_ladder(climb) for climb in climbs],
    }


def _ladder(climb: Climb) -> Json:
    return climb.job._asdict() | {
        "problem": str(climb.job),
        "seed": climb.seed,
        "warmup": climb.warmup,
        "tolerance": climb.tolerance,
        "copy_seconds": climb.copy_seconds,
        "stages": [_stage(climb, rung) for rung in climb.rungs],
        "cpu": _stage(climb, climb.cpu),
    }


def _stage(climb: Climb, rung: Rung) -> Json:
    """Rates count what the problem asks for, whatever the stage really moves and multiplies."""
    job = climb.job
    return rung._asdict() | {
        "largest_difference": rung.largest_difference if isfinite(rung.largest_difference) else None,
        "gb_per_second": 4 * (prod(job.shape) + prod(job.result_shape)) / rung.seconds / 1e9,
        "gflop_per_second": 2 * prod(job.taps) * prod(job.sums_shape) / rung.seconds / 1e9,
        "speedup_over_first": climb.rungs[0].seconds / rung.seconds,
        "speedup_over_cpu": climb.cpu.seconds / rung.seconds,
    }


def lines(whole: Json) -> Iterator[str]:
    yield f"{whole['gpu']}; {whole['cpu_threads']} threads of {whole['cpu']}"
    for ladder in whole["ladders"]:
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
