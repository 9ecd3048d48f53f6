"""One connection's task: it takes the library's requests in turn, and makes the system calls."""

from __future__ import annotations

import errno
import json
import os
import re
import socket
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, NamedTuple

from accelemu.kmd.kernel.mmap import MAP_FIXED, do_mmap
from accelemu.tools.clients.sysfs import Node, Text
from accelemu.tools.preload.channel import Channel, HangUp, Message
from accelemu.tools.preload.doorbell import PolledPage
from accelemu.tools.preload.exports import Export
from accelemu.tools.preload.memory import RealAddressSpace, RealMemory
from accelemu.tools.preload.process import RealProcess, Thread
from accelemu.tools.preload.protocol import VERSION, Kind, Op, signed
from accelemu.uapi.syscalls import PAGE_SIZE

if TYPE_CHECKING:
    from accelemu.tools.preload.server import Server

_PROC_FILES = re.compile(r"/proc/(\d+)/mem /proc/\1/maps")
_UNPINNING = (Op.IOCTL, Op.CLOSE)
_SEEK_MAX = 4
_COMM_LENGTH = 15


class Reply(NamedTuple):
    value: int = 0
    text: bytes = b""
    fd: int = -1
    """To send, and then close."""


_OK = Reply()


class Session:
    """`credentials` are the pid and uid of the process that connected."""

    def __init__(self, server: Server, peer: socket.socket, credentials: tuple[int, int]) -> None:
        self._server = server
        self._kernel = server.kernel
        self._exports = server.exports
        self._credentials = credentials
        self.channel = Channel(self._kernel.sim, server.clock, peer)
        self._thread = Thread(self.channel)
        self._process: RealProcess | None = None
        self._key = (0, 0)
        self._inherited = RealAddressSpace()
        """Between FORK and the child's HELLO, the mappings that it will start with."""

    async def run(self) -> None:
        channel, levels = self.channel, self._exports.levels
        try:
            while True:
                message = await channel.receive()
                handler = _HANDLERS.get(message.op)
                if handler is None:
                    raise HangUp
                try:
                    error, reply = 0, await handler(self, message)
                except OSError as failure:
                    error, reply = failure.errno or errno.EIO, _OK
                if self._process and self._process.user_pages.copies and message.op in _UNPINNING:
                    await self._process.user_pages.unshare_unpinned(channel)
                for level in levels.values():  # Any call may have fenced any dma-buf.
                    level.refresh()
                try:
                    channel.send(Kind.DONE, error, *reply)
                finally:
                    if reply.fd >= 0:
                        os.close(reply.fd)
        except HangUp:
            channel.close()
            self._inherited.clear()
            await self._leave()
        finally:
            channel.close()
            del self._server.sessions[self]

    @property
    def process(self) -> RealProcess:
        if self._process is None:
            raise HangUp
        return self._process

    # Processes.

    async def hello(self, message: Message) -> Reply:
        version, key = message.args[:2]
        fds, server = self.channel.fds, self._server
        found = _PROC_FILES.fullmatch(" ".join(os.readlink(f"/proc/self/fd/{fd}") for fd in fds))
        if version != VERSION or self._process or not found:
            raise HangUp
        pid, uid = self._credentials
        if self._key[0]:  # The parent connected, so only these files know who the child is.
            pid = int(found[1])
        self._key = pid, key
        process = server.processes.get(self._key)
        if process is None:
            name = message.text[:_COMM_LENGTH].decode(errors="replace")
            memory = RealMemory(fds.pop(0), fds.pop(0))
            process = server.processes[self._key] = RealProcess(
                self._kernel, name, (pid, uid), memory, self._exports, server.clock
            )
            memory.inherit(self._inherited)
        self._inherited.clear()
        self._process = process
        process.threads[self._kernel.sim.current()] = self._thread
        return _OK

    async def fork(self, message: Message) -> Reply:
        self._inherited.inherit(self.process.memory)
        self.process.user_pages.withhold_from(self._inherited)
        await self._leave()
        return _OK

    async def exit(self, message: Message) -> Reply:
        self.process.said_goodbye = True
        return _OK

    # Files.

    async def open(self, message: Message) -> Reply:
        flags, path = message.args[0] & 0x7FFFFFFF, message.text.decode(errors="replace")
        process, entry = self.process, self._server.tree.get(path)
        await self._kernel.sim.sleep(self._kernel.syscall_cost)
        if isinstance(entry, Text):
            if flags & os.O_ACCMODE != os.O_RDONLY:
                raise OSError(errno.EACCES, "the file is read-only", path)
            return _text(entry.show())
        if not isinstance(entry, Node):
            raise OSError(errno.ENOENT, "no such node", path)
        file = self._kernel.open(process, path, flags)
        end = self._exports.add(file, process, path, os.makedev(entry.major, entry.minor))
        return Reply(fd=end.detach())

    async def close(self, message: Message) -> Reply:
        await self._exports.settle(message.args[0], self.process)
        return _OK

    async def ioctl(self, message: Message) -> Reply:
        number, fd, request, address, writable, _ = message.args
        file = self._use(number).file
        request &= 0xFFFFFFFF
        await self.process.real_ioctl(self._thread, file, fd, request, address, writable)
        return _OK

    async def lseek(self, message: Message) -> Reply:
        number, offset, whence = message.args[:3]
        if whence > _SEEK_MAX:
            raise OSError(errno.EINVAL, f"bad whence {whence}")
        return Reply(self._use(number).file.lseek(signed(offset), whence))

    async def level(self, message: Message) -> Reply:
        level = self._exports.level(self._use(message.args[0]))
        return Reply(fd=os.dup(level.polled.fileno()))

    async def name(self, message: Message) -> Reply:
        export = self._find(message.args[0])
        return Reply(export.device, export.link.encode())

    async def fdinfo(self, message: Message) -> Reply:
        file = self._find(message.args[0]).file
        flags = file.flags & os.O_ACCMODE | message.args[1] & ~os.O_ACCMODE
        pairs = [("pos", 0), ("flags", f"0{flags:o}"), ("ino", message.args[0]), *file.fdinfo()]
        return _text("".join(f"{key}:\t{value}\n" for key, value in pairs))

    # Mappings.

    async def mmap(self, message: Message) -> Reply:
        number, address, length, prot, flags, offset = message.args
        process, ram = self.process, self._kernel.ram
        await self._kernel.sim.sleep(self._kernel.syscall_cost)
        if offset % PAGE_SIZE:
            raise OSError(errno.EINVAL, "the offset must be a multiple of the page size")
        request = {"address": address, "length": length, "prot": prot, "flags": flags | MAP_FIXED}
        data = do_mmap(process, self._use(number).file, offset=offset, **request).data
        while (place := ram.locate(data)) is None:
            vma, page = (
                process.memory.find(address),
                PolledPage(self._kernel, self._server.clock, data),
            )
            assert vma is not None
            process.memory.map(vma._replace(owners=(*vma.owners, page)))
            page.put()
            data = page.pages.data
        return Reply(place[1], fd=os.dup(place[0]))

    async def munmap(self, message: Message) -> Reply:
        address, length = message.args[:2]
        if not length or (address | length) % PAGE_SIZE:
            raise OSError(errno.EINVAL, "the range must be whole pages")
        self.process.memory.unmap(address, length)
        return _OK

    # Our own commands.

    async def describe(self, message: Message) -> Reply:
        if message.args[0] != VERSION:
            raise OSError(errno.EPROTO, "another version of the protocol")
        server = self._server
        return _text(json.dumps(server.status() if message.op == Op.STATUS else server.environment))

    def _find(self, number: int) -> Export:
        export = self._exports.by_id.get(number)
        if export is None or export.closing:
            raise OSError(errno.EBADF, "no such file is open")
        return export

    def _use(self, number: int) -> Export:
        export = self._find(number)
        export.user = self.process
        return export

    async def _leave(self) -> None:
        process, self._process = self._process, None
        if process is not None:
            del process.threads[self._kernel.sim.current()]
            if not process.threads:
                del self._server.processes[self._key]
                await process.end()


def _text(text: str) -> Reply:
    fd = os.memfd_create("accelemu-text")
    os.pwrite(fd, text.encode(), 0)
    return Reply(fd=fd)


_HANDLERS: dict[int, Callable[[Session, Message], Awaitable[Reply]]] = {
    Op.HELLO: Session.hello,
    Op.FORK: Session.fork,
    Op.EXIT: Session.exit,
    Op.OPEN: Session.open,
    Op.CLOSE: Session.close,
    Op.IOCTL: Session.ioctl,
    Op.MMAP: Session.mmap,
    Op.MUNMAP: Session.munmap,
    Op.LSEEK: Session.lseek,
    Op.LEVEL: Session.level,
    Op.NAME: Session.name,
    Op.FDINFO: Session.fdinfo,
    Op.ENVIRONMENT: Session.describe,
    Op.STATUS: Session.describe,
}
