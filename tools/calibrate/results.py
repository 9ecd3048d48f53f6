"""The three things that `calibrate` can find, each as text, as a document and for a picture."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import attrs

from accelemu.firmware.profile import Profile
from accelemu.tools.calibrate import report
from accelemu.tools.calibrate.fit import Predictor, fit, fitted, split
from accelemu.tools.calibrate.measurements import Measurements
from accelemu.tools.calibrate.relations import judge
from accelemu.tools.calibrate.rows import Prediction, mean_error
from accelemu.tools.text import table
from accelemu.uapi.errors import InputError
from accelemu.uapi.files import replace_file

_WITH_HOST = "with llama.cpp's host time"


@attrs.frozen
class Result:
    text: list[str]
    document: dict[str, Any]
    groups: report.Groups
    """For the picture."""
    passed: bool = True


def judge_published(predictions: list[Prediction]) -> Result:
    families: dict[str, list[Prediction]] = {}
    for each in predictions:
        if each.row.counted:
            families.setdefault(each.profile.family, []).append(each)
    others, verdicts = [p for p in predictions if not p.row.counted], list(judge(predictions))
    text = [report.rows_text(rows) for rows in families.values()]
    if any(each.share < 1 for each in predictions):
        text.append("* scaled up from two parts of the run; --whole runs all of it")
    if others:
        remark = "Not counted, as they include llama.cpp's time on the host, which is not modelled:"
        text += [remark, report.rows_text(others)]
    text += [report.relations_text(verdicts)] * bool(verdicts)
    text += [report.errors_text(families, "family")] * bool(families)
    passed = all(map(report.within_limits, families.values())) and all(v.holds for v in verdicts)
    limits = f"{report.MEAN_LIMIT:.0%} for a family's mean, {report.ROW_LIMIT:.0%} for a row"
    text.append(f"{'Within' if passed else 'OUTSIDE'} the limits: {limits}, and every relation.")
    document = {
        "passed": passed,
        "families": {name: report.errors_document(rows) for name, rows in families.items()},
        "rows": list(map(report.row_document, predictions)),
        "relations": list(map(report.relation_document, verdicts)),
    }
    return Result(text, document, families | ({_WITH_HOST: others} if others else {}), passed)


def compare(predictions: list[Prediction]) -> Result:
    groups = {predictions[0].profile.name: predictions}
    text = [report.rows_text(predictions), report.errors_text(groups, "device")]
    rows = list(map(report.row_document, predictions))
    return Result(text, {"errors": report.errors_document(predictions), "rows": rows}, groups)


def fit_profile(
    csv: Path,
    out: Path,
    profile: Profile,
    measurements: Measurements,
    predictor: Predictor,
    figures: Sequence[str],
    seed: int,
) -> Result:
    if out.suffix.lower() != ".toml":
        raise InputError(f"--fit {out}: a profile's name must end in .toml")
    try:
        seen, unseen = split(measurements.rows, measurements.held_out, seed)
    except InputError as error:
        raise InputError(f"{csv}: {error}") from None
    with replace_file(out) as file:  # Opened first, so that a bad path costs no fit.
        old = predictor([(row, profile) for row in (*seen, *unseen)])
        values = fit(profile, seen, predictor, figures)
        result = attrs.evolve(fitted(profile, values, out.stem, csv.name), origin=str(out))
        new = predictor([(row, result) for row in (*seen, *unseen)])
        file.write(result.as_toml().encode())
    groups = {
        "in the fit, before": old[: len(seen)],
        "in the fit, after": new[: len(seen)],
        "left out, before": old[len(seen) :],
        "left out, after": new[len(seen) :],
    }
    inside_before, inside, outside_before, outside = groups.values()
    changes = [(key, profile.figures[key].value, value) for key, value in values.items()]
    text = [
        f"In the fit:\n{report.rows_text(inside)}",
        f"Left out of the fit:\n{report.rows_text(outside)}",
        table(("figure", "was", "fitted"), changes, "<>>") if changes else "No figure helps.",
        report.errors_text(groups, ""),
        f"Wrote {out}; use it with --device {out}",
    ]
    if mean_error(outside) > mean_error(outside_before):
        text.insert(-1, "The rows left out got worse: measure more shapes, or choose --figure.")
    document = {
        "profile": str(out),
        "figures": {key: {"was": was, "fitted": value} for key, was, value in changes},
        "fit": _change(inside_before, inside),
        "held_out": _change(outside_before, outside),
        "rows": [report.row_document(p) | {"held_out": p.row in unseen} for p in new],
    }
    return Result(text, document, groups)


def _change(before: Sequence[Prediction], after: Sequence[Prediction]) -> dict[str, Any]:
    return {"before": report.errors_document(before), "after": report.errors_document(after)}
