"""`accelemu sweep`: a workload at every point of a grid, as a table, CSV and a plot."""

import itertools
from pathlib import Path

import click

from accelemu.firmware.profile import DEFAULT_DEVICE
from accelemu.tools.cli import completers, options
from accelemu.tools.cli.output import echo_json, note
from accelemu.tools.faults import parse_faults
from accelemu.tools.plot import check_plot
from accelemu.tools.run.arrays import load_array
from accelemu.tools.run.experiment import Experiment
from accelemu.tools.run.script import sources_of
from accelemu.tools.sweep import picture
from accelemu.tools.sweep.grid import BESIDE, DEVICE, MAX_POINTS, POLICY, SEED, Axis, Grid
from accelemu.tools.sweep.grid import parse_values as values_of
from accelemu.tools.sweep.journal import open_journal, shared_digest
from accelemu.tools.sweep.results import ERROR, FORMAT_VERSION, Figures, Results
from accelemu.tools.sweep.runner import sweep
from accelemu.tools.text import table
from accelemu.uapi.errors import InputError, did_you_mean
from accelemu.uapi.files import cache_folder

_FILE = click.Path(path_type=Path, dir_okay=False)
_MAX_ROWS = 60


@click.command("sweep")
@click.argument(
    "target",
    metavar="WORKLOAD|SCRIPT.py|MODEL.onnx",
    required=False,
    shell_complete=completers.targets,
)
@options.parameters_option("A parameter of the workload or script.", "KEY=VALUES")
@options.pairs_option(
    "--set", "figures", "KEY=VALUES", "A figure of the profile.", completers.figures
)
@options.devices_option(
    f"Profiles to compare; repeat it for several devices.  [default: {DEFAULT_DEVICE}]",
    "NAME|FILE.toml,...",
)
@click.option(
    "--policy",
    metavar="NAME|FILE.py:CLASS,...",
    shell_complete=completers.policies,
    help="The scheduler's: fifo, rr, fair.",
)
@click.option(
    "--seeds",
    type=click.IntRange(1, MAX_POINTS),
    default=1,
    metavar="N",
    help="Run each point with this many, from --seed on.",
)
@options.arrays_option("--in", "inputs", "An input array, for every point.")
@click.option("--csv", "-o", type=_FILE, metavar="FILE", help="Save the results.")
@click.option("--plot", type=_FILE, metavar="FILE.png|svg", help="Draw them.")
@click.option("--x", metavar="KEY", help="The axis to draw along.  [default: the longest]")
@click.option(
    "--y",
    metavar="COLUMN",
    default="device_time_us",
    show_default=True,
    help="The figure to show and draw.",
)
@click.option("--from", "saved", type=_FILE, metavar="FILE.csv", help="Show saved results instead.")
@click.option(
    "--time-limit",
    type=click.FloatRange(0.01, 1e6),
    metavar="SECONDS",
    help="Of CPU time, for one point.",
)
@options.timing_only_option
@options.check_option
@options.fault_option
@options.jobs_option
@options.cluster_option
@options.seed_option
@options.json_option
def command(
    target: str | None,
    parameters: dict[str, str],
    figures: dict[str, str],
    devices: tuple[str, ...],
    policy: str | None,
    seeds: int,
    inputs: dict[str, str],
    csv: Path | None,
    plot: Path | None,
    x: str | None,
    y: str,
    saved: Path | None,
    time_limit: float | None,
    timing_only: bool,
    check: bool,
    faults: tuple[str, ...],
    jobs: int | None,
    cluster: str | None,
    seed: int,
    as_json: bool,
) -> None:
    """Run a workload with every combination of the values given, on all cores.

    VALUES are a list, as in 1,2,4, or a range: 1..8, 0..64:16, or 1..64:x2 to double. A point that
    fails is a row with its error. If the sweep is interrupted, the same command resumes it.
    """
    if plot is not None:
        check_plot(plot)
        if csv is not None and csv.resolve() == plot.resolve():
            raise InputError(f"--plot {plot}: that file is also the --csv")
    if target is None and saved is not None:
        results = Results.load(saved)
        _check_axis(x, list(results.axes))
    elif target is None or saved is not None:
        raise InputError("give a workload to sweep, or --from FILE.csv")
    else:
        axes = _axes(devices, figures, parameters, policy, range(seed, seed + seeds))
        policies = values_of("--policy", policy) if policy else ()
        base = Experiment(
            target,
            profiles=(),
            timing_only=timing_only,
            check=check,
            faults=tuple(fault.text for fault in parse_faults(faults)),
            inputs={name: load_array(name, Path(path)) for name, path in inputs.items()},
            sources=sources_of([target, *(each.rpartition(":")[0] for each in policies)]),
            time_limit=time_limit,
        )
        profiles = (name for each in devices for name in values_of("--device", each))
        read = map(Path, (target, *base.sources, *profiles, *faults, *inputs.values()))
        if csv and csv.resolve() in (path.resolve() for path in read if path.is_file()):
            raise InputError(f"--csv {csv}: that file is also an input")
        _check_axis(x, list(Results.of(axes, ()).axes))
        results = _run(Grid(base, axes), csv, jobs, cluster)
    if csv is not None and saved is not None:
        results.save(csv)
    if as_json:
        heading = {"format": FORMAT_VERSION, "axes": results.axes, "failed": results.failed}
        echo_json(heading | {"points": results.rows})
    else:
        click.echo(_as_text(results, y))
    if y not in results.metrics:  # Known only now, and the results are safe.
        raise InputError(f"--y {y}: there is no such figure; {did_you_mean(y, results.metrics)}")
    if plot is not None:
        picture.plot(results, plot, target or str(saved), x, y)
    if results.failed and saved is None:
        raise SystemExit(1)


