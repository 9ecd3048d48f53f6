"""Fusion inside one XDNA partition: one overlay, in which each task has some of the cores.

Changing overlays costs far more than most tasks, so the baseline to beat is also one overlay, whose
cores run the tasks one after another. A command has one fence, and here all tasks end with it.
"""

import contextlib
import itertools
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import attrs

from accelemu.uapi.cmd.aie import CORE_ROWS, FIRST_CORE_ROW, Place
from accelemu.uapi.trace.engine import EngineOp
from accelemu.umd.cmd.builder import CommandBuilder
from accelemu.umd.fusion.embedding import enter
from accelemu.umd.fusion.plan import Buffers, Plan
from accelemu.umd.fusion.profile import StageProfile, measured
from accelemu.umd.fusion.task import Task, Tiling
from accelemu.umd.fusion.tuner import ESTIMATES, Tuner
from accelemu.umd.xdna import Command, Program, XdnaDevice
from accelemu.umd.xdna.dataflow.compiler import pack_control, pack_overlay
from accelemu.umd.xdna.dataflow.graph import MAX_TENSORS


class Overlay(NamedTuple):
    columns: int
    first_cores: Mapping[int, int]
    """For each of its tasks. Cores are counted along the rows, and round again."""


class _Fence:
    def __init__(self, command: Command, results: Sequence[Any]) -> None:
        self._command, self._results = command, results

    async def wait(self) -> None:
        await self._command.wait()
        for buffer in self._results:
            await buffer.sync(for_device=False)


@attrs.frozen(eq=False)
class Overlays(Plan):
    """A command for each overlay."""

    overlays: Sequence[Overlay]
    own_contexts: bool = False
    waits: bool = False

    def owner(self, op: EngineOp, job: int) -> str:
        tasks = list(self.overlays[job].first_cores)
        return self.tasks[tasks[0]].name if len(tasks) == 1 else super().owner(op, job)

    @contextlib.asynccontextmanager
    async def launched(self, device: XdnaDevice, buffers: Buffers) -> AsyncIterator[list[_Fence]]:
        programs = [self._program(overlay, buffers) for overlay in self.overlays]
        for buffer in itertools.chain(*buffers):
            await buffer.sync(for_device=True)
        async with contextlib.AsyncExitStack() as stack:
            groups = [[program] for program in programs] if self.own_contexts else [programs]
            contexts = [
                await stack.enter_async_context(await device.warm_context(*g)) for g in groups
            ]
            commands = []
            for overlay, program, context in zip(
                self.overlays, programs, itertools.cycle(contexts)
            ):
                own = [buffer for task in overlay.first_cores for buffer in buffers[task]]
                commands.append(await context.launch(program, *own[:MAX_TENSORS]))
                if self.waits:
                    await commands[-1].wait()
            fences = [
                _Fence(commands[job], [own[at] for at in sorted(task.writes)])
                for task, own, job in zip(self.tasks, buffers, self.fences, strict=True)
            ]
            yield fences
            for fence in fences:
                await fence.wait()

    def _program(self, overlay: Overlay, buffers: Buffers) -> Program:
        columns, cores = overlay.columns, dict[int, CommandBuilder]()
        for task, first in overlay.first_cores.items():
            tiling = self.tilings[task]
            for share in range(width := _cores(tiling)):
                cb = cores.setdefault((first + share) % (columns * CORE_ROWS), CommandBuilder())
                enter(cb, self.tasks[task], tiling, buffers[task], share, width)
                cb.assign(cb.arg(MAX_TENSORS - 1), tiling.blocks)
                cb.include(tiling.code.overlay.sections[0])
        sections = {
            Place(core % columns, FIRST_CORE_ROW + core // columns).word: bytes(cb)
            for core, cb in sorted(cores.items())
        }
        return Program(pack_overlay(columns, sections), pack_control(b"", 0), columns)


class XdnaTuner(Tuner):
    async def profile(self, task: Task, tiling: Tiling, buffers: Sequence[Any]) -> StageProfile:
        recording = await _apart([task], [tiling]).measure(self.device, [buffers])
        return measured(recording, {"core": self.device.target().columns * CORE_ROWS})

    def proposals(self, tasks: Sequence[Task]) -> dict[str, Iterable[Plan]]:
        columns = self.device.target().columns
        alone = [self.fastest(task.tilings) for task in tasks]
        narrow = [
            self.fastest(
                [t for t in task.tilings if t.code.columns <= columns // len(tasks)] or task.tilings
            )
            for task in tasks
        ]
        sets = [
            alone,
            narrow,
            *itertools.islice(itertools.product(*(t.tilings for t in tasks)), ESTIMATES),
        ]
        sets = [list(each) for each in dict.fromkeys(map(tuple, sets))]
        return {
            "serial": [attrs.evolve(_apart(tasks, alone), waits=True)],
            "async": [_apart(tasks, alone)],
            "contexts": [
                attrs.evolve(_apart(tasks, each), own_contexts=True) for each in (alone, narrow)
            ],
            "launch_wait": [
                self._together(tasks, each, columns, side_by_side=False) for each in sets
            ],
            "forced": [self._together(tasks, each, columns, side_by_side=True) for each in sets],
        }

    def _together(
        self, tasks: Sequence[Task], tilings: Sequence[Tiling], columns: int, *, side_by_side: bool
    ) -> Overlays:
        widths = list(map(_cores, tilings))
        firsts = [first * side_by_side for first in itertools.accumulate([0, *widths[:-1]])]
        loads = [0] * (columns * CORE_ROWS)
        for tiling, first, width in zip(tilings, firsts, widths, strict=True):
            for core in range(first, first + width):
                loads[core % len(loads)] += self.profiles[tiling].time
        shares = " + ".join(map(str, widths))
        return Overlays(
            tasks,
            tilings,
            [Overlay(columns, dict(enumerate(firsts)))],
            fences=[0] * len(tasks),
            how=f"one overlay, {shares} cores {'side by side' if side_by_side else 'in turn'}",
            estimate=max(loads),
        )


def _apart(tasks: Sequence[Task], tilings: Sequence[Tiling]) -> Overlays:
    """All are as wide as the widest, since only contexts of one width can share a partition."""
    columns = max(tiling.code.columns for tiling in tilings)
    overlays = [Overlay(columns, {at: 0}) for at in range(len(tasks))]
    return Overlays(tasks, tilings, overlays, fences=range(len(tasks)))


def _cores(tiling: Tiling) -> int:
    return len(tiling.code.overlay.sections)
