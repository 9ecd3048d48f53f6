"""One job on the chip: its blocks, the cores that they hold, and whose turn it is to move."""

from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING

from accelemu.firmware.ascend.issue import IssuingUnit
from accelemu.firmware.ascend.scalar import ScalarUnit
from accelemu.firmware.ascend.sync import CUBE, Agent, CrossCore, Token
from accelemu.firmware.ascend.work import Work
from accelemu.firmware.control.context import ControlContext
from accelemu.firmware.control.decoder import Instruction
from accelemu.firmware.control.probe import Stamp
from accelemu.firmware.core import Fault, Job
from accelemu.firmware.engines.region import Region
from accelemu.firmware.sim import WaitQueue
from accelemu.uapi.clock import NS
from accelemu.uapi.cmd.ascend import Kernel, TaskType
from accelemu.uapi.structs import abi

if TYPE_CHECKING:
    from accelemu.firmware.ascend.chip import AscendChip, Core

_EXPLAINED_WAITS = 12


class Launch:
    def __init__(
        self, chip: "AscendChip", context: ControlContext, program: list[Instruction], job: Job
    ) -> None:
        self.chip = chip
        self.config = chip.config
        self.context = context
        self.probe = context.probe
        self.computes = not context.unit.timing_only
        self.tags = chip.l2.tags(context.memory.virtual)
        self.kernel = Kernel()
        if program and isinstance(program[0].packet, Kernel):
            self.kernel, program = program[0].packet, program[1:]
        if self.kernel.task not in range(len(TaskType)):
            raise Fault(f"unknown task type {self.kernel.task}")
        self.task = TaskType(self.kernel.task)
        self.blocks = job.blocks
        self.started = 0
        """How many blocks have been given cores."""
        self.resident: dict[int, list[ScalarUnit]] = {}
        self.busy_until = context.progress
        """When the work that has been started will have ended."""
        self.cross = CrossCore(self)
        self.plans: tuple[dict[object, list[Work]], ...] = ({}, {})
        """The commands that have passed the checks of an AIV, and of an AIC."""
        self.writers: dict[ScalarUnit, Instruction] = {}
        """For the checker: the running units that have stored to GM, and their last stores."""
        self._program = program
        self._args = [arg - 2**64 if arg >= 2**63 else arg for arg in job.args]
        self._running: set[ScalarUnit] = set()
        self._ready: deque[Agent] = deque()
        self._landing = 0
        self._left_behind: dict[Core, list[Stamp]] = {}
        self._fault: Fault | None = None
        self._over = False
        self._ended = WaitQueue(context.sim)

    async def run(self) -> None:
        if self.task == TaskType.MIX:
            await self.context.sim.sleep(round(self.config.aicore.mixed_start_ns * NS))
        self.chip.submit(self)
        try:
            while not self._over:
                await self._ended.wait(None)
        finally:
            self.abort()
        if self._fault is not None:
            raise self._fault
        for name, token in self.cross.unconsumed():
            message = f"the kernel ends with a set of {name} that nothing waited for (ASC-28)"
            self.context.report("unconsumed-signal", message, token.at)

    def explain(self) -> list[str]:
        lines = [line for units in self.resident.values() for u in units for line in u.explain()]
        if len(lines) > _EXPLAINED_WAITS:
            lines[_EXPLAINED_WAITS:] = [f"and {len(lines) - _EXPLAINED_WAITS} more waits"]
        if waiting := self.blocks - self.started:
            holders = ", ".join(self.chip.holders())
            lines.insert(0, f"{waiting} of {self.blocks} blocks wait for cores, held by {holders}")
        return lines

    # Blocks.

    def start_block(self, cores: "list[Core]") -> None:
        block, self.started = self.started, self.started + 1
        self.resident[block] = []
        for index, core in enumerate(cores):
            role = CUBE if core.is_cube else index
            registers = [0] * abi.ACCELEMU_REGISTERS
            registers[abi.ACCELEMU_REG_BLOCK] = block
            registers[abi.ACCELEMU_REG_BLOCKS] = self.blocks
            registers[abi.ACCELEMU_REG_IS_CUBE] = int(core.is_cube)
            registers[abi.ACCELEMU_REG_SUBBLOCK] = role % CUBE
            registers[abi.ACCELEMU_REG_ARG0 : abi.ACCELEMU_REG_ARG0 + len(self._args)] = self._args
            unit = IssuingUnit(self, core, (block, role))
            self.resident[block].append(unit)
            self._running.add(unit)
            if self.probe and core in self._left_behind:
                self.probe.hand_over(unit.memory)
            for stamp in self._left_behind.get(core, ()):
                self.acquire(unit.name, stamp)
            unit.start(self._program, registers)
        self.later(0, lambda _: None)

    def finished(self, unit: ScalarUnit) -> None:
        self._running.remove(unit)
        self.writers.pop(unit, None)
        block = unit.member[0]
        units = self.resident[block]
        if not self._running.isdisjoint(units):
            return
        del self.resident[block]
        stamps = [self.probe.release(each.name) for each in units] if self.probe else []
        for each in units:
            self._left_behind[each.core] = stamps
            self._report_events(each.core)
        self.chip.release([each.core for each in units])

    def _report_events(self, core: "Core") -> None:
        """They stay up, for whichever kernel comes next (ASC-24)."""
        for event in core.events.values():
            if event.tokens and (at := event.tokens[0].at):
                message = f"{event} is left up, and will end a later kernel's wait early (ASC-24)"
                self.context.report("unconsumed-signal", message, at)
                event.tokens[0] = Token(None)

    def fail(self, fault: Fault) -> None:
        self._fault = self._fault or fault
        self.abort()

    def abort(self) -> None:
        """Stop where it stands, and reset the cores that it holds."""
        self._over = True
        self._ready.clear()
        self._ended.wake_all()
        units = [unit for units in self.resident.values() for unit in units]
        self.resident.clear()
        for unit in units:
            unit.stop()
            unit.core.events.clear()
        self.chip.withdraw(self)
        self.chip.release([unit.core for unit in units])

    # Turns. Agents wake one another at one instant, and move one at a time.

    def wake(self, agent: Agent) -> None:
        if not agent.ready:
            agent.ready = True
            self._ready.append(agent)

    def settle(self) -> None:
        ready = self._ready
        try:
            while ready:
                agent = ready.popleft()
                agent.ready = False
                agent.advance()
        except Fault as fault:
            self.fail(fault)
        if not (self.resident or self._landing) and self.started == self.blocks:
            self.abort()

    def later(self, delay: int, action: Callable[["Launch"], None]) -> None:
        """The job does not end before `action` has run."""

        def land() -> None:
            self._landing -= 1
            if not self._over:
                try:
                    action(self)
                except Fault as fault:
                    self.fail(fault)
                self.settle()

        self._landing += 1
        self.context.sim.call_later(delay, land)

    # The checker.

    def acquire(self, agent: str, stamp: Stamp) -> None:
        if self.probe:
            self.probe.acquire(agent, stamp)

    def check_flushed(self, region: Region, at: Instruction, but: ScalarUnit | None = None) -> None:
        """Report a read of GM that goes past a scalar store."""
        for unit, store in self.writers.items():
            if self.probe and unit is not but and unit.cache.hides(region):
                message = (
                    f"a read misses a store that is still in the cache of {unit.name} (ASC-27)"
                )
                self.probe.report("stale-data", message, store, at)
