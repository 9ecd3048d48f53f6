"""The part of a hardware context that every family shares: fetching a job, and its bookkeeping."""

import contextlib
import traceback
from collections.abc import Awaitable, Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from accelemu.firmware.control.allotments import Allotments
from accelemu.firmware.control.probe import JobProbe
from accelemu.firmware.control.unit import ControlUnit, Op
from accelemu.firmware.core import AddressSpace, Fault, Job, PageFault, Slot
from accelemu.firmware.engines.memory import Memory, Port, Scratchpad
from accelemu.firmware.engines.operations import Operation
from accelemu.firmware.engines.region import Region
from accelemu.firmware.sim import Task
from accelemu.uapi.structs import abi
from accelemu.uapi.trace.engine import Misuse, Stall

if TYPE_CHECKING:
    from accelemu.firmware.control.decoder import Instruction
    from accelemu.firmware.control.thread import Thread

_REGISTERS: int = abi.ACCELEMU_REGISTERS
_BLOCK: int = abi.ACCELEMU_REG_BLOCK
_BLOCKS: int = abi.ACCELEMU_REG_BLOCKS
_ARG0: int = abi.ACCELEMU_REG_ARG0
_NEAR_NULL = 1 << 20


class ControlContext:
    """Implements `firmware.core.Context`. A family sets `thread`, and may extend `run_batch`."""

    thread: "Thread"
    slot: Slot

    def __init__(
        self,
        unit: ControlUnit,
        name: str,
        virtual: AddressSpace,
        scratchpads: dict[int, Scratchpad],
    ) -> None:
        self.unit = unit
        self.sim = unit.sim
        self.name = name
        self.memory = Memory(virtual, scratchpads)
        self.job = 0
        self.probe: JobProbe | None = None
        """The checker's record of the latest job."""
        self.allotments = Allotments()
        self.working = 0
        """How many of its threads and engines are getting work done, as opposed to waiting."""
        self.steps_left = self.while_steps_left = 0
        self._virtual = virtual
        self.last_work = 0
        self._control: Task | None = None
        self._workers: list[Task] = []
        self._fault: Fault | None = None
        self._lost_completion = ""

    def __str__(self) -> str:
        return self.name

    @property
    def progress(self) -> int:
        moving = self.working and (self.unit.dev, self.job) not in self.sim.faults.frozen
        return self.sim.now if moving else self.last_work

    async def run(self, job: Job, slot: Slot) -> None:
        config = self.unit.config
        if job.size > config.max_buffer_bytes:
            raise Fault(
                f"the command buffer is over the limit of {config.max_buffer_bytes:,} bytes"
            )
        program = self.unit.decode(self._virtual.read(job.address, job.size, "execute"))
        self.job, self.slot = job.id, slot
        self.steps_left, self.while_steps_left = config.max_steps, config.max_while_steps
        self._control = self.sim.current()
        if self.unit.probe:
            self.probe = self.unit.probe.begin(self.unit.dev, self.name, job.id, self.wait_for)
        try:
            if self._fault is None:
                await self.run_batch(program, job)
        except Fault as fault:
            self._fault = self._explained(fault)
        finally:
            self._control = None
            if self.allotments.ranges:
                self.allotments = Allotments()
            if self.probe:
                self.probe.end(self._fault)
        if self._fault is not None:
            raise self._fault
        self.last_work = self.sim.now

    async def run_batch(self, program: "list[Instruction]", job: Job) -> None:
        self.take_steps(job.blocks)
        for block in range(job.blocks):
            self.thread.label = ""
            await self.thread.execute(program, self.first_registers(job, block))

    @staticmethod
    def first_registers(job: Job, block: int) -> list[int]:
        registers = [0] * _REGISTERS
        registers[_BLOCK], registers[_BLOCKS] = block, job.blocks
        if job.args:
            for number, arg in enumerate(job.args, _ARG0):
                registers[number] = arg - 2**64 if arg >= 2**63 else arg
        return registers

    def retire(self, thread: str) -> None:
        """The RETIRE packet. The fence then stands for what `thread` has done or waited for."""
        if self._control is None:
            raise Fault("this device has no such packet")
        if (job := self.slot.retire()) is not None:
            self.job = job
            if self.probe:
                self.probe.retired(thread, job)

    def explain(self) -> list[str]:
        tasks = [self._control, *self._workers]
        return [str(task) for task in tasks if task is not None and task.why is not None]

    def wait_for(self, agent: str) -> str:
        """How a program waits for one of its threads or engines, for the checker's findings."""
        return "a wait"

    def close(self) -> None:
        for task in self._workers:
            self.sim.kill(task)
        self._workers.clear()

    def take_steps(self, count: int) -> None:
        self.steps_left -= count
        if self.steps_left < 0:
            limit = self.unit.config.max_steps
            raise Fault(f"step budget exceeded: over {limit:,} loop trips (control.max_steps)")

    def take_while_step(self) -> None:
        self.while_steps_left -= 1
        if self.while_steps_left < 0:
            raise Fault(
                f"step budget exceeded: a loop has not ended after "
                f"{self.unit.config.max_while_steps:,} trips (control.max_while_steps)"
            )

    def spawn(self, name: str, body: Callable[[], Awaitable[None]]) -> None:
        """Start a worker that lives as long as the context, and whose fault fails the job."""

        async def work() -> None:
            try:
                await body()
            except Fault as fault:
                self._fault = self._fault or fault
                if self._control is not None:
                    self.sim.interrupt(self._control, self._fault)

        self._workers.append(self.sim.spawn(f"{name} of {self.name}", work))

    async def work(self, activity: Awaitable[None]) -> None:
        """Await `activity`, counting its time as progress."""
        self.working += 1
        try:
            await activity
        finally:
            self.working -= 1
            self.last_work = self.sim.now

    def complete(self, operation: Operation, port: Port) -> None:
        """Give an operation its effect, once its engine has spent the time."""
        if self.unit.timing_only:
            self.unit.skipped.add(operation.output)
        else:
            operation.perform(port)
            if self.probe:
                self.probe.completed(operation, port)

    def refuse_if_skipped(self, region: Region) -> None:
        if self.unit.skipped.touch(region):
            raise Fault(
                f"a timing-only run cannot read {region.address:#x}: the command that writes it "
                "was skipped, and its value could steer the job"
            )

    async def await_user(self, function: Op, *args: object) -> None:
        """Run a user's async function in the calling task. Its errors fault this context alone."""
        async with self.sim.foreign_code():
            with _blaming(function):
                await function(*args)

    def call_user(self, function: Callable[[], object]) -> object:
        with _blaming(function):
            return function()

    def report(self, kind: str, message: str, *blamed: object) -> None:
        """Record a misuse that the hardware lets pass in silence. See `JobProbe.report`."""
        if kind == "lost-completion":
            self._lost_completion = message
        if self.probe:
            self.probe.report(kind, message, *blamed)
        if self.sim.trace.on:
            self.sim.trace.emit(Misuse(self.unit.dev, self.job, kind, message))

    def note_stall(self, thread: str, cause: str, on: str, start: int) -> None:
        trace = self.sim.trace
        if trace.detailed and start < self.sim.now:
            trace.emit(Stall(self.unit.dev, thread, self.job, cause, on, start))

    def _explained(self, fault: Fault) -> Fault:
        if self._lost_completion and isinstance(fault, PageFault) and fault.address < _NEAR_NULL:
            fault.args = (f"{fault}; a pop may have given null, as {self._lost_completion}",)
        return fault


@contextlib.contextmanager
def _blaming(function: object) -> Iterator[None]:
    """Turn an exception from a user's `function` into a `Fault` that says where it came from."""
    try:
        yield
    except Fault:
        raise
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        source = getattr(getattr(function, "__code__", None), "co_filename", None)
        frame = next((each for each in reversed(frames) if each.filename == source), frames[-1])
        where = f"{Path(frame.filename).name}:{frame.lineno}, in {frame.name}"
        raise Fault(f"a Python op raised {error!r} at {where}") from error
