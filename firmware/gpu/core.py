"""The GPU behind its rings: a command processor for each context, and what they all share.

A job that opens with DISPATCH is a kernel. Any other job runs on the command processor, which has
no arithmetic of its own: it dispatches a built-in kernel for each tile command that it meets.
"""

from collections.abc import Awaitable, Callable

from accelemu.firmware.control.context import ControlContext
from accelemu.firmware.control.decoder import Instruction
from accelemu.firmware.control.unit import BootOptions, ControlUnit
from accelemu.firmware.core import AddressSpace, Fault, Job
from accelemu.firmware.engines.bandwidth import Pool, gbps
from accelemu.firmware.engines.operations import Operation
from accelemu.firmware.generic.engine import EngineThread, SharedEngine, only_copies
from accelemu.firmware.generic.thread import BlockingThread
from accelemu.firmware.gpu.config import Config
from accelemu.firmware.gpu.costs import cost_of
from accelemu.firmware.gpu.dispatch import Launch
from accelemu.firmware.gpu.unit import ComputeUnit
from accelemu.firmware.gpu.workgroup import Workgroup
from accelemu.firmware.profile import Profile
from accelemu.firmware.sim import Simulator
from accelemu.uapi.clock import NS
from accelemu.uapi.cmd.gpu import REGISTER_BYTES, Dispatch
from accelemu.uapi.cmd.packets import Fork

_BUILT_IN_THREADS, _BUILT_IN_REGISTERS = 512, 32
_BUILT_IN_BYTES = 16 << 10
"""A built-in kernel has a workgroup for each so many bytes of its largest operand, if they fit."""


class GpuCore:
    """A `firmware.core.Core`. `memory` is the bandwidth that it shares with other devices."""

    rings = ("compute", "copy")

    def __init__(
        self,
        sim: Simulator,
        dev: str,
        profile: Profile,
        options: BootOptions,
        memory: Pool | None = None,
    ) -> None:
        self.unit = ControlUnit(sim, dev, profile, options)
        self.config = config = Config.of(profile)
        rate, latency = gbps(config.gpu.memory_gbps), round(config.gpu.copy_latency_ns * NS)
        memory = memory or Pool(sim, rate)
        self.units = [
            ComputeUnit(sim, dev, f"cu{index}", config, memory)
            for index in range(config.gpu.compute_units)
        ]
        self.in_line: dict[Launch, None] = {}
        """The dispatches that wait for room on a unit, in order."""
        self._copy = SharedEngine(
            sim,
            dev,
            "copy",
            "dma",
            memory=memory,
            rate=rate,
            latency=latency,
            compute_time=only_copies,
        )

    def open(self, name: str, ring: str, memory: AddressSpace) -> ControlContext:
        if ring == "compute":
            return _ComputeContext(self, name, memory)
        context = ControlContext(self.unit, name, memory, {})
        context.thread = EngineThread(context, self._copy)
        return context

    def wake_next(self) -> None:
        if self.in_line:
            next(iter(self.in_line)).wake()


class _ComputeContext(ControlContext):
    def __init__(self, core: GpuCore, name: str, virtual: AddressSpace) -> None:
        super().__init__(core.unit, name, virtual, {})
        self.thread = self._processor = _CommandProcessor(core, self)

    async def run_batch(self, program: list[Instruction], job: Job) -> None:
        if not (program and isinstance(shape := program[0].packet, Dispatch)):
            await super().run_batch(program, job)
            return
        self.take_steps(job.blocks)
        self.thread.label, kernel = "", program[1:]

        def run(workgroup: Workgroup) -> Awaitable[None]:
            return workgroup.execute(kernel, self.first_registers(job, workgroup.index))

        await self._processor.dispatch(shape, job.blocks, run)

    def explain(self) -> list[str]:
        launch = self._processor.launch
        return [*super().explain(), *(launch.explain() if launch else ())]

    def wait_for(self, agent: str) -> str:
        return "a barrier if both are of one workgroup, or else a second dispatch"

    def close(self) -> None:
        if self._processor.launch is not None:
            self._processor.launch.abort()


class _CommandProcessor(BlockingThread):
    def __init__(self, core: GpuCore, context: ControlContext) -> None:
        super().__init__(context, "compute")
        self.launch: Launch | None = None
        self.handlers |= dict.fromkeys((Dispatch, Fork), _needs_a_kernel)
        self._core = core

    async def dispatch(
        self, shape: Dispatch, count: int, body: Callable[[Workgroup], Awaitable[None]]
    ) -> None:
        self.launch = Launch(self._core, self, shape)
        try:
            await self.launch.run(count, body)
        finally:
            self.launch = None

    async def spend(self, operation: Operation) -> None:
        config, gpu, simt = self._core.config, self._core.config.gpu, self._core.config.simt
        fitting = simt.register_file_bytes // REGISTER_BYTES // _BUILT_IN_REGISTERS
        threads = min(_BUILT_IN_THREADS, gpu.workgroup_threads, simt.max_threads, fitting)
        shape = Dispatch(_BUILT_IN_REGISTERS, max(threads - threads % simt.warp, 1))
        resident = gpu.compute_units * config.capacity.holds(config.needs(shape))[0]
        largest = max(region.size for region in (*operation.sources, operation.output))
        count = min(largest // _BUILT_IN_BYTES + 1, resident)
        cost = cost_of(operation, config, simt.cache_bytes(gpu.shared_bytes)).share(count)
        await self.dispatch(shape, count, lambda workgroup: workgroup.pay(cost))


def _needs_a_kernel(*_: object) -> None:
    raise Fault("a kernel has one DISPATCH, as its first packet")
