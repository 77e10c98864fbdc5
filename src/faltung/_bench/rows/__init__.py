"""The rows, in groups. A group is a module here, named in `GROUPS`, whose `rows(harness)` yields them.

`rows` must be quick, and must import nothing optional: that belongs in a row's `prepare`.
"""

from importlib import import_module

from faltung._bench.harness import Harness
from faltung._bench.row import Row

GROUPS = (
    "scoreboard",
    "hard_data",
    "real",
    "shapes",
    "jobs",
    "signals",
    "narrow",
    "realtime",
    "wide",
    "neighbours",
    "dropins",
    "patched",
    "frameworks",
    "memory",
    "startup",
    "churn",
    "large",
)
#: These take minutes or gigabytes of disk, so a run without names leaves them out.
ON_REQUEST = ("churn", "large")


def grouped(harness: Harness) -> list[tuple[str, Row]]:
    return [(group, row) for group in GROUPS for row in import_module(f"{__name__}.{group}").rows(harness)]
