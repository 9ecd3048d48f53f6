"""The hardware dispatcher: it places a kernel's workgroups on compute units as room comes free.

A workgroup stays where it was put until it ends. So the firmware can take a queue's slot only
between workgroups, and one that waits for another that is not resident waits for ever.
"""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

from accelemu.firmware.control.thread import Thread
from accelemu.firmware.core import Fault
from accelemu.firmware.gpu.unit import ComputeUnit
from accelemu.firmware.gpu.workgroup import Workgroup
from accelemu.firmware.sim import Task, WaitQueue
from accelemu.uapi.cmd.gpu import Dispatch
from accelemu.uapi.trace.gpu import GpuDispatch

if TYPE_CHECKING:
    from accelemu.firmware.gpu.core import GpuCore

_EXPLAINED_WAITS = 8


class Launch:
    """One dispatch. It runs in the task of the command processor, `thread`."""

    def __init__(self, core: "GpuCore", thread: Thread, shape: Dispatch) -> None:
        self.config, self.context, self.shape = core.config, thread.context, shape
        self.needs = core.config.needs(shape)
        self.per_unit, self._limit = core.config.capacity.holds(self.needs)
        unallocated = self.config.gpu.shared_bytes - self.per_unit * shape.shared_bytes
        self.cache_bytes = self.config.simt.cache_bytes(unallocated)
        self.resident: dict[Workgroup, None] = {}
        self._core, self._thread, self._sim = core, thread, thread.sim
        self._unplaced = 0
        self._places: dict[ComputeUnit, list[Workgroup]] = {}
        self._tasks: dict[Task, None] = {}
        self._fault: Fault | None = None
        self._changed = WaitQueue(thread.sim)

    async def run(self, count: int, body: Callable[[Workgroup], Awaitable[None]]) -> None:
        self._unplaced = count
        if self._sim.trace.on:
            self._announce(count)
        try:
            for index in range(count):
                while (unit := self._choose()) is None:
                    await self._wait_for_room()
                self._unplaced -= 1
                self._start(unit, index, body)
            while self.resident:
                await self._wait()
        finally:
            self.abort()

    def spawn(self, name: str, body: Callable[[], Awaitable[None]]) -> None:
        """Start a task that ends with the dispatch, and whose fault fails it."""

        async def run() -> None:
            try:
                await body()
            except Fault as fault:
                self._fault = self._fault or fault
                self.abort()
            self._tasks.pop(task, None)

        task = self._sim.spawn(f"{name} of {self.context.name}", run)
        self._tasks[task] = None

    def abort(self) -> None:
        while self._tasks:
            self._sim.kill(self._tasks.popitem()[0])
        for workgroup in list(self.resident):
            self._leave(workgroup)
        self._core.in_line.pop(self, None)
        self._core.wake_next()
        self.wake()

    def wake(self) -> None:
        self._changed.wake_all()

    def explain(self) -> list[str]:
        lines = [str(task) for task in self._tasks if task.why is not None]
        if len(lines) > _EXPLAINED_WAITS:
            lines[_EXPLAINED_WAITS:] = [f"and {len(lines) - _EXPLAINED_WAITS:,} more waits"]
        if self._unplaced:
            lines.insert(0, f"workgroups that wait for room on a compute unit: {self._unplaced:,}")
        return lines

    def _choose(self) -> ComputeUnit | None:
        """The emptiest unit. Dispatches that wait for room take turns, a workgroup each."""
        in_line = self._core.in_line
        if self.context.slot.preempt_requested or next(iter(in_line), self) is not self:
            return None
        roomy = (unit for unit in self._core.units if unit.has_room(self.needs))
        unit = max(roomy, key=lambda unit: unit.free.waves, default=None)
        if unit is not None and self in in_line:
            del in_line[self]
            self._core.wake_next()
        return unit

    async def _wait_for_room(self) -> None:
        if not self.context.slot.preempt_requested:
            self._core.in_line[self] = None
            # Waiting behind rivals must not look like a hang.
            await (self._wait() if self.resident else self.context.work(self._wait()))
            return
        self._core.in_line.pop(self, None)
        self._core.wake_next()
        await (self._wait() if self.resident else self.context.slot.preempt())

    async def _wait(self) -> None:
        await self._changed.wait(None)
        if self._fault is not None:
            raise self._fault

    def _start(
        self, unit: ComputeUnit, index: int, body: Callable[[Workgroup], Awaitable[None]]
    ) -> None:
        places = self._places.setdefault(unit, [])
        workgroup = next((each for each in places if each not in self.resident), None)
        if workgroup is None:
            places.append(workgroup := Workgroup(self, unit, f"{unit.name}.wg{len(places)}"))
        self.resident[workgroup] = None
        workgroup.enter(index, self._thread.label)

        async def run() -> None:
            await workgroup.pause(self.config.gpu.start_cycles)
            await body(workgroup)
            self._leave(workgroup)

        self.spawn(f"workgroup {index} on {unit.name}", run)

    def _leave(self, workgroup: Workgroup) -> None:
        del self.resident[workgroup]
        workgroup.leave()
        self._core.wake_next()
        self.wake()

    def _announce(self, count: int) -> None:
        (registers, threads, shared_bytes), context = self.shape, self.context
        occupancy = (self.per_unit * self.needs.waves, self.config.capacity.waves, self._limit)
        sizes = (count, threads, registers, shared_bytes)
        self._sim.trace.emit(GpuDispatch(context.unit.dev, context.job, *sizes, *occupancy))
