"""A trial as columns against time. Each tenant is a letter, so it reads without colour."""

import string
from collections import Counter

from accelemu.tools.tenants.figures import Trial
from accelemu.tools.trace.gantt import Lane, gantt

LETTERS = string.ascii_uppercase
"""Those of a mix's tenants, in order."""
RECONFIGURING, IDLE = "#", "."
LEGEND = (
    "A letter is a tenant's matmuls, in lower case if they fill under half of the cell; "
    f"'{RECONFIGURING}' is reconfiguring, and '{IDLE}' idle. "
    "A periodic tenant shows in every cell that it ran in."
)


def draw(trial: Trial, columns: range, unit: str, width: int) -> str:
    """A row for each column, ending in the share of the time that it ran matmuls."""
    spans = [span for usage in trial.usages for span in usage.spans if not span.reconfiguring]
    lanes = [
        Lane(f"{unit} {column}", [span[:2] for span in spans if column in span.columns])
        for column in columns
    ]
    lines = gantt(lanes, 0, trial.duration, width).splitlines()
    for row, column in enumerate(columns):  # The chart's frame, with letters for its shades.
        name, bar, *rest = lines[row].split("|")
        lines[row] = "|".join([name, _row(trial, column, len(bar)), *rest])
    return "\n".join(lines)


def _row(trial: Trial, column: int, count: int) -> str:
    """Counts in units of 1/`count` ps, in which every cell's edge is a whole number."""
    size = trial.duration
    cells: list[Counter[str]] = [Counter() for _ in range(count)]
    for letter, usage in zip(LETTERS, trial.usages, strict=False):
        for span in usage.spans:
            if column in span.columns:
                glyph = RECONFIGURING if span.reconfiguring else letter
                low, high = span.start * count, span.end * count
                for at in range(low // size, (high - 1) // size + 1):
                    cells[at][glyph] += min(high, (at + 1) * size) - max(low, at * size)
    periodic = {
        letter for letter, use in zip(LETTERS, trial.usages, strict=False) if use.tenant.periodic
    }
    return "".join(_glyph(cell, periodic, size) for cell in cells)


def _glyph(cell: Counter[str], periodic: set[str], size: int) -> str:
    if not cell:
        return IDLE
    glyph = max(cell, key=lambda each: (each in periodic, cell[each]))
    return glyph if 2 * cell[glyph] >= size else glyph.lower()
