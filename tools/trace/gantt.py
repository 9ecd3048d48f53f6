"""A Gantt chart for a terminal. It needs no colour: a cell's glyph is the share of it that is busy.

So a lane of a million short commands reads as its load, and a zoom into it shows the commands.
"""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from accelemu.tools.text import printable
from accelemu.uapi.clock import MS, NS, SEC, US

BLOCKS = "·░▒▓█"
ASCII = " .:+#"
"""Glyphs for idle, under a third, under two thirds, under all, and all of a cell."""

_NARROWEST = 10


class Lane(NamedTuple):
    name: str
    spans: Iterable[tuple[int, int]]
    """Start and end in picoseconds. They may overlap, and come in any order."""


def gantt(lanes: Sequence[Lane], start: int, end: int, width: int, glyphs: str = BLOCKS) -> str:
    """The window from `start` to `end`, in lines of at most `width`, above an axis from 0."""
    end = max(end, start + 1)
    names = [printable(lane.name) for lane in lanes]
    margin = min(max(map(len, names), default=0), max(width // 3, 4))
    cells = max(width - margin - len(" || 100%"), _NARROWEST)
    lines = []
    for name, lane in zip(names, lanes, strict=True):
        shares = _shares(lane.spans, start, end, cells)
        bar = "".join(glyphs[_level(share)] for share in shares)
        name = name if len(name) <= margin else f"~{name[1 - margin :]}"
        lines.append(f"{name:<{margin}} |{bar}| {sum(shares) / cells:4.0%}")
    ticks, labels = _axis(start, end, cells)
    lines += [f"{'':{margin}} +{ticks}+", f"{'':{margin}}  {labels}"]
    return "\n".join(line[:width].rstrip() for line in lines)


def legend(glyphs: str = BLOCKS) -> str:
    return f"busy: {glyphs[1]} <1/3  {glyphs[2]} <2/3  {glyphs[3]} most  {glyphs[4]} all"


def glyphs_for(encoding: str | None) -> str:
    """The best glyphs that a stream with this encoding can show."""
    return BLOCKS if (encoding or "").lower().startswith("utf") else ASCII


def _shares(spans: Iterable[tuple[int, int]], start: int, end: int, cells: int) -> list[float]:
    """Counts in units of 1/`cells` ps, in which every cell's edge is a whole number."""
    size, busy, reached = end - start, [0] * cells, start
    for low, high in sorted(spans):
        low, high = max(low, reached), min(high, end)
        if low >= high:
            continue
        reached = high
        low, high = (low - start) * cells, (high - start) * cells
        for cell in range(low // size, (high - 1) // size + 1):
            busy[cell] += min(high, (cell + 1) * size) - max(low, cell * size)
    return [amount / size for amount in busy]


def _level(share: float) -> int:
    return 4 if share > 0.98 else math.ceil(share * 3)


def _axis(start: int, end: int, cells: int) -> tuple[str, str]:
    """Ticks at round times, as many as their labels leave room for."""
    units = ((SEC, "s"), (MS, "ms"), (US, "us"))
    unit, name = next((pair for pair in units if end >= pair[0]), (NS, "ns"))
    for step in (digit * 10**power for power in range(30) for digit in (1, 2, 5)):
        places = max(0, len(str(unit)) - len(str(step)))
        if step * cells >= (len(f"{end / unit:.{places}f} {name}") + 3) * (end - start):
            break
    ticks, labels = ["-"] * cells, ""
    for time in range(-(-start // step) * step, end, step):
        cell = (time - start) * cells // (end - start)
        label = f"{time / unit:.{places}f} {name}" if time else "0"
        ticks[cell] = "+"
        if cell + len(label) <= cells + len("| 100%"):
            labels = labels.ljust(cell) + label
    return "".join(ticks), labels
