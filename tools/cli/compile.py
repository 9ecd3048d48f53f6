"""`accelemu compile`: what the tile compiler makes of a kernel, and what each pass buys."""

import contextlib
import sys
from pathlib import Path
from typing import Any

import click
import numpy as np
import trio

from accelemu.firmware.profile import Profile, Value
from accelemu.firmware.sim import VirtualClock
from accelemu.tools.cli import completers, options
from accelemu.tools.cli.output import echo_json, fail
from accelemu.tools.kernels.launches import KernelLaunch, find_launch
from accelemu.tools.kernels.trials import Rig, Trial
from accelemu.tools.machine import load_profiles, open_machine
from accelemu.tools.run.activity import Activity
from accelemu.tools.run.request import Request
from accelemu.tools.run.script import line_in
from accelemu.tools.run.target import Body, describe_error, load_body, only_error
from accelemu.tools.text import table
from accelemu.uapi.clock import US, format_time
from accelemu.uapi.errors import InputError
from accelemu.uapi.files import read_text
from accelemu.umd.compiler import CompileError, Program


@click.command("compile")
@click.argument("target", metavar="KERNEL.py|WORKLOAD", shell_complete=completers.targets)
@options.parameters_option("As for `run`.")
@click.option("--kernel", metavar="NAME", help="Which kernel.  [default: the first launched]")
@click.option(
    "--after",
    multiple=True,
    metavar="PASS",
    help="Show the IR after this pass, after `frontend`, `ttir` or `tir`, or after `all`.",
)
@click.option("--plan", is_flag=True, help="Show the memory plan.")
@click.option("--listing", is_flag=True, help="Show the program in the style of Ascend C.")
@click.option("--disable", multiple=True, metavar="PASS", help="Switch a pass off.")
@click.option("--ablate", is_flag=True, help="Time the kernel with each pass off.")
@click.option(
    "--from-ir",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="Run an edited dump under the checker, and compare it with the kernel.",
)
@options.timing_only_option
@options.device_option
@options.set_option
@options.seed_option
@options.json_option
def command(
    target: str,
    parameters: dict[str, str],
    kernel: str | None,
    after: tuple[str, ...],
    plan: bool,
    listing: bool,
    disable: tuple[str, ...],
    ablate: bool,
    from_ir: Path | None,
    timing_only: bool,
    devices: tuple[str, ...],
    overrides: dict[str, Value],
    seed: int,
    as_json: bool,
) -> None:
    """Compile the kernel that a script's `async def main(machine)` launches, or a workload's.

    With no other option, show the last IR and the memory plan.
    """
    if len(devices) > 1:
        raise InputError("--device: compile takes one")
    if ablate and from_ir:
        raise InputError("--ablate starts from the kernel, so it takes no --from-ir")
    (profile,) = load_profiles(devices, overrides)
    with (
        contextlib.redirect_stdout(sys.stderr),  # What the script prints must stay out of a dump.
        contextlib.ExitStack() as stack,
    ):
        try:
            body = stack.enter_context(load_body(target, parameters))
            arguments = (body, target, kernel, profile, seed, timing_only)
            launch = trio.run(_find, *arguments, clock=VirtualClock())
        except Exception as error:
            if isinstance(leaf := only_error(error), InputError):
                line = "" if isinstance(leaf, CompileError) else line_in(Path(target), leaf)
                raise InputError(f"{line}{leaf}") from None
            fail(describe_error(error, Path(target)))
        rig, program = Rig(launch, profile, seed, timing_only), launch.compile(disable)
        trials: dict[str, Trial] = {}
        if from_ir:
            text = read_text(from_ir)
            edited = Program.from_ir(launch.device, text, disable=disable, path=from_ir)
            trials = {"as compiled": rig.run(program), str(from_ir): rig.run(edited, check=True)}
            program = edited
        elif ablate:
            trials = {name or "none": trial for name, trial in rig.ablate(disable)}

    if not (after or plan or listing or trials):
        after, plan = tuple(program.passes[-1:] or program.modules), True
    dumps = _dumps(program, after)
    if as_json:
        document = {
            "kernel": launch.kernel.name,
            "device": profile.name,
            "passes": program.passes,
            "tiles": program.tiles,
            "ir": dumps,
            "memory_plan": program.memory_plan(),
            "listing": program.listing() if listing else None,
        }
        echo_json(document | {"ablation" if ablate else "runs": _rows(trials, ablate)})
    else:
        parts = [*dumps.values(), plan and program.memory_plan(), listing and program.listing()]
        parts.append(bool(trials) and _table(trials, "pass off" if ablate else "program"))
        click.echo("\n\n".join(part.rstrip() for part in parts if part))
    judged = list(trials.values())[: 1 if ablate else None]
    if any(trial.error or trial.findings for trial in judged):
        raise SystemExit(1)


async def _find(
    body: Body, target: str, kernel: str | None, profile: Profile, seed: int, timing_only: bool
) -> KernelLaunch:
    activity = Activity()
    async with open_machine(
        profile, seed=seed, timing_only=timing_only, sinks=[activity]
    ) as machine:
        request = Request(machine, activity, {}, np.random.default_rng(seed))
        return await find_launch(body, request, target, kernel)


def _dumps(program: Program, after: tuple[str, ...]) -> dict[str, str]:
    if "all" not in after:
        return {name: program.ir(name) for name in after}
    modules = list(program.modules.items())
    return program.sources | {
        name: program.ir(name)
        for at, (name, module) in enumerate(modules)
        if not at or module.functions != modules[at - 1][1].functions
    }


def _rows(trials: dict[str, Trial], ablate: bool) -> list[dict[str, Any]]:
    first = next(iter(trials.values()), Trial())
    return [
        {
            "pass_off" if ablate else "program": name,
            "device_time_us": None if trial.device_time is None else trial.device_time / US,
            "largest_difference": trial.difference(first),
            "same_program": trial.unchanged,
            "findings": list(trial.findings),
            "error": trial.error or None,
        }
        for name, trial in trials.items()
    ]


def _table(trials: dict[str, Trial], heading: str) -> str:
    first, rows = next(iter(trials.values())), []
    for name, trial in trials.items():
        if trial.device_time is None:
            rows.append((name, "", "", trial.error.partition("\n")[0]))
            continue
        ratio = f"{trial.device_time / first.device_time:.2f}x" if first.device_time else ""
        difference = trial.difference(first)
        results = f"differ by up to {difference:.3g}" if difference else "same" * (difference == 0)
        if trial.unchanged:
            rows.append((name, "", "", "the same program"))
        else:
            rows.append((name, format_time(trial.device_time), ratio, results))
    findings = [finding for trial in trials.values() for finding in trial.findings]
    return "\n\n".join([table((heading, "device time", "ratio", "results"), rows), *findings])
