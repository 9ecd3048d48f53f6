"""One command on a partition's tiles, from the overlay's setup to the last byte written back.

A run owns all the state of the tiles that it uses, and can name no others. So contexts are isolated
by construction, and preemption only has to let the tiles come to rest and set the run aside.

It counts what is active: threads that are not blocked, and bytes in flight. Only activity causes
activity, so at zero the array is at rest: ready to be preempted, or else deadlocked.
"""

import functools
from collections.abc import Callable

from accelemu.firmware.control.context import ControlContext
from accelemu.firmware.control.decoder import Instruction
from accelemu.firmware.control.probe import JobProbe
from accelemu.firmware.core import Fault
from accelemu.firmware.engines.memory import Scratchpad
from accelemu.firmware.sim import Task, WaitQueue
from accelemu.firmware.xdna.array import deadlock
from accelemu.firmware.xdna.array.dma import Channel
from accelemu.firmware.xdna.array.hardware import Hardware
from accelemu.firmware.xdna.array.image import ControlCode, Design
from accelemu.firmware.xdna.array.threads import CoreThread, Sequencer
from accelemu.firmware.xdna.array.tile import NoHostMemory, Tile
from accelemu.firmware.xdna.array.transfers import SharedShim
from accelemu.firmware.xdna.seam import ROWS, Command, Overlay
from accelemu.uapi.cmd.aie import SHIM_ROW, Place
from accelemu.uapi.structs import abi

_ARGS = slice(abi.ACCELEMU_REG_ARG0, abi.ACCELEMU_REG_GENERAL)
_REST, _CORES = "the tiles to come to rest", "the cores to end"


