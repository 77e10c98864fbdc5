"""`faltung bench`."""

from pathlib import Path
from typing import Annotated

import typer


def bench(
    rows: Annotated[
        list[str] | None, typer.Argument(help="Names of rows or groups, or patterns such as '2d-*'.")
    ] = None,
    device: Annotated[str | None, typer.Option(help="cpu, cuda or cuda:N. Default: a GPU, if any.")] = None,
    peers: Annotated[
        str | None, typer.Option(help="Libraries to compare, with commas, or none. Default: all installed.")
    ] = None,
    seconds: Annotated[float | None, typer.Option(min=0, max=60, help="To time each contender for.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON in place of the table.")] = False,
    save: Annotated[Path | None, typer.Option(help="Write the JSON here too, after every row.")] = None,
    load: Annotated[Path | None, typer.Option(help="Show a saved run, and measure nothing.")] = None,
    list_rows: Annotated[bool, typer.Option("--list", help="Name the rows, and measure nothing.")] = False,
) -> None:
    """Check and time Faltung beside a copy and other libraries. A wrong result gives exit status 1."""
    from faltung._bench import command

    if load:
        run = command.replay(load, quiet=as_json)
    else:
        site = command.site_for(device, seconds)
        chosen = command.rows_for(site, rows or [])
        if list_rows:
            return command.list_rows(chosen)
        run = command.measure("rows", site, chosen, peers, save, quiet=as_json)
    print(run.to_json() if as_json else command.summary(run))
    raise typer.Exit(0 if all(result.is_sound for result in run.results) else 1)
