"""The options of `exec` and `serve` that concern what their clients do: stand-ins, and the log."""

import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TextIO, TypeVar

import click

from accelemu.tools.clients.ioctl_log import IoctlLog
from accelemu.tools.clients.stand_ins import FORM, StandIn, load_stand_ins
from accelemu.tools.machine import Machine
from accelemu.uapi.errors import InputError

F = TypeVar("F", bound=Callable[..., Any])

_stand_in_option = click.option(
    "--stand-in",
    "stand_ins",
    multiple=True,
    metavar=FORM,
    callback=lambda _, __, specs: [each for spec in specs for each in load_stand_ins(spec)],
    help="Run a Python function in place of an XDNA overlay, given as an xclbin or a bare image.",
)
_log_option = click.option(
    "--log-ioctls",
    is_flag=False,
    flag_value="-",
    metavar="[FILE]",
    help="Log each ioctl decoded, as strace would, to FILE or else to stderr.",
)


def client_options(command: F) -> F:
    """Adds the arguments `stand_ins` and `log_ioctls`."""
    return _stand_in_option(_log_option(command))


def apply_client_options(
    machine: Machine, stand_ins: Sequence[StandIn], log_ioctls: str | None
) -> None:
    for stand_in in stand_ins:
        machine.bind_stand_in(*stand_in)
    if log_ioctls is not None:
        stream = sys.stderr if log_ioctls == "-" else _open_log(Path(log_ioctls))
        machine.kernel.ioctl_watcher = log = IoctlLog(stream)
        machine.sim.trace.attach(log.show_driver_log)


def _open_log(path: Path) -> TextIO:
    try:
        stream = path.open("w", encoding="utf-8")
    except OSError as error:
        raise InputError(f"{path}: cannot write: {error.strerror}") from None
    return click.get_current_context().with_resource(stream)
