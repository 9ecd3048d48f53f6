"""DMA channels, and the streams between them.

A stream holds nothing itself. It moves when its source and all its targets are each inside a
descriptor, as far as the first of those ends, so one slow receiver holds back a whole broadcast.
Bytes are read and written when that stretch ends: a buffer that is reused without its lock gives
wrong numbers, as on silicon.
"""

from collections import deque
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

from accelemu.firmware.control.decoder import Instruction
from accelemu.firmware.control.probe import JobProbe, Stamp
from accelemu.firmware.core import Fault
from accelemu.firmware.engines.bandwidth import Transfer
from accelemu.firmware.engines.engine import Origin
from accelemu.firmware.engines.region import Region
from accelemu.firmware.sim import Timer
from accelemu.firmware.xdna.array.tile import Descriptor, Tile
from accelemu.uapi.cmd.aie import QUEUE_DEPTH

if TYPE_CHECKING:
    from accelemu.firmware.xdna.array.run import Run

_MAX_STRETCH = 512 << 10
"""Bytes. A memory tile's worth, so that a huge descriptor takes time and not the host's memory."""


class Channel:
    """Works through a queue of tasks, each a chain of its tile's descriptors."""

    descriptor: Descriptor
    """The one that it is in, or whose lock it waits for, while it has a task."""

    def __init__(self, run: "Run", tile: Tile, number: int, sends: bool) -> None:
        self.name = f"{tile}.{'mm2s' if sends else 's2mm'}{number}"
        self.tile = tile
        self.sends = sends
        self.stream: Stream | None = None
        self.tasks: deque[int] = deque()
        self.ready = False
        self.moved = 0
        self.on_task_end: Callable[[], None] | None = None
        self.ends: deque[Stamp] = deque()
        """For the checker, one for each finished task that control code has not waited for."""
        self._starts: deque[tuple[Stamp, Instruction]] = deque()
        self._started_at: Instruction | None = None
        self._run = run
        self._startup = Timer(run.sim, self._started)

    def __str__(self) -> str:
        return self.name

    def push(self, descriptor: int, at: Instruction) -> None:
        if self.stream is None:
            raise Fault(f"{self} is started, but has no route")
        if len(self.tasks) == QUEUE_DEPTH:
            raise Fault(f"{self} already has {QUEUE_DEPTH} tasks queued")
        self.tile.descriptor(descriptor)
        self.tasks.append(descriptor)
        if probe := self._run.probe:
            self._starts.append((probe.release(self._run.sequencer.name), at))
        if len(self.tasks) == 1:
            self._start_task()

    def advance(self, size: int) -> None:
        """Its stream has moved `size` more bytes of the descriptor."""
        self.moved += size
        descriptor = self.descriptor
        if self.moved < descriptor.size:
            return
        assert self.stream is not None
        self.ready = False
        self.stream.missing += 1
        if descriptor.release is not None:
            descriptor.release.release(self._run.probe, self.name)
        if descriptor.next is not None:
            self._enter(descriptor.next)
            return
        self.tasks.popleft()
        if probe := self._run.probe:
            self.ends.append(probe.release(self.name))
        if self.tasks:
            self._start_task()
        if self.on_task_end is not None:
            self.on_task_end()

    def stop(self) -> None:
        self._startup.cancel()

    def tell(self, probe: JobProbe, size: int) -> None:
        """Its stream is about to move `size` more bytes."""
        descriptor = self.descriptor
        if size == descriptor.length == descriptor.size:
            regions: Iterable[Region] = (descriptor.extent,)
        else:
            regions = descriptor.regions(self.moved, size)
        memory, at = self.tile.memory, self._started_at
        probe.access(self.name, "transfer", memory, regions, at, write=not self.sends)

    def _start_task(self) -> None:
        if probe := self._run.probe:
            stamp, self._started_at = self._starts.popleft()
            probe.acquire(self.name, stamp)
        if not self.tile.is_shim:
            self._enter(self.tasks[0])
            return
        hardware = self._run.hardware
        config = hardware.config
        cycles = config.shim_read_cycles if self.sends else config.shim_write_cycles
        self._run.active += 1
        self._startup.start(round(cycles * hardware.cycle))

    def _started(self) -> None:
        try:
            self._enter(self.tasks[0])
        except Fault as fault:
            self._run.fail(fault, self)
        self._run.rest()

    def _enter(self, number: int) -> None:
        descriptor = self.descriptor = self.tile.descriptor(number)
        self.moved = 0
        if self.tile.is_shim:
            self.tile.memory.check(descriptor.extent, "read" if self.sends else "write")
        lock = descriptor.acquire
        if lock is not None:
            if not lock.value:
                lock.waiters.append(self._arm)
                return
            lock.value -= 1
        self._arm()

    def _arm(self) -> None:
        stream = self.stream
        assert stream is not None
        if self._run.probe and self.descriptor.acquire is not None:
            self.descriptor.acquire.acquired(self._run.probe, self.name)
        self.ready = True
        stream.missing -= 1
        if not stream.missing:
            stream.move()


