"""CSV as people save it, and CSV that a spreadsheet will not misread.

Spreadsheets choose the separator and the decimal mark by locale, pad rows with empty cells, and
turn text such as `1-2` or `=x` into a date or a formula.
"""

import csv
import io
import math
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

import attrs

from accelemu.uapi.errors import InputError
from accelemu.uapi.files import read_text, replace_file

_SEPARATORS = ",;\t"
_MONTHS = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
_NOT_TAKEN_AS_TEXT = re.compile(
    rf"\s|[=+\-@'(]|[$\d.,][\d\s.,:/%e+-]*([ap]m?|({_MONTHS})[a-z]*[\d\s/-]*)?$"
    rf"|({_MONTHS})[a-z]*[\s./-]*\d[\d\s,/-]*$|(true|false)$",
    re.IGNORECASE,
)
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}([,.' \u00a0\u202f])\d{3}(\1\d{3})*")


@attrs.frozen
class Cell:
    text: str
    path: Path
    row: int
    column: int
    """Both count from 1, as a spreadsheet shows them."""
    decimal_comma: bool = False

    def error(self, problem: str) -> InputError:
        return InputError(f"{self.path}: row {self.row}, column {self.column}: {problem}")

    def number(self, what: str) -> float:
        text = re.sub(r"[' \u00a0\u202f]", "", self.text)
        if "," in text and "." in text:
            text = text.replace("." if text.rfind(",") > text.rfind(".") else ",", "")
        elif "," in text and not self.decimal_comma and _GROUPED.fullmatch(text):
            text = text.replace(",", "")
        elif "." in text and self.decimal_comma and _GROUPED.fullmatch(text):
            if text.count(".") == 1:
                whole, fraction = text.replace(".", ""), text.replace(".", ",")
                raise self.error(f"{what} '{text}' is ambiguous: write {whole} or {fraction}")
            text = text.replace(".", "")
        try:
            value = float(text.replace(",", "."))
        except ValueError:
            value = math.nan
        if not math.isfinite(value) or "_" in text:
            raise self.error(f"{what} must be a number, not '{self.text}'")
        return value

    def integer(self, what: str) -> int:
        grouped = _GROUPED.fullmatch(self.text)
        if grouped and (grouped[1] != "." or self.decimal_comma):
            return int(self.text.replace(grouped[1], ""))
        value = self.number(what)
        if not value.is_integer():
            raise self.error(f"{what} must be a whole number, not '{self.text}'")
        return int(value)


def read_rows(path: Path) -> list[list[Cell]]:
    """The rows that hold anything, each without its trailing empty cells and outer spaces."""
    text = read_text(path)
    if "\0" in text:
        raise InputError(f"{path}: this is not text; save it as CSV")
    hint = re.match(r"sep=(.)\n", text)  # Excel's own way to name the separator.
    if hint:
        text = text[hint.end() :]
    try:
        tables = {mark: _split(text, mark) for mark in (hint[1] if hint else _SEPARATORS)}
    except csv.Error as error:
        raise InputError(f"{path}: this is not CSV: {error}") from None
    # The separator splits the most rows; of several that do, into the most cells.
    mark = max(
        tables, key=lambda m: (sum(len(row) > 1 for row in tables[m]), sum(map(len, tables[m])))
    )
    comma = mark == ";" and not _has_decimal_points(tables[mark])
    rows = []
    for number, texts in enumerate(tables[mark], 1):
        cells = [Cell(_plain(t), path, number, at, comma) for at, t in enumerate(texts, 1)]
        while cells and not cells[-1].text:
            cells.pop()
        if cells:
            rows.append(cells)
    return rows


def as_csv(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Numbers stay numbers, None is empty, and a string stays text in a spreadsheet."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    for row in (headings, *rows):
        writer.writerow(_guarded(cell) if isinstance(cell, str) else cell for cell in row)
    return text.getvalue()


def write_csv(path: Path, headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    text = as_csv(headings, rows)
    with replace_file(path) as file:
        # Without a byte-order mark, Excel reads UTF-8 as ANSI.
        file.write(text.encode("utf-8" if text.isascii() else "utf-8-sig"))


def _split(text: str, mark: str) -> list[list[str]]:
    return list(csv.reader(io.StringIO(text), delimiter=mark, skipinitialspace=True))


def _has_decimal_points(table: Iterable[Sequence[str]]) -> bool:
    """Whether some number's point can only be a decimal one, and none has a decimal comma."""
    numbers = (re.fullmatch(r"[+-]?\d+([.,])\d+", text.strip()) for row in table for text in row)
    return {n[1] for n in numbers if n and not _GROUPED.fullmatch(n[0])} == {"."}


def _guarded(text: str) -> str:
    return f"'{text}" if _NOT_TAKEN_AS_TEXT.match(text) else text


def _plain(text: str) -> str:
    text = text.strip()
    return text[1:] if text.startswith("'") and _guarded(text[1:]) == text else text
