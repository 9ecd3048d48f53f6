"""Where the commands that turn a trace into another file write it, and what they then say."""

import contextlib
import sys
from pathlib import Path
from typing import BinaryIO

import click

from accelemu.tools.cli.options import echo_json
from accelemu.tools.text import format_bytes, printable
from accelemu.uapi.errors import InputError
from accelemu.uapi.files import replace_file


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
