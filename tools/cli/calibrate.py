"""`accelemu calibrate`: the model's times against published measurements, or a user's own."""

import functools
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import attrs
import click

from accelemu.firmware.profile import Profile, Value, keys_of
from accelemu.tools.calibrate import report
from accelemu.tools.calibrate.fit import Predictor, fit, fitted, split
from accelemu.tools.calibrate.measurements import Measurements, read_measurements
from accelemu.tools.calibrate.published import published_rows
from accelemu.tools.calibrate.relations import judge
from accelemu.tools.calibrate.rows import Prediction, Row, RowError, mean_error, predict
from accelemu.tools.cli import completers, options
from accelemu.tools.cli.output import echo_json, fail, note
from accelemu.tools.families import sections_of
from accelemu.tools.machine import load_profiles
from accelemu.tools.plot import check_plot
from accelemu.tools.text import printable, table
from accelemu.uapi.errors import InputError
from accelemu.uapi.files import replace_file

_PATH = click.Path(path_type=Path)
_WITH_HOST = "with llama.cpp's host time"


@attrs.frozen
class _Result:
    text: list[str]
    document: dict[str, Any]
    groups: report.Groups
    """For the picture."""
    passed: bool = True


@click.command("calibrate")
@click.argument("csv", required=False, type=_PATH, metavar="[MEASUREMENTS.csv]")
@click.option("--row", "wanted", multiple=True, metavar="ID", help="Only these published rows.")
@click.option("--whole", is_flag=True, help="Run the long published rows whole, not a part.")
@click.option("--fit", "out", type=_PATH, metavar="FILE.toml", help="Write a fitted profile.")
@click.option(
    "--figure", "figures", multiple=True, metavar="KEY", help="Fit these.  [default: chosen]"
)
@click.option("--plot", type=_PATH, metavar="FILE", help="Save a picture, as .png or .svg.")
@click.option(
    "--device",
    "devices",
    multiple=True,
    metavar="NAME|FILE.toml",
    shell_complete=completers.devices,
    help="The profile to judge.  [default: all with published rows; for a CSV, hexagon-v79]",
)
@options.set_option
@options.seed_option
@options.jobs_option
@options.json_option
def command(
    csv: Path | None,
    wanted: tuple[str, ...],
    whole: bool,
    out: Path | None,
    figures: tuple[str, ...],
    plot: Path | None,
    devices: tuple[str, ...],
    overrides: dict[str, Value],
    seed: int,
    jobs: int | None,
    as_json: bool,
) -> None:
    """Run published measurements through the whole stack, and compare the times.

    Exits with 1 if a family's mean error is over 15%, a row's is over 35%, or a relation between
    rows is lost.

    Given a CSV file, use your measurements. Its columns are `workload`, any of that workload's
    parameters, and `device_time_us` or `total_time_us` (or _ms). --fit adjusts a few figures to
    them, and shows the error on the rows that it left out: those with `hold_out` set to yes, or
    else a quarter, drawn by --seed.
    """
    if plot is not None:
        check_plot(plot)
    if figures and out is None:
        raise InputError("--figure needs --fit FILE.toml")
    predictor = functools.partial(predict, seed=seed, jobs=jobs, whole=whole)
    if csv is None:
        if out is not None:
            raise InputError("--fit needs a CSV file of your measurements")
        try:
            result = _published(predictor(_published_cases(devices, overrides, wanted)))
        except RowError as error:
            fail(error)
    else:
        if wanted or whole or len(devices) > 1:
            raise InputError(f"{csv}: a CSV file takes one --device, and no --row or --whole")
        [profile] = load_profiles(devices, overrides)
        measurements = read_measurements(csv, profile.name)
        if ignored := ", ".join(map(printable, measurements.ignored)):
            note(f"{csv}: columns that no row uses: {ignored}")
        try:
            if out is None:
                result = _compared(predictor([(row, profile) for row in measurements.rows]))
            else:
                result = _fit(csv, out, profile, measurements, predictor, figures, seed)
        except RowError as error:
            raise InputError(f"{csv}: {error}") from None
    if as_json:
        echo_json(result.document)
    else:
        click.echo("\n\n".join(result.text))
    if plot is not None:
        report.plot(plot, result.groups)
    if not result.passed:
        raise SystemExit(1)


def _published_cases(
    devices: Sequence[str], overrides: Mapping[str, Value], wanted: Sequence[str]
) -> list[tuple[Row, Profile]]:
    """A profile of the user's takes the rows of the built-in one that it is most like."""
    rows = published_rows()
    names = list(dict.fromkeys(row.device for row in rows))
    judged = builtin = dict(zip(names, load_profiles(names), strict=True))
    if devices:
        judged = {_most_alike(each, builtin): each for each in load_profiles(devices)}
        if len(judged) < len(set(devices)):
            raise InputError("--device: two of these profiles describe the same hardware")
    if overrides:
        load_profiles(list(judged.values()), overrides)  # Some profile must have each key.
    for name, profile in judged.items():
        own = {k: v for k, v in overrides.items() if k in keys_of(sections_of(profile))}
        [judged[name]] = load_profiles([profile], own)
    rows = [row for row in rows if row.device in judged]

    def picks(name: str) -> Callable[[Row], bool]:
        return lambda row: name.lower() in (row.id.lower(), row.id.lower().rstrip("abcd"))

    for name in wanted:
        if not any(map(picks(name), rows)):
            known = ", ".join(dict.fromkeys(row.id for row in rows))
            raise InputError(f"--row {name}: no such row; there are {known}")
    chosen = (row for row in rows if not wanted or any(picks(name)(row) for name in wanted))
    return [(row, judged[row.device]) for row in chosen]


def _most_alike(profile: Profile, builtin: Mapping[str, Profile]) -> str:
    def shared(name: str) -> int:
        return sum(profile.figures.get(key) == each for key, each in builtin[name].figures.items())

    kin = [name for name, each in builtin.items() if each.family == profile.family]
    if not kin:
        raise InputError(
            f"--device {profile.origin}: no times are published for it; give a CSV file of yours"
        )
    return max(kin, key=shared)


def _published(predictions: list[Prediction]) -> _Result:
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
    return _Result(text, document, families | ({_WITH_HOST: others} if others else {}), passed)


def _compared(predictions: list[Prediction]) -> _Result:
    groups = {predictions[0].profile.name: predictions}
    text = [report.rows_text(predictions), report.errors_text(groups, "device")]
    rows = list(map(report.row_document, predictions))
    return _Result(text, {"errors": report.errors_document(predictions), "rows": rows}, groups)


def _fit(
    csv: Path,
    out: Path,
    profile: Profile,
    measurements: Measurements,
    predictor: Predictor,
    figures: Sequence[str],
    seed: int,
) -> _Result:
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
    return _Result(text, document, groups)


def _change(before: Sequence[Prediction], after: Sequence[Prediction]) -> dict[str, Any]:
    return {"before": report.errors_document(before), "after": report.errors_document(after)}
