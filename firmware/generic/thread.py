"""A control thread with no queues behind it: a tile command runs when the stream reaches it."""

from accelemu.firmware.control.context import ControlContext
from accelemu.firmware.control.decoder import Instruction
from accelemu.firmware.control.thread import Thread
from accelemu.firmware.core import Fault
from accelemu.firmware.engines.operations import Operation, bind
from accelemu.uapi.cmd import packets
from accelemu.uapi.cmd.packets import Command


class BlockingThread(Thread):
    """A subclass says how a command's time is spent."""

    def __init__(self, context: ControlContext, name: str) -> None:
        super().__init__(context, name)
        self.handlers |= dict.fromkeys(packets.COMMANDS, self._command)

    async def spend(self, operation: Operation) -> None:
        raise NotImplementedError

    async def _command(self, at: Instruction, command: Command, registers: list[int]) -> None:
        if at.engine != packets.Engine.SELF:
            raise Fault("this device has no engine queues; run commands on the thread itself")
        self.at = at
        context, operation = self.context, bind(command, self.memory)
        if context.probe:
            context.probe.run(self, operation)
        await self.spend(operation)
        context.complete(operation, self.memory)
        registers[at.result] = 1
        await self._offer_slot()
