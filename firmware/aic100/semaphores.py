"""The 32 counters through which a DMA bridge channel and its workload order each other."""

from accelemu.firmware.sim import Simulator, WaitQueue
from accelemu.uapi.qaic import SemaphoreOp
from accelemu.uapi.structs import abi

_WANTS = {
    abi.QAIC_SEM_WAIT_EQUAL: "equal {}",
    abi.QAIC_SEM_WAIT_GT_EQ: "reach {}",
    abi.QAIC_SEM_WAIT_GT_0: "be above 0",
}


class Semaphores:
    """They start at 0, and wrap at 12 bits."""

    def __init__(self, sim: Simulator) -> None:
        self.values: list[int] = [0] * abi.QAIC_DBC_SEMAPHORES
        self._changed = WaitQueue(sim)

    async def perform(self, op: SemaphoreOp) -> None:
        while not self._allows(op):
            wanted = _WANTS[op.cmd].format(op.val)
            await self._changed.wait(
                f"semaphore {op.number} to {wanted}; it is {self.values[op.number]}"
            )
        if op.cmd == abi.QAIC_SEM_INIT:
            value = op.val
        elif op.cmd == abi.QAIC_SEM_INC:
            value = self.values[op.number] + 1
        elif op.cmd in (abi.QAIC_SEM_DEC, abi.QAIC_SEM_WAIT_GT_0):
            value = self.values[op.number] - 1
        else:
            return
        self.values[op.number] = value & abi.QAIC_DBC_SEM_MAX
        self._changed.wake_all()

    def _allows(self, op: SemaphoreOp) -> bool:
        value = self.values[op.number]
        if op.cmd == abi.QAIC_SEM_WAIT_EQUAL:
            return value == op.val
        if op.cmd == abi.QAIC_SEM_WAIT_GT_EQ:
            return value >= op.val
        return op.cmd != abi.QAIC_SEM_WAIT_GT_0 or value > 0
