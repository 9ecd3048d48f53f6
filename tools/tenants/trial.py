"""Runs a mix once, under one way of sharing, with each tenant in a process of its own."""

import itertools
from collections.abc import Sequence

import numpy as np
import trio

from accelemu.kmd.kernel import Process
from accelemu.tools.machine import Machine
from accelemu.tools.run.reference import check_matmul
from accelemu.tools.tenants.clients import Client, Family, Task
from accelemu.tools.tenants.figures import Recorder, Trial, due_times
from accelemu.tools.tenants.mix import Mix, Tenant
from accelemu.tools.tenants.sharing import CannotShare, arrange
from accelemu.uapi.clock import MS
from accelemu.uapi.errors import InputError
from accelemu.uapi.trace.tenants import TenantRequest
from accelemu.umd.arrays import Array


class Checker:
    """Compares each of a tenant's results with numpy's, or with one that has passed that test."""

    def __init__(self, tenant: Tenant, a: Array, b: Array) -> None:
        self.count = 0
        self.problem = ""
        self._tenant = tenant
        self._operands = a, b
        self._right: Array | None = None

    def __call__(self, c: Array) -> None:
        self.count += 1
        if self.problem or (self._right is not None and np.array_equal(c, self._right)):
            return
        agrees, note = check_matmul(c, *self._operands, self._tenant.dtype, None)
        if agrees:
            self._right = c
        else:
            self.problem = f"{self._tenant.name}, result {self.count}: {note}"


async def run_trial(
    machine: Machine, family: Family, mix: Mix, way: str, tasks: Sequence[Task]
) -> Trial:
    """Raises `CannotShare`. The clock starts once every tenant has done a matmul to warm up."""
    groups = arrange(way, mix.tenants, len(family.columns), family.check)
    task_of = {task.tenant: task for task in tasks}
    processes = {tenant: machine.process(f"{tenant.name}.{way}") for tenant in mix.tenants}
    clients: dict[Tenant, Client] = {}
    recorder = Recorder()
    machine.sim.trace.attach(recorder)
    try:
        for group in groups:
            for tenant in group.tenants:
                try:
                    device = await machine.open_device(process=processes[tenant])
                    clients[tenant] = await family.client(device, task_of[tenant], group)
                    await clients[tenant].run(iter(range(1)))
                except OSError as error:
                    raise CannotShare(f"{tenant.name} was refused: {error.strerror}") from None
                except InputError as error:
                    raise InputError(f"{mix.origin}: tenant {tenant.name!r}: {error}") from None
        window = range(machine.now, machine.now + round(mix.duration_ms * MS))
        async with trio.open_nursery() as nursery:
            for tenant, process in processes.items():
                nursery.start_soon(_serve, tenant, process, clients[tenant], window)
    finally:
        machine.sim.trace.detach(recorder)
        for process in processes.values():
            await process.exit()
    return recorder.trial(way, window, {process.pid: t for t, process in processes.items()})


async def _serve(tenant: Tenant, process: Process, client: Client, window: range) -> None:
    """No request begins after the window. A batch tenant also drops the one that it is in."""
    clock = process.clock
    await clock.gate()
    if tenant.periodic:
        for due in due_times(tenant, window):
            await clock.sleep(max(due - clock.now, 0))
            if clock.now not in window:
                return
            await client.run(iter(range(tenant.matmuls)))
            process.trace.emit(TenantRequest(process.pid, due))
        return
    while (due := clock.now) in window:
        await client.run(itertools.takewhile(lambda _: clock.now in window, range(tenant.matmuls)))
        if clock.now in window:
            process.trace.emit(TenantRequest(process.pid, due))
