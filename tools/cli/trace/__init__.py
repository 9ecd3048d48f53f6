"""`accelemu trace`: questions about a recorded run, ours or a real kernel's."""

import atexit
import gc
import importlib
import sys
from pathlib import Path

import click

from accelemu.tools.cli import completers
from accelemu.tools.cli.options import json_option
from accelemu.tools.cli.output import echo_text, terminal_width
from accelemu.tools.cli.trace.options import all_option, file_argument, filter_options
from accelemu.tools.cli.trace.output import show
from accelemu.tools.trace import check, critical, diff, fences, summary_text, timeline, why
from accelemu.tools.trace.gantt import ASCII, glyphs_for
from accelemu.tools.trace.reader import bulk_allocation, load_run
from accelemu.tools.trace.selection import Filters, Selection, select
from accelemu.tools.trace.summary import summarise
from accelemu.uapi.errors import InputError
from accelemu.uapi.files import replace_file

_ELSEWHERE = ("lint", "apart", "export", "report")
"""Subcommands that are the `command` of a module of this package, imported only when used."""


class _Group(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return [*self.commands, *_ELSEWHERE]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _ELSEWHERE:
            return self.commands.get(cmd_name)
        found: click.Command = importlib.import_module(f"{__name__}.{cmd_name}").command
        return found


@click.group("trace", cls=_Group)
@click.pass_context
def command(context: click.Context) -> None:
    """Say where the time of a recorded run went.

    FILE is a trace from `accelemu run --trace`, the text of ftrace or `trace-cmd report`, or a
    Hexagon profile log of llama.cpp. It may be gzipped, and `-` is standard input.
    """
    context.with_resource(bulk_allocation())
    atexit.register(gc.freeze)  # Or Python would take the run apart on its way out.


@command.command("summary")
@file_argument
@filter_options
@all_option
@json_option
def summary_command(file: str, filters: Filters, everything: bool, as_json: bool) -> None:
    """Busy time, idle time by cause, overlap and latency.

    `queued` and `in ring` are the mean and the greatest number of jobs there. Percentages are of
    the whole window, so an engine's add up to 100.
    """
    show(summarise(_load(file, filters)), summary_text.render, everything, as_json)


@command.command("timeline")
@file_argument
@filter_options
@click.option("--jobs", "by_job", is_flag=True, help="A lane for each job.")
@click.option(
    "--levels", "by_level", is_flag=True, help="Lanes for runtime, kernel, firmware and hardware."
)
@click.option("--width", type=click.IntRange(24, 10_000), help="[default: the terminal's]")
@click.option("--ascii", "plain", is_flag=True, help="Draw with ASCII characters only.")
@all_option
@json_option
def timeline_command(
    file: str,
    filters: Filters,
    by_job: bool,
    by_level: bool,
    width: int | None,
    plain: bool,
    everything: bool,
    as_json: bool,
) -> None:
    """A Gantt chart. Zoom with --from and --to."""
    if by_job and by_level:
        raise InputError("--jobs and --levels are two ways to make lanes: choose one")
    columns = width or terminal_width()
    glyphs = ASCII if plain else glyphs_for(sys.stdout.encoding)
    found = timeline.document(_load(file, filters), by_job, by_level)
    show(
        found, lambda each, full: timeline.render(each, columns, glyphs, full), everything, as_json
    )


@command.command("fences")
@file_argument
@filter_options
@click.option(
    "--dot",
    is_flag=False,
    flag_value="-",
    metavar="[OUT.dot]",
    shell_complete=completers.files,
    help="Write the dependency graph for Graphviz, to standard output if no file is named.",
)
@all_option
@json_option
def fences_command(
    file: str, filters: Filters, dot: str | None, everything: bool, as_json: bool
) -> None:
    """Timelines, points, states, errors and waiters."""
    selection = _load(file, filters)
    if dot == "-" and not as_json:
        echo_text(fences.dot(selection))
        return
    found = fences.document(selection)
    if dot == "-":
        found["dot"] = fences.dot(selection)
    elif dot is not None:
        if Path(dot).exists() and Path(file).exists() and Path(dot).samefile(file):
            raise InputError(f"--dot {dot}: that is the trace itself")
        with replace_file(Path(dot)) as out:
            out.write(f"{fences.dot(selection)}\n".encode())
    show(found, fences.render, everything, as_json)


@command.command("why")
@file_argument
@click.argument("target", nargs=-1, metavar="[JOB|FENCE]")
@filter_options
@all_option
@json_option
def why_command(
    file: str, target: tuple[str, ...], filters: Filters, everything: bool, as_json: bool
) -> None:
    """Why a job or fence signalled when it did, or never did.

    A job is a number, such as 12, and a fence is CONTEXT:SEQNO, such as 4:12. With neither, it
    takes a job that hung or faulted, or else the slowest of those that the filters choose.
    """
    selection = _load(file, filters)
    found = why.find(selection, " ".join(target) or None)
    show(why.document(why.Explainer(selection.run), found), why.render, everything, as_json)


@command.command("critical-path")
@file_argument
@filter_options
@all_option
@json_option
def critical_path_command(file: str, filters: Filters, everything: bool, as_json: bool) -> None:
    """What set the length of the run, and each job's slack."""
    show(critical.document(_load(file, filters)), critical.render, everything, as_json)


@command.command("check")
@file_argument
@filter_options
@all_option
@json_option
def check_command(file: str, filters: Filters, everything: bool, as_json: bool) -> None:
    """Look for broken invariants; exit with 1 if there are any.

    They are: a job that ran before its dependency, fences out of order in a context, a fence that
    never signalled, and priority inversion. What a capture merely lacks is no fault.
    """
    found = check.document(_load(file, filters))
    show(found, check.render, everything, as_json)
    if not found["ok"]:
        raise SystemExit(1)


@command.command("diff")
@click.argument("a", shell_complete=completers.files)
@click.argument("b", shell_complete=completers.files)
@filter_options
@all_option
@json_option
def diff_command(a: str, b: str, filters: Filters, everything: bool, as_json: bool) -> None:
    """Where the time moved between run A and run B."""
    show(diff.document(_load(a, filters), _load(b, filters)), diff.render, everything, as_json)


def _load(file: str, filters: Filters) -> Selection:
    return select(load_run(file), filters)
