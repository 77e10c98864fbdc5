"""The steps of `faltung bench`, which print as they go."""

from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from rich.console import Console
from rich.progress import track

from faltung._bench import random_problems, random_real, rows, sweep, table
from faltung._bench.harness import Harness
from faltung._bench.peers import Peer
from faltung._bench.result import Result
from faltung._bench.row import Row
from faltung._bench.run import Run, results

_RANDOM = {"random": random_problems.rows, "random-real": random_real.rows}


def choose(kind: str, harness: Harness, patterns: Sequence[str], count: int, seed: int) -> list[Row]:
    """The rows whose name or group matches one of the shell patterns; without patterns, the usual ones."""
    if kind == "rows":
        grouped = rows.grouped(harness)
    else:
        made = sweep.rows(harness) if kind == "sweep" else _RANDOM[kind](harness, count, seed)
        grouped = [(kind, row) for row in made]

    def matches(pattern: str, group: str, row: Row) -> bool:
        return fnmatchcase(row.name, pattern) or group == pattern

    for pattern in patterns:
        if not any(matches(pattern, *each) for each in grouped):
            raise ValueError(f"no row or group matches {pattern!r} on this device; --list shows the rows")
    if not patterns:
        return [row for group, row in grouped if group not in rows.ON_REQUEST]
    return [each[1] for each in grouped if any(matches(pattern, *each) for pattern in patterns)]


def listing(chosen: Sequence[Row]) -> str:
    width = max(len(row.name) for row in chosen)
    return "\n".join(f"{row.name:{width}}  {row.problem}" for row in chosen)


def measure(
    kind: str,
    harness: Harness,
    chosen: Sequence[Row],
    peers: Sequence[Peer],
    save: Path | None,
    *,
    live: bool,
) -> Run:
    """With `live`, prints the table as it grows; without, shows a progress bar on a terminal."""
    run = Run.begin(kind, harness, peers)
    if save:
        run.save(save)  # a bad path shows before the wait
    lines = table.Table(run, chosen)
    coming: Iterable[Result] = results(harness, chosen, peers, retime_losses=kind in _RANDOM)
    if live:
        print(lines.heading(), flush=True)
    elif (console := Console(stderr=True)).is_terminal:
        # Refreshing from a thread would disturb the timings.
        coming = track(coming, "Timing", len(chosen), auto_refresh=False, console=console, transient=True)
    for result in coming:
        run.results.append(result)
        if kind in _RANDOM:
            run.results.sort(key=random_problems.badness, reverse=True)
        if save:
            run.save(save)
        if live:
            print(lines.line(result), flush=True)
    return run


def whole_table(run: Run) -> str:
    lines = table.Table(run, run.results)
    return "\n".join([lines.heading(), *map(lines.line, run.results)])


def summary(run: Run) -> str:
    judge = sweep.verdicts if run.kind == "sweep" else random_problems.verdicts
    verdicts = () if run.kind == "rows" else judge(run.results)
    return "\n".join(["", *table.faults(run.results), *verdicts, *table.tally(run.results)])
