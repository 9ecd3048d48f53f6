"""`accelemu calibrate`: the model's times against published measurements, or a user's own."""

import functools
from pathlib import Path

import click

from accelemu.firmware.profile import Value
from accelemu.tools.calibrate import report
from accelemu.tools.calibrate.measurements import read_measurements
from accelemu.tools.calibrate.results import compare, fit_profile, judge_published
from accelemu.tools.calibrate.rows import RowError, predict
from accelemu.tools.calibrate.selection import published_cases
from accelemu.tools.cli import options
from accelemu.tools.cli.output import echo_json, fail, note
from accelemu.tools.machine import load_profiles
from accelemu.tools.plot import check_plot
from accelemu.tools.text import printable
from accelemu.uapi.errors import InputError

_PATH = click.Path(path_type=Path)


@click.command("calibrate")
@click.argument("csv", required=False, type=_PATH, metavar="[MEASUREMENTS.csv]")
@click.option("--row", "wanted", multiple=True, metavar="ID", help="Only these published rows.")
@click.option("--whole", is_flag=True, help="Run the long published rows whole, not a part.")
@click.option("--fit", "out", type=_PATH, metavar="FILE.toml", help="Write a fitted profile.")
@click.option(
    "--figure", "figures", multiple=True, metavar="KEY", help="Fit these.  [default: chosen]"
)
@click.option("--plot", type=_PATH, metavar="FILE", help="Save a picture, as .png or .svg.")
@options.devices_option(
    "The profile to judge.  [default: all with published rows; for a CSV, hexagon-v79]"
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
            result = judge_published(predictor(published_cases(devices, overrides, wanted)))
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
                result = compare(predictor([(row, profile) for row in measurements.rows]))
            else:
                result = fit_profile(csv, out, profile, measurements, predictor, figures, seed)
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
