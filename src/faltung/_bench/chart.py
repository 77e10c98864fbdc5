"""Draws a sweep: a panel for each rank, with time against kernel size on logarithmic axes."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.patheffects import withStroke
from matplotlib.ticker import NullLocator

from faltung._bench.result import BEST_PEER, COPY, Cell, Result
from faltung._bench.run import Run
from faltung._bench.style import GREY, INK, OURS
from faltung._bench.sweep import by_series
from faltung._bench.table import library_cell

_PEER_COLOURS = ("#1971c2", "#e8890c", "#2f9e44", "#7048e8", "#0c8599")
_FORCED = {"direct": (0, (4, 2)), "fft": (0, (1, 1.5))}
_MOST_TICKS = 8


def draw(run: Run, path: Path) -> None:
    series = by_series(run.results)
    ranks = sorted({name.partition("-")[0] for name in series})
    if not ranks:
        raise ValueError("the run has no results to draw")
    layout = ConstrainedLayoutEngine(rect=(0.005, 0, 0.99, 0.87), wspace=0.05)
    figure = Figure(figsize=(max(4.4 * len(ranks), 9), 4.9), dpi=150, layout=layout)
    entries: dict[str, Any] = {}
    for name, axes in zip(ranks, figure.subplots(1, len(ranks), squeeze=False)[0], strict=True):
        dense, separable = series.get(name, {}), series.get(f"{name}-separable", {})
        _plot(axes, dense, separable, list(run.peers))
        _label_axes(axes, int(name[0]), dense or separable)
        entries |= {line.get_label(): line for line in axes.lines}
    figure.text(0.012, 0.945, "Time of one convolution, by kernel size", size=15, weight="bold", color=INK)
    note = f"{run.hardware}. float32; lower is better. An arrow marks the widest lead over the fastest peer."
    figure.text(0.012, 0.9, note, size=10, color=GREY)
    labels = sorted(entries, key=lambda label: (not label.startswith("Faltung"), label == "a copy"))
    figure.legend(
        [entries[label] for label in labels],
        labels,
        loc="outside lower center",
        ncols=len(labels) if len(ranks) == 3 else 5,
        frameon=False,
        fontsize=9.5,
        labelcolor=INK,
        columnspacing=1.6,
    )
    figure.savefig(path, facecolor="white")


def _plot(axes: Any, points: Mapping[int, Result], separable: Mapping[int, Result], peers: list[str]) -> None:
    def line(
        label: str, of: Mapping[int, Result], cell: Callable[[Result], Cell | None], **style: Any
    ) -> None:
        if known := {size: seconds for size, each in of.items() if isinstance(seconds := cell(each), float)}:
            axes.plot(list(known), list(known.values()), label=label, **style)

    ours = {"color": OURS, "marker": "o", "zorder": 4}
    line("Faltung", points, lambda each: each.value, linewidth=2.8, markersize=5, **ours)
    hollow = {"markersize": 4.5, "markerfacecolor": "white", "linewidth": 1.3}
    line("Faltung, separable", separable, lambda each: each.value, **hollow, **ours)
    for method, dashes in _FORCED.items():
        style = {"color": OURS, "alpha": 0.55, "linewidth": 1.2, "linestyle": dashes}
        line(f'Faltung, "{method}"', points, partial(Result.measured, name=method), **style)
    for library, colour in zip(peers, _PEER_COLOURS, strict=False):
        style = {"color": colour, "linewidth": 1.6, "marker": "o", "markersize": 3}
        line(library, points, partial(library_cell, library=library), **style)
    if copies := [seconds for each in points.values() if (seconds := each.measured(COPY))]:
        axes.axhline(median(copies), label="a copy", color=INK, linewidth=1.1)
    _mark_widest_gap(axes, points)


def _mark_widest_gap(axes: Any, points: Mapping[int, Result]) -> None:
    shares = {size: share for size, each in points.items() if (share := each.ratio(BEST_PEER))}
    size = min(shares, key=shares.__getitem__, default=None)
    if size is None or shares[size] > 0.5:
        return
    ours = float(points[size].value)
    arrow = {"arrowstyle": "<->", "color": INK, "linewidth": 0.9, "shrinkA": 3, "shrinkB": 3}
    axes.annotate("", (size, ours), (size, ours / shares[size]), arrowprops=arrow)
    label = f"{1 / shares[size]:.{int(shares[size] > 0.1)}f}\N{MULTIPLICATION SIGN}"
    place: dict[str, Any] = {"xytext": (4, 0), "textcoords": "offset points", "va": "center"}
    place["path_effects"] = [withStroke(linewidth=3, foreground="white")]
    axes.annotate(label, (size, ours / shares[size] ** 0.5), weight="bold", color=INK, zorder=5, **place)


def _label_axes(axes: Any, rank: int, points: Mapping[int, Result]) -> None:
    shape = next(iter(points.values())).problem.partition(" ")[0].replace("x", " \N{MULTIPLICATION SIGN} ")
    base, _, power = shape.partition("^")
    shape = f"{int(base) ** int(power):,} samples" if power else shape
    axes.set_title(f"{rank}-D, {shape}", loc="left", size=11, color=INK)
    axes.set(xscale="log", yscale="log")
    axes.set_xlabel("taps" if rank == 1 else "taps along each axis", color=GREY)
    ticks = list(points)[:: -(-len(points) // _MOST_TICKS)]
    axes.set_xticks(ticks, map(str, ticks))
    low, high = axes.get_ylim()
    steps = (1, 2, 5) if high / low < 300 else (1, 3)
    levels = [step * 10.0**power for power in range(-7, 3) for step in steps]
    levels = [level for level in levels if low <= level <= high]
    axes.set_yticks(levels, [f"{level * 1e3:g} ms" for level in levels])
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_minor_locator(NullLocator())
    axes.grid(color="#e9ecef", linewidth=0.8)
    axes.tick_params(length=0, labelsize=9, labelcolor=GREY)
    axes.spines[:].set_visible(False)
