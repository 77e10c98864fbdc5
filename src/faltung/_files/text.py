"""Kernels written out as numbers: on the command line, or in a file as people and spreadsheets save them."""

import codecs
import csv
import re
import textwrap
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from faltung._files import limits
from faltung._files.text_labels import Row, without_labels, without_printed_labels

_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d{1,3})?(/\d+)?", re.IGNORECASE)
# What programs write in place of a number. It is neither a title nor a comment.
_NO_VALUE = re.compile(r"[+-]?(nan|inf|infinity)|n/?a|null|none|#n/a|#[a-z/0]+[!?]", re.IGNORECASE)
_COMMENT = re.compile(rf"(^|\s)(?!{_NO_VALUE.pattern})#.*|^```.*", re.IGNORECASE)
_WORD = re.compile(r"^[^\W\d]|[^\W\d]{2}")
_LETTER = re.compile(r"[^\W\deE]")  # other than an exponent's
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")
# Word processors' minus signs, and the brackets of a list copied from a program.
_TYPOGRAPHY = str.maketrans("\N{MINUS SIGN}\N{EN DASH}[]{}", "--    ")
_BETWEEN_ROWS = re.compile(r"(?<=[]}])\s*(?:,\s*)?(?=[\[{])")
_FACTOR = re.compile(
    r"""
      [\d)] \s* [*/x\N{MULTIPLICATION SIGN}\N{MIDDLE DOT}] \s* (?:$ | [\w.]{0,40} [\[{(])  # 1/16 * [
    | (?:^|=) \s* \(? (?:-|[-+]?[\d.][\d./e-]*) \)? \s* (?:[a-z_][\w.]*\()? [\[{]     # k = -[   or   1/4 [
    | []})] \s* \.? [*/\N{MULTIPLICATION SIGN}\N{DIVISION SIGN}] \s* [\d.(]           # ] / 16
    """,
    re.VERBOSE | re.IGNORECASE,
)
_FACTOR_IN_TITLE = re.compile(
    r"""
      (?<![\w/]) 1(?:\.0*)? \s* / \s* \d+ (?![\d/])                                   # (1/16), and no date
    | \b (?:divi|factor|scale|multipl)\w* \s* (?:[:=,;\t]|by) \s* [-+.\d]             # divisor: 16
    | = [^=]* [-+*/] [^=]* [\[{(] \s* $                                               # k = gain * [
    """,
    re.VERBOSE | re.IGNORECASE,
)
_LONGEST_TITLE = 500  # of what is searched, which takes quadratic time
_OPENS_WITH_A_WEIGHT = re.compile(r"(?:[\[{]|\w\()\s*[-+.]*\d[^]})]*$|=.*\[\s*[-+.]*\d")


def is_inline(text: str) -> bool:
    return bool(re.search(r"\d", text) and re.fullmatch(r"[-+\d\s.,;/eE]+", text.translate(_TYPOGRAPHY)))


def inline(text: str) -> NDArray[np.float64]:
    """Commas or spaces part the numbers, and semicolons or line ends the rows."""
    _check_no_factor("--kernel", text, _FACTOR)
    lines = re.split(r"[;\n]", _BETWEEN_ROWS.sub(";", text).translate(_TYPOGRAPHY))
    rows = [_row(f"--kernel, row {n}", line, "," if "," in line else " ") for n, line in enumerate(lines, 1)]
    return _matrix([row for row in rows if row.fields])


def read(path: Path) -> NDArray[np.float64]:
    lines = _lines(path)
    if not lines:
        raise ValueError(f"{path} holds no numbers")
    plain = [line.translate(_TYPOGRAPHY) for _, line in lines]
    numeric = [line for line in plain if _NUMBER.search(line) and not _LETTER.search(line)]
    if not numeric:
        place, line = lines[-1]
        raise ValueError(f"{place}: {line.strip()[:40]!r} is not a row of numbers")
    separator = _separator(numeric)
    rows = [_row(place, line, separator) for place, line in lines]
    titles = _count_titles(rows)
    rows = _without_margin(without_labels(rows[:titles], rows[titles:]))
    if separator == ",":
        _check_commas_part_numbers(rows)
    return _matrix(_with_decimal_points(rows))