class Stream:
    """A circuit through the stream switches, from one channel to one or more."""

    def __init__(self, run: "Run", source: Channel) -> None:
        self.channels = [source]
        """The source, and then the targets."""
        self.missing = 1
        """How many of them are not ready, plus one while it is finishing a stretch."""
        source.stream = self
        self._run = run
        self._shims = [source] if source.tile.is_shim else []
        self._timer = Timer(run.sim, self._finish)
        self._transfer: Transfer | None = None
        self._size = self._start = 0

    def connect(self, target: Channel) -> None:
        if target.stream is not None:
            raise Fault(f"{target} already has a route")
        if self.channels[0].tasks:
            raise Fault(f"{self.channels[0]} gets a route after it was started")
        target.stream = self
        self.channels.append(target)
        self.missing += 1
        if target.tile.is_shim:
            self._shims.append(target)

    def move(self) -> None:
        run = self._run
        hardware = run.hardware
        left = [end.descriptor.size - end.moved for end in self.channels]
        size = self._size = min(_MAX_STRETCH, *left)
        self._start = run.sim.now
        run.active += 1
        duration = size / hardware.config.stream_bytes * hardware.cycle
        if not self._shims:
            self._timer.start(round(duration) or 1)
            return
        cost = size * len(self._shims)
        if self._shims[0].sends:  # Writes are posted, so only reads pay for short runs.
            cost += round(size / self._shims[0].descriptor.length * hardware.config.dram_run_bytes)
        self._transfer = hardware.dram.start(cost, cost / duration, self._leave_dram)

    def stop(self) -> None:
        self._timer.cancel()
        if self._transfer is not None:
            self._run.hardware.dram.cancel(self._transfer)

    def _leave_dram(self) -> None:
        self._transfer = None
        self._timer.start(0)  # The pool is in mid-update, and cannot take the next transfer yet.

    def _finish(self) -> None:
        run, size, channels = self._run, self._size, self.channels
        try:
            run.context.take_steps(1)
            if probe := run.probe:
                channels[0].tell(probe, size)
                sent = probe.release(channels[0].name)
                for target in channels[1:]:
                    probe.acquire(target.name, sent)
                    target.tell(probe, size)
            if not run.timing_only:
                source = channels[0]
                data = source.tile.gather(source.descriptor, source.moved, size)
                for target in channels[1:]:
                    target.tile.scatter(target.descriptor, target.moved, data)
            if run.sim.trace.on:
                self._record()
            self.missing += 1
            for channel in channels:
                channel.advance(size)
            self.missing -= 1
            if not self.missing:
                self.move()
        except Fault as fault:
            run.fail(fault, channels[0])
        run.rest()

    def _record(self) -> None:
        """Under the shim's channel if DRAM is involved, and otherwise under the source."""
        run, name = self._run, (self._shims or self.channels)[0].name
        origin = Origin(run.job, "", name, self._start)
        ddr_bytes = self._size * len(self._shims)
        run.hardware.engine(name, "dma").record("copy", origin, self._start, ddr_bytes, 0)
