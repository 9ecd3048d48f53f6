"""The options of `exec` and `serve` that concern what their clients do: stand-ins, and the log."""

import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TextIO, TypeVar

import click

from accelemu.tools.cli import completers
from accelemu.tools.cli.output import note
from accelemu.tools.clients.ioctl_log import IoctlLog
from accelemu.tools.clients.stand_ins import FORM, StandIn, load_stand_ins
from accelemu.tools.machine import Machine
from accelemu.uapi.errors import InputError

F = TypeVar("F", bound=Callable[..., Any])


def _load_stand_ins(ctx: click.Context, _: click.Parameter, specs: Sequence[str]) -> list[StandIn]:
    if ctx.resilient_parsing:  # The line is only being completed, which must run no file.
        return []
    return [each for spec in specs for each in load_stand_ins(spec)]


_stand_in_option = click.option(
    "--stand-in",
    "stand_ins",
    multiple=True,
    metavar=FORM,
    callback=_load_stand_ins,
    shell_complete=completers.files,
    help="Run a Python function in place of an XDNA overlay, given as an xclbin or a bare image.",
)
# Two options, since one with an optional value would take the program's name and overwrite it.
_log_option = click.option(
    "--log-ioctls", is_flag=True, help="Log each ioctl decoded, as strace would, on stderr."
)
_log_file_option = click.option(
    "--log-file", type=click.Path(path_type=Path), metavar="FILE", help="Write that log to FILE."
)


def client_options(command: F) -> F:
    """Adds the arguments of `apply_client_options`."""
    return _stand_in_option(_log_option(_log_file_option(command)))


def apply_client_options(
    machine: Machine, stand_ins: Sequence[StandIn], log_ioctls: bool, log_file: Path | None
) -> None:
    for stand_in in stand_ins:
        machine.bind_stand_in(*stand_in)
    if log_ioctls or log_file:
        log = IoctlLog(_open_log(log_file) if log_file else sys.stderr)
        machine.kernel.ioctl_watcher = log
        machine.sim.trace.attach(log.show_driver_log)


def _open_log(path: Path) -> TextIO:
    try:
        stream = path.open("w", encoding="utf-8")
    except OSError as error:
        raise InputError(f"{path}: cannot write: {error.strerror}") from None

    @click.get_current_context().call_on_close
    def close() -> None:
        try:
            stream.close()
        except OSError as error:
            note(f"{path}: the log is incomplete: {error.strerror}")

    return stream