def _lines(path: Path) -> list[tuple[str, str]]:
    """With their places, the lines that hold more than comments and separators. Each holds one row."""
    lines = []
    for number, line in enumerate(_text(path).split("\n"), 1):
        place = f"{path}, line {number}"
        line = without_printed_labels(place, _COMMENT.sub("", line).replace("\N{MINUS SIGN}", "-"))
        _check_no_factor(place, line, _FACTOR)
        parts = [line] if _LETTER.search(line) else _BETWEEN_ROWS.split(line)
        lines += [(place, part) for part in parts if re.search(r'[^][{}\s,;"]', part)]
    return lines


def _text(path: Path) -> str:
    if path.stat().st_size > limits.MOST_TEXT_BYTES:
        raise ValueError(f"{path} is beyond the limit for a text kernel, {limits.MOST_TEXT_BYTES >> 20} MiB")
    data = path.read_bytes()
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise ValueError(f"{path}, line 1: this is not UTF-8 text but UTF-16; save the kernel as UTF-8")
    if re.search(rb"[\0-\x08]", data):
        raise ValueError(
            f"{path} is a binary file, or UTF-16, and its name has no known format's ending; "
            "save the kernel as .npy, or as UTF-8 text"
        )
    try:
        return re.sub(r"\r\n?", "\n", data.decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ValueError(f"{path}, line {line}: this is not UTF-8 text; save the kernel as UTF-8") from None


def _check_no_factor(place: str, line: str, factor: re.Pattern[str]) -> None:
    if factor.search(line):
        raise ValueError(
            f"{place}: {line.strip()[:40]!r} has a factor for the weights; delete it, "
            "and give it as --scale, or use --normalize"
        )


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


def _row(place: str, written: str, separator: str) -> Row:
    """Empty fields at the end of a line are a spreadsheet's padding."""
    line = written.translate(_TYPOGRAPHY).rstrip(" \t;,")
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
    return Row(place, fields, written)


def _count_titles(rows: list[Row]) -> int:
    """They are the leading lines of words. One that could hold weights, or their factor, is an error."""
    width = len(rows[-1].fields)
    for index, row in enumerate(rows):
        words = sum(bool(_WORD.search(field)) and not _NO_VALUE.fullmatch(field) for field in row.fields)
        numbers = sum(bool(_NUMBER.fullmatch(field.replace(",", "."))) for field in row.fields)
        is_rule = not re.search(r"\w", "".join(row.fields))
        if not (words or is_rule):
            return index
        title = row.line[:_LONGEST_TITLE]
        _check_no_factor(row.place, title, _FACTOR_IN_TITLE)
        has_a_rows_width = numbers and (width == len(row.fields) or (words, numbers) == (1, width))
        if has_a_rows_width or numbers > 2 * words or _OPENS_WITH_A_WEIGHT.search(title):
            raise ValueError(
                f"{row.place}: this has both words and numbers; if it is a title, start it with #"
            )
    return 0


def _without_margin(rows: list[Row]) -> list[Row]:
    """Drops the columns on the left that are empty in every row."""
    margin = min(next(index for index, field in enumerate([*row.fields, "end"]) if field) for row in rows)
    return [row._replace(fields=row.fields[margin:]) for row in rows]


def _check_commas_part_numbers(rows: Sequence[Row]) -> None:
    """Two columns of integers look like one column with decimal commas."""
    if all(re.fullmatch(r"[+-]?\d+(,\d+)?", ",".join(row.fields)) for row in rows):
        for row in rows:
            if re.fullmatch(r"-0,\d+|\+?0,\d\d+|.*,0\d+|0,5", text := ",".join(row.fields)):
                raise ValueError(
                    f"{row.place}: {text!r} could be one number or two; write a decimal point, "
                    "or part the columns with spaces"
                )


def _with_decimal_points(rows: Sequence[Row]) -> list[Row]:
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


def _matrix(rows: Sequence[Row]) -> NDArray[np.float64]:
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
