"""`accelemu run`: a workload or a user's script on a freshly booted machine."""

import contextlib
import os
import sys
from collections.abc import Mapping
from pathlib import Path

import click

from accelemu.firmware.profile import Value
from accelemu.firmware.sim import DeadlockError
from accelemu.firmware.sim.faults import Injection
from accelemu.tools.cli import completers, options
from accelemu.tools.cli.output import chart_width, echo_json, fail, leave_if_unread, note
from accelemu.tools.machine import Machine, load_profiles
from accelemu.tools.run import report
from accelemu.tools.run.activity import Activity
from accelemu.tools.run.arrays import check_writable, load_array, save_arrays
from accelemu.tools.run.experiment import Experiment
from accelemu.tools.run.parameters import parameters_of
from accelemu.tools.run.request import Outcome
from accelemu.tools.run.script import line_in
from accelemu.tools.run.target import describe_error, is_model, only_error
from accelemu.tools.spreadsheet import write_csv
from accelemu.tools.workloads import load_workload, workload_names
from accelemu.uapi.errors import InputError
from accelemu.umd import JobError

_WEIGHTS = (".onnx", ".onnx_data", ".data", ".bin", ".safetensors", ".gguf")


class _RunCommand(click.Command):
    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Workloads"):
            formatter.write_dl([(name, _describe(name)) for name in workload_names()])


@click.command("run", cls=_RunCommand)
@click.argument(
    "target",
    metavar="WORKLOAD|SCRIPT.py|MODEL.onnx|LAYERS.csv|CAPTURE",
    shell_complete=completers.targets,
)
@options.parameters_option("A parameter of the workload, or of the script's main.")
@options.arrays_option("--in", "inputs", "An input array.")
@options.arrays_option("--out", "outputs", "Where to save an output array.")
@options.trace_option
@click.option("--csv", type=click.Path(path_type=Path), metavar="FILE", help="Save its table.")
@options.timing_only_option
@options.check_option
@options.fault_option
@click.option(
    "--policy",
    metavar="NAME|FILE.py:CLASS",
    shell_complete=completers.policies,
    help="The scheduler's: fifo, rr or fair.",
)
@options.device_option
@options.set_option
@options.seed_option
@options.json_option
def command(
    target: str,
    parameters: dict[str, str],
    inputs: dict[str, str],
    outputs: dict[str, str],
    trace: Path | None,
    csv: Path | None,
    timing_only: bool,
    check: bool,
    faults: tuple[str, ...],
    policy: str | None,
    devices: tuple[str, ...],
    overrides: dict[str, Value],
    seed: int,
    as_json: bool,
) -> None:
    """Run a built-in workload, or a script that defines `async def main(machine)`.

    An ONNX model is a file, a folder, or OWNER/NAME[/FILE] on huggingface.co. It takes
    -p AXIS=LENGTH or -p INPUT=1x128 for dynamic shapes, -p precision=fp16|bf16|fp32,
    -p fallback=host for ops that the device lacks, and -p compare=true to find the first layer
    that departs from ONNX's reference evaluator.

    Given a trace, ours or a real kernel's, replay its jobs through the scheduler: with
    -p policy=fifo|rr|fair, -p credits=N, or -p high=CLIENT (also normal and low).
    """
    if _is_capture(target):
        from accelemu.tools.cli.whatif import run_capture

        if inputs or outputs or devices or overrides or check or faults or csv:
            raise InputError(
                f"{target}: a replay takes no --in, --out, --csv, --check, --fault, --device "
                "or --set"
            )
        values = options.parse_values("-p", map("=".join, parameters.items()))
        values |= {"policy": policy} if policy else {}
        run_capture(Path(target), values, trace, seed, as_json)
        return
    profiles = load_profiles(devices, overrides)
    sources = [target, *devices, *faults, (policy or "").rpartition(":")[0]]
    sources += _model_files([target, *parameters.values()])
    _check_paths(sources, inputs, outputs, {"--trace": trace, "--csv": csv}, timing_only)
    activity = Activity()
    heading = {"workload": target, "devices": [profile.name for profile in profiles], "seed": seed}
    uncalibrated = [profile.name for profile in profiles if not profile.calibrated]
    heading |= {"calibrated": not uncalibrated}
    arrays = {name: load_array(name, Path(path)) for name, path in inputs.items()}
    experiment = Experiment(
        target, tuple(profiles), parameters, seed, timing_only, check, faults, policy, arrays
    )
    machines: list[Machine] = []
    try:
        # With --json, whatever a script prints must stay out of the document.
        with contextlib.redirect_stdout(sys.stderr if as_json else sys.stdout):
            outcome = experiment.run(activity, outputs=outputs, trace=trace, booted=machines.append)
    except Exception as error:
        leave_if_unread()  # A script's print is then what failed.
        message = _explain(error, Path(target))
        if as_json:
            echo_json(heading | report.as_document(activity, Outcome()) | {"error": message})
        elif activity.checked and activity.findings:
            click.echo(report.findings_text(activity))
        fail("\n\n".join([message, *activity.coredumps[-1:]]))

    _note_idle_faults(machines[0].faults)
    for name in outputs.keys() - outcome.outputs.keys():
        raise InputError(f"--out {name}: {target} returned no array of that name")
    if outcome.verified is not False:
        save_arrays({Path(path): outcome.outputs[name] for name, path in outputs.items()})
    if csv is not None:
        if outcome.table is None:
            raise InputError(f"--csv {csv}: {target} makes no table")
        write_csv(csv, *outcome.table)
    if as_json:
        echo_json(heading | report.as_document(activity, outcome))
    else:
        title = f"{target} on {', '.join(profile.name for profile in profiles)}"
        title += " (timing only)" * timing_only
        if uncalibrated:
            names = ", ".join(dict.fromkeys(uncalibrated))
            title += f"\nuncalibrated: the times of {names} are fitted to no measurement"
        width = chart_width()
        click.echo(report.as_text(title, activity, outcome, width))
    if outcome.verified is False:
        fail(f"the result is wrong{', and was not saved' * bool(outputs)}: {outcome.note}")
    if activity.findings:
        raise SystemExit(1)


