"""`accelemu exec`: run an unmodified Linux program on an emulated machine."""

from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

import click

from accelemu.tools.cli import completers
from accelemu.tools.cli.serve import MachineOptions, machine_options, run_machine
from accelemu.tools.preload import client, program
from accelemu.tools.preload.server import Server, allow_many_descriptors
from accelemu.uapi.errors import InputError


@click.command("exec", context_settings={"allow_interspersed_args": False})
@machine_options
@click.option(
    "--connect",
    is_flag=False,
    flag_value="",
    metavar="[SOCKET]",
    shell_complete=completers.files,
    help="Use the machine of `accelemu serve`, not one of its own.",
)
@click.argument(
    "argv",
    nargs=-1,
    required=True,
    metavar="-- PROGRAM [ARGUMENT]...",
    shell_complete=completers.files,
)
def command(connect: str | None, argv: tuple[str, ...], **given: Any) -> None:
    """Run an unmodified Linux program on an emulated machine, and exit with its status.

    It and its children see the machine's devices in /dev and /sys, and all else as it is.
    """
    client.require_linux()
    path, wanted = program.find_program(argv[0]), MachineOptions(**given)
    if connect is not None:
        if wanted != MachineOptions():
            raise InputError("with --connect, give the machine's options to `accelemu serve`")
        program.replace_with(path, argv, client.environment(Path(connect) if connect else None))

    async def run(server: Server, signals: AsyncIterator[int]) -> int:
        pid = program.spawn(path, argv, server.environment)
        allow_many_descriptors()
        return await program.supervise(pid, signals)

    run_machine(wanted, None, run)
