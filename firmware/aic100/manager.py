"""What the management processor keeps for its users: loaded objects and active workloads.

These are the passthrough commands with their bytes taken off. Each either does all that it is
asked or raises `Refusal` having changed nothing.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from accelemu.firmware.aic100.bridge import Fifo
from accelemu.firmware.aic100.config import QsmConfig
from accelemu.firmware.aic100.image import Image, read_image
from accelemu.firmware.aic100.memory import LIMITS
from accelemu.firmware.aic100.resources import Resources
from accelemu.firmware.aic100.workload import Activation, Workload
from accelemu.firmware.engines.bandwidth import gbps
from accelemu.firmware.platform.ram import Pages
from accelemu.firmware.sim import Task, WaitQueue
from accelemu.uapi.clock import US
from accelemu.uapi.structs import Bytes, abi


class Refusal(Exception):
    def __init__(self, reason: str, status: int = abi.ACCELEMU_QAIC_INVALID) -> None:
        super().__init__(reason)
        self.status = status


class _Loaded(NamedTuple):
    user: int
    kind: str
    """`image` or `constants`."""
    pages: Pages
    data: Bytes
    image: Image | None


class Manager:
    def __init__(self, card: Resources, config: QsmConfig) -> None:
        self.workloads: dict[int, Workload] = {}
        """By DBC, from activation until their NSPs are free again."""
        self.crashes: dict[int, str] = {}
        """Why each user's workload last crashed."""
        self._card = card
        self._config = config
        self._loaded: dict[int, _Loaded] = {}
        self._ids = itertools.count(1)
        self._restarts: dict[Workload, Task] = {}

    async def load(self, user: int, kind: str, pieces: Sequence[Bytes]) -> int:
        """Copy host memory into DDR, and return its id."""
        size = sum(map(len, pieces))
        if size > LIMITS[kind]:
            raise Refusal(f"a workload has room for {LIMITS[kind]:,} bytes of {kind}, not {size:,}")
        pages = self._allocate(size, f"the {kind}")
        arrived = WaitQueue(self._card.sim)
        self._card.inbound.start(size, gbps(self._card.config.pcie_gbps), arrived.wake_all)
        await arrived.wait(None)
        data = np.concatenate(pieces, out=pages.data[:size])
        try:
            image = read_image(data) if kind == "image" else None
        except ValueError as reason:
            self._card.memory.free(pages)
            raise Refusal(str(reason)) from None
        number = next(self._ids)
        self._loaded[number] = _Loaded(user, kind, pages, data, image)
        return number

    def unload(self, user: int, kind: str, number: int) -> None:
        loaded = self._find(user, kind, number)
        for workload in self._running(user):
            if loaded.data is workload.asked.code or loaded.data is workload.asked.constants:
                raise Refusal(f"{workload.name} is using it", abi.ACCELEMU_QAIC_BUSY)
        self._card.memory.free(self._loaded.pop(number).pages)

    async def activate(
        self, user: int, image_id: int, constants_id: int, requests: Fifo, responses: Fifo
    ) -> Workload:
        """It is ready but not started."""
        _, _, _, code, image = self._find(user, "image", image_id)
        assert image is not None
        constants = self._find(user, "constants", constants_id).data if constants_id else code[:0]
        if len(image.programs) > len(self._card.free_nsps):
            raise Refusal(self._why_no_nsps(len(image.programs)), abi.ACCELEMU_QAIC_NO_NSP)
        data = self._allocate(max(image.data_bytes, 1), "the workload's data")
        asked = Activation(user, image, code, constants, requests, responses)
        workload = Workload(self._card, asked, data, self._crashed)
        self.workloads[workload.dbc] = workload
        await workload.prepare(self._config.activate_us * US)
        return workload

    def active(self, user: int, dbc: int) -> Workload:
        workload = self.workloads.get(dbc)
        if workload is None or workload not in self._running(user):
            raise Refusal(f"this user has no active workload on DBC {dbc}")
        return workload

    async def deactivate(self, workloads: Sequence[Workload], reason: str) -> None:
        for workload in workloads:
            workload.stop()
        if workloads:
            await self._card.sim.sleep(self._config.deactivate_us * US)
        for workload in workloads:
            self.workloads.pop(workload.dbc).free(reason)

    async def terminate(self, user: int) -> list[int]:
        """Free all that `user` has, and return the DBCs that were its."""
        running = self._running(user)
        await self.deactivate(running, "terminate")
        for number, loaded in list(self._loaded.items()):
            if loaded.user == user:
                self.unload(user, loaded.kind, number)
        self.crashes.pop(user, None)
        return [workload.dbc for workload in running]

    def power_off(self) -> None:
        for workload in self.workloads.values():
            workload.stop()
        for task in self._restarts.values():
            self._card.sim.kill(task)

    def _crashed(self, workload: Workload, reason: str) -> None:
        self.crashes[workload.asked.user] = reason
        self._card.post(workload.dbc << 8 | abi.QAIC_DBC_STATE_BEFORE_SHUTDOWN)
        name = f"restart of {workload.name}"
        self._restarts[workload] = self._card.sim.spawn(name, self._restart, workload)

    async def _restart(self, workload: Workload) -> None:
        """Subsystem restart. What the user loaded stays, and other workloads go on (QAIC-27)."""
        for state in range(
            abi.QAIC_DBC_STATE_AFTER_SHUTDOWN, abi.QAIC_DBC_STATE_AFTER_POWER_UP + 1
        ):
            await self._card.sim.sleep(self._config.restart_step_us * US)
            self._card.post(workload.dbc << 8 | state)
        self.workloads.pop(workload.dbc).free("crash")
        del self._restarts[workload]

    def _running(self, user: int) -> list[Workload]:
        return [
            workload
            for workload in self.workloads.values()
            if workload.asked.user == user and workload.stopped_at is None
        ]

    def _find(self, user: int, kind: str, number: int) -> _Loaded:
        loaded = self._loaded.get(number)
        if loaded is None or (loaded.user, loaded.kind) != (user, kind):
            raise Refusal(f"this user has loaded no {kind} with id {number}")
        return loaded

    def _allocate(self, size: int, what: str) -> Pages:
        memory = self._card.memory
        try:
            return memory.allocate(size)
        except OSError:
            reason = f"{size:,} bytes of card memory are needed for {what}"
            free = f"{memory.limit - memory.used:,} are free"
            raise Refusal(f"{reason}, and {free}", abi.ACCELEMU_QAIC_NO_MEMORY) from None

    def _why_no_nsps(self, wanted: int) -> str:
        free = f"{len(self._card.free_nsps)} of {self._card.config.nsps} are free"
        holders = [f"{each.name} has {len(each.nsps)}" for each in self.workloads.values()]
        return "; ".join(
            [f"the image needs {wanted} NSP{'s' * (wanted > 1)}, and {free}", *holders]
        )
