"""`accelemu trace export`: a trace for Perfetto, or as ftrace text."""

from collections.abc import Iterator

import click

from accelemu.tools.cli import completers
from accelemu.tools.cli.options import json_option
from accelemu.tools.cli.trace.options import file_argument, filter_options
from accelemu.tools.cli.trace.output import announce, choose_output, open_output
from accelemu.tools.trace.builder import build
from accelemu.tools.trace.export.ftrace import PAYLOADS, write_ftrace
from accelemu.tools.trace.export.perfetto import write_perfetto
from accelemu.tools.trace.formats import Record
from accelemu.tools.trace.reader import bulk_allocation, open_trace
from accelemu.tools.trace.selection import Filters, select

_SUFFIXES = {"perfetto": ".pftrace", "ftrace": ".ftrace"}
_TEXT_SUFFIXES = (".ftrace", ".txt", ".log")


@click.command("export")
@file_argument
@click.option(
    "-o",
    "--output",
    metavar="OUT",
    shell_complete=completers.files,
    help="Where to write, or - for stdout.  [default: FILE's name with .pftrace or .ftrace]",
)
@click.option(
    "--format",
    "kind",
    type=click.Choice(list(_SUFFIXES)),
    help="[default: ftrace if OUT ends in .ftrace, .txt or .log, and otherwise perfetto]",
)
@json_option
@filter_options
def command(
    file: str, output: str | None, kind: str | None, as_json: bool, filters: Filters
) -> None:
    """Convert a trace for Perfetto, or to the text that Linux's ftrace prints."""
    kind = kind or ("ftrace" if (output or "").lower().endswith(_TEXT_SUFFIXES) else "perfetto")
    path = choose_output(file, output, _SUFFIXES[kind], as_json)
    source, records = open_trace(file)
    kept: list[Record] = []
    with bulk_allocation():
        selection = select(
            build(_keep(records, kept) if kind == "ftrace" else records, source), filters
        )
    with open_output(path) as out:
        if kind == "ftrace":
            counts = {"events": write_ftrace(selection, kept, out)}
        else:
            counts = {"slices": write_perfetto(selection, out)}
    announce(path, kind, counts, source.notes, as_json)


def _keep(records: Iterator[Record], kept: list[Record]) -> Iterator[Record]:
    for record in records:
        if record["ev"] in PAYLOADS:
            kept.append(record)
        yield record
