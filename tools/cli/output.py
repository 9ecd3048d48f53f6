"""What every subcommand prints in the same way. Results go to stdout, and all else to stderr."""

import json
import os
import select
import shutil
import sys
from typing import Any, NoReturn

import click

_WIDEST_CHART = 160


def echo_json(document: Any) -> None:
    click.echo(json.dumps(document, indent=2))


def echo_text(text: str) -> None:
    """A name from a user's file may have characters that the terminal's encoding lacks."""
    encoding = sys.stdout.encoding or "utf-8"
    click.echo(text.encode(encoding, "backslashreplace").decode(encoding))


def note(message: object) -> None:
    click.echo(f"accelemu: {message}", err=True)


def fail(message: object) -> NoReturn:
    """For a run that found a fault. Bad input is an `InputError`, which exits with 2."""
    note(message)
    raise SystemExit(1)


def leave_if_unread() -> None:
    """If stdout's reader has gone, as `head` does, end as quietly as SIGPIPE would.

    The signal itself stays ignored, since sockets to workers and clients must fail with EPIPE.
    """
    try:
        poll, stdout = select.poll(), sys.stdout.fileno()
    except (AttributeError, OSError):  # Windows has no poll, and a captured stream no number.
        return
    poll.register(stdout, 0)
    if poll.poll(0):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stdout)  # For the flush at exit.
        raise SystemExit(141)


def terminal_width() -> int:
    return shutil.get_terminal_size((100, 24)).columns


def chart_width() -> int:
    return min(terminal_width(), _WIDEST_CHART)
