"""The strongest baseline: the tasks' stages as one graph, prepared as QNN would (QNN-1 to QNN-5).

Each push is a background op and each fork-join an op of the main thread. They depend on one another
just as the kernel's own waits say, so its pipeline is kept and the passes may interleave tasks.
"""

import bisect
import contextlib
import functools
from collections.abc import AsyncIterator, Iterator, Sequence
from typing import NamedTuple

import attrs

from accelemu.uapi.clock import NS
from accelemu.uapi.cmd.tiles import VTCM
from accelemu.uapi.sizes import round_up
from accelemu.uapi.trace.engine import EngineOp
from accelemu.umd.fusion.hexagon.assembler import Assembler
from accelemu.umd.fusion.hexagon.forecast import Entry, Forecast
from accelemu.umd.fusion.hexagon.operands import spans
from accelemu.umd.fusion.hexagon.stages import DMA, Action, Kind, Stage, actions_of
from accelemu.umd.fusion.hexagon.timing import Core, Timed, TimedStage
from accelemu.umd.fusion.plan import Buffers, Plan, launch_as_one, streams
from accelemu.umd.fusion.task import Task
from accelemu.umd.graph import schedule as passes
from accelemu.umd.graph.schedule import Block, Op, Schedule
from accelemu.umd.graph.tracing import Numbering, traced
from accelemu.umd.hexagon.target import REGION_ALIGNMENT
from accelemu.umd.native.device import NativeDevice
from accelemu.umd.native.stream import Event


class Layout:
    """A tiling's VTCM: `whole`, or cut into blocks wherever no operand lies across the cut."""

    def __init__(self, stages: Sequence[Stage], *, whole: bool = False) -> None:
        used = [{span for _, action in actions_of(s) for span in _spans(action)} for s in stages]
        self.starts: list[int] = []
        self.ends: list[int] = []
        for start, end in sorted(set().union(*used)):
            if self.ends and (whole or start < self.ends[-1]):
                self.ends[-1] = max(self.ends[-1], end)
            else:
                self.starts.append(start)
                self.ends.append(end)
        self.uses = [sorted({self.block_at(start) for start, _ in each}) for each in used]
        """For each stage, the places of its blocks."""

    def block_at(self, offset: int) -> int:
        return max(bisect.bisect(self.starts, offset) - 1, 0)


class _Work(NamedTuple):
    task: int
    stage: TimedStage
    layout: Layout
    blocks: Sequence[Block]
    thread: int
    """The one that drives its queue."""


class Choices(NamedTuple):
    order: Sequence[int]
    window: int
    rings: Sequence[int]
    """For each task's own transfers."""
    hold_back: bool
    """Whether a task starts only after those before it have done with needing every ring empty.

    Launches go first, so a stream of them would otherwise keep such a stage waiting to its end.
    """


@attrs.frozen(eq=False)
class Prepared(Plan):
    schedule: Schedule
    numbering: Numbering

    @property
    def scratch_bytes(self) -> int:
        return self.schedule.peak

    @property
    def spill_bytes(self) -> int:
        return self.schedule.spill_bytes

    def owner(self, op: EngineOp, job: int) -> str:
        return self._nodes[int(op.label.rpartition("#")[2])]

    @contextlib.asynccontextmanager
    async def launched(self, device: NativeDevice, buffers: Buffers) -> AsyncIterator[list[Event]]:
        code = self._assemble(buffers)
        with traced(device.process, "launch_wait", self.numbering) as run:
            async with streams(device, 1) as (stream,):
                events = await launch_as_one(stream, self, code, buffers)
                run.job(events[0].job)
                yield events

    @functools.cached_property
    def _nodes(self) -> list[str]:
        return [op.node for op in self.numbering.numbers]

    def _assemble(self, buffers: Buffers) -> bytes:
        code = Assembler(buffers)
        for action, op, addresses in self.schedule.steps:
            if action == passes.Action.WAIT:
                for _ in code.fork({op.work.thread: [op]}):
                    code.pop(op.work.stage.stage.queue)
                continue
            (task, timed, layout, blocks, driver), label = op.work, self.numbering.label(op)

            def move(offset: int) -> int:
                at = layout.block_at(offset)  # noqa: B023
                return int(addresses.get(blocks[at], 0) + offset - layout.starts[at])  # noqa: B023

            stage = timed.stage
            subtasks = {driver: [stage]} if isinstance(stage, Action) else dict(enumerate(stage))
            for thread in code.fork(subtasks):
                for each in subtasks[thread]:
                    code.action(task, each, label, move)
        return bytes(code)


