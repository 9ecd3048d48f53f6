"""Fusion on Ascend: one mixed launch, whose AICs run the cube tasks while its AIVs run the others.

Every core has its own scratchpads, so nothing is tiled again. A task that needs both kinds of core
has no partner, and its blocks come first. Cores count their ends in GM, and one of the side that is
done first watches those counts, to signal each task's fence.
"""

import contextlib
import struct
from collections.abc import AsyncIterator, Iterable, Sequence
from typing import Any

import attrs
import numpy as np

from accelemu.uapi.cmd.ascend import Kernel, Pipe, TaskType
from accelemu.uapi.cmd.encoding import HEADER
from accelemu.uapi.cmd.tiles import Word
from accelemu.uapi.probe import Code
from accelemu.umd.cmd.ascend import AscendBuilder
from accelemu.umd.fusion.embedding import SAVED, blocks_from, enter
from accelemu.umd.fusion.plan import (
    Buffers,
    Plan,
    Separate,
    launch_as_one,
    streams,
    submission_order,
)
from accelemu.umd.fusion.profile import StageProfile, measured
from accelemu.umd.fusion.task import Task, Tiling
from accelemu.umd.fusion.tuner import Tuner
from accelemu.umd.native.device import NativeDevice
from accelemu.umd.native.stream import Event

_COUNTER_BYTES = 64
_CORES = {TaskType.AIC: 1, TaskType.AIV: 2, TaskType.MIX: 3}
"""Of one AI Core."""


@attrs.frozen(eq=False)
class Mixed(Plan):
    workers: int
    """The AI Cores that share the cube tasks' and the vector tasks' blocks."""
    watcher: TaskType

    @property
    def scratch_bytes(self) -> int:
        return sum(
            max((self.tilings[at].scratch_bytes for at in self._of(kind)), default=0)
            for kind in (TaskType.AIC, TaskType.AIV)
        ) or max(tiling.scratch_bytes for tiling in self.tilings)

    @contextlib.asynccontextmanager
    async def launched(self, device: NativeDevice, buffers: Buffers) -> AsyncIterator[list[Event]]:
        blocks = self.workers + sum(self.tilings[at].blocks for at in self._of(TaskType.MIX))
        async with (
            await device.buffer(_COUNTER_BYTES * len(self.tasks), np.uint8) as counters,
            streams(device, 1) as (stream,),
        ):
            code = self._code(buffers, counters.address)
            yield await launch_as_one(stream, self, code, buffers, blocks)

    def _of(self, kind: TaskType) -> list[int]:
        order = submission_order(self.fences)
        return [at for at in order if _split(self.tilings[at])[0].task == kind]

    def _code(self, buffers: Buffers, counters: int) -> bytes:
        simt = max(_split(tiling)[0].simt_ub_bytes for tiling in self.tilings)
        cb, first, ends = AscendBuilder(TaskType.MIX, simt_ub_bytes=simt), 0, {}

        def run(at: int, block: Word) -> None:
            tiling = self.tilings[at]
            enter(cb, self.tasks[at], tiling, buffers[at], block, tiling.blocks)
            cb.include(_split(tiling)[1])
            cb.pipe_barrier()

        def count(at: int) -> None:
            for side, pipe in ((cb.on_cube, Pipe.FIX), (cb.on_vector, Pipe.MTE3)):
                with side():
                    cb.atomic_add(pipe, counters + _COUNTER_BYTES * at)

        cb.assign(SAVED, cb.block)
        for at in self._of(TaskType.MIX):
            blocks = self.tilings[at].blocks
            with cb.when((first <= SAVED) & (first + blocks > SAVED)):
                run(at, SAVED - first)
                count(at)
            first, ends[at] = first + blocks, blocks * _CORES[TaskType.MIX]
        for kind in (TaskType.AIC, TaskType.AIV):
            ends |= dict.fromkeys(self._of(kind), self.workers * _CORES[kind])
        with cb.when(first <= SAVED):
            for kind, side in ((TaskType.AIC, cb.on_cube), (TaskType.AIV, cb.on_vector)):
                worker = (SAVED - first) * _CORES[kind] + cb.subblock
                with side():
                    for at in self._of(kind):
                        stride = self.workers * _CORES[kind]
                        with blocks_from(cb, worker, self.tilings[at].blocks, stride) as block:
                            run(at, block)
                        count(at)
                    if kind == self.watcher:
                        with cb.when(worker == 0):
                            for at in submission_order(self.fences)[:-1]:
                                cb.poll(counters + _COUNTER_BYTES * at, ends[at])
                                cb.retire()
        return bytes(cb)


class AscendTuner(Tuner):
    async def profile(self, task: Task, tiling: Tiling, buffers: Sequence[Any]) -> StageProfile:
        """On the second run, so that the L2 is as warm as it is for every later one."""
        plan, cores = Separate([task], [tiling], fences=[0]), self.device.figures["aicore.count"]
        await plan.measure(self.device, [buffers])
        recording = await plan.measure(self.device, [buffers])
        profile = measured(recording, {"cube": cores, "vector": 2 * cores})
        traffic = sum(span.ddr_bytes for span in profile.spans)
        rate = self.device.figures["l2.gbps"] / 1000
        return attrs.evolve(profile, demand={**profile.demand, "l2": traffic / rate})

    def proposals(self, tasks: Sequence[Task]) -> dict[str, Iterable[Plan]]:
        tilings = [self.fastest(task.tilings) for task in tasks]
        times = [self.profiles[tiling].time for tiling in tilings]
        shortest = tuple(submission_order(times))
        orders = dict.fromkeys([shortest[::-1], shortest, tuple(range(len(tasks)))])
        reordered = [
            Separate(
                tasks,
                tilings,
                len(tasks),
                fences=submission_order(order),
                how=f"a stream each, {tasks[order[0]].name} first",
            )
            for order in orders
        ]
        mixed = {tuple(p.fences): p for p in (self._mixed(tasks, tilings, o) for o in orders)}
        return self.separate(tasks) | {"launch_wait": reordered, "forced": mixed.values()}

    def _mixed(self, tasks: Sequence[Task], tilings: list[Tiling], order: Sequence[int]) -> Mixed:
        """Fences signal in a fixed order, which is the one that the profiles predict."""
        kinds = [TaskType(_split(tiling)[0].task) for tiling in tilings]
        ends, done = [0] * len(tasks), dict.fromkeys(TaskType, 0)
        for at in sorted(order, key=lambda at: kinds[at] != TaskType.MIX):
            ends[at] = done[kinds[at]] + self.profiles[tilings[at]].time
            for kind in TaskType if kinds[at] == TaskType.MIX else [kinds[at]]:
                done[kind] = ends[at]
        return Mixed(
            tasks,
            tilings,
            self.device.figures["aicore.count"],
            min((TaskType.AIV, TaskType.AIC), key=done.__getitem__),
            fences=submission_order(submission_order(ends)),
            how=", ".join(
                f"{task.name} on {kind.name}" for task, kind in zip(tasks, kinds, strict=True)
            ),
            estimate=max(ends),
        )


def _split(tiling: Tiling) -> tuple[Kernel, bytes]:
    """The packet that says which cores it needs, and the rest of its code."""
    count = HEADER.unpack_from(tiling.code)[1]
    size = HEADER.size + 8 * count
    rest = Code(tiling.code[size:])
    rest.lines = {at - size: lines for at, lines in tiling.code.lines.items() if at >= size}
    return Kernel(
        *struct.unpack_from(f"<{count}q", tiling.code, HEADER.size), *[0] * (3 - count)
    ), rest
