"""`accelemu trace export`: a trace for Perfetto, or as ftrace text."""

import contextlib
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import click

from accelemu.tools.cli.options import echo_json, json_option
from accelemu.tools.cli.trace_options import file_argument, filter_options
from accelemu.tools.text import format_bytes, printable
from accelemu.tools.trace.builder import build
from accelemu.tools.trace.export.ftrace import PAYLOADS, write_ftrace
from accelemu.tools.trace.export.perfetto import write_perfetto
from accelemu.tools.trace.formats import Record
from accelemu.tools.trace.reader import bulk_allocation, open_trace
from accelemu.tools.trace.selection import Filters, select
from accelemu.uapi.errors import InputError
from accelemu.uapi.files import replace_file

_SUFFIXES = {"perfetto": ".pftrace", "ftrace": ".ftrace"}
_TEXT_SUFFIXES = (".ftrace", ".txt", ".log")


@click.command("export")
@file_argument
@click.option(
    "-o",
    "--output",
    metavar="OUT",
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


def choose_output(file: str, output: str | None, suffix: str, as_json: bool) -> Path | None:
    """None is standard output."""
    if output == "-":
        if as_json:
            raise InputError("--json needs stdout to itself; give -o a file")
        return None
    name = Path(Path(file).name.removesuffix(".gz")).stem if file != "-" else "trace"
    path = Path(output or f"{name}{suffix}")
    refuse_to_overwrite(Path(file), path, "-o")
    return path


def refuse_to_overwrite(trace: Path, output: Path, option: str) -> None:
    with contextlib.suppress(OSError):
        if output.samefile(trace):
            raise InputError(f"{output}: this is the trace being read; give {option} another name")


def open_output(path: Path | None) -> contextlib.AbstractContextManager[BinaryIO]:
    return contextlib.nullcontext(sys.stdout.buffer) if path is None else replace_file(path)


def announce(
    path: Path | None, kind: str, counts: dict[str, int], notes: list[str], as_json: bool
) -> None:
    size = path.stat().st_size if path else 0
    if as_json:
        echo_json({"output": str(path), "format": kind, "bytes": size, **counts, "notes": notes})
        return
    for note in notes:
        click.echo(f"note: {printable(note)}", err=True)
    if path is not None:
        what = ", ".join(f"{count:,} {name}" for name, count in counts.items())
        click.echo(f"wrote {path}: {what}, {format_bytes(size)}")
