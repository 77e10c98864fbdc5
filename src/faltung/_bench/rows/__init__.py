"""The rows, in groups. A group is a module here, named in `GROUPS`, whose `rows(site)` yields them.

`rows` must be quick, and must import nothing optional: that belongs in a row's `prepare`.
"""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from importlib import import_module

from faltung._bench.row import Row
from faltung._bench.site import Site

GROUPS = (
    "scoreboard",
    "hard_data",
    "neighbours",
    "memory",
    "startup",
)


def selected(site: Site, patterns: Sequence[str]) -> list[Row]:
    """The rows whose name or group matches one of the shell patterns; without patterns, all."""
    rows = [(group, row) for group in GROUPS for row in import_module(f"{__name__}.{group}").rows(site)]
    return matching(rows, patterns)


def matching(rows: Sequence[tuple[str, Row]], patterns: Sequence[str]) -> list[Row]:
    def matches(pattern: str, group: str, row: Row) -> bool:
        return fnmatchcase(row.name, pattern) or group == pattern

    for pattern in patterns:
        if not any(matches(pattern, *each) for each in rows):
            raise ValueError(f"no row or group matches {pattern!r} on this device; --list shows the rows")
    return [each[1] for each in rows if any(matches(pattern, *each) for pattern in patterns or ["*"])]
