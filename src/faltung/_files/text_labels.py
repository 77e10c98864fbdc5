"""The row and column labels that R, pandas and spreadsheets write round a matrix. They are not weights."""

import re
from collections.abc import Sequence
from typing import NamedTuple


class Row(NamedTuple):
    place: str  # as an error names it
    fields: list[str]
    line: str


def without_printed_labels(place: str, line: str) -> str:
    """R prints [,1] over a column, [1,] before a row and [1] before a vector."""
    if re.fullmatch(r"(\s*\[, *\d+\])+\s*", line) or re.match(r"\s*\[\d+\] +[-.\d]", line):
        if int(re.findall(r"\d+", line)[0]) != 1:
            raise ValueError(f"{place}: this goes on from an earlier line; put each row on one line")
        return re.sub(r"\[[, ]*\d+\]", "", line)
    return re.sub(r"^\s*\[\d+,\](?= +[-.\d])", "", line)


def without_labels(titles: Sequence[Row], rows: list[Row]) -> list[Row]:
    """`titles` are the lines of words above `rows`. Numbers that may or may not be labels are an error."""
    if len(rows) > 1 and _heads(rows[0], rows[1:]):
        return _without_first_column(rows[1:])
    if _has_quoted_labels(rows) or (titles and _heads(titles[-1], rows)):
        return _without_first_column(rows)
    table = [row.fields for row in rows]
    if len({len(fields) for fields in table}) == 1:
        has_short_title = bool(titles) and len(titles[-1].fields) == len(table[0]) - 1
        _check_unlabelled(rows[0].place, "row", table, ("0",), False)
        _check_unlabelled(
            rows[0].place, "column", list(zip(*table, strict=True)), ("0", "1"), has_short_title
        )
    return rows


def _heads(header: Row, rows: Sequence[Row]) -> bool:
    """Whether `header` names all the columns but a first, which holds labels."""
    margin, width = _margin(rows[0]), len(rows[0].fields)
    names, labels = header.fields[_margin(header) :], [row.fields[_margin(row)] for row in rows]
    if len(names) != width - margin - 1 or any(_margin(row) != margin for row in rows):
        return False
    has_corner, is_indented = _margin(header) == margin + 1, header.line[0].isspace()
    if not any(re.search(r"[^\W\d]", name) for name in names):
        return _counts(names) and _counts(labels) and (has_corner or is_indented)
    if all(re.fullmatch(r"[VX]\d+", name) for name in names) or (has_corner and len(names) > 1):
        return True
    # A title too can have a word fewer than there are columns, or stand in the second cell.
    stands_out = has_corner or (is_indented and not rows[0].line[0].isspace())
    return stands_out and len(rows) > 1 and _counts(labels)


def _has_quoted_labels(rows: Sequence[Row]) -> bool:
    """R quotes labels, and not numbers."""
    return all(re.fullmatch(r'\s*"\d+"[^"]*\d[^"]*', row.line) for row in rows)


def _check_unlabelled(
    place: str, kind: str, lines: Sequence[Sequence[str]], starts: Sequence[str], is_likely: bool
) -> None:
    """Labels that nothing announces count upwards, beside a square or beside numbers that are not whole."""
    first, *rest = lines
    if len(first) < 3 or not rest or first[0] not in starts or not _counts(first):
        return
    if (
        is_likely
        or len(rest) == len(first)
        or all(re.search(r"[.,]", each) for line in rest for each in line)
    ):
        raise ValueError(
            f"{place}: the first {kind} counts {', '.join(first[:3])}, and could be labels or weights; "
            f"delete it, or write its first weight as {first[0]}e0"
        )


def _counts(labels: Sequence[str]) -> bool:
    """From 0, from 1, or from the centre."""
    starts = 0, 1, -(len(labels) // 2)
    return any(list(labels) == list(map(str, range(start, start + len(labels)))) for start in starts)


def _margin(row: Row) -> int:
    return next((index for index, field in enumerate(row.fields) if field), 0)


def _without_first_column(rows: Sequence[Row]) -> list[Row]:
    return [row._replace(fields=row.fields[_margin(row) + 1 :]) for row in rows]
