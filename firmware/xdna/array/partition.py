"""The array as the firmware sees it: partitions, each of which decides what a command means."""

from collections.abc import Callable

from accelemu.firmware.control.unit import BootOptions
from accelemu.firmware.core import Fault
from accelemu.firmware.engines.memory import Scratchpad
from accelemu.firmware.profile import Profile
from accelemu.firmware.sim import Simulator
from accelemu.firmware.xdna.array import txn
from accelemu.firmware.xdna.array.hardware import Hardware
from accelemu.firmware.xdna.array.image import ControlCode, Design, read_control, read_design
from accelemu.firmware.xdna.array.run import Run
from accelemu.firmware.xdna.array.stand_in import StandIn
from accelemu.firmware.xdna.seam import Command, Overlay, SavedState
from accelemu.uapi.clock import US
from accelemu.uapi.cmd.aie import Place


class TileArray:
    """Implements `seam.Array`."""

    def __init__(self, sim: Simulator, dev: str, profile: Profile, options: BootOptions) -> None:
        self._hardware = Hardware(sim, dev, profile, options)
        self._stand_ins: dict[bytes, StandIn] = {}

    def partition(self, start: int, width: int) -> "Partition":
        return Partition(self._hardware, range(start, start + width), self._stand_ins)

    def set_clock(self, mhz: float) -> None:
        self._hardware.cycle = US / mhz

    def bind_stand_in(
        self, overlay: bytes, function: Callable[..., object], duration: float
    ) -> None:
        """Let commands for this overlay take `duration` seconds, and call `function(*buffers)`."""
        stand_in = StandIn(memoryview(overlay).tobytes(), function, duration)
        self._stand_ins[stand_in.image] = stand_in


class Partition:
    """Implements `seam.Tiles`."""

    _overlay: Overlay

    def __init__(self, hardware: Hardware, columns: range, stand_ins: dict[bytes, StandIn]) -> None:
        self._hardware = hardware
        self._columns = columns
        self._stand_ins = stand_ins
        self._limit = hardware.unit.config.max_buffer_bytes
        self._scratchpads: dict[Place, Scratchpad] = {}
        self._design: Design | str = ""
        """What is loaded, or why nothing is."""
        self._run: Run | None = None

    @property
    def position(self) -> int:
        return self._run.position if self._run else 0

    def load(self, overlay: Overlay) -> int:
        self._overlay = overlay
        try:
            self._design = self._read_design()
        except Fault as fault:
            self._design = str(fault)
            return 0
        return len(self._design.programs)

    async def run(self, command: Command, start: int, stop: Callable[[], bool]) -> int | None:
        memory = self._overlay.memory
        if self._run is None:
            stand_in = self._stand_in()
            if stand_in and (any(command.buffers) or not self._does_nothing(command)):
                await stand_in.run(self._hardware, self._columns.start, memory, command)
                return None
            control = read_control(memory, command.code, self._limit)
            if control is None:
                opcodes = txn.read_operations(memory, command.code, self._limit)
                for index in range(start, len(opcodes)):
                    if opcodes[index] == txn.PREEMPTION_POINT and stop():
                        return index + 1
                return None
            self._run = self._launch(control, command)
        run, ended = self._run, True
        try:
            ended = await run.proceed(stop)
        finally:
            if ended:
                run.discard()
                self._run = None
        return None if ended else run.position

    def save(self) -> SavedState:
        run, self._run = self._run, None
        return run or _NothingToSave()

    def restore(self, saved: SavedState) -> None:
        self._run = saved if isinstance(saved, Run) else None

    def clear(self) -> None:
        if self._run is not None:
            self._run.discard()
        self._run, self._design, self._scratchpads = None, "", {}

    def explain(self) -> list[str]:
        return self._run.explain() if self._run else []

    def _read_design(self) -> Design:
        memory, address = self._overlay.memory, self._overlay.address
        if address is None:
            raise Fault("the context has no overlay for this command's CU")
        design = read_design(memory, address, self._limit)
        if design is None:
            raise Fault(
                "the overlay is not in accelemu's format, and vendor machine code is not run: "
                "build it with the dataflow API, or bind a stand-in to it"
            )
        if design.columns > len(self._columns):
            raise Fault(
                f"the overlay needs {design.columns} columns, and the partition has "
                f"{len(self._columns)}"
            )
        return design

    def _stand_in(self) -> StandIn | None:
        memory, address = self._overlay.memory, self._overlay.address
        if address is None:
            return None
        found = [each for each in self._stand_ins.values() if each.matches(memory, address)]
        return max(found, key=lambda each: len(each.image), default=None)

    def _does_nothing(self, command: Command) -> bool:
        try:
            txn.read_operations(self._overlay.memory, command.code, self._limit)
        except Fault:
            return False
        return True

    def _launch(self, control: ControlCode, command: Command) -> Run:
        design, given = self._design, len(command.buffers)
        if given < control.buffers:
            design = f"the control code needs {control.buffers} buffers, and was given {given}"
        if isinstance(design, str):
            control.report(self._overlay.memory, design)
            raise Fault(design)
        hardware, overlay = self._hardware, self._overlay
        return Run(hardware, self._columns, self._scratchpads, overlay, design, control, command)


class _NothingToSave:
    """The state of TXN control code, which uses no tile."""

    size = 0

    def discard(self) -> None:
        pass
