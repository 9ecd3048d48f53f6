"""The steps for files, memory and threads, and the running of any one step."""

import mmap
import os
import re
import select
from collections.abc import Awaitable
from typing import TypeVar

import trio

from accelemu.kmd.kernel.fd_table import F_GETFD
from accelemu.tools.conform.case import errno_name
from accelemu.tools.conform.replay.ioctl_steps import IoctlSteps
from accelemu.tools.conform.replay.step import CLOSED_FD, MAX_LIST, U64, Names, Step, signed
from accelemu.uapi import Syscalls
from accelemu.uapi.clock import MS
from accelemu.uapi.errors import InputError, did_you_mean
from accelemu.uapi.structs import Bytes

T = TypeVar("T")

_THREAD_GRACE = 50 * MS
_SETTLES = ("close", "fence_signal")
"""Linux signals containers from deferred work, which gets a millisecond after these."""
_THREADED = ("wait", "timeline_wait", "transfer", "poll", "buf_sync")
_POLL_EVENTS = {
    name: getattr(select, f"POLL{name}")
    for name in ("IN", "PRI", "OUT", "ERR", "HUP", "NVAL", "RDNORM", "WRNORM")
}
_WHENCE = {"SET": os.SEEK_SET, "CUR": os.SEEK_CUR, "END": os.SEEK_END}


