"""What a tenant does on each family: set its matmul up on some columns, and run a request of them.

Everything goes through the runtime and the driver, as it would for any other program.
"""

import contextlib
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any, Protocol

import attrs

from accelemu.firmware.sim import Simulator, WaitQueue
from accelemu.kmd.drivers.amdxdna import AmdxdnaDevice
from accelemu.kmd.drivers.amdxdna.solver import Qos
from accelemu.tools.machine import Machine
from accelemu.tools.tenants.mix import PRIORITIES, Tenant
from accelemu.tools.tenants.sharing import CannotShare, Group
from accelemu.uapi.cmd.aie import CORE_ROWS
from accelemu.uapi.errors import InputError
from accelemu.umd.arrays import Array
from accelemu.umd.matmul import MatmulSpec
from accelemu.umd.qaic import QaicDevice, Workload
from accelemu.umd.qaic.matmul import SplitMatmul
from accelemu.umd.xdna import XdnaDevice
from accelemu.umd.xdna.context import Command
from accelemu.umd.xdna.matmul import compile_matmul
from accelemu.umd.xdna.memory import Buffer

_IN_FLIGHT = 3
"""Enough XDNA commands that a context never runs dry inside a request."""


@attrs.frozen
class Task:
    """One tenant's matmul, and where to hand in each result."""

    tenant: Tenant
    spec: MatmulSpec
    a: Array
    b: Array
    deliver: Callable[[Array], None]


class Client(Protocol):
    async def run(self, matmuls: Iterator[object]) -> None:
        """Do a matmul for each item, and return once all their results are in."""


class Family(Protocol):
    unit: str
    """What its columns are called."""
    columns: range
    turns_note: str
    """What a reader must know of how its tenants take turns."""

    def check(self, groups: list[Group]) -> None:
        """Raise `CannotShare` unless each group would get columns of its own."""

    async def client(self, device: Any, task: Task, group: Group) -> Client: ...


def family_for(machine: Machine, device: object) -> Family:
    if isinstance(device, XdnaDevice):
        return _Xdna(machine, device)
    if isinstance(device, QaicDevice):
        return _Aic100(machine.sim, device)
    raise InputError(
        f"{machine.profiles[0].name} has no partitions to share: give --device "
        "xdna-npu4-spatial, xdna-npu4, xdna-npu1 or aic100"
    )


class _Xdna:
    unit = "column"
    turns_note = ""

    def __init__(self, machine: Machine, device: XdnaDevice) -> None:
        driver = machine.kernel.devices[0]
        assert isinstance(driver, AmdxdnaDevice)
        self._driver = driver
        self.columns = range(device.columns - device.target().columns, device.columns)

    def check(self, groups: list[Group]) -> None:
        """A client can only ask for a width, so ask the driver's solver where each would land."""
        solver, policy = self._driver.solver, self._driver.placement_policy
        if solver.temporal_only and len(groups) > 1:
            raise CannotShare("this driver gives every context all the columns (SOLVER-3)")
        try:
            for tenants, width in groups:
                for tenant in tenants:
                    solver = solver.admit(tenant.name, 0, width * CORE_ROWS, Qos(), policy)
        except OSError as error:
            raise CannotShare(f"the driver's solver finds {error.strerror}") from None
        placed = {frozenset(each.name for each in part.contexts) for part in solver.partitions}
        if placed != {frozenset(tenant.name for tenant in group.tenants) for group in groups}:
            raise CannotShare("the driver's solver would not group them so (SOLVER-5, SOLVER-6)")

    async def client(self, device: XdnaDevice, task: Task, group: Group) -> Client:
        client = _XdnaClient(device, task, group.width)
        await client.prepare()
        return client


