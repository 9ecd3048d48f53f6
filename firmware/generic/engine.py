"""An engine that the contexts of a device take turns on, a command at a time."""

from collections.abc import Callable

from accelemu.firmware.control.context import ControlContext
from accelemu.firmware.core import Fault
from accelemu.firmware.engines.bandwidth import Pool
from accelemu.firmware.engines.engine import Engine
from accelemu.firmware.engines.operations import Operation
from accelemu.firmware.generic.thread import BlockingThread
from accelemu.firmware.sim import Mutex, Simulator
from accelemu.uapi.cmd.packets import Command, Matmul, Vector, VectorOp


def only_copies(command: Command) -> int:
    """The compute time of a copy engine."""
    if isinstance(command, Matmul) or (isinstance(command, Vector) and command.op != VectorOp.FILL):
        raise Fault("a copy ring can only copy, gather and fill")
    return 0


class SharedEngine:
    """A command takes the longer of its compute time and its traffic's, and then `latency`."""

    def __init__(
        self,
        sim: Simulator,
        dev: str,
        name: str,
        kind: str,
        *,
        memory: Pool,
        rate: float,
        latency: int,
        compute_time: Callable[[Command], int],
    ) -> None:
        self.name = name
        self._engine = Engine(sim, dev, name, kind)
        self._turn = Mutex(sim, f"the {name} engine")
        self._memory, self._rate, self._latency = memory, rate, latency
        self._compute_time = compute_time

    async def run(self, thread: BlockingThread, operation: Operation) -> None:
        origin, compute = thread.origin(), self._compute_time(operation.command)
        demands = [(self._memory, operation.ddr_bytes, self._rate)]
        await self._turn.acquire(thread.context)
        try:
            await self._engine.occupy(operation, origin, compute, demands, self._latency)
        finally:
            self._turn.release(thread.context)


class EngineThread(BlockingThread):
    """Runs every command on one engine."""

    def __init__(self, context: ControlContext, engine: SharedEngine) -> None:
        super().__init__(context, engine.name)
        self._engine = engine

    async def spend(self, operation: Operation) -> None:
        await self.context.work(self._engine.run(self, operation))
