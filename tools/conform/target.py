"""What a case is given: a device node to test, emulated or real, and probes for its features."""

import contextlib
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from typing import Generic, NamedTuple, TypeVar

import numpy as np
import trio

from accelemu.kmd.kernel import Process
from accelemu.tools.conform.case import Failure, Skip
from accelemu.tools.conform.client import READ, Client
from accelemu.tools.linux import LinuxProcess
from accelemu.tools.machine import Machine
from accelemu.uapi import Syscalls, abi
from accelemu.uapi.clock import MS

T = TypeVar("T")

_SW_SYNC_PATHS = ("/dev/sw_sync", "/sys/kernel/debug/sync/sw_sync")


class Gate(NamedTuple):
    """A pending fence that the case signals when it likes."""

    fd: int
    """Its sync file."""
    signal: Callable[[], Awaitable[None]]


class SwSync(NamedTuple):
    """A timeline of /dev/sw_sync."""

    client: Client

    async def fence(self, value: int) -> int:
        return int((await self.client.call(abi.SW_SYNC_IOC_CREATE_FENCE, value=value)).fence)

    async def advance(self, amount: int = 1) -> None:
        step = np.array([amount], np.uint32)
        await self.client.sys.ioctl(self.client.fd, abi.SW_SYNC_IOC_INC, step)


class Background(Generic[T]):
    """A call that runs in a second thread."""

    def __init__(self) -> None:
        self.finished = trio.Event()
        self.outcome: T | OSError

    async def result(self) -> T:
        await self.finished.wait()
        if isinstance(self.outcome, OSError):
            raise self.outcome
        return self.outcome

    async def woken(self) -> T:
        """The result, which must come at once: a lost wake-up may still end well at its timeout."""
        with trio.move_on_after(1):
            return await self.result()
        raise Failure("the call is still blocked, expected it to have been woken")


class Target:
    """`node` is under test. `peers` are other nodes, to share buffers with."""

    def __init__(self, node: str, peers: Sequence[str], machine: Machine | None = None) -> None:
        self.node = node
        self.peers = peers
        self.processes: list[Process | LinuxProcess] = []
        self._machine = machine
        self.real = machine is None
        self.moment = 50 * MS if self.real else MS
        """A time in which a few calls can surely be made, and by which a sleep may overrun."""
        self.always_privileged = self.real and not os.geteuid()

    @property
    def machine(self) -> Machine:
        """For what no system call can do, such as an unplug. Skips the case on real hardware."""
        if self._machine is None:
            raise Skip("needs the emulator")
        return self._machine

    def process(self, name: str = "client", *, privileged: bool = False) -> Syscalls:
        """A new process. On real hardware they all share this one's descriptors and rights."""
        if self._machine is not None:
            self.processes.append(self._machine.process(name, privileged=privileged))
        elif privileged and os.geteuid():
            raise Skip("needs root")
        else:
            self.processes.append(LinuxProcess())
        return self.processes[-1]

    def emulated(self, process: Syscalls) -> Process:
        """The process as the kernel knows it, to kill or interrupt. Skips on real hardware."""
        if not isinstance(process, Process):
            raise Skip("needs the emulator")
        return process

    async def client(self, process: Syscalls | None = None, node: str | None = None) -> Client:
        """Open the node, in a new process unless one is given."""
        process = process or self.process()
        return Client(process, await process.open(node or self.node))

    async def syncobj_client(self, process: Syscalls | None = None) -> Client:
        client = await self.client(process)
        if not await client.capability(abi.DRM_CAP_SYNCOBJ_TIMELINE):
            raise Skip("no timeline sync objects")
        return client

    async def driver_client(self, driver: str, process: Syscalls | None = None) -> Client:
        client = await self.client(process)
        if await client.driver() != driver:
            raise Skip(f"not the {driver} driver")
        return client

    async def vgem(self, process: Syscalls) -> Client:
        """Open a vgem device: another node if there is one, or else this."""
        for node in (*self.peers, self.node):
            client = await self.client(process, node)
            if await client.driver() == "vgem":
                return client
            await client.close()
        raise Skip("no vgem node")

    async def sw_sync(self, process: Syscalls) -> SwSync:
        for path in _SW_SYNC_PATHS:
            with contextlib.suppress(FileNotFoundError, PermissionError):
                return SwSync(await self.client(process, path))
        raise Skip("no sw_sync")

    async def gate(self, process: Syscalls) -> Gate:
        """A pending fence with a context of its own, from sw_sync or failing that from vgem."""
        with contextlib.suppress(Skip):
            timeline = await self.sw_sync(process)
            return Gate(await timeline.fence(1), timeline.advance)
        vgem = await self.vgem(process)
        handle = (await vgem.create_buffer()).handle
        fence = await vgem.call(abi.DRM_IOCTL_VGEM_FENCE_ATTACH, handle=handle, flags=1)

        async def signal() -> None:
            await vgem.call(abi.DRM_IOCTL_VGEM_FENCE_SIGNAL, fence=fence.out_fence)
            await self.sleep(MS)  # Linux signals containers from deferred work.

        return Gate(await vgem.implicit_fence(await vgem.export_buffer(handle), READ), signal)

    async def send_fd(self, fd: int, sender: Syscalls, receiver: Syscalls) -> int:
        """Give another process a descriptor."""
        if self._machine is None:
            return await receiver.dup(fd)
        return await self.emulated(sender).send_fd(fd, self.emulated(receiver))

    async def sleep(self, duration: int) -> None:
        await self.processes[0].clock.sleep(duration)

    @contextlib.asynccontextmanager
    async def blocked(self, call: Callable[[], Awaitable[T]]) -> AsyncIterator[Background[T]]:
        """Start `call` in a second thread, and check that it blocks. Leaving cancels it."""
        background: Background[T] = Background()

        async def run() -> None:
            try:
                background.outcome = await call()
            except OSError as error:
                background.outcome = error
            background.finished.set()

        async with trio.open_nursery() as nursery:
            nursery.start_soon(run)
            await self.expect_blocked(background)
            yield background
            nursery.cancel_scope.cancel()

    async def expect_blocked(self, background: Background[T]) -> None:
        await self.sleep(50 * MS)
        if background.finished.is_set():
            raise Failure(f"the call returned {background.outcome!r}, expected it to block")
