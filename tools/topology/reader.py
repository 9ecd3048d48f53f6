"""SCALE-Sim's topology files: lists of GEMM or convolution layers, each read as a product.

SCALE-Sim skips the first line and goes by position. Here a row of headings, if there is one, says
which column is which and where the table starts, so that titles and moved columns do no harm.
"""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import attrs

from accelemu.tools.spreadsheet import Cell, read_rows
from accelemu.uapi.errors import InputError

_GEMM = {"M": "m", "N": "n", "K": "k"}
_CONVOLUTION = {
    "IFMAP Height": "(ifmap|input)(height|h)",
    "IFMAP Width": "(ifmap|input)(width|w)",
    "Filter Height": "(filter|kernel)(height|h)",
    "Filter Width": "(filter|kernel)(width|w)",
    "Channels": "(num|in|input)?channels?",
    "Num Filter": "(num|numberof)?filters?",
    "Strides": "strides?",
}
"""Each column of sizes, in SCALE-Sim's order, and what the letters of its heading may be."""
_NAME = "(layer)?(name)?|l"
_COMMENT = re.compile(r"#(?!\d+$)")  # A layer may well be called #2.
_TOTAL = re.compile(r"(grand )?totals?:?", re.IGNORECASE)
_DEPTHWISE = re.compile(r"DP|(?<![A-Za-z])[Dd][Pp](?![A-Za-z])")
_NUMBER = re.compile(r"[+-]?\d[\d\s.,']*(e[+-]?\d+)?", re.IGNORECASE)
_RATIO = re.compile(r"(\d+):(\d+)(:00)?")  # A spreadsheet takes 2:4 for a time of day.


@attrs.frozen
class Layer:
    """`count` products of an m x k matrix and a k x n one."""

    name: str
    row: int
    m: int
    n: int
    k: int
    count: int = 1
    sparse: bool = False


class _Columns(NamedTuple):
    """Indices into a row."""

    name: int | None
    sizes: dict[str, int]


def read_topology(path: Path) -> list[Layer]:
    rows = [row for row in read_rows(path) if not _COMMENT.match(row[0].text)]
    layers: list[Layer] = []
    columns = None
    for row in _without_titles(rows):
        if headings := _headings(row):
            columns = headings
        elif not (layers and _TOTAL.fullmatch(next(cell.text for cell in row if cell.text))):
            columns = columns or _by_position(row, rows)
            layers.append(_layer(row, columns))
    if not layers:
        raise InputError(
            f"{path}: there are no layers; a row has a name and then {', '.join(_GEMM)}, "
            f"or a name and then {', '.join(_CONVOLUTION)}"
        )
    return layers


def _headings(row: Sequence[Cell]) -> _Columns | None:
    words = [re.sub(r"\(.*\)|[\W_]", "", cell.text.lower()) for cell in row]

    def find(pattern: str) -> int | None:
        return next((at for at, w in enumerate(words) if w and re.fullmatch(pattern, w)), None)

    for kind in (_CONVOLUTION, _GEMM):
        sizes = {name: at for name, pattern in kind.items() if (at := find(pattern)) is not None}
        if len(sizes) == len(kind):
            name, first = find(_NAME), min(sizes.values())
            return _Columns(first - 1 if name is None and first else name, sizes)
    return None


def _without_titles(rows: Sequence[Sequence[Cell]]) -> Sequence[Sequence[Cell]]:
    """A title may hold a number. With no headings to go by, such a row may be a bad layer."""
    least = len(_GEMM) if any(map(_headings, rows)) else 1
    for at, row in enumerate(rows):
        if _headings(row) or (len(row) >= len(_GEMM) and _count_numbers(row) >= least):
            return rows[at:]
    return []


def _count_numbers(row: Sequence[Cell]) -> int:
    return sum(bool(_NUMBER.fullmatch(cell.text)) for cell in row[1:])


def _by_position(first: Sequence[Cell], rows: Sequence[Sequence[Cell]]) -> _Columns:
    name = next(at for at, cell in enumerate(first) if cell.text)
    most = max(_count_numbers(row[name:]) for row in rows)
    kind = _CONVOLUTION if most > len(_GEMM) else _GEMM
    return _Columns(name, {heading: at for at, heading in enumerate(kind, name + 1)})


def _layer(row: Sequence[Cell], columns: _Columns) -> Layer:
    def cell(at: int) -> Cell:
        return row[at] if at < len(row) else attrs.evolve(row[0], text="", column=at + 1)

    cells = {heading: cell(at) for heading, at in columns.sizes.items()}
    sizes = [_size(heading, each) for heading, each in cells.items()]
    name = ("" if columns.name is None else cell(columns.name).text) or f"row {row[0].row}"
    ratios = (_RATIO.fullmatch(each.text) for at, each in enumerate(row) if at != columns.name)
    sparse = any(ratio and int(ratio[1]) != int(ratio[2]) for ratio in ratios)
    if len(sizes) == len(_GEMM):
        m, n, k = sizes
        return Layer(name, row[0].row, m, n, k, sparse=sparse)
    height, width, filter_height, filter_width, channels, filters, stride = sizes
    pixels = 1
    for side, size, window in (("Height", height, filter_height), ("Width", width, filter_width)):
        if window > size:
            problem = f"Filter {side} is {window}, which is more than the IFMAP's {size}"
            raise cells[f"Filter {side}"].error(problem)
        pixels *= -(-(size - window + stride) // stride)  # SCALE-Sim rounds up.
    depth, count = (1, channels) if _DEPTHWISE.search(name) else (channels, 1)
    k = filter_height * filter_width * depth
    return Layer(name, row[0].row, pixels, filters, k, count, sparse)


def _size(heading: str, cell: Cell) -> int:
    if not cell.text:
        raise cell.error(f"{heading} is missing")
    if (size := cell.integer(heading)) < 1:
        raise cell.error(f"{heading} must be at least 1, not {cell.text}")
    return size
