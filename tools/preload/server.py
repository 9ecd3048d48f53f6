"""A machine behind a socket, for as long as a block lasts."""

import contextlib
import errno
import os
import resource
import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path
from typing import Any

import trio

from accelemu.firmware.sim import WaitQueue
from accelemu.tools.clients.sysfs import describe
from accelemu.tools.machine import Machine
from accelemu.tools.preload.client import credentials
from accelemu.tools.preload.clock import PacedClock
from accelemu.tools.preload.exports import Exports
from accelemu.tools.preload.folders import publish
from accelemu.tools.preload.process import RealProcess
from accelemu.tools.preload.session import Session
from accelemu.uapi.clock import SEC

_SHUTDOWN_TIMEOUT = 10 * SEC


class Server:
    """`status` makes the document that `accelemu top` shows."""

    def __init__(self, machine: Machine, status: Callable[[], dict[str, Any]]) -> None:
        clock = trio.lowlevel.current_clock()
        assert isinstance(clock, PacedClock)
        self.clock = clock
        self.kernel = machine.kernel
        self.status = status
        self.tree = describe(self.kernel)
        self.exports = Exports(self.kernel, clock, self._spawn)
        self.sessions: dict[Session, None] = {}
        self.processes: dict[tuple[int, int], RealProcess] = {}
        """By pid, and the key that a process changes at exec."""
        self.environment: dict[str, str] = {}
        """The variables that put a program on this machine."""
        self._tasks = 0
        self._task_ended = WaitQueue(self.kernel.sim)
        self._spare = -1
        """Kept to be given up, so that a client can be refused when no descriptor is left."""

    @contextlib.asynccontextmanager
    async def serving(
        self, listener: socket.socket, address: Path, folder: Path, library: Path
    ) -> AsyncIterator[None]:
        """Accept clients. At the end they are cut off, and cleaned up after as if they had died."""
        sim, root = self.kernel.sim, folder / "root"
        self.environment = {
            "LD_PRELOAD": str(library),
            "ACCELEMU_SOCKET": str(address.absolute()),
            "ACCELEMU_ROOT": str(root),
            "ACCELEMU_PATHS": f" {' '.join(publish(self.tree, root))} ",
            "ACCELEMU_LABEL": self.exports.label,
        }
        sim.hangs.patience = 0  # A real process may be about to do what the machine waits for.
        self.kernel.ram.free(self.kernel.ram.allocate(1))  # The first slab stays: open it now.
        self._spare = os.dup(listener.fileno())
        self.clock.watch(listener.fileno(), lambda: self._accept(listener))
        try:
            with self.clock.paced(sim):
                self.kernel.epoch_ns = self.clock.epoch_ns
                yield
        finally:
            self._cut_off()
            self.clock.forget(listener.fileno())
            os.close(self._spare)
        deadline = sim.now + _SHUTDOWN_TIMEOUT
        while self._tasks and await self._task_ended.wait("clients to be cleaned up", deadline):
            self._cut_off()

    def _cut_off(self) -> None:
        for session in self.sessions:
            session.channel.close()
        self.exports.close_all()

    def _accept(self, listener: socket.socket) -> None:
        try:
            peer, _ = listener.accept()
        except OSError as error:
            if error.errno == errno.EMFILE:
                os.close(self._spare)
                with contextlib.suppress(OSError):
                    listener.accept()[0].close()
                self._spare = os.dup(listener.fileno())
            return
        pid, uid = credentials(peer)
        if uid != os.geteuid():
            peer.close()
            return
        session = Session(self, peer, (pid, uid))
        self.sessions[session] = None
        self._spawn(f"a thread of pid {pid}", session.run)

    def _spawn(self, name: str, body: Callable[..., Awaitable[None]], *args: object) -> None:
        async def run() -> None:
            await body(*args)
            self._tasks -= 1
            self._task_ended.wake_all()

        self._tasks += 1
        self.kernel.sim.spawn(name, run)


def allow_many_descriptors() -> None:
    """The server holds one for each file of each client, so their limit is too low for it."""
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    with contextlib.suppress(OSError, ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
