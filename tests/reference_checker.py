"""A slow and plain race checker for Hexagon command buffers, to hold the real one against.

It shares no ordering or geometry with it, and hears nothing from the firmware. It walks a command
buffer by itself, gives every command the set of all commands that the rules put before it and the
set of all bytes that it touches, and compares every pair. Sets are integers, a bit for a member.
"""

import itertools
from collections import deque
from typing import NamedTuple

from accelemu.firmware.control.decoder import decode
from accelemu.firmware.engines.memory import Memory, Scratchpad
from accelemu.firmware.engines.operations import bind
from accelemu.uapi.cmd import packets
from accelemu.uapi.cmd.packets import Engine, PopMode
from accelemu.uapi.structs import abi

PAGE = 1 << 14


class _AllMapped:
    def check(self, address, size, access):
        pass


class Command(NamedTuple):
    offset: int
    queue: tuple
    before: int
    reads: dict
    writes: dict


def bytes_of(regions):
    """The set of their bytes in each page, by the page's address."""
    found = {}
    for region in regions:
        for start in region.starts():
            page, bits = start - start % PAGE, (1 << region.row_bytes) - 1 << start % PAGE
            while bits:
                found[page] = found.get(page, 0) | bits & (1 << PAGE) - 1
                page, bits = page + PAGE, bits >> PAGE
    return found


def share(a, b):
    return any(bits & b.get(page, 0) for page, bits in a.items())


class Reference:
    def __init__(self, code, args):
        self.commands = []
        self._memory = Memory(
            _AllMapped(), {abi.ACCELEMU_SPACE_VTCM: Scratchpad("VTCM", 8 << 20, 0)}
        )
        self._known = {0: 0}
        """For each thread, the commands that have ended before what it does next."""
        self._queues = {}
        self._latest_hmx = 0
        registers = [0] * abi.ACCELEMU_REGISTERS
        registers[abi.ACCELEMU_REG_BLOCKS] = 1
        registers[abi.ACCELEMU_REG_ARG0 : abi.ACCELEMU_REG_ARG0 + len(args)] = args
        self._walk(decode(code), registers, 0)

    def races(self, *, latest=False):
        """The offsets of the packets of each unordered pair that conflicts.

        With `latest`, a write stops counting once its queue has been given another of the same
        bytes. Whatever follows that one follows both, so no race goes unseen for it.
        """
        found, replaced = set(), set()
        for (index, a), (_, b) in itertools.combinations(enumerate(self.commands), 2):
            if index in replaced and not share(a.reads, b.writes):
                continue
            if latest and (a.queue, a.writes) == (b.queue, b.writes):
                replaced.add(index)
            if not b.before >> index & 1 and (
                share(a.writes, b.writes) or share(a.writes, b.reads) or share(a.reads, b.writes)
            ):
                found.add(frozenset((a.offset, b.offset)))
        return found

    def _walk(self, block, registers, thread):
        for at in block:
            packet = at.step(registers)
            if isinstance(packet, packets.Loop):
                index, *bounds = packet
                for registers[index] in range(*bounds):
                    self._walk(at.body, registers, thread)
            elif isinstance(packet, packets.If):
                self._walk(at.body if packet.condition else at.orelse, registers, thread)
            elif isinstance(packet, packets.Fork):
                self._fork(at, packet, registers)
            elif isinstance(packet, packets.Pop):
                self._pop(packet, thread)
            elif isinstance(packet, packets.COMMANDS):
                self._command(at, packet, thread)
            else:
                harmless = packets.Alu, packets.Label, packets.Require, packets.CacheFlush
                assert isinstance(packet, (*harmless, packets.Nop)), packet

    def _command(self, at, packet, thread):
        before = self._known[thread]
        if at.engine == Engine.HMX:  # HMXQ-6. Transfers have no such order (DMAQ-9).
            before |= self._latest_hmx
        operation, end = bind(packet, self._memory), before | 1 << len(self.commands)
        sources = operation.sources if operation.output.size else []
        reads, writes = bytes_of(sources), bytes_of([operation.output])
        self.commands.append(Command(at.offset, (at.engine, thread), before, reads, writes))
        if at.engine == Engine.SELF:
            self._known[thread] = end
        elif at.engine == Engine.HMX:
            self._latest_hmx = end
            self._queue(Engine.HMX, thread).append(end)
        else:
            self._queue(Engine.DMA, thread).append(end)

    def _queue(self, engine, thread):
        return self._queues.setdefault(thread if engine == Engine.DMA else "hmx", deque())

    def _pop(self, packet, thread):
        assert packet.mode in (PopMode.WAIT, PopMode.FLUSH)
        queue = self._queue(packet.engine, thread)
        for _ in range(len(queue) if packet.mode == PopMode.FLUSH else min(len(queue), 1)):
            self._known[thread] |= queue.popleft()

    def _fork(self, at, packet, registers):
        start = self._known[0]
        for thread in range(packet.count):
            self._known[thread] = self._known.get(thread, 0) | start
            own = registers.copy()
            own[packet.index] = thread
            self._walk(at.body, own, thread)
        for thread in range(packet.count):
            self._known[0] |= self._known[thread]
