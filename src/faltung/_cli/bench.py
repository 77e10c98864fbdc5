"""`faltung bench`."""

from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

# Random problems are many, so each is timed for this share of the usual time.
_RANDOM_SHARE = 0.3


def bench(
    rows: Annotated[list[str] | None, Argument(help="Rows, groups, or patterns such as '2d-*'.")] = None,
    device: Annotated[
        str | None, Option(help="cpu, cuda or cuda:N. Default: a GPU, if there is one.")
    ] = None,
    peers: Annotated[
        str | None, Option(help="Libraries with commas, or none. Default: those installed.")
    ] = None,
    seconds: Annotated[float | None, Option(min=0, max=60, help="How long to time each contender.")] = None,
    sweep: Annotated[bool, Option("--sweep", help="Time against kernel size, and draw a chart.")] = False,
    plot: Annotated[Path, Option(help="Where a sweep's chart goes.")] = Path("sweep.png"),
    random: Annotated[bool, Option("--random", help="Time random problems; list the worst first.")] = False,
    count: Annotated[int, Option(min=1, max=10_000, help="How many random problems.")] = 200,
    seed: Annotated[int, Option(min=0, help="Of the random problems.")] = 0,
    real: Annotated[
        bool, Option("--real", help="With --random: race the drop-ins against their originals on real data.")
    ] = False,
    as_json: Annotated[bool, Option("--json", help="Print JSON in place of the table.")] = False,
    save: Annotated[Path | None, Option(help="Write JSON to this file, after every row.")] = None,
    load: Annotated[Path | None, Option(help="Show or draw a saved run, and measure nothing.")] = None,
    list_rows: Annotated[bool, Option("--list", help="Name the rows, and measure nothing.")] = False,
) -> None:
    """Check and time Faltung beside a copy and other libraries. A wrong result gives exit status 1."""
    from faltung._bench import command
    from faltung._bench.harness import harness_named
    from faltung._bench.peers import chosen, originals
    from faltung._bench.run import Run

    if sweep and random:
        raise ValueError("--sweep and --random are both given; a run takes one of them")
    if real and not random:
        raise ValueError("--real is given without --random; for the group of rows, use `faltung bench real`")
    live = not (as_json or random or load)
    if load:
        run = Run.load(load)
    else:
        kind = "sweep" if sweep else "random-real" if real else "random" if random else "rows"
        harness = harness_named(device)
        harness.seconds = harness.seconds * (_RANDOM_SHARE if random else 1) if seconds is None else seconds
        wanted = command.choose(kind, harness, rows or [], count, seed)
        if list_rows:
            print(command.listing(wanted))
            return
        if sweep:
            check_can_draw(plot)
        peers = originals(harness) if real and peers is None else peers
        run = command.measure(kind, harness, wanted, chosen(harness, peers), save, live=live)
    if not (live or as_json):
        print(command.whole_table(run))
    print(run.to_json() if as_json else command.summary(run))
    if run.kind == "sweep":
        check_can_draw(plot)
        from faltung._bench.chart import draw

        draw(run, plot)
    raise Exit(0 if all(result.is_correct for result in run.results) else 1)


def check_can_draw(plot: Path) -> None:
    if not find_spec("matplotlib"):
        raise ImportError("a chart needs Matplotlib; `pip install matplotlib` brings it")
    if not plot.parent.is_dir():
        raise ValueError(f"--plot is {plot}; it takes a path in a folder that exists")
