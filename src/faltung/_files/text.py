"""Kernels written out as numbers: on the command line, or in a file as people and spreadsheets save them."""

import csv
import re
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from faltung._files import limits

_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d{1,3})?(/\d+)?", re.IGNORECASE)
# What programs write in place of a number. It is neither a title nor a comment.
_NO_VALUE = re.compile(r"[+-]?(nan|inf|infinity)|n/?a|null|none|#n/a|#[a-z/0]+[!?]", re.IGNORECASE)
_COMMENT = re.compile(rf"(^|\s)(?!{_NO_VALUE.pattern})#.*|^```.*", re.IGNORECASE)
_WORD = re.compile(r"^[^\W\d]|[^\W\d]{2}")
_LETTER = re.compile(r"[^\W\deE]")  # other than an exponent's
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")
# Word processors' minus signs, and the brackets of a list copied from a program.
_TYPOGRAPHY = str.maketrans("\N{MINUS SIGN}\N{EN DASH}[]{}", "--    ")


class _Row(NamedTuple):
    place: str  # as an error names it
    fields: list[str]


def is_inline(text: str) -> bool:
    return bool(re.search(r"\d", text) and re.fullmatch(r"[-+\d\s.,;/eE]+", text.translate(_TYPOGRAPHY)))


def inline(text: str) -> NDArray[np.float64]:
    """Commas or spaces part the numbers, and semicolons or line ends the rows."""
    lines = re.split(r"[;\n]", re.sub(r"\]\s*,?\s*\[", ";", text).translate(_TYPOGRAPHY))
    rows = [_row(f"--kernel, row {n}", line, "," if "," in line else " ") for n, line in enumerate(lines, 1)]
    return _matrix([row for row in rows if row.fields])


def read(path: Path) -> NDArray[np.float64]:
    lines = _lines(path)
    if not lines:
        raise ValueError(f"{path} holds no numbers")
    numeric = [line for line in lines.values() if _NUMBER.search(line) and not _LETTER.search(line)]
    if not numeric:
        number, line = lines.popitem()
        raise ValueError(f"{path}, line {number}: {line.strip()[:40]!r} is not a row of numbers")
    separator = _separator(numeric)
    rows = [_row(f"{path}, line {n}", line, separator) for n, line in lines.items()]
    rows = _without_margin(_without_title(rows))
    if separator == ",":
        _check_commas_part_numbers(rows)
    return _matrix(_with_decimal_points(rows))


def _lines(path: Path) -> dict[int, str]:
    """By number, the lines that hold more than comments and separators."""
    if path.stat().st_size > limits.MOST_TEXT_BYTES:
        raise ValueError(f"{path} is beyond the limit for a text kernel, {limits.MOST_TEXT_BYTES >> 20} MiB")
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ValueError(f"{path}, line {line}: this is not UTF-8 text; save the kernel as UTF-8") from None
    uncommented = (_COMMENT.sub("", line) for line in text.translate(_TYPOGRAPHY).split("\n"))
    return {number: line for number, line in enumerate(uncommented, 1) if re.search(r'[^\s,;"]', line)}


def _separator(lines: Sequence[str]) -> str:
    """What parts the numbers. A comma does not where something else does: it is then a decimal comma."""
    text = textwrap.dedent("\n".join(line.rstrip(" \t;") for line in lines))
    if ";" in text:
        return ";"
    if re.search(r"\d +[-+.\d]", text):
        return " "
    if re.search(r"(^|[^,\s] *)\t", text, re.MULTILINE):
        return "\t"
    return "," if "," in text else " "


def _row(place: str, line: str, separator: str) -> _Row:
    """Empty fields at the end of a line are a spreadsheet's padding."""
    line = line.rstrip(" \t;,")
    if separator == " ":
        line = " ".join(line.split())
    try:
        fields = [
            each.strip() for each in next(csv.reader([line], delimiter=separator, skipinitialspace=True))
        ]
    except csv.Error as error:
        raise ValueError(f"{place}: {error}") from None
    while fields and not fields[-1]:
        fields.pop()
    return _Row(place, fields)


def _without_title(rows: list[_Row]) -> list[_Row]:
    """Drops the leading lines of words. One that could be a mistyped row of numbers is an error."""
    width = len(rows[-1].fields)
    for index, row in enumerate(rows):
        words = sum(bool(_WORD.search(field)) and not _NO_VALUE.fullmatch(field) for field in row.fields)
        numbers = sum(bool(_NUMBER.fullmatch(field.replace(",", "."))) for field in row.fields)
        is_rule = not re.search(r"\w", "".join(row.fields))
        if not (words or is_rule):
            return rows[index:]
        has_a_rows_width = numbers and (width == len(row.fields) or (words, numbers) == (1, width))
        if has_a_rows_width or numbers > 2 * words:
            raise ValueError(
                f"{row.place}: this has both words and numbers; if it is a title, start it with #"
            )
    return rows


def _without_margin(rows: list[_Row]) -> list[_Row]:
    """Drops the columns on the left that are empty in every row."""
    margin = min(next(index for index, field in enumerate([*row.fields, "end"]) if field) for row in rows)
    return [row._replace(fields=row.fields[margin:]) for row in rows]


def _check_commas_part_numbers(rows: Sequence[_Row]) -> None:
    """Two columns of whole numbers look like one column with decimal commas."""
    if all(re.fullmatch(r"[+-]?\d+(,\d+)?", ",".join(row.fields)) for row in rows):
        for row in rows:
            if re.fullmatch(r"-0,\d+|\+?0,\d\d+|.*,0\d+|0,5", text := ",".join(row.fields)):
                raise ValueError(
                    f"{row.place}: {text!r} could be one number or two; write a decimal point, "
                    "or part the columns with spaces"
                )


def _with_decimal_points(rows: Sequence[_Row]) -> list[_Row]:
    commas = [(row.place, field) for row in rows for field in row.fields if "," in field]
    has_points = any("." in field for row in rows for field in row.fields)
    if commas and (has_points or all(_GROUPED.fullmatch(field) for _, field in commas)):
        place, field = commas[0]
        raise ValueError(
            f"{place}: the comma in {field!r} could mark decimals or thousands; "
            "write decimal points, and no thousands marks"
        )
    return [
        row._replace(
            fields=[field.replace(",", ".") if field.count(",") == 1 else field for field in row.fields]
        )
        for row in rows
    ]


def _matrix(rows: Sequence[_Row]) -> NDArray[np.float64]:
    matrix = [[_number(row.place, field) for field in row.fields] for row in rows]
    for row in rows:
        if len(row.fields) != len(rows[0].fields):
            raise ValueError(
                f"{row.place}: this has {len(row.fields)} numbers, and the first row {len(rows[0].fields)}"
            )
    return np.array(matrix)


def _number(place: str, field: str) -> float:
    if not field:
        raise ValueError(f"{place}: a cell is empty; write 0 if that is meant")
    numerator, _, denominator = field.partition("/")
    if not _NUMBER.fullmatch(field) or float(denominator or 1) == 0 or np.isinf(float(numerator)):
        raise ValueError(f"{place}: {field[:40]!r} is not a finite number")
    return float(numerator) / float(denominator or 1)