class _XdnaClient:
    def __init__(self, device: XdnaDevice, task: Task, width: int) -> None:
        self._device = device
        self._task = task
        self._width = width
        spec = task.spec
        self._kernel = compile_matmul(device.target(width), spec.m, spec.k, spec.n, spec.dtype)

    async def prepare(self) -> None:
        device, kernel, task = self._device, self._kernel, self._task
        self._context = await device.context(
            kernel.program, columns=self._width, priority=task.tenant.priority
        )
        self._inputs = [await device.upload(array) for array in kernel.pack(task.a, task.b)]
        self._results = [await device.buffer(kernel.result_bytes) for _ in range(_IN_FLIGHT)]

    async def run(self, matmuls: Iterator[object]) -> None:
        pending: deque[tuple[Command, Buffer]] = deque()
        for number, _ in enumerate(matmuls):
            result = self._results[number % _IN_FLIGHT]
            command = await self._context.launch(self._kernel.program, *self._inputs, result)
            pending.append((command, result))
            if len(pending) == _IN_FLIGHT:
                await self._collect(*pending.popleft())
        while pending:
            await self._collect(*pending.popleft())

    async def _collect(self, command: Command, result: Buffer) -> None:
        await command.wait()
        await result.sync(for_device=False)
        self._task.deliver(self._kernel.unpack(result.array))
        result.array[...] = 0  # So that an old result cannot pass for a new one.
        await result.sync(for_device=True)


class _Aic100:
    unit = "NSP"
    turns_note = (
        "The card cannot time-slice (QAIC-1), so the tenants arrange turns among themselves, "
        "activating and deactivating their workloads."
    )

    def __init__(self, sim: Simulator, device: QaicDevice) -> None:
        self.columns = range(device.nsps)
        self._sim = sim
        self._turns: dict[Group, _Turns] = {}

    def check(self, groups: list[Group]) -> None:
        """Any NSPs will do, so all that adds up fits."""

    async def client(self, device: QaicDevice, task: Task, group: Group) -> Client:
        split = SplitMatmul(task.spec, device.target, group.width)
        constants = split.pack_b(task.b)
        workload = await Workload.load(device.card, split.programs(), split.layout, constants)
        turns = self._turns.setdefault(group, _Turns(self._sim)) if group.tenants[1:] else None
        return _Aic100Client(task, split, workload, turns)


class _Turns:
    """A lock among processes, which goes to the most urgent waiter, and then the earliest."""

    def __init__(self, sim: Simulator) -> None:
        self._holder: Tenant | None = None
        self._waiting: list[Tenant] = []
        self._passed = WaitQueue(sim)

    def outranked(self, tenant: Tenant) -> bool:
        return any(_rank(other) < _rank(tenant) for other in self._waiting)

    @contextlib.asynccontextmanager
    async def take(self, tenant: Tenant) -> AsyncIterator[None]:
        self._waiting.append(tenant)
        self._pass_on(self._holder)
        while self._holder is not tenant:
            await self._passed.wait(f"a turn on the NSPs that {self._holder} has")
        try:
            yield
        finally:
            self._pass_on(None)

    def _pass_on(self, holder: Tenant | None) -> None:
        self._holder = holder
        if holder is None and self._waiting:
            self._holder = min(self._waiting, key=_rank)
            self._waiting.remove(self._holder)
            self._passed.wake_all()


class _Aic100Client:
    def __init__(
        self, task: Task, split: SplitMatmul, workload: Workload, turns: _Turns | None
    ) -> None:
        self._task = task
        self._split = split
        self._workload = workload
        self._turns = turns
        self._input = split.pack_a(task.a)

    async def run(self, matmuls: Iterator[object]) -> None:
        """A turn lasts for the request, unless a more urgent tenant comes to wait."""
        if self._turns is None:
            for _ in matmuls:
                await self._multiply()
            return
        tenant, more = self._task.tenant, next(matmuls, None) is not None
        while more:
            async with self._turns.take(tenant):
                await self._workload.activate()
                while more and not self._turns.outranked(tenant):
                    await self._multiply()
                    more = next(matmuls, None) is not None
                await self._workload.deactivate()

    async def _multiply(self) -> None:
        self._task.deliver(self._split.unpack(await self._workload.run(self._input)))


def _rank(tenant: Tenant) -> int:
    return PRIORITIES.index(tenant.priority)
