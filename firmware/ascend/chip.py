"""The chip: its cores, and the block scheduler that shares them out among launches (ASC-35)."""

import itertools
import random

from accelemu.firmware.ascend.config import Config
from accelemu.firmware.ascend.l2 import L2
from accelemu.firmware.ascend.launch import Launch
from accelemu.firmware.ascend.sync import Event
from accelemu.firmware.ascend.vector import Registers
from accelemu.firmware.control.context import ControlContext
from accelemu.firmware.control.decoder import Instruction
from accelemu.firmware.control.unit import BootOptions, ControlUnit
from accelemu.firmware.core import AddressSpace, Job
from accelemu.firmware.engines.engine import Engine
from accelemu.firmware.engines.memory import Scratchpad
from accelemu.firmware.profile import Profile
from accelemu.firmware.sim import Simulator
from accelemu.uapi.cmd.ascend import UB1, Pipe, Space, TaskType
from accelemu.uapi.cmd.tiles import SPACE_SHIFT

_AIC_PIPES = (Pipe.M, Pipe.MTE1, Pipe.MTE2, Pipe.MTE3, Pipe.FIX)
_AIV_PIPES = (Pipe.V, Pipe.MTE2, Pipe.MTE3)
_COMPUTE_ENGINES = {Pipe.M: ("cube", "matrix"), Pipe.V: ("vector", "vector")}


class Core:
    """An AIC or an AIV: what lasts from one block to the next (ASC-1, ASC-2)."""

    def __init__(self, unit: ControlUnit, name: str, scratchpads: dict[int, Scratchpad]) -> None:
        self.name = name
        self.is_cube = Space.L0C in scratchpads
        self.scratchpads = scratchpads
        """All that its pipes can reach."""
        self.events: dict[tuple[int, ...], Event] = {}
        self.holder: str | None = None
        """The context whose block is on it."""
        self.engines: dict[int, Engine] = {}
        for pipe in _AIC_PIPES if self.is_cube else _AIV_PIPES:
            engine, kind = _COMPUTE_ENGINES.get(pipe, (pipe.name.lower(), "dma"))
            self.engines[pipe] = Engine(unit.sim, unit.dev, f"{name}.{engine}", kind)


class AscendChip:
    """A `firmware.core.Core`."""

    rings = ("compute",)

    def __init__(self, sim: Simulator, dev: str, profile: Profile, options: BootOptions) -> None:
        self.unit = ControlUnit(sim, dev, profile, options)
        self.config = Config.of(profile)
        self.l2 = L2(self.config.l2, self.config.hbm)
        self.random = random.Random(sim.seed).random
        ai_cores = [self._ai_core(index) for index in range(self.config.aicore.count)]
        self._seats: dict[TaskType, list[list[Core]]] = {
            TaskType.MIX: ai_cores,
            TaskType.AIC: [[cube] for _, _, cube in ai_cores],
            TaskType.AIV: [[aiv] for cores in ai_cores for aiv in cores[:2]],
        }
        """The sets of cores that a block of each type can run on."""
        self._waiting: list[Launch] = []

    def open(self, name: str, ring: str, memory: AddressSpace) -> ControlContext:
        return _Context(self, name, memory)

    def capacity(self, task: TaskType) -> int:
        return len(self._seats[task])

    def holders(self) -> list[str]:
        cores = (core for seat in self._seats[TaskType.MIX] for core in seat)
        return sorted({core.holder for core in cores if core.holder})

    def submit(self, launch: Launch) -> None:
        self._waiting.append(launch)
        self._dispatch()

    def withdraw(self, launch: Launch) -> None:
        if launch in self._waiting:
            self._waiting.remove(launch)

    def release(self, cores: list[Core]) -> None:
        for core in cores:
            core.holder = None
        self._dispatch()

    def _dispatch(self) -> None:
        """Launches take turns, a block each. One in batch mode lets none behind it start."""
        while launch := self._start_blocks():
            self._waiting.remove(launch)
            if launch.started < launch.blocks:
                self._waiting.append(launch)

    def _start_blocks(self) -> Launch | None:
        for launch in self._waiting:
            seats = self._seats[launch.task]
            batch = launch.kernel.batch and not launch.started
            wanted = min(launch.blocks, len(seats)) if batch else 1
            vacant = (cores for cores in seats if not any(core.holder for core in cores))
            found = list(itertools.islice(vacant, wanted))
            if len(found) == wanted:
                for cores in found:
                    for core in cores:
                        core.holder = launch.context.name
                    launch.start_block(cores)
                return launch
            if batch:
                break
        return None

    def _ai_core(self, index: int) -> list[Core]:
        """Its two AIVs, and then its AIC."""
        config, name = self.config, f"aic{index}"

        def scratchpad(owner: str, space: Space) -> dict[int, Scratchpad]:
            size = getattr(config.buffers, f"{space.name.lower()}_bytes")
            return {space: Scratchpad(f"{owner}.{space.name}", size, self.unit.sim.seed)}

        shared = scratchpad(name, Space.L1)
        if config.buffers.ssbuf_bytes:
            shared |= scratchpad(name, Space.SSBUF)
        cores = []
        for aiv in (f"aiv{2 * index}", f"aiv{2 * index + 1}"):
            own = scratchpad(aiv, Space.UB) | {Space.VREG: Registers(f"{aiv}.VREG")}
            cores.append(Core(self.unit, aiv, shared | own))
        own = {
            Space.UB: cores[0].scratchpads[Space.UB],
            UB1 >> SPACE_SHIFT: cores[1].scratchpads[Space.UB],
        }
        for space in (Space.L0A, Space.L0B, Space.L0C):
            own |= scratchpad(name, space)
        return [*cores, Core(self.unit, name, shared | own)]


class _Context(ControlContext):
    def __init__(self, chip: AscendChip, name: str, virtual: AddressSpace) -> None:
        super().__init__(chip.unit, name, virtual, {})
        self._chip = chip
        self._launch: Launch | None = None

    @property
    def progress(self) -> int:
        """Waiting behind rivals for a first core must not look like a hang."""
        launch = self._launch
        if launch is None:
            return super().progress
        return min(launch.busy_until, self.sim.now) if launch.resident else self.sim.now

    async def run_batch(self, program: list[Instruction], job: Job) -> None:
        self.take_steps(job.blocks)
        self._launch = Launch(self._chip, self, program, job)
        try:
            await self._launch.run()
        finally:
            self._launch = None

    def explain(self) -> list[str]:
        return self._launch.explain() if self._launch else []

    def wait_for(self, agent: str) -> str:
        return f"a flag that {agent} sets after it, or a barrier (ASC-17, ASC-18, ASC-28)"

    def close(self) -> None:
        if self._launch is not None:
            self._launch.abort()
