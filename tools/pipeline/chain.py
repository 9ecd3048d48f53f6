"""The host's part: a pool of dma-bufs, and for each frame five jobs that only fences order.

The host submits all of a frame's jobs when the camera has it, and touches no pixel but the
encoder's output. A frame keeps its buffers until then, and one that finds none free is dropped.
"""

import array
from collections import deque
from collections.abc import Callable, Sequence
from typing import Self

import attrs
import trio

from accelemu.tools.pipeline.stages import Stage
from accelemu.uapi.syscalls import Syscalls
from accelemu.umd import Buffer, Event, JobError, Stream, Timeline
from accelemu.umd.arrays import Array
from accelemu.umd.native.device import NativeDevice

Buffers = list[tuple[Buffer, Buffer | None]]
"""Those of one frame: for each stage its output, and the last stage's output as it imported it."""


@attrs.define
class Tally:
    dropped: int = 0
    late: int = 0
    """Of those dropped, how many came while the host was still submitting an earlier one."""
    lost: list[int] = attrs.Factory(list)
    """The frames that a failed job took with it."""
    latencies: "array.array[int]" = attrs.Factory(lambda: array.array("q"))
    first: int = 0
    last: int = 0
    """When frames were delivered."""


@attrs.define
class _Port:
    """A stage on its open device."""

    stage: Stage
    device: NativeDevice
    table: Buffer
    stream: Stream
    inbox: Timeline
    """Where the sync files of the stage before arrive."""


class Chain:
    """Make one with `open`."""

    def __init__(self, ports: list[_Port], pool: list[Buffers], explicit: bool) -> None:
        self.tally = Tally()
        self._ports = ports
        self._free = deque(pool)
        self._explicit = explicit
        self._process: Syscalls = ports[0].device.process

    @classmethod
    async def open(
        cls, stages: Sequence[Stage], devices: Sequence[NativeDevice], depth: int, *, explicit: bool
    ) -> Self:
        """The devices must be open in one process."""
        ports = []
        for stage, device in zip(stages, devices, strict=True):
            table = await device.upload(stage.table)
            ports.append(
                _Port(stage, device, table, await device.stream(), await device.timeline())
            )
            await device.load(stage.commands)
        return cls(ports, [await _allocate(ports) for _ in range(depth)], explicit)

    async def run(
        self,
        frames: int,
        period: int,
        offset_of: Callable[[int], int],
        deliver: Callable[[int, Array], None],
    ) -> None:
        """`deliver` is lent each frame that comes through, with its number."""
        clock, tally = self._process.clock, self.tally
        start = clock.now

        async def collect(index: int, buffers: Buffers, events: list[Event]) -> None:
            if all([await _succeeds(event) for event in events]):
                tally.latencies.append(clock.now - start - index * period)
                tally.first, tally.last = tally.first or clock.now, clock.now
                deliver(index, buffers[-1][0].array)
            else:
                tally.lost.append(index)
            self._free.append(buffers)

        async with trio.open_nursery() as nursery:
            for index in range(frames):
                early = start + index * period - clock.now
                await clock.sleep(max(early, 0))
                if early <= -period or not self._free:
                    tally.dropped += 1
                    tally.late += bool(self._free)
                    continue
                buffers, events = self._free.popleft(), list[Event]()
                for port, (output, source) in zip(self._ports, buffers, strict=True):
                    given = offset_of(index) if source is None else source
                    name = f"{port.stage.name} {index}"
                    events.append(await self._submit(port, name, output, given, events, nursery))
                nursery.start_soon(collect, index, buffers, events)

    async def _submit(
        self,
        port: _Port,
        name: str,
        output: Buffer,
        source: Buffer | int,
        earlier: list[Event],
        nursery: trio.Nursery,
    ) -> Event:
        wait, reads, writes = [], [], []
        if not self._explicit:
            reads, writes = [source] if isinstance(source, Buffer) else [], [output]
        elif earlier:
            fd = await earlier[-1].export()
            wait = [await port.inbox.import_fence(fd)]
            await self._process.close(fd)
        while True:
            if port.stream.dead:
                nursery.start_soon(port.stream.close)
                port.stream = await port.device.stream()
            try:
                event = await port.stream.launch(
                    port.stage.commands,
                    *(output, source, port.table),
                    wait=wait,
                    reads=reads,
                    writes=writes,
                    name=name,
                )
            except JobError:
                continue
            # A context that was lost unnoticed refuses the job, and that need not cost this frame.
            if event.job is not None or port.stream.timeline.submitted == 1:
                return event


async def _allocate(ports: Sequence[_Port]) -> Buffers:
    buffers: Buffers = []
    for port in ports:
        source = None
        if buffers:
            shared = buffers[-1][0]
            fd = await shared.export()
            source = await port.device.import_buffer(fd, shared.array.shape)
            await port.device.process.close(fd)
        buffers.append((await port.device.buffer(port.stage.output_bytes), source))
    return buffers


async def _succeeds(event: Event) -> bool:
    try:
        await event.wait()
    except JobError:
        return False
    return True
