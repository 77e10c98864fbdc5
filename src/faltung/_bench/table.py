"""Results as text, a line at a time."""

from collections.abc import Iterator, Sequence

from faltung._bench.result import BEST_PEER, COPY, Cell, Result
from faltung._bench.row import Row
from faltung._bench.run import Run
from faltung._bench.style import figure, three_digits

_FIGURE_WIDTH = 9


def _ratio(value: float | None) -> str:
    return "-" if value is None else three_digits(value)


class Table:
    """Has a column for each peer library, which shows the fastest of its functions."""

    def __init__(self, run: Run, rows: Sequence[Row] | Sequence[Result]) -> None:
        """The columns are made wide enough for `rows`."""
        self._run = run
        labels = [("row", "problem"), *((row.name, row.problem) for row in rows)]
        self._widths = [max(map(len, column)) for column in zip(*labels, strict=True)]

    def heading(self) -> str:
        run = self._run
        software = ", ".join(f"{name} {version}" for name, version in (run.versions | run.peers).items())
        figures = ["faltung", COPY, "x copy", *run.peers, *["speed-up"] * bool(run.peers)]
        last = "plan" if run.kind == "random" else "target"
        return f"{run.hardware}; {software}\n\n{self._line('row', 'problem', figures, 'method', last)}"

    def line(self, result: Result) -> str:
        figures = [
            figure(result.value, result.unit),
            figure(result.measured(COPY)),
            _ratio(result.ratio(COPY)),
        ]
        figures += [figure(library_cell(result, library)) for library in self._run.peers]
        if self._run.peers:
            share = result.ratio(BEST_PEER)
            figures.append(_ratio(share and 1 / share))
        family, _, details = result.method.partition(" ")
        remark = details if self._run.kind == "random" else _remark(result)
        remark += "; LOST TWICE" * (result.retimed and result.is_loss)
        return self._line(result.name, result.problem, figures, family, remark)

    def _line(self, name: str, problem: str, figures: Sequence[str], method: str, remark: str) -> str:
        middle = "".join(each.rjust(_FIGURE_WIDTH) for each in figures)
        return f"{name:{self._widths[0]}}  {problem:{self._widths[1]}}{middle}  {method:9}  {remark}".rstrip()


def library_cell(result: Result, library: str) -> Cell | None:
    """The time of the library's fastest function; if none was right, the first one's fault."""
    cells = [cell for name, cell in result.peers.items() if name.startswith(library)]
    return result.measured(result.best_peer(library)) or next(iter(cells), None)


def _remark(result: Result) -> str:
    """The target and whether it was met, then the baselines that have no column."""
    others = [
        f"{name} {figure(cell, result.unit)}" for name, cell in result.baselines.items() if name != COPY
    ]
    remark = f" ({', '.join(others)})" if others else ""
    if result.target is None:
        return remark.strip()
    times, of, plus = result.target
    if of and of != COPY and times <= 1 and not plus:
        goal = f"{1 / times:.3g}x as fast as {of}"
    else:
        terms = [f"{times:.3g}x {of}"] if of else []
        goal = " + ".join(terms + [figure(plus, result.unit)] * (plus > 0 or not of))
    verdict = {True: "met", False: "MISSED", None: "unjudged"}[result.met]
    return f"{verdict}: {goal}{remark}"


def faults(results: Sequence[Result]) -> Iterator[str]:
    for result in results:
        for name, cell in ({"faltung": result.value} | result.baselines | result.peers).items():
            if isinstance(cell, str):
                yield f"{result.name}, {name}: {cell}"


def tally(results: Sequence[Result]) -> Iterator[str]:
    judged = [result for result in results if result.met is not None]
    missed = [result.name for result in judged if not result.met]
    if judged:
        yield f"{len(judged) - len(missed)} of {len(judged)} targets met."
    if missed:
        yield f"Missed: {' '.join(missed)}"