class Run:
    """Also the `SavedState` of a command that was preempted."""

    def __init__(
        self,
        hardware: Hardware,
        columns: range,
        scratchpads: dict[Place, Scratchpad],
        overlay: Overlay,
        design: Design,
        control: ControlCode,
        command: Command,
    ) -> None:
        self.hardware = hardware
        self.sim = hardware.sim
        self.timing_only = hardware.unit.timing_only
        self.first_column = columns.start
        self.job = command.job
        self.position = 0
        """How many preemption points it has reached."""
        self.active = 1
        self.cores: list[CoreThread] = []
        """Those that have not ended."""
        self.channels: dict[int, Channel] = {}
        self.shims: dict[Channel, SharedShim] = {}
        """The shim channels that cores drive."""
        self.host = overlay.memory
        probe = hardware.unit.probe
        self.probe = (
            probe.begin(hardware.dev, overlay.context, self.job, _wait_for) if probe else None
        )
        self._columns = columns
        self._scratchpads = scratchpads
        self._overlay = overlay
        self._control = control
        self._args = (*command.buffers, *[0] * _ARGS.stop)[: _ARGS.stop - _ARGS.start]
        self._tiles: dict[int, Tile] = {}
        self._stop: Callable[[], bool] = lambda: False
        self._changed = WaitQueue(self.sim)
        self._fault: Fault | None = None
        self._ended = False
        self.context = self.new_context({})
        self.sequencer = Sequencer(self)
        main = functools.partial(self._main, design, hardware.unit.decode(control.code))
        self._tasks: list[Task] = []
        self._tasks.append(self.sim.spawn(f"{self.sequencer.name} of {overlay.context}", main))

    # The partition's side.

    async def proceed(self, stop: Callable[[], bool]) -> bool:
        """Run until the command ends (True), or rests at a preemption point where `stop()` held."""
        self._stop = stop
        if self._preempted:
            self.sequencer.unblock()
        while self._fault is None and not (self._ended or self._preempted):
            if not self.active:
                self._control.report(self._overlay.memory, "\n".join(self.explain()))
            await self._changed.wait(None if self.active else "; ".join(self.explain()))
        if self._fault is not None:
            self._control.report(self._overlay.memory, str(self._fault))
            raise self._fault
        return self._ended

    @property
    def size(self) -> int:
        """The bytes of tile memory that its descriptors cover."""
        return sum(
            max(d.extent.address + d.extent.size for d in tile.descriptors.values())
            - tile.place.base
            for tile in self._tiles.values()
            if tile.descriptors and not tile.is_shim
        )

    def explain(self) -> list[str]:
        return deadlock.explain(self)

    def discard(self) -> None:
        """Stop every thread and transfer."""
        self._ended = True
        for task in self._tasks:
            self.sim.kill(task)
        self._tasks.clear()
        for channel in self.channels.values():
            channel.stop()
            if channel.stream is not None:
                channel.stream.stop()
        for shim in self.shims.values():
            shim.stop()
        if self.probe:
            self.probe.end(self._fault)

    # The tiles' side.

    def new_context(self, scratchpads: dict[int, Scratchpad]) -> ControlContext:
        unit = self.hardware.unit
        context = ControlContext(unit, self._overlay.context, NoHostMemory(), scratchpads)
        context.job, context.probe = self.job, self.probe
        context.steps_left = unit.config.max_steps
        context.while_steps_left = unit.config.max_while_steps
        return context

    def tile(self, word: int) -> Tile:
        if word not in self._tiles:
            column, row = Place.of(word)
            if not (0 <= row < ROWS and column < len(self._columns)):
                raise Fault(
                    f"column {column}, row {row} is outside the partition, which has "
                    f"{len(self._columns)} columns of {ROWS} rows"
                )
            place = Place(self._columns[column], row)
            if row == SHIM_ROW and place.column < self.hardware.geometry.first_column:
                raise Fault(f"column {place.column} has no shim tile")
            if row != SHIM_ROW and place not in self._scratchpads:
                seed = hash((self.sim.seed, place)) % 2**32
                self._scratchpads[place] = Scratchpad(str(place), place.capacity.memory, seed)
            self._tiles[word] = Tile(place, self._overlay.memory, self._scratchpads.get(place))
        return self._tiles[word]

    def channel(self, word: int) -> Channel:
        if word not in self.channels:
            tile = self.tile(word & 0xFFFF)
            number = (word & ~abi.ACCELEMU_AIE_MM2S) >> abi.ACCELEMU_AIE_NUMBER_SHIFT
            tile.check(number, tile.capacity.channels, "DMA channel")
            self.channels[word] = Channel(self, tile, number, bool(word & abi.ACCELEMU_AIE_MM2S))
        return self.channels[word]

    def rest(self) -> None:
        """A thread has blocked or ended, or a transfer has ended."""
        self.active -= 1
        if not self.active:
            self._changed.wake_all()

    def fail(self, fault: Fault, where: object) -> None:
        if self._fault is None:
            fault.args = (f"{where}: {fault}",)
            self._fault = fault
            self._changed.wake_all()

    async def preemption_point(self) -> None:
        self.position += 1
        if self._stop():
            await self.sequencer.block(_REST, None)

    @property
    def _preempted(self) -> bool:
        return not self.active and self.sequencer.blocked_on is _REST

    async def _main(self, design: Design, code: list[Instruction]) -> None:
        sequencer = self.sequencer
        try:
            await sequencer.execute(design.setup, self._registers())
            for block, (place, program) in enumerate(design.programs.items()):
                core = CoreThread(self, self.tile(place.word))
                self.cores.append(core)
                self.active += 1
                name = f"{core.name} of {self._overlay.context}"
                registers = self._registers(block, len(design.programs))
                self._tasks.append(self.sim.spawn(name, self._run_core, core, program, registers))
            sequencer.charge_descriptors()
            await sequencer.execute(code, self._registers())
            for channel in self.channels.values():
                if channel.tile.is_shim:
                    await sequencer.drain(channel)
            if self.cores:
                await sequencer.block(_CORES, _CORES)
            if self.probe:
                self._report_unconsumed(self.probe)
        except Fault as fault:
            self.fail(fault, sequencer)
        self._ended = True
        self._changed.wake_all()

    def _report_unconsumed(self, probe: JobProbe) -> None:
        for tile in self._tiles.values():
            for lock in tile.locks.values():
                if lock.value > lock.initial:
                    message = (
                        f"the command ends with {lock} on {tile} at {lock.value}, and it began at "
                        f"{lock.initial}: a release has no acquire"
                    )
                    probe.report("unconsumed-signal", message)

    async def _run_core(self, core: CoreThread, code: list[Instruction], regs: list[int]) -> None:
        try:
            await core.execute(code, regs)
            for port in core.ports.values():
                await port.drain()
        except Fault as fault:
            self.fail(fault, core)
            return
        self.cores.remove(core)
        if not self.cores and self.sequencer.blocked_on is _CORES:
            self.sequencer.unblock()
        self.rest()

    def _registers(self, block: int = 0, blocks: int = 1) -> list[int]:
        registers = [0] * int(abi.ACCELEMU_REGISTERS)
        registers[abi.ACCELEMU_REG_BLOCK], registers[abi.ACCELEMU_REG_BLOCKS] = block, blocks
        registers[_ARGS] = [arg - 2**64 if arg >= 2**63 else arg for arg in self._args]
        return registers


def _wait_for(agent: str) -> str:
    return "a DMA_WAIT" if agent.startswith("shim") else "a lock"
