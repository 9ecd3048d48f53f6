"""`work_queue`: a blocking fork-join over the HVX threads, with the caller as the first of them.

Its two hangs, for no subtasks and for a sleeping pool, are reproduced (WORKQ-4, WORKQ-5), because
code that hangs on the device should not pass here.
"""

import functools
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, TypeAlias

from accelemu.firmware.core import Fault
from accelemu.firmware.sim import WaitQueue
from accelemu.uapi.clock import NS

if TYPE_CHECKING:
    from accelemu.firmware.hexagon.context import HtpContext
    from accelemu.firmware.hexagon.thread import HvxThread

Subtask: TypeAlias = Callable[["HvxThread"], Awaitable[object]]


class WorkQueue:
    def __init__(self, context: "HtpContext") -> None:
        self.awake = False
        self.forked = False
        self._context = context
        self._config = context.units.hvx_config
        self.posted: dict[int, Subtask] = {}
        """The subtask of each worker that has not finished it. The caller spins meanwhile."""
        self._doorbells: dict[int, WaitQueue] = {}
        self._joined = WaitQueue(context.sim)

    def __str__(self) -> str:
        names = ", ".join(self._context.threads[index].name for index in self.posted)
        asleep = "" if self.awake else ", which nothing has woken (WORKQ-5)"
        return f"the subtasks of {names}{asleep}"

    async def run_async(self, subtask: Subtask, count: int) -> bool:
        """Run `subtask` on `count` threads, and wait for all. False if the threads are too few."""
        context = self._context
        if self.forked:
            raise Fault("fork-joins cannot be nested (WORKQ-6)")
        if not 0 <= count <= len(context.threads):
            if context.probe:
                why = f"{len(context.threads)} threads cannot run {count} subtasks (WORKQ-3)"
                context.probe.refused(context.thread, WorkQueue, why)
            return False
        if count == 0:
            await self._joined.wait("a fork-join of no subtasks, whose count underflows (WORKQ-4)")
        caller = context.threads[0]
        for index in range(1, count):
            self._post(index, subtask)
            context.threads[index].label = caller.label
        if probe := context.probe:
            probe.accepted(WorkQueue)
            fork = probe.release(caller.name)
            for worker in context.threads[1:count]:
                worker.at = caller.at
                probe.acquire(worker.name, fork)
        self.forked = True
        try:
            await subtask(caller)
            start = context.sim.now
            while self.posted:
                await self._joined.wait(self, latency=round(self._config.join_ns * NS))
            if probe:
                for worker in context.threads[1:count]:
                    probe.acquire(caller.name, probe.release(worker.name))
            context.note_stall(caller.name, "join", "hvx", start)
        finally:
            self.forked = False
        return True

    def _post(self, index: int, subtask: Subtask) -> None:
        self.posted[index] = subtask
        if not self.awake:
            return
        if index in self._doorbells:
            self._doorbells[index].wake_all()
        else:
            self._doorbells[index] = WaitQueue(self._context.sim)
            thread = self._context.threads[index]
            self._context.spawn(thread.name, functools.partial(self._work, thread))

    async def _work(self, thread: "HvxThread") -> None:
        latency = round(self._config.fork_ns * NS)
        await self._context.sim.sleep(latency)
        while True:
            await self.posted[thread.index](thread)
            del self.posted[thread.index]
            if not self.posted:
                self._joined.wake_all()
            await self._doorbells[thread.index].wait(None, latency=latency)
