"""`faltung verify`."""

from typing import Annotated

from typer import Exit, Option


def verify(
    device: Annotated[str | None, Option(help="cpu, cuda or cuda:N. Default: all there are.")] = None,
) -> None:
    """Check every method against a float64 reference. A wrong result gives exit status 1."""
    from faltung._bench.style import figure
    from faltung._diagnostics import info
    from faltung._diagnostics.verify import CASES, METHODS, RIGHT, place_named, verdicts

    drivers, reasons = info.gpus() if device is None else ([], [])
    names = ["cpu", *(f"cuda:{driver.index}" for driver in drivers)] if device is None else [device]
    width = max(len(str(case)) for case in CASES)
    right, faults = 0, []
    for place in map(place_named, names):
        print(f"{place.name}: {place.hardware}\n{'':{width}}", *(f"{method:>10}" for method in METHODS))
        for row in verdicts(place):
            cells = list(row.by_method.values())
            print(f"{row.case!s:{width}}", *(f"{figure(cell):>10}" for cell in cells), flush=True)
            right += cells.count(RIGHT)
            faults += [f"{place.name}, {row.case}, {method}: {text}" for method, text in row.faults.items()]
        print()
    for line in [*(f"GPU not checked: {reason}" for reason in reasons), *faults]:
        print(line)
    print(f"{right} of {right + len(faults)} results are right.")
    raise Exit(1 if faults else 0)
