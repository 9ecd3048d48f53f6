"""`accelemu trace report`: the timeline, `why` and the summary in one HTML file."""

import click

from accelemu.tools.cli import completers
from accelemu.tools.cli.options import json_option
from accelemu.tools.cli.trace.options import file_argument, filter_options
from accelemu.tools.cli.trace.output import announce, choose_output, open_output
from accelemu.tools.trace.reader import load_run
from accelemu.tools.trace.report import write_report
from accelemu.tools.trace.selection import Filters, select


@click.command("report")
@file_argument
@click.option(
    "-o",
    "--output",
    metavar="OUT",
    shell_complete=completers.files,
    help="Where to write, or - for stdout.  [default: FILE's name with .html]",
)
@json_option
@filter_options
def command(file: str, output: str | None, as_json: bool, filters: Filters) -> None:
    """Write one HTML file with a zoomable timeline, each job's why, and the summary as charts."""
    path = choose_output(file, output, ".html", as_json)
    selection = select(load_run(file), filters)
    with open_output(path) as out:
        slices = write_report(selection, out)
    announce(path, "html", {"slices": slices}, selection.run.source.notes, as_json)
