"""`accelemu trace lint`: QNN's linting profile, from a trace or from a real report."""

import itertools

import click

from accelemu.tools.cli import completers
from accelemu.tools.cli.options import json_option
from accelemu.tools.cli.output import echo_text
from accelemu.tools.cli.trace.options import all_option, file_argument, graph_option, run_option
from accelemu.tools.cli.trace.output import show
from accelemu.tools.trace.graphs import choose_run
from accelemu.tools.trace.lint import qnn, report
from accelemu.tools.trace.lint.profile import Lint, clock_of, lint
from accelemu.tools.trace.model import Source
from accelemu.tools.trace.reader import open_lines, recognise
from accelemu.uapi.errors import InputError

_HEAD_LINES = 2000


@click.command("lint")
@file_argument
@click.argument("other", required=False, metavar="[OTHER]", shell_complete=completers.files)
@graph_option
@run_option
@click.option("--ops", "by_op", is_flag=True, help="A row for each op that the nodes became.")
@click.option("--qnn", "as_qnn", is_flag=True, help="Print it in the layout of QNN's report.")
@all_option
@json_option
def command(
    file: str,
    other: str | None,
    graph: str | None,
    number: int | None,
    by_op: bool,
    as_qnn: bool,
    everything: bool,
    as_json: bool,
) -> None:
    """QNN's linting profile of a graph: waits, overlaps and resources.

    Each file is a trace or the text of a real QNN linting report. Two are set side by side.
    """
    if as_qnn and (as_json or other):
        raise InputError("--qnn prints one profile as text, so it takes neither OTHER nor --json")
    files = [file] if other is None else [file, other]
    profiles = [_load(each, graph, number, by_op) for each in files]
    if not as_qnn:
        show(report.document(files, profiles), report.render, everything, as_json)
    elif profiles[0].unit != "cycles":
        raise InputError(f"{file}: --qnn needs cycles, and this trace does not give one clock")
    else:
        echo_text(qnn.write_report(profiles[0]))


def _load(file: str, graph: str | None, number: int | None, by_op: bool) -> Lint:
    source = Source(file)
    lines = open_lines(file, source)
    head = list(itertools.islice(lines, _HEAD_LINES))
    lines = itertools.chain(head, lines)
    if not any(line.lstrip().startswith("{") for line in head[:8]) and qnn.is_report("".join(head)):
        return qnn.read_report("".join(lines), file)
    run = choose_run(source, recognise(lines, source), graph, number)
    profile = lint(run, clock_of(source), by_op=by_op)
    profile.notes = source.notes
    return profile
