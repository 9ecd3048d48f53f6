"""A sweep's results as lines: one figure against one axis, with a line for each of the rest."""

import collections
import itertools
import statistics
from pathlib import Path
from typing import Any

from accelemu.firmware.profile import Value
from accelemu.tools.plot import figure
from accelemu.tools.sweep.grid import SEED
from accelemu.tools.sweep.results import ERROR, Results

_MARKERS = "os^Dv"
_MAX_TICKS = 12
_MAX_NAMED_LINES = 20


def plot(results: Results, path: Path, title: str, x: str | None, y: str) -> None:
    """Seeds give a mean and a range. Points that failed are left out."""
    x = x or _longest_axis(results)
    others = [name for name in results.varying if name not in (x, SEED)]
    lines: dict[str, dict[Value, list[float]]] = collections.defaultdict(dict)
    for row in results.rows:
        if ERROR not in row and isinstance(value := row.get(y), int | float):
            name = ", ".join(f"{other}={row[other]}" for other in others)
            lines[name].setdefault(row[x], []).append(value)
    values = list(dict.fromkeys(row[x] for row in results.rows))
    numeric = all(type(value) in (int, float) for value in values)
    place: dict[Value, Any] = {value: value if numeric else at for at, value in enumerate(values)}
    with figure(path, 8, 4.5) as drawing:
        axes = drawing.subplots()
        for number, (name, line) in enumerate(lines.items()):
            xs, ys = zip(*sorted((place[at], each) for at, each in line.items()), strict=True)
            means = list(map(statistics.fmean, ys))
            style = _MARKERS[number // 10 % len(_MARKERS)] + "-" * numeric
            (drawn,) = axes.plot(xs, means, style, label=name, markersize=5)
            axes.vlines(xs, list(map(min, ys)), list(map(max, ys)), drawn.get_color())
        if numeric and _is_geometric(sorted(place.values())):
            axes.set_xscale("log")
            axes.minorticks_off()
        if len(values) <= _MAX_TICKS or not numeric:
            axes.set_xticks(list(place.values()), [f"{v:,}" if numeric else str(v) for v in values])
        left_out = f" ({results.failed:,} failed, and not shown)" * bool(results.failed)
        axes.set(xlabel=x, ylabel=y, title=title + left_out)
        axes.set_ylim(bottom=min(0, axes.dataLim.y0))
        axes.grid(alpha=0.3)
        if others and 0 < len(lines) <= _MAX_NAMED_LINES:
            drawing.legend(loc="outside right upper", frameon=False)


def _longest_axis(results: Results) -> str:
    names = [name for name in results.varying if name != SEED] or [SEED]
    return max(reversed(names), key=lambda name: len({row[name] for row in results.rows}))


def _is_geometric(values: list[float]) -> bool:
    rising = (0 < low * 1.9 <= high for low, high in itertools.pairwise(values))
    return len(values) > 3 and all(rising)
