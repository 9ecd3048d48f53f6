"""A sweep's table: a row for each point, in the grid's order, and its CSV form."""

import collections
import math
import re
import statistics
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import attrs

from accelemu.firmware.profile import Value, parse_value
from accelemu.tools.spreadsheet import Cell, read_rows, write_csv
from accelemu.tools.sweep.grid import DEVICE, POLICY, SEED, Axis, Point
from accelemu.uapi.errors import InputError

FORMAT_VERSION = 1
ERROR, FORMAT = "error", "format"
USUAL = ("device_time_us", "total_time_us", "verified", "findings", "job_count")
_OWN = (DEVICE, POLICY, SEED, ERROR, FORMAT, *USUAL)
"""The columns whose names no parameter or result of a script may take."""

Figures: TypeAlias = dict[str, Value]


def figures_of(document: Mapping[str, Any]) -> Figures:
    """The numbers in a `run --json` document, and its error."""
    document = dict(document)
    findings, engines = document.pop("findings"), document.pop("engines")
    document |= {"findings": len(findings), "job_count": document.pop("jobs")}
    for name, value in document.pop("results", {}).items():
        document[f"results.{name}" if name in _OWN else name] = value
    figures = dict(_numbers(document, depth=2))
    kinds = collections.defaultdict(list)
    for name, busy in engines.items():  # hvx0 to hvx5 make one column, as do 24 cubes.
        kinds[re.sub(r"[\d.]*\d(?=\.|$)", "", name, count=1)].append(busy)
    figures |= {f"busy.{kind}": round(statistics.fmean(each), 6) for kind, each in kinds.items()}
    if problem := document.get(ERROR) or (findings and findings[0]["message"]):
        figures[ERROR] = problem
    return figures


def _numbers(document: Mapping[str, Any], depth: int) -> Iterator[tuple[str, Value]]:
    for name, value in document.items():
        if isinstance(value, int | float) and math.isfinite(value):
            yield name, value
        elif isinstance(value, Mapping) and depth > 1:
            yield from ((f"{name}.{key}", each) for key, each in _numbers(value, depth - 1))


@attrs.frozen
class Results:
    axes: Sequence[str]
    """The first columns. The last of them is the seed."""
    rows: Sequence[Figures]

    @classmethod
    def of(cls, axes: Sequence[Axis], points: Iterable[tuple[Point, Figures]]) -> "Results":
        names = [f"p.{a.key}" if a.flag and a.key in _OWN else a.key for a in axes]
        rows = [
            figures | dict(zip(names, map(parse_value, point), strict=True))
            for point, figures in points
        ]
        return cls(names, rows)

    @property
    def metrics(self) -> list[str]:
        names = dict.fromkeys([*USUAL, *(name for row in self.rows for name in row)])
        return [name for name in names if name not in (*self.axes, ERROR)]

    @property
    def varying(self) -> list[str]:
        return [name for name in self.axes if len({row[name] for row in self.rows}) > 1]

    @property
    def failed(self) -> int:
        return sum(ERROR in row for row in self.rows)

    def save(self, path: Path) -> None:
        columns = [*self.axes, *self.metrics, ERROR]
        rows = ([*map(row.get, columns), FORMAT_VERSION] for row in self.rows)
        write_csv(path, [*columns, FORMAT], rows)

    @classmethod
    def load(cls, path: Path) -> "Results":
        """A saved table, also after a spreadsheet has saved it again."""
        lines = iter(read_rows(path))
        for heading in lines:  # Titles may stand above it.
            if {SEED, FORMAT} <= set(names := [cell.text for cell in heading]):
                break
        else:
            raise InputError(f"{path}: a sweep's results need the columns '{SEED}' and '{FORMAT}'")
        axes = names[: names.index(SEED) + 1]
        for cell in heading[: len(axes)]:
            if cell.text in (*USUAL, ERROR, FORMAT):
                raise cell.error(f"'{cell.text}' must come after '{SEED}', which ends the axes")
        rows = []
        for line in lines:
            row = {n: _value(n, cell) for n, cell in zip(names, line, strict=False) if cell.text}
            if (version := row.pop(FORMAT, None)) != FORMAT_VERSION:
                raise line[-1].error(
                    f"'{FORMAT}' is {version}, and this accelemu reads format {FORMAT_VERSION}"
                )
            rows.append(dict.fromkeys(axes, "") | row)
        if not rows:
            raise InputError(f"{path}: there are headings, but no points")
        return cls(axes, rows)


def _value(column: str, cell: Cell) -> Value:
    if column == ERROR:
        return cell.text
    if cell.decimal_comma and re.fullmatch(r"-?\d+,\d+([eE][+-]?\d+)?", cell.text):
        return cell.number(column)
    return parse_value(cell.text)