def _is_capture(target: str) -> bool:
    path = Path(target)
    if target in workload_names() or is_model(target) or path.suffix.lower() in (".py", ".csv"):
        return False
    if path.suffix.lower() == ".toml":
        raise InputError(f"{target} cannot be run: give it to an option, as in --device {target}")
    return bool(path.suffix) or path.exists()


def _model_files(names: list[str]) -> list[str]:
    """The weights in or beside each that is a path. Which a model needs shows only as it loads."""
    paths = [Path(name) for name in names if os.path.exists(name)]
    folders = {path if path.is_dir() else path.parent for path in paths}
    return [str(file) for each in folders for file in each.glob("*") if file.suffix in _WEIGHTS]


def _check_paths(
    sources: list[str],
    inputs: Mapping[str, str],
    outputs: Mapping[str, str],
    others: Mapping[str, Path | None],
    timing_only: bool,
) -> None:
    if outputs and timing_only:
        raise InputError("--out needs values, which --timing-only does not compute")
    read = [Path(path).resolve() for path in sources if Path(path).is_file()]
    for name, path in outputs.items():
        check_writable(name, Path(path))
        if Path(path).resolve() in read:  # An array, though, may be updated in place.
            raise InputError(f"--out {name}: {path} is also an input, and not an array")
    written = [Path(path).resolve() for path in outputs.values()]
    if len(set(written)) < len(written):
        raise InputError("--out: two outputs have the same file")
    read += [Path(path).resolve() for path in inputs.values() if Path(path).is_file()]
    for option, other in others.items():
        if other is not None:
            if other.resolve() in (*written, *read):
                raise InputError(f"{option} {other}: that file is also an input or an output")
            written.append(other.resolve())


def _explain(error: Exception, script: Path) -> str:
    """The message for a failed run. Bad input and our own bugs are raised again."""
    leaf = only_error(error)
    if isinstance(leaf, InputError):
        raise InputError(f"{line_in(script, leaf)}{leaf}") from None
    if script.suffix.lower() == ".py" or isinstance(leaf, JobError | DeadlockError | OSError):
        return describe_error(error, script)
    if isinstance(leaf, MemoryError):
        raise InputError(f"this is too large for the memory of this computer: {leaf}") from None
    raise error


def _note_idle_faults(faults: list[Injection]) -> None:
    for fault in faults:
        if not fault.struck:
            note(f"fault {fault} never struck (occasions: {fault.seen:,})")


def _describe(name: str) -> str:
    workload = load_workload(name)
    parts = [(workload.__doc__ or "").partition("\n")[0]]
    for flag, names in (
        ("-p", parameters_of(workload.run)),
        ("--in", getattr(workload, "INPUTS", ())),
        ("--out", getattr(workload, "OUTPUTS", ())),
    ):
        if names:
            parts.append(f"[{flag} {' '.join(names)}]")
    return " ".join(parts)
