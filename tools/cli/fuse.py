"""`accelemu fuse`: whether independent tasks gain from being scheduled together."""

import contextlib
import sys
from pathlib import Path

import click

from accelemu.firmware.profile import Value
from accelemu.firmware.sim import DeadlockError
from accelemu.tools.cli import completers, options
from accelemu.tools.cli.output import chart_width, echo_json, fail
from accelemu.tools.fuse import report
from accelemu.tools.fuse.assumptions import MODES
from accelemu.tools.fuse.comparison import Bench, Comparison
from accelemu.tools.fuse.matrix import Matrix, pairs
from accelemu.tools.fuse.tasks import BUILT_IN
from accelemu.tools.machine import load_profiles
from accelemu.tools.plot import check_plot
from accelemu.tools.run.parameters import parameters_of
from accelemu.tools.run.script import line_in, load_policy
from accelemu.tools.run.seeded import run_seeded
from accelemu.tools.run.target import describe_error, only_error
from accelemu.tools.trace.gantt import glyphs_for
from accelemu.uapi.errors import InputError
from accelemu.umd import JobError
from accelemu.umd.fusion.policies import POLICIES


def _task_keys() -> dict[str, list[str]]:
    return {name: list(parameters_of(make)) for name, make in BUILT_IN.items()}


class _FuseCommand(click.Command):
    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Tasks, which all take name= too"):
            rows = [(name, " ".join(keys)) for name, keys in _task_keys().items()]
            formatter.write_dl([*rows, ("SCRIPT.py", "kernel, and the parameters of its main")])


@click.command("fuse", cls=_FuseCommand)
@click.argument(
    "specs",
    metavar="TASK TASK...",
    nargs=-1,
    required=True,
    shell_complete=completers.keyed(_task_keys),
)
@click.option(
    "--matrix",
    type=click.Path(path_type=Path, dir_okay=False),
    metavar="FILE.png|svg|csv",
    help="Compare every pair of the tasks. A heat map also gets a FILE.csv beside it.",
)
@click.option(
    "--policy",
    metavar="NAME|FILE.py:CLASS",
    shell_complete=completers.one_of(POLICIES.keys, or_file=True),
    help=f"The one fusion policy to use.  [default: the best of {', '.join(POLICIES)}]",
)
@click.option(
    "--vary",
    type=click.Choice(MODES),
    default=MODES[0],
    show_default=True,
    help="How to halve and double the assumed figures, for the range of the gain.",
)
@click.option("--stages", is_flag=True, help="Also show each task's stages over time.")
@options.trace_option
@options.timing_only_option
@options.check_option
@options.device_option
@options.set_option
@options.seed_option
@options.json_option
def command(
    specs: tuple[str, ...],
    matrix: Path | None,
    policy: str | None,
    vary: str,
    stages: bool,
    trace: Path | None,
    timing_only: bool,
    check: bool,
    devices: tuple[str, ...],
    overrides: dict[str, Value],
    seed: int,
    as_json: bool,
) -> None:
    """Run the same tasks in six ways, and state the gain of fusion against the best of the others.

    A task is WORKLOAD:KEY=VALUE,... or a script, for the first tile kernel that it runs:

        accelemu fuse matmul:m=512,n=2048,k=2048 softmax:m=8192,n=512
    """
    if len(devices) > 1:
        raise InputError("fuse takes one --device")
    if len(specs) < 2 and not matrix:
        raise InputError("fuse needs two tasks or more, such as: accelemu fuse matmul softmax")
    if matrix:
        _check_matrix(matrix, stages)
    (profile,) = load_profiles(devices, overrides)
    files = [Path(name) for text in (*specs, policy or "") for name in _python_file(text)]
    if trace and trace.resolve() in [
        Path(each).resolve() for each in (*files, *devices, matrix or "")
    ]:
        raise InputError(f"--trace {trace}: that file is also an input or an output")
    names: list[str] = []

    async def compare(bench: Bench) -> list[Comparison]:
        groups = [await bench.works(specs)]
        if matrix:
            names[:], groups = pairs(groups[0])
        return await bench.compare(groups)

    try:
        with contextlib.redirect_stdout(sys.stderr), load_policy(policy, {}) as chosen:
            bench = Bench(profile, seed, timing_only, check, chosen, vary, trace)
            comparisons = run_seeded(lambda: compare(bench), seed)
    except Exception as error:
        fail(_explain(error, files))

    heading = {"devices": [profile.name], "seed": seed}
    title = f"fuse on {profile.name}{' (timing only)' * timing_only}\n"
    if matrix:
        table = Matrix(names, comparisons)
        table.write_csv(matrix.with_suffix(".csv"))
        if matrix.suffix.lower() != ".csv":
            table.draw(matrix, profile.name)
        if as_json:
            echo_json(heading | {"tasks": names, "pairs": list(map(report.summary, comparisons))})
        else:
            click.echo(f"{title}\n{table.as_text()}")
    elif as_json:
        echo_json(heading | report.as_document(comparisons[0]))
    else:
        width = chart_width()
        text = report.as_text(comparisons[0], width, glyphs_for(sys.stdout.encoding), stages=stages)
        click.echo(f"{title}\n{text}")
    if any(each.problems or each.findings for each in comparisons):
        raise SystemExit(1)


def _check_matrix(path: Path, stages: bool) -> None:
    if stages:
        raise InputError("--stages is for one group of tasks, not for --matrix")
    if path.suffix.lower() not in (".png", ".svg", ".csv"):
        raise InputError(f"--matrix {path}: expected a file that ends in .png, .svg or .csv")
    if path.suffix.lower() != ".csv":
        check_plot(path)
    elif not path.parent.is_dir():
        raise InputError(f"{path}: cannot write: there is no folder {path.parent}")


def _python_file(text: str) -> list[str]:
    end = text.lower().rfind(".py")
    return [text[: end + len(".py")]] if end > 0 else []


def _explain(error: Exception, files: list[Path]) -> str:
    """The message for a failed run. Bad input and our own bugs are raised again."""
    leaf = only_error(error)
    blamed = next((file for file in files if line_in(file, leaf)), None)
    if isinstance(leaf, InputError):
        raise leaf from None
    if isinstance(leaf, MemoryError):
        raise InputError(f"this is too large for the memory of this computer: {leaf}") from None
    if blamed or isinstance(leaf, JobError | DeadlockError | OSError):
        return describe_error(error, blamed or Path())
    raise error
