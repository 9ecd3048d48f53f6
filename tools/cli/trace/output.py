"""Where the `accelemu trace` subcommands put their results: on the terminal, or in a file."""

import contextlib
import sys
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

import click

from accelemu.tools.cli.output import echo_json, echo_text
from accelemu.tools.text import format_bytes, printable
from accelemu.tools.trace.documents import Document
from accelemu.uapi.errors import InputError
from accelemu.uapi.files import replace_file


def show(
    found: Document, render: Callable[[Document, bool], str], everything: bool, as_json: bool
) -> None:
    if as_json:
        echo_json(found)
    else:
        echo_text(render(found, everything))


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
    for each in notes:
        click.echo(f"note: {printable(each)}", err=True)
    if path is not None:
        what = ", ".join(f"{count:,} {name}" for name, count in counts.items())
        click.echo(f"wrote {path}: {what}, {format_bytes(size)}")