class Interpreter(IoctlSteps):
    def __init__(self, process: Syscalls, sync: str, vgem: str, threads: trio.Nursery) -> None:
        super().__init__(process)
        self.names = Names()
        self._paths = {"sync": sync, "vgem": vgem, "null": "/dev/null"}
        self._threads = threads

    async def run(self, words: list[str]) -> str:
        """Carry out one step, and return what to print after its arrow."""
        step = Step(words, self.names)
        operation = getattr(self, f"op_{step.operation}", None)
        if operation is None:
            known = [name[3:] for name in dir(self) if name.startswith("op_")]
            hint = did_you_mean(step.operation, known)
            raise InputError(f"unknown operation '{step.operation}'; {hint}")
        await operation(step)
        if step.unused:
            raise InputError(f"{step.operation} does not take '{step.words[min(step.unused)]}'")
        if step.operation in _SETTLES:
            await self.sys.clock.sleep(MS)
        return step.result

    async def end_scenario(self) -> None:
        names, self.names = self.names.all, Names()
        if any(name.kind == "thread" and name.value for name in names):
            raise InputError("a thread was never joined")
        for name in reversed(names):
            if name.kind == "descriptor" and name.value != CLOSED_FD:
                await self.sys.close(name.value)
            elif name.kind == "mapping" and name.value:
                await self.sys.munmap(name.value)

    # Files.

    async def op_open(self, s: Step) -> None:
        if s.arg(0) not in self._paths:
            raise InputError("open takes sync, vgem or null")
        s.define_fd(await _attempt(s, self.sys.open(self._paths[s.arg(0)])))

    async def op_close(self, s: Step) -> None:
        name = s.names.find(s.arg(0), "descriptor")
        await _attempt(s, self.sys.close(name.value))
        name.value = CLOSED_FD

    async def op_dup(self, s: Step) -> None:
        s.define_fd(await _attempt(s, self.sys.dup(s.fd(0))))

    async def op_cloexec(self, s: Step) -> None:
        if (flags := await _attempt(s, self.sys.fcntl(s.fd(0), F_GETFD))) is not None:
            s.say("cloexec", flags & 1)

    async def op_lseek(self, s: Step) -> None:
        offset, whence = signed(s.number_arg(1), 64), signed(s.bits(s.arg(2), _WHENCE), 32)
        if (position := await _attempt(s, self.sys.lseek(s.fd(0), offset, whence))) is not None:
            s.say("offset", position)

    async def op_poll(self, s: Step) -> None:
        fd, events = s.fd(0), s.bits(s.arg(1), _POLL_EVENTS) & 0xFFFF
        timeout = signed(s.number_option("timeout"), 32)
        if (ready := await _attempt(s, self.sys.poll({fd: events}, timeout))) is not None:
            found = [name for name, bit in _POLL_EVENTS.items() if ready.get(fd, 0) & bit]
            s.result += f" revents={'|'.join(found) if ready else 0}"

    async def op_eventfd(self, s: Step) -> None:
        s.define_fd(await _attempt(s, self.sys.eventfd(0, os.O_NONBLOCK)))

    async def op_eventfd_read(self, s: Step) -> None:
        if (data := await _attempt(s, self.sys.read(s.fd(0), 8))) is not None:
            s.say("count", int.from_bytes(data, "little"))

    # Memory.

    async def op_mmap(self, s: Step) -> None:
        offset, length = (s.number_arg(1) + s.number_option("skip")) & U64, s.number_arg(2)
        mode = s.flags({"READONLY": 1, "PRIVATE": 2})
        prot = mmap.PROT_READ | (0 if mode & 1 else mmap.PROT_WRITE)
        flags = mmap.MAP_PRIVATE if mode & 2 else mmap.MAP_SHARED
        mapping = await _attempt(s, self.sys.mmap(s.fd(0), length, offset, prot=prot, flags=flags))
        s.define("mapping", mapping, length)

    async def op_munmap(self, s: Step) -> None:
        name = s.names.find(s.arg(0), "mapping")
        s.result = "unmapped"
        if name.value:
            await _attempt(s, self.sys.munmap(name.value))
        name.value = None

    async def op_store(self, s: Step) -> None:
        if not re.fullmatch(r"([0-9a-f]{2})+", s.arg(2)):
            raise InputError(f"bad hex bytes '{s.arg(2)}'")
        data = bytes.fromhex(s.arg(2))
        if (memory := _reach(s, len(data))) is None:
            return
        if memory.flags.writeable:
            memory[:] = list(data)
        else:
            s.result = "SIGSEGV"

    async def op_load(self, s: Step) -> None:
        memory = _reach(s, s.number_arg(2))
        if memory is not None and len(memory):
            s.result += f" data={memory.tobytes().hex()}"

    # Blocking calls in a second thread.

    async def op_start(self, s: Step) -> None:
        if s.arg(0) not in _THREADED:
            raise InputError(f"start cannot run '{s.arg(0)}'")
        thread = _Thread()

        async def run() -> None:
            thread.result = await self.run(s.words)
            thread.finished.set()

        self._threads.start_soon(run, name=s.target or "thread")
        await self.sys.clock.sleep(_THREAD_GRACE)
        s.unused.clear()
        s.define("thread", thread)
        s.result = "ok"

    async def op_blocked(self, s: Step) -> None:
        await self.sys.clock.sleep(_THREAD_GRACE)
        s.result = f"ok blocked={int(not _thread(s).finished.is_set())}"

    async def op_join(self, s: Step) -> None:
        thread = _thread(s)
        await thread.finished.wait()
        s.result = thread.result
        s.names.find(s.arg(0), "thread").value = None


class _Thread:
    def __init__(self) -> None:
        self.finished = trio.Event()
        self.result = ""


def _thread(s: Step) -> _Thread:
    thread = s.names.find(s.arg(0), "thread").value
    if not isinstance(thread, _Thread):
        raise InputError(f"thread '{s.arg(0)}' was already joined")
    return thread


async def _attempt(s: Step, call: Awaitable[T]) -> T | None:
    try:
        value = await call
    except OSError as error:
        s.result = errno_name(error.errno)
        return None
    s.result = "ok"
    return value


def _reach(s: Step, length: int) -> Bytes | None:
    name, offset = s.names.find(s.arg(0), "mapping"), s.number_arg(1)
    if length > MAX_LIST or offset + length > name.length:
        raise InputError("the access is too long, or outside the mapping")
    s.result = "ok" if name.value else "unmapped"
    return name.value.data[offset : offset + length] if name.value else None
