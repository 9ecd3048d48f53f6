"""A plan: one way to run some tasks, decided down to the last tile but tied to no addresses."""

import contextlib
from collections.abc import AsyncIterator, Sequence
from typing import Any, Protocol, TypeAlias

import attrs

from accelemu.uapi.structs import abi
from accelemu.uapi.trace.engine import EngineOp
from accelemu.umd.cmd.builder import CommandBuilder
from accelemu.umd.fusion.recording import Recording, recorded
from accelemu.umd.fusion.task import Address, Task, Tiling
from accelemu.umd.native.device import NativeDevice
from accelemu.umd.native.stream import Event, Stream

Buffers: TypeAlias = Sequence[Sequence[Any]]
"""For each task, a buffer of the device for each operand."""


class Fence(Protocol):
    async def wait(self) -> None: ...


@attrs.frozen(eq=False)
class Plan:
    tasks: Sequence[Task]
    tilings: Sequence[Tiling]
    fences: Sequence[int] = attrs.field(kw_only=True)
    """For each task, the job whose fence it ends with, counted in the order of submission."""
    how: str = attrs.field(default="", kw_only=True)
    """What else was chosen, in a few words."""
    estimate: float = attrs.field(default=0, kw_only=True)
    """In picoseconds. It serves only to pick the candidates that are worth timing."""

    @property
    def scratch_bytes(self) -> int:
        """The most that is held at once."""
        return max(tiling.scratch_bytes for tiling in self.tilings)

    @property
    def spill_bytes(self) -> int:
        return 0

    def launched(
        self, device: Any, buffers: Buffers
    ) -> contextlib.AbstractAsyncContextManager[Sequence[Fence]]:
        """Submit the work, and give each task's fence. The block's end waits for them all."""
        raise NotImplementedError

    def owner(self, op: EngineOp, job: int) -> str:
        """The name of the task that an engine worked for, in the job with that place."""
        return op.label.partition("/")[0]

    async def measure(self, device: Any, buffers: Buffers) -> Recording:
        with recorded(device.process.trace) as recording:
            async with self.launched(device, buffers):
                pass
        return recording


@attrs.frozen(eq=False)
class Separate(Plan):
    """A job for each task, on a device behind the native driver."""

    streams: int = 1
    waits: bool = False
    """Whether the host waits for each before it submits the next."""

    @contextlib.asynccontextmanager
    async def launched(self, device: NativeDevice, buffers: Buffers) -> AsyncIterator[list[Event]]:
        for tiling in self.tilings:
            await load(device, tiling.code)
        events: dict[int, Event] = {}
        async with streams(device, self.streams) as queues:
            for place, task in enumerate(submission_order(self.fences)):
                tiling, name = self.tilings[task], self.tasks[task].name
                arguments = bound(tiling, buffers[task])
                events[task] = await queues[place % len(queues)].launch(
                    tiling.code, *arguments, blocks=tiling.blocks, name=name
                )
                if self.waits:
                    await events[task].wait()
            yield [events[task] for task in sorted(events)]

    def owner(self, op: EngineOp, job: int) -> str:
        return self.tasks[self.fences.index(job)].name


def submission_order(fences: Sequence[int]) -> list[int]:
    """The tasks by their fences. Given tasks in order, it gives their `fences` too."""
    return sorted(range(len(fences)), key=fences.__getitem__)


def bound(tiling: Tiling, buffers: Sequence[Any]) -> list[Any]:
    """Its launch arguments."""
    return [buffers[arg.operand] if isinstance(arg, Address) else arg for arg in tiling.arguments]


async def load(device: NativeDevice, code: bytes) -> None:
    """Beforehand, so that no strategy is timed on loading its code."""
    if code not in device.programs:
        await device.load(code)


@contextlib.asynccontextmanager
async def streams(device: NativeDevice, count: int) -> AsyncIterator[list[Stream]]:
    async with contextlib.AsyncExitStack() as stack:
        made = []
        for _ in range(count):
            made.append(await device.stream())
            stack.push_async_callback(made[-1].close)
        yield made
        for stream in made:
            await stream.synchronize()


async def launch_as_one(
    stream: Stream, plan: Plan, code: bytes, buffers: Buffers, blocks: int = 1
) -> list[Event]:
    """One buffer for all the tasks. Each RETIRE in it hands on to a job with no work of its own."""
    device, placeholder = stream.device, CommandBuilder()
    placeholder.nop()
    for each in (code, rest := bytes(placeholder)):
        await load(device, each)
    if not device.coherent:
        for buffer in (buffer for own in buffers for buffer in own):
            await buffer.sync(for_device=True)
    events = []
    for job in range(max(plan.fences) + 1):
        ending = [task for task, fence in enumerate(plan.fences) if fence == job]
        name = "+".join(plan.tasks[task].name for task in ending)
        results = [buffers[task][at] for task in ending for at in sorted(plan.tasks[task].writes)]
        event = await stream.launch(
            rest if job else code,
            *results[: abi.DRM_ACCELEMU_MAX_ARGS],  # For the runtime to sync: the code has them.
            blocks=1 if job else blocks,
            name=name,
        )
        for buffer in (device.programs[code], *(each for task in ending for each in buffers[task])):
            buffer.note_use(event)
        events.append(event)
    return [events[job] for job in plan.fences]
