"""Plain-text output that every command shares: tables, sizes and progress."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeVar

import click

T = TypeVar("T")


def table(headings: Sequence[str], rows: Sequence[Sequence[object]], align: str = "") -> str:
    """Columns two spaces apart. `align` has a `<` or `>` for each; those it lacks go left."""
    cells = [[printable(str(cell)) for cell in row] for row in (headings, *rows) if row]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    sides = align.ljust(len(widths), "<")
    return "\n".join(
        "  ".join(
            f"{cell:{side}{width}}" for cell, side, width in zip(row, sides, widths, strict=True)
        ).rstrip()
        for row in cells
    )


def printable(text: str) -> str:
    """`text` with control characters spelt out, so that a name from a file stays a name."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def format_bytes(count: float) -> str:
    for unit, name in ((1 << 30, "GiB"), (1 << 20, "MiB"), (1 << 10, "KiB")):
        if count >= unit:
            return f"{count / unit:.4g} {name}"
    return f"{count:.0f} B"


def progress(items: Iterable[T], label: str, length: int | None = None) -> Iterator[T]:
    """Iterate with a progress bar on stderr, if that is a terminal."""
    hidden = not sys.stderr.isatty()
    with click.progressbar(
        items, length, label, show_pos=True, file=sys.stderr, hidden=hidden
    ) as bar:
        yield from bar
