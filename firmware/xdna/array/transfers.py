"""Transfers that a core starts itself, between its own memory and the host's.

A dataflow program knows all its traffic beforehand, and control code feeds it over fixed circuits.
A general kernel finds its addresses as it runs. So its core writes the descriptors at both ends:
its own tile's, and by control packets its column's shim's. The data is packet-switched, which lets
two cores take turns on each shim channel. The rates are those of any other stream.
"""

from collections import deque
from collections.abc import Awaitable
from typing import TYPE_CHECKING

import attrs

from accelemu.firmware.control.probe import Stamp, Ticket
from accelemu.firmware.core import Fault
from accelemu.firmware.engines import bandwidth
from accelemu.firmware.engines.engine import Origin
from accelemu.firmware.engines.operations import Operation
from accelemu.firmware.sim import Timer
from accelemu.firmware.xdna.array.tile import Lock
from accelemu.uapi.clock import NS
from accelemu.uapi.cmd.aie import SHIM_ROW

if TYPE_CHECKING:
    from accelemu.firmware.xdna.array.run import Run
    from accelemu.firmware.xdna.array.threads import CoreThread

_SCALAR_BYTES = 8


@attrs.define
class Transfer:
    """A descriptor: a copy, or with no length only its locks."""

    operation: Operation | None
    acquire: Lock | None = None
    release: Lock | None = None
    origin: Origin = attrs.field(init=False)
    ticket: Ticket = None
    stamp: Stamp = None


class Port:
    """A core's channel. It has half of the tile's descriptors, and works through them in order."""

    def __init__(self, core: "CoreThread", sends: bool) -> None:
        run, tile = core.run, core.tile
        place = tile.place._replace(column=tile.place.column - run.first_column)
        own = run.channel(place.channel(0, sends=sends))
        shim = run.channel(place._replace(row=SHIM_ROW).channel(place.row % 2, sends=not sends))
        for channel in (own, shim):
            if channel.stream is not None:
                raise Fault(f"{channel} has a route, so {core.name} cannot drive it")
        if shim not in run.shims:
            run.shims[shim] = SharedShim(run, shim.name, reads=not sends)
        self.name = own.name
        self.memory = core.memory
        self.queue: deque[Transfer] = deque()
        self._core = core
        self._run = run
        self._shim = run.shims[shim]
        self._depth = tile.capacity.descriptors // 2

    def __str__(self) -> str:
        lock = self.queue[0].acquire if self.queue else None
        return f"{self.name}, which waits for {lock}" if lock else self.name

    def push(self, transfer: Transfer) -> Awaitable[None] | None:
        """The core stalls until a descriptor is free."""
        if len(self.queue) == self._depth:
            return self._push_later(transfer)
        transfer.origin = self._core.origin()
        if probe := self._run.probe:
            if transfer.operation is None:
                transfer.stamp = probe.release(self._core.name)
            else:
                transfer.ticket = probe.issue(self._core)
        self.queue.append(transfer)
        if len(self.queue) == 1:
            self._start()
        return None

    async def drain(self, pending: int = 0) -> None:
        core, start = self._core, self._run.sim.now
        while len(self.queue) > pending:
            await core.block(self, self)
        core.context.note_stall(core.name, "pop", self.name, start)

    def finish(self) -> None:
        """The shim has moved the first transfer."""
        operation, context = self.queue[0].operation, self._core.context
        assert operation is not None
        source = operation.sources[0]
        if self._run.timing_only and source.size <= _SCALAR_BYTES:
            if context.unit.skipped.touch(source):
                context.complete(operation, self.memory)
            else:  # It may be a word that steers the kernel.
                operation.perform(self.memory)
        else:
            context.complete(operation, self.memory)
        self._retire()
        self._start()

    async def _push_later(self, transfer: Transfer) -> None:
        await self.drain(self._depth - 1)
        self.push(transfer)

    def _start(self) -> None:
        """Go on until a descriptor has to wait, for its lock or for the shim."""
        while self.queue:
            lock = self.queue[0].acquire
            if lock is not None:
                if not lock.value:
                    lock.waiters.append(self._granted)
                    return
                lock.value -= 1
            if not self._enter():
                return

    def _granted(self) -> None:
        if self._enter():
            self._start()

    def _enter(self) -> bool:
        """Whether the first descriptor, which has its lock, is done at once."""
        transfer, probe = self.queue[0], self._run.probe
        operation = transfer.operation
        if probe and operation is not None:
            probe.start(self.name, transfer.ticket, operation)
        elif probe:
            probe.acquire(self.name, transfer.stamp)
        if transfer.acquire is not None:
            transfer.acquire.acquired(probe, self.name)
        if operation is not None and operation.ddr_bytes:
            self._shim.request(self, operation, transfer.origin)
            return False
        self._retire()
        return True

    def _retire(self) -> None:
        release = self.queue.popleft().release
        if release is not None:
            release.release(self._run.probe, self.name)
        if self._core.blocked_on is self:
            self._core.unblock()


class SharedShim:
    """A shim channel that serves the cores' transfers, whole and in order of arrival."""

    def __init__(self, run: "Run", name: str, *, reads: bool) -> None:
        self._run = run
        self._engine = run.hardware.engine(name, "dma")
        self._reads = reads
        self._line: deque[tuple[Port, Operation, Origin]] = deque()
        self._startup = Timer(run.sim, self._move)
        self._end = Timer(run.sim, self._finish)
        self._moving: bandwidth.Transfer | None = None
        self._start = 0

    def request(self, port: Port, operation: Operation, origin: Origin) -> None:
        self._run.active += 1
        self._line.append((port, operation, origin))
        if len(self._line) == 1:
            self._begin()

    def stop(self) -> None:
        self._startup.cancel()
        self._end.cancel()
        if self._moving is not None:
            self._run.hardware.dram.cancel(self._moving)

    def _begin(self) -> None:
        hardware = self._run.hardware
        config = hardware.config
        cycles = config.shim_read_cycles if self._reads else config.shim_write_cycles
        self._startup.start(round(config.descriptor_ns * NS + cycles * hardware.cycle))

    def _move(self) -> None:
        hardware, operation = self._run.hardware, self._line[0][1]
        self._start = self._run.sim.now
        cost = operation.ddr_bytes
        duration = cost / hardware.config.stream_bytes * hardware.cycle
        if self._reads:  # Writes are posted, so only reads pay for short runs.
            _, row_bytes, rows, stride = operation.sources[0]
            cost += round((1 if stride == row_bytes else rows) * hardware.config.dram_run_bytes)
        self._moving = hardware.dram.start(cost, cost / duration, self._leave_dram)

    def _leave_dram(self) -> None:
        self._moving = None
        self._end.start(0)

    def _finish(self) -> None:
        run = self._run
        port, operation, origin = self._line.popleft()
        if run.sim.trace.on:
            self._engine.record("copy", origin, self._start, operation.ddr_bytes, 0)
        if self._line:
            self._begin()
        try:
            port.finish()
        except Fault as fault:
            run.fail(fault, port.name)
        run.rest()