def prepare(
    core: Core,
    tasks: Sequence[Task],
    kernels: Sequence[tuple[Timed, Layout]],
    choices: Choices,
    how: str,
) -> Prepared | None:
    """None if it would spill: a smaller tiling does better than that, for a task's own buffers."""
    ops: list[Op] = []
    for at in choices.order:
        first_after = [op for op in ops if op.excludes and choices.hold_back][-1:]
        ops += _ops(at, tasks[at].name, *kernels[at], core, choices.rings, first_after)
    depths = {**core.depths, **dict.fromkeys(map(_ring_name, choices.rings), core.depths[DMA])}
    schedule = passes.schedule(ops, core.vtcm_bytes, window=choices.window, depths=depths)
    if schedule.spill_bytes:
        return None
    return Prepared(
        tasks,
        [timed.tiling for timed, _ in kernels],
        schedule,
        Numbering(schedule),
        fences=[0] * len(tasks),
        how=how,
        estimate=_estimate(core, schedule),
    )


def _ring_name(ring: int) -> str:
    return f"{DMA}{ring or ''}"


def _ops(
    task: int,
    name: str,
    timed: Timed,
    layout: Layout,
    core: Core,
    rings: Sequence[int],
    after: list[Op],
) -> Iterator[Op]:
    every_ring = tuple(map(_ring_name, sorted({0, *rings})))
    ranges = zip(layout.starts, layout.ends, strict=True)
    blocks = [Block(f"{name}@{start:#x}", end - start) for start, end in ranges]
    unused, launched = set(blocks), dict[Action | None, Op]()
    for stage, uses in zip(timed.stages, layout.uses, strict=True):
        piece = stage.subtasks[0][0] if isinstance(stage.stage, Action) else None
        action = piece.actions[0] if piece else None
        if action and action.kind == Kind.POP:
            after.append(launched[action.awaits])
            continue
        touched = tuple(blocks[at] for at in uses)
        resource = action.queue if action and action.queue else "hvx"
        thread = rings[task] if resource == DMA else 0
        cost = piece.time + piece.traffic / core.ddr_rate if piece else stage.span + core.fork_time
        op = Op(
            f"{name}/{stage.label or resource}",
            _ring_name(thread) if thread else resource,
            reads=touched,
            writes=tuple(block for block in touched if block in unused),
            background=resource != "hvx",
            cost=cost / NS,
            after=tuple(after),
            excludes=every_ring * (not action and any(a.queue for _, a in actions_of(stage.stage))),
            node=name,
            work=_Work(task, stage, layout, blocks, thread),
        )
        unused.difference_update(touched)
        if op.background:
            launched[action] = op
        else:
            after = [op]
        yield op


def _estimate(core: Core, schedule: Schedule) -> float:
    forecast, entries = Forecast(core), dict[Op, Entry]()
    for action, op, _ in schedule.steps:
        if op.work.thread:
            forecast.wait(core.fork_time)
        if action == passes.Action.LAUNCH:
            entries[op] = forecast.push(0, op.work.stage.subtasks[0][0], op.work.thread)
        elif action == passes.Action.RUN:
            forecast.wait(op.cost * NS)
        else:
            while not entries[op].done:
                forecast.advance()
    return forecast.now


def _spans(action: Action) -> Iterator[tuple[int, int]]:
    """The offsets that its operands in VTCM lie between, in whole tiles of HMX."""
    for start, end in spans(action):
        if start >= VTCM:
            yield start - VTCM - start % REGION_ALIGNMENT, round_up(end - VTCM, REGION_ALIGNMENT)
