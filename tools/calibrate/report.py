"""Predicted against measured: as text, as JSON and as a picture."""

import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from accelemu.tools.calibrate.relations import Verdict
from accelemu.tools.calibrate.rows import Prediction, mean_error, worst_error
from accelemu.tools.plot import figure
from accelemu.tools.text import table
from accelemu.tools.trace.gantt import glyphs_for

MEAN_LIMIT, ROW_LIMIT = 0.15, 0.35
_BAR_STEP, _BAR_CELLS = 0.05, 7

Groups = Mapping[str, Sequence[Prediction]]


def within_limits(predictions: Sequence[Prediction]) -> bool:
    return mean_error(predictions) <= MEAN_LIMIT and worst_error(predictions) <= ROW_LIMIT


def rows_text(predictions: Sequence[Prediction]) -> str:
    headings = ["row", "device", "case", "measured", "predicted", "", "error", "-35%   0   +35%"]
    lines = [
        [
            each.row.id,
            each.profile.name,
            each.row.case + " *" * (each.share < 1),
            _number(each.row.measured),
            _number(each.value),
            each.row.quantity.unit,
            f"{each.error:+.1%}",
            _bar(each.error),
        ]
        for each in predictions
    ]
    return table(headings, lines, "<<<>><>")


def errors_text(groups: Groups, heading: str) -> str:
    lines = [
        (name, len(rows), f"{mean_error(rows):.1%}", f"{worst_error(rows):.1%}")
        for name, rows in groups.items()
    ]
    return table((heading, "rows", "mean error", "worst"), lines, "<>>>")


def relations_text(verdicts: Sequence[Verdict]) -> str:
    lines = [
        (v.relation.text, f"{v.measured:.2f}", f"{v.predicted:.2f}", "yes" if v.holds else "NO")
        for v in verdicts
    ]
    return table(("relation (ratio of two rows)", "measured", "predicted", "kept"), lines, "<>>")


def row_document(each: Prediction) -> dict[str, Any]:
    row = each.row
    return {
        "id": row.id,
        "family": each.profile.family,
        "device": each.profile.name,
        "case": row.case,
        "unit": row.quantity.unit,
        "measured": row.measured,
        "predicted": each.value,
        "error": each.error,
        "counted": row.counted,
        "share_run": each.share,
        "command": row.command(each.profile.origin),
    }


def errors_document(predictions: Sequence[Prediction]) -> dict[str, Any]:
    return {
        "rows": len(predictions),
        "mean_error": mean_error(predictions),
        "worst_error": worst_error(predictions),
    }


def relation_document(verdict: Verdict) -> dict[str, Any]:
    relation, measured, predicted = verdict
    return {
        "relation": relation.text,
        "measured": measured,
        "predicted": predicted,
        "kept": verdict.holds,
    }


def plot(path: Path, groups: Groups) -> None:
    """Each row's time, whatever unit it was published in, and its error."""
    with figure(path, 10, 4.8) as drawing:
        times, errors = drawing.subplots(1, 2)
        for (name, rows), marker in zip(groups.items(), "os^x" * len(groups), strict=False):
            predicted = [each.time(each.row.quantity.time) for each in rows]
            measured = [time / each.slowness for time, each in zip(predicted, rows, strict=True)]
            label = f"{name}: {mean_error(rows):.1%} mean error"
            times.loglog(measured, predicted, marker, markersize=4.5, label=label)
            errors.semilogx(
                measured, [100 * (r.slowness - 1) for r in rows], marker, markersize=4.5
            )
        times.axline(
            *((end, end) for end in times.get_xlim()), color="0.6", linewidth=0.8, zorder=0
        )
        times.set(xlabel="measured time, \u00b5s", ylabel="predicted time, \u00b5s")
        drawing.legend(frameon=False, loc="outside lower center", ncols=2)
        for axis in (times.xaxis, times.yaxis, errors.xaxis):
            axis.set_major_formatter("{x:,g}")
            axis.set_minor_formatter("")
        for limit in (MEAN_LIMIT, ROW_LIMIT):
            errors.axhspan(-100 * limit, 100 * limit, color="0.5", alpha=0.1, linewidth=0)
        errors.axhline(0, color="0.6", linewidth=0.8, zorder=0)
        errors.set(xlabel="measured time, \u00b5s", ylabel="error in time, % (shaded: 15 and 35)")


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 1000 else f"{value:,.1f}" if value >= 40 else f"{value:.2f}"


def _bar(error: float) -> str:
    """A cell for each 5%, to the left or the right of the axis."""
    cells, mark = round(abs(error) / _BAR_STEP), glyphs_for(getattr(sys.stdout, "encoding", ""))[-1]
    bar = mark * min(cells, _BAR_CELLS)
    if abs(error) > ROW_LIMIT:
        bar = f"{bar[1:]}>" if error > 0 else f"<{bar[1:]}"
    return f"{bar if error < 0 else '':>{_BAR_CELLS}}|{bar if error > 0 else ''}"
