"""`accelemu serve`: keep a machine up for programs to join. `exec` runs its own this way."""

import contextlib
import signal
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import attrs
import click
import trio

from accelemu.firmware.profile import Value
from accelemu.tools.cli import options
from accelemu.tools.cli.client_options import apply_client_options, client_options
from accelemu.tools.cli.output import note
from accelemu.tools.clients.stand_ins import StandIn
from accelemu.tools.clients.status import Monitor
from accelemu.tools.machine import Machine, open_machine
from accelemu.tools.preload import folders
from accelemu.tools.preload.client import default_socket, require_linux
from accelemu.tools.preload.clock import PacedClock
from accelemu.tools.preload.library import preload_library
from accelemu.tools.preload.program import watched_signals
from accelemu.tools.preload.server import Server, allow_many_descriptors

F = TypeVar("F", bound=Callable[..., Any])
Body = Callable[[Server, AsyncIterator[int]], Awaitable[int]]


@attrs.frozen
class MachineOptions:
    """What `machine_options` gives a command."""

    devices: Sequence[str] = ()
    overrides: dict[str, Value] = attrs.Factory(dict)
    seed: int = 0
    trace: Path | None = None
    timing_only: bool = False
    check: bool = False
    faults: Sequence[str] = ()
    stand_ins: Sequence[StandIn] = attrs.Factory(list)
    log_ioctls: bool = False
    log_file: Path | None = None


def machine_options(command: F) -> F:
    decorators: list[Callable[[F], F]] = [
        options.device_option,
        options.set_option,
        options.seed_option,
        options.trace_option,
        options.timing_only_option,
        options.check_option,
        options.fault_option,
        client_options,
    ]
    for decorator in reversed(decorators):
        command = decorator(command)
    return command


@click.command("serve")
@machine_options
@click.option(
    "--socket",
    "address",
    type=click.Path(path_type=Path, readable=False),
    metavar="PATH",
    help="Where to listen.  [default: accelemu-UID/socket in the temporary folder]",
)
def command(address: Path | None, **given: Any) -> None:
    """Keep a machine up for several programs at once, until Ctrl-C.

    Start each program with `accelemu exec --connect -- PROGRAM`, and watch with `accelemu top`.
    """

    async def until_stopped(server: Server, signals: AsyncIterator[int]) -> int:
        allow_many_descriptors()
        nodes = ", ".join(f"{each.profile.name} as {each.node}" for each in server.kernel.devices)
        click.echo(f"serving {nodes} on {address or default_socket()}", err=True)
        async for number in signals:
            if number != signal.SIGCHLD:
                break
        return 0

    require_linux()
    run_machine(MachineOptions(**given), address or default_socket(), until_stopped)


def run_machine(given: MachineOptions, address: Path | None, body: Body) -> None:
    """Serve a machine while `body` runs, and exit with its status, or 1 for a finding."""

    async def main() -> tuple[int, Machine]:
        with contextlib.ExitStack() as stack:
            signals = stack.enter_context(trio.open_signal_receiver(*watched_signals()))
            folder = stack.enter_context(folders.private_folder())
            path = address or folder / "socket"
            library = preload_library(folder)
            listener = stack.enter_context(folders.listen(path))
            monitor = Monitor()
            async with open_machine(
                *given.devices,
                seed=given.seed,
                overrides=given.overrides,
                trace=given.trace,
                timing_only=given.timing_only,
                check=given.check,
                faults=given.faults,
                sinks=[monitor] if address else [],
            ) as machine:
                apply_client_options(machine, given.stand_ins, given.log_ioctls, given.log_file)
                server = Server(machine, lambda: monitor.snapshot(machine))
                async with server.serving(listener, path, folder, library):
                    return await body(server, signals), machine

    with contextlib.closing(PacedClock()) as clock:
        status, machine = trio.run(main, clock=clock)
    findings = machine.findings if given.check else []
    for finding in findings:
        note(finding)
    click.get_current_context().exit(status or int(bool(findings)))
