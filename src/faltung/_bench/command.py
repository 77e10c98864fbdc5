"""The steps of `faltung bench`, which print as they go."""

from collections.abc import Sequence
from pathlib import Path

from faltung._bench import peers, rows, table
from faltung._bench.row import Row
from faltung._bench.run import Run, results
from faltung._bench.site import Site, site_named


def site_for(device: str | None, seconds: float | None) -> Site:
    site = site_named(device)
    if seconds is not None:
        site.seconds = seconds
    return site


def rows_for(site: Site, patterns: Sequence[str]) -> list[Row]:
    return rows.selected(site, patterns)


def list_rows(chosen: Sequence[Row]) -> None:
    width = max(len(row.name) for row in chosen)
    print("\n".join(f"{row.name:{width}}  {row.problem}" for row in chosen))


def measure(
    kind: str, site: Site, chosen: Sequence[Row], peer_names: str | None, save: Path | None, *, quiet: bool
) -> Run:
    rivals = peers.chosen(site, peer_names)
    run = Run.begin(kind, site, rivals)
    if save:
        run.save(save)  # a bad path shows before the wait
    lines = table.Table(run, [(row.name, row.problem) for row in chosen])
    if not quiet:
        print(lines.heading(), flush=True)
    for result in results(site, chosen, rivals):
        run.results.append(result)
        if save:
            run.save(save)
        if not quiet:
            print(lines.line(result), flush=True)
    return run


def replay(path: Path, *, quiet: bool) -> Run:
    run = Run.load(path)
    lines = table.Table(run, [(result.name, result.problem) for result in run.results])
    if not quiet:
        print(lines.heading(), *map(lines.line, run.results), sep="\n")
    return run


def summary(run: Run) -> str:
    return "\n".join(["", *table.faults(run.results), *table.tally(run.results)])
