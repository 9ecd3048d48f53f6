"""The fused plan on Hexagon: the producer's order, as one batch with a fence for each task."""

import contextlib
import itertools
from collections.abc import AsyncIterator, Iterator, Sequence

import attrs

from accelemu.uapi.cmd import packets
from accelemu.uapi.cmd.tiles import VTCM
from accelemu.umd.fusion.hexagon.assembler import Assembler
from accelemu.umd.fusion.hexagon.operands import sliced
from accelemu.umd.fusion.hexagon.producer import Admit, Finish, Item, Producer, Step
from accelemu.umd.fusion.hexagon.stages import Stage, actions_of
from accelemu.umd.fusion.hexagon.timing import Core, Timed
from accelemu.umd.fusion.plan import Buffers, Plan, launch_as_one, streams, submission_order
from accelemu.umd.fusion.policies import FusionPolicy
from accelemu.umd.fusion.task import Task, Tiling
from accelemu.umd.native.device import NativeDevice
from accelemu.umd.native.stream import Event


@attrs.frozen(eq=False)
class Interleaved(Plan):
    items: Sequence[Item]
    peak: int
    policy: type[FusionPolicy] = FusionPolicy

    @property
    def scratch_bytes(self) -> int:
        return self.peak

    @property
    def regions(self) -> list[Admit]:
        """In the order in which they are given out."""
        return [item for item in self.items if isinstance(item, Admit)]

    def pops(self) -> Iterator[Step]:
        """The ledger of the FIFOs: for each pop, who needed it and whose entry it retired."""
        for item in self.items:
            if isinstance(item, Step | dict):
                steps = [item] if isinstance(item, Step) else itertools.chain(*item.values())
                yield from (step for step in steps if step.retires is not None)

    @contextlib.asynccontextmanager
    async def launched(self, device: NativeDevice, buffers: Buffers) -> AsyncIterator[list[Event]]:
        async with streams(device, 1) as (stream,):
            yield await launch_as_one(stream, self, self._assemble(buffers), buffers)

    def _assemble(self, buffers: Buffers) -> bytes:
        code, offsets = Assembler(buffers), dict[int, int]()

        def add(step: Step) -> None:
            if step.retires is not None:
                code.pop(step.action.queue)
            else:
                label = f"{self.tasks[step.task].name}/{step.action.label}"
                action = sliced(step.action, *step.part) if step.part else step.action
                code.action(step.task, action, label, offsets[step.task].__add__)

        for item in self.items:
            if isinstance(item, Step):
                add(item)
            elif isinstance(item, Admit):
                offsets[item.task] = item.offset
                if size := self.tilings[item.task].scratch_bytes:
                    code.emit(
                        packets.Allot(VTCM + item.offset, size, 0, self.tasks[item.task].name)
                    )
            elif isinstance(item, Finish):
                if self.fences[item.task] < max(self.fences):
                    code.emit(packets.Retire())
            else:
                for thread in code.fork(item):
                    for step in item[thread]:
                        add(step)
        return bytes(code)


def interleave(
    core: Core,
    tasks: Sequence[Task],
    kernels: Sequence[Timed],
    rings: Sequence[int],
    policy: FusionPolicy,
    quantum: float,
    how: str,
) -> Interleaved:
    producer = Producer(core, [task.name for task in tasks], kernels, rings, policy, quantum)
    producer.run()
    finished = [item.task for item in producer.items if isinstance(item, Finish)]
    return Interleaved(
        tasks,
        [kernel.tiling for kernel in kernels],
        producer.items,
        producer.peak,
        type(policy),
        fences=submission_order(finished),
        how=how,
        estimate=producer.forecast.now,
    )


def on_one_thread(task: Task, tiling: Tiling, stages: Sequence[Stage]) -> Interleaved:
    """A task alone, with each fork-join's subtasks one after another."""
    steps = [Step(0, action) for stage in stages for _, action in actions_of(stage)]
    size = tiling.scratch_bytes
    return Interleaved([task], [tiling], [Admit(0, 0, size), *steps], size, fences=[0])
