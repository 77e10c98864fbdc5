"""Draws a report: a panel for each ladder, with a bar for each stage's time."""

from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine

from faltung._bench.style import GREY, INK, OURS, figure
from faltung.ladder._report import Json
from faltung.ladder._stages import STAGES, Library

_TEXTBOOK = "#9fb3c8"
_INCHES_PER_BAR = 0.24


def draw(report: Json, path: Path) -> None:
    bars = [len(ladder["stages"]) for ladder in report["ladders"]]
    height = 0.7 + _INCHES_PER_BAR * (sum(bars) + 2.5 * len(bars))
    canvas = Figure(figsize=(8, height), dpi=110, layout=ConstrainedLayoutEngine(w_pad=0.1, h_pad=0.08))
    panels = canvas.subplots(len(bars), squeeze=False, height_ratios=bars)[:, 0]
    for axes, ladder in zip(panels, report["ladders"], strict=True):
        _panel(axes, ladder)
    title = f"Time of each stage, and its speed-up over the first, on {report['gpu']}"
    canvas.suptitle(title, x=0.012, ha="left", size=11, weight="bold", color=INK)
    canvas.savefig(path, facecolor="white")


def _panel(axes: Any, ladder: Json) -> None:
    stages = ladder["stages"]
    names, seconds = [stage["name"] for stage in stages], [stage["seconds"] for stage in stages]
    colours = [OURS if isinstance(STAGES[name], Library) else _TEXTBOOK for name in names]
    labels = list(map(_label, stages))
    axes.bar_label(axes.barh(names, seconds, 0.72, color=colours), labels, padding=5, size=9, color=INK)
    axes.set_title(ladder["problem"], loc="left", size=10, color=GREY)
    axes.set(xlim=(0, 1.22 * max(seconds)), ylim=(len(stages) - 0.4, -0.6), xticks=[])
    axes.tick_params(length=0, labelsize=9, labelcolor=INK)
    axes.spines[:].set_visible(False)


def _label(stage: Json) -> str:
    time = figure(stage["seconds"]).replace("us", "\N{MICRO SIGN}s")
    return f"{time}   {stage['speedup_over_first']:.1f}\N{MULTIPLICATION SIGN}"
