"""One machine's kernel: what Linux keeps in globals, so that two machines can share a process."""

from __future__ import annotations

import errno
import functools
import itertools
import os
import re
from collections import Counter, deque
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, TypeAlias

from accelemu.firmware.platform.ram import Ram
from accelemu.firmware.sim import Simulator
from accelemu.kmd.fence import FenceDomain
from accelemu.kmd.kernel.file import File
from accelemu.kmd.kernel.host import Host
from accelemu.kmd.kernel.kref import Kref
from accelemu.kmd.kernel.process import Process
from accelemu.kmd.kernel.simple_files import NullFile, TextFile
from accelemu.kmd.sched import SchedModule
from accelemu.uapi.clock import NS, SEC, format_time
from accelemu.uapi.errors import did_you_mean
from accelemu.uapi.trace.fault import CoreDump
from accelemu.uapi.trace.kernel import DriverLog, Uevent

if TYPE_CHECKING:
    from accelemu.kmd.drm import Device

_FDINFO = re.compile(r"/proc/(self|\d{1,9})/fdinfo/(\d{1,9})")
_LOG_LINES = 10_000
_COREDUMPS = 100

IoctlWatcher: TypeAlias = Callable[[Process, int, File, int, int], AbstractContextManager[None]]
"""Surrounds each ioctl, as a tracer does. It gets the caller, descriptor, file, request and arg."""


class Kernel:
    """Costs are picoseconds."""

    def __init__(self, sim: Simulator, host: Host | None = None) -> None:
        host = host or Host()
        self.sim = sim
        self.trace = sim.trace
        self.syscall_cost = round(host.syscall_ns * NS)
        self.ioctl_cost = round(host.ioctl_ns * NS)
        self.interrupt_cost = round(host.interrupt_ns * NS)
        self.wakeup_cost = round(host.wakeup_ns * NS)
        self.ram = Ram(host.memory_bytes, faults=sim.faults)
        self.fences = FenceDomain(sim)
        self.sched = SchedModule(self.fences, functools.partial(self.log, "drm_sched"))
        self.objects: dict[Kref, None] = {}
        """Every reference-counted object that is alive."""
        self.console = NullFile(self, os.O_RDWR)
        """Descriptors 0 to 2 of every process."""
        del self.objects[self.console]
        self.devices: list[Device] = []
        self.processes: dict[int, Process] = {}
        self.nodes: dict[str, Callable[[Process, int], File]] = {
            "/dev/null": lambda _, flags: NullFile(self, flags)
        }
        """How to open each path, given the caller and the flags."""
        self.public_files: dict[str, Callable[[], str]] = {}
        """The text of each of those `nodes` that is a file which any process may read."""
        self.messages: deque[str] = deque(maxlen=_LOG_LINES)
        """The driver log, as `dmesg` prints it."""
        self.uevents: deque[Uevent] = deque(maxlen=_LOG_LINES)
        self.ioctl_watcher: IoctlWatcher | None = None
        self.epoch_ns = 0
        """What CLOCK_MONOTONIC reads at virtual time 0."""
        self._counters: dict[str, Iterator[int]] = {}
        self.coredumps: deque[str] = deque(maxlen=_COREDUMPS)
        sim.faults.owner_of = self.owner_of
        sim.hangs.patience = host.livelock_steps
        sim.hangs.meters.append(lambda: (self.fences.made, len(self.fences.pending)))

    def next_id(self, kind: str, first: int = 1) -> int:
        """A number that no other thing of this kind in the machine has had."""
        if kind not in self._counters:
            self._counters[kind] = itertools.count(first)
        return next(self._counters[kind])

    def owner_of(self, dev: str, context: str) -> Process | None:
        """Who made the hardware context that a device's firmware knows by this name."""
        owners = (device.context_owners() for device in self.devices if device.name == dev)
        return next(owners, {}).get(context)

    def from_monotonic(self, ns: int) -> int:
        """The virtual time of a CLOCK_MONOTONIC reading from userspace."""
        return (ns - self.epoch_ns) * NS

    def to_monotonic(self, time: int) -> int:
        return time // NS + self.epoch_ns

    def open(self, caller: Process, path: str, flags: int) -> File:
        if path in self.nodes:
            return self.nodes[path](caller, flags)
        if match := _FDINFO.fullmatch(path):
            owner = caller if match[1] == "self" else self.processes.get(int(match[1]))
            fd = int(match[2])
            if owner is not None and owner.has_fd(fd):
                if owner is not caller and not caller.privileged:
                    raise OSError(errno.EACCES, "only a privileged process may read this", path)
                return self._open_text(lambda: owner.fdinfo(fd), path, flags)
        raise OSError(errno.ENOENT, f"no such file; {did_you_mean(path, self.nodes)}", path)

    def add_text_file(self, path: str, show: Callable[[], str], *, privileged: bool) -> None:
        """Publish an entry of debugfs or sysfs."""

        def open_it(caller: Process, flags: int) -> File:
            if privileged and not caller.privileged:
                raise OSError(errno.EACCES, "only a privileged process may read this", path)
            return self._open_text(show, path, flags)

        self.nodes[path] = open_it
        if not privileged:
            self.public_files[path] = show

    def log(self, device: str, message: str) -> None:
        self.messages.append(f"[{self.sim.now / SEC:12.6f}] {device}: {message}")
        if self.trace.on:
            self.trace.emit(DriverLog(device, message))

    def uevent(self, device: str, action: str, variables: str = "") -> None:
        event = Uevent(device, action, variables)
        self.uevents.append(event)
        if self.trace.on:
            self.trace.emit(event)

    def coredump(self, device: str, what: object, job: int = 0) -> None:
        """Keep the explanation of a timeout, as devcoredump does. Call it before any recovery."""
        title = f"timeout on {device} at {format_time(self.sim.now)}, waiting for {what}:"
        self.coredumps.append(text := "\n  ".join([title, *self.sim.hangs.explain(what)]))
        if self.trace.on:
            self.trace.emit(CoreDump(device, job, text))

    def allocated(self) -> dict[str, int]:
        """Live objects by class, pending fences and bytes of RAM, leaving out zeros.

        Compare it with its value at boot to find a leak.
        """
        counts = Counter(type(live).__name__ for live in self.objects)
        counts["Scheduler"] = len(self.sched.schedulers)
        counts["pending fences"] = len(self.fences.pending)
        counts["RAM bytes"] = self.ram.used
        return dict(+counts)

    def dump(self) -> str:
        """Everything as it stands: devices with their clients and queues, fences, and waiters."""
        lines = [f"time: {format_time(self.sim.now)}"]
        for device in self.devices:
            lines += device.dump()
        for title, items in (("pending fences", self.fences.pending), ("waits", self.sim.waits())):
            lines += [f"{title}: {len(items)}", *(f"  {item}" for item in items)]
        return "\n".join(lines) + "\n"

    def _open_text(self, show: Callable[[], str], path: str, flags: int) -> File:
        if flags & os.O_ACCMODE == os.O_WRONLY:
            raise OSError(errno.EACCES, "the file is read-only", path)
        return TextFile(self, show)
