"""`accelemu conform`: run the conformance cases, or replay a recording."""

import contextlib
import os
import stat
from collections.abc import Sequence
from pathlib import Path

import attrs
import click

from accelemu.firmware.profile import Value, builtin_profiles
from accelemu.tools.cli import completers
from accelemu.tools.cli.options import devices_option, json_option, seed_option, set_option
from accelemu.tools.cli.output import echo_json
from accelemu.tools.conform import report
from accelemu.tools.conform.case import Case, select_cases
from accelemu.tools.conform.replay import replay_file
from accelemu.tools.conform.runner import Result, run_emulated, run_real
from accelemu.tools.machine import load_profiles
from accelemu.tools.text import progress, table
from accelemu.uapi.errors import InputError
from accelemu.uapi.files import replace_file

_DRM_MAJORS = (226, 261)
"""Other drivers may give the same ioctl numbers any meaning, so none is sent to them."""


@click.command("conform")
@click.argument("patterns", nargs=-1, metavar="[PATTERN]...")
@devices_option("A profile to test; repeat for several.  [default: every built-in one]")
@click.option(
    "--node",
    "nodes",
    multiple=True,
    metavar="/dev/...",
    shell_complete=completers.files,
    help="Test a real Linux device instead. Add a vgem node to run more of the cases.",
)
@click.option("--list", "list_only", is_flag=True, help="List the cases and run none.")
@click.option(
    "--junit", type=click.Path(path_type=Path), metavar="FILE", help="Also write JUnit XML."
)
@click.option(
    "--replay",
    "recording",
    type=click.Path(path_type=Path, allow_dash=True, readable=False),
    metavar="RECORDING",
    help="Run a scenario file and print it with this driver's answers.",
)
@set_option
@seed_option
@json_option
def command(
    patterns: tuple[str, ...],
    devices: tuple[str, ...],
    nodes: tuple[str, ...],
    list_only: bool,
    junit: Path | None,
    recording: Path | None,
    overrides: dict[str, Value],
    seed: int,
    as_json: bool,
) -> None:
    """Hold a driver to Linux's behaviour.

    A PATTERN selects cases by name, subject or rule id, and may have wildcards: `timeline`,
    `'*wait*'`, `SYNC-5`. With --replay it selects scenarios by name.
    """
    if nodes and (devices or overrides):
        raise InputError("--node tests real hardware, so it cannot go with --device or --set")
    for node in nodes:
        _check_node(node)
    if recording is not None:
        if list_only or junit:
            raise InputError("--replay cannot go with --list or --junit")
        _replay(recording, patterns, devices, nodes, overrides, seed, as_json)
        return
    cases = select_cases(patterns)
    if list_only:
        _list(cases, as_json)
        return
    with replace_file(junit) if junit else contextlib.nullcontext() as junit_file:
        results = _run(cases, devices, nodes, overrides, seed)
        if junit_file:
            junit_file.write(report.as_junit(results))
    if as_json:
        echo_json(report.as_json(results))
    else:
        click.echo(report.as_text(results))
    if report.totals(results)["failed"]:
        raise SystemExit(1)


def _run(
    cases: Sequence[Case],
    devices: Sequence[str],
    nodes: Sequence[str],
    overrides: dict[str, Value],
    seed: int,
) -> list[Result]:
    if nodes:
        return [
            run_real(case, node, [peer for peer in nodes if peer != node])
            for case in progress(cases, "cases")
            for node in dict.fromkeys(nodes)
        ]
    profiles = load_profiles(list(dict.fromkeys(devices)) or builtin_profiles(), overrides)
    if len({profile.name for profile in profiles}) < len(profiles):
        profiles = [attrs.evolve(profile, name=profile.origin) for profile in profiles]
    return [
        run_emulated(case, profile, seed)
        for case in progress(cases, "cases")
        for profile in profiles
    ]


def _list(cases: Sequence[Case], as_json: bool) -> None:
    if as_json:
        listed = [{"case": c.name, "rules": c.rules, "summary": c.summary} for c in cases]
        echo_json({"cases": listed})
    else:
        rows = [(case.name, " ".join(case.rules), case.summary) for case in cases]
        click.echo(table(("case", "rules", "what must hold"), rows))


def _replay(
    recording: Path,
    patterns: Sequence[str],
    devices: Sequence[str],
    nodes: Sequence[str],
    overrides: dict[str, Value],
    seed: int,
    as_json: bool,
) -> None:
    lines = replay_file(
        recording, patterns, devices=devices, nodes=nodes, overrides=overrides, seed=seed
    )
    if not as_json:
        click.echo("".join(f"{line}\n" for line in lines), nl=False)
        return
    steps = [line for line in lines if line.answer is not None]
    differences = [
        {"line": s.number, "scenario": s.scenario, "step": s.text}
        | {"recorded": s.recorded, "answer": s.answer}
        for s in steps
        if s.differs
    ]
    echo_json({"steps": len(steps), "differences": differences, "lines": list(map(str, lines))})


def _check_node(node: str) -> None:
    try:
        if not stat.S_ISCHR(os.stat(node).st_mode):
            raise InputError(f"--node {node}: not a device node")
    except OSError as error:
        raise InputError(f"--node {node}: {error.strerror}") from None
    if os.major(os.stat(node).st_rdev) not in _DRM_MAJORS:
        raise InputError(f"--node {node}: not a DRM or accel device")
    if not os.access(node, os.R_OK | os.W_OK):
        raise InputError(f"--node {node}: no permission to read and write it")