def _axes(
    devices: tuple[str, ...],
    figures: dict[str, str],
    parameters: dict[str, str],
    policy: str | None,
    seeds: range,
) -> list[Axis]:
    slots = [values_of("--device", each) for each in devices or (DEFAULT_DEVICE,)]
    axes = [Axis("", DEVICE, tuple(map(BESIDE.join, itertools.product(*slots))))]
    if policy is not None:
        axes.append(Axis("", POLICY, values_of("--policy", policy)))
    for flag, pairs in (("--set", figures), ("-p", parameters)):
        axes += [Axis(flag, key, values_of(f"{flag} {key}", text)) for key, text in pairs.items()]
    return [*axes, Axis("", SEED, tuple(map(str, seeds)))]


def _check_axis(name: str | None, axes: list[str]) -> None:
    if name is not None and name not in axes:
        raise InputError(f"--x {name}: the sweep has no such axis; {did_you_mean(name, axes)}")


def _run(grid: Grid, csv: Path | None, jobs: int | None, cluster: str | None) -> Results:
    def resumed(count: int) -> None:
        note(f"resuming, with {count:,} of {len(grid):,} points done")

    grid.check()
    if csv is None:
        cache_folder().mkdir(parents=True, exist_ok=True)
    name = csv or cache_folder() / f"sweep-{shared_digest(grid.base)[:16]}"
    try:
        with open_journal(Path(f"{name}.journal")) as journal:
            results = sweep(grid, journal, jobs, cluster, resumed)
            if csv is not None:
                results.save(csv)
    except KeyboardInterrupt:
        note("interrupted; the same command resumes the sweep")
        raise
    return results


def _as_text(results: Results, y: str) -> str:
    def cells(row: Figures) -> list[object]:
        values = [row.get(name, "") for name in figures]
        last_line = str(row.get(ERROR, "")).rpartition("\n")[2]
        shown = [f"{value:,.3f}" if isinstance(value, float) else value for value in values]
        return [*(row[name] for name in axes), *shown, last_line]

    axes = results.varying or [DEVICE]
    wanted = dict.fromkeys(("device_time_us", "total_time_us", y, "verified"))
    figures = [name for name in wanted if any(name in row for row in results.rows)]
    headings = [*axes, *figures, ERROR * bool(results.failed)]
    align = "<" * len(axes) + ">" * len(figures)
    more = len(results.rows) - _MAX_ROWS
    return "\n".join(
        [
            table(headings, list(map(cells, results.rows[:_MAX_ROWS])), align),
            *[f"and {more:,} more, which --csv and --json have"] * (more > 0),
            f"\n{results.failed or 'none'} of {len(results.rows):,} points failed",
        ]
    )
